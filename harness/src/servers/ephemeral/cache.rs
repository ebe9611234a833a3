//! Server software that cotenant has fetched, kept for the next time.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::progress::{self, Step};

/// Root's own cache is out of reach of the ordinary user that root runs Postgres as.
const ROOT_CACHE: &str = "/var/cache/cotenant";
const COMPLETE: &str = ".complete";

/// Set to fetch a server even though one is installed.
pub const IGNORE_INSTALLED: &str = "COTENANT_IGNORE_INSTALLED";

/// The cached directory called `name`. If it is missing or unfinished, `fetch` fills it first.
pub async fn provide(
    name: &str,
    environment: &Environment,
    fetch: impl AsyncFnOnce(&Path) -> Result<(), String>,
) -> Result<PathBuf, Failure> {
    let root = root(environment)
        .ok_or_else(|| Failure::Blocked("there is no cache directory; set COTENANT_CACHE_DIR".into()))?;
    let directory = root.join(name);
    let unwritable = || Failure::blocked(format!("cannot write to {}", root.display()));
    if directory.join(COMPLETE).exists() {
        return Ok(directory);
    }
    let lock = fs::create_dir_all(&root)
        .and_then(|()| File::create(root.join(format!("{name}.lock"))))
        .map_err(unwritable())?;
    progress::line("fetching", &format!("{name} into {}, once", directory.display()));
    let _step = Step::start("fetching", name, true);
    while let Err(TryLockError::WouldBlock) = lock.try_lock() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    if !directory.join(COMPLETE).exists() {
        let _ = fs::remove_dir_all(&directory);
        fetch(&directory).await.map_err(Failure::Blocked)?;
        fs::set_permissions(&directory, PermissionsExt::from_mode(0o755))
            .and_then(|()| fs::write(directory.join(COMPLETE), ""))
            .map_err(unwritable())?;
    }
    Ok(directory)
}

fn root(environment: &Environment) -> Option<PathBuf> {
    let chosen = environment.get("COTENANT_CACHE_DIR").and_then(|path| std::path::absolute(path).ok());
    let usual = || {
        environment
            .get("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(Path::new(environment.get("HOME")?).join(".cache")))
    };
    chosen
        .or_else(|| nix::unistd::geteuid().is_root().then(|| ROOT_CACHE.into()))
        .or_else(|| Some(usual()?.join("cotenant")))
}

/// Runs a tool and returns what it printed, or an error that ends with its last lines of output.
pub async fn output_of(command: &mut Command) -> Result<String, String> {
    let program = command.as_std().get_program().display().to_string();
    let output = command
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .map_err(|error| format!("cannot start {program}: {error}"))?;
    let [printed, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    if output.status.success() {
        Ok(printed)
    } else {
        Err(format!("{program} failed:\n{}", crate::support::text::last_lines(&(printed + &errors), 8)))
    }
}
