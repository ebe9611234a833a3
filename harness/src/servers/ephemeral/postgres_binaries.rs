//! Finds Postgres on this machine, or fetches it with the package tools that the machine has.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use nix::unistd::User;
use tokio::process::Command;

use super::cache::{self, output_of};
use crate::support::environment::Environment;
use crate::support::error::Failure;

const OVERRIDE: &str = "COTENANT_POSTGRES_BIN";
const USUAL_PLACES: [&str; 6] = [
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/usr/local/pgsql/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/*/bin",
];

pub struct Binaries {
    directory: PathBuf,
    /// Where an unpacked package's libraries are.
    libraries: Vec<PathBuf>,
    /// The user to run it as when cotenant is root, since Postgres refuses to run as root.
    pub user: Option<User>,
}

impl Binaries {
    pub async fn find(environment: &Environment) -> Result<Self, Failure> {
        let user = if nix::unistd::geteuid().is_root() {
            let user = ["postgres", "nobody"].iter().find_map(|name| User::from_name(name).ok().flatten());
            Some(user.ok_or_else(|| {
                Failure::Blocked("Postgres will not run as root, and there is no user `postgres` or `nobody`".into())
            })?)
        } else {
            None
        };
        let first_usable = |directories: Vec<PathBuf>, libraries: Vec<PathBuf>| {
            let mut candidates = directories.into_iter().map(|directory| Self {
                directory,
                libraries: libraries.clone(),
                user: user.clone(),
            });
            candidates.find(Self::is_usable)
        };
        let whom = user.as_ref().map(|user| format!(" that user {} can run", user.name)).unwrap_or_default();
        if let Some(directory) = environment.get(OVERRIDE) {
            let found = first_usable(std::path::absolute(directory).into_iter().collect(), vec![]);
            return found.ok_or_else(|| {
                Failure::Blocked(format!("{OVERRIDE} is {directory}, which has no initdb and postgres{whom}"))
            });
        }
        if environment.get(cache::IGNORE_INSTALLED).is_none()
            && let Some(installed) = first_usable(installed(), vec![])
        {
            return Ok(installed);
        }
        let cached = cache::provide("postgres", environment, fetch).await?;
        let within =
            |pattern: &str| matching(&format!("{}/{pattern}", glob::Pattern::escape(&cached.to_string_lossy())));
        let libraries = [within("usr/lib/*-linux-*"), within("lib/*-linux-*")].concat();
        first_usable([within("bin"), within("usr/lib/postgresql/*/bin")].concat(), libraries).ok_or_else(|| {
            Failure::Blocked(format!(
                "{} holds no Postgres{whom}. Check its permissions, or delete it",
                cached.display()
            ))
        })
    }

    pub fn command(&self, program: &str) -> std::process::Command {
        let mut command = std::process::Command::new(self.directory.join(program));
        // Variables such as PGPORT and PGOPTIONS are meant for other servers.
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").current_dir("/");
        if let Some(path) = std::env::join_paths(&self.libraries).ok().filter(|path| !path.is_empty()) {
            command.env("LD_LIBRARY_PATH", path);
        }
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    fn is_usable(&self) -> bool {
        let answers = |program| {
            self.command(program)
                .arg("--version")
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .is_ok_and(|status| status.success())
        };
        ["initdb", "postgres"].into_iter().all(answers)
    }
}

fn installed() -> Vec<PathBuf> {
    let on_path =
        which::which("initdb").ok().and_then(|initdb| Some(initdb.canonicalize().ok()?.parent()?.to_path_buf()));
    on_path.into_iter().chain(USUAL_PLACES.into_iter().flat_map(matching)).collect()
}

/// Newest version first.
fn matching(pattern: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = glob::glob(pattern).into_iter().flatten().flatten().collect();
    let version = |path: &PathBuf| {
        path.to_string_lossy().split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse::<u32>().ok())
    };
    paths.sort_by_key(|path| std::cmp::Reverse(version(path)));
    paths
}

async fn fetch(directory: &Path) -> Result<(), String> {
    let mut problems = String::new();
    if let Some(conda) = ["micromamba", "mamba", "conda"].iter().find_map(|tool| which::which(tool).ok()) {
        let mut create = Command::new(conda);
        create
            .args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel",
                "conda-forge",
                "postgresql",
                "--prefix",
            ])
            .arg(directory);
        let Err(problem) = output_of(&mut create).await else { return Ok(()) };
        problems += &format!("\n{problem}");
    }
    if which::which("apt-get").is_ok() {
        let Err(problem) = unpack_debian_packages(directory).await else { return Ok(()) };
        problems += &format!("\n{problem}");
    }
    Err(format!(
        "Postgres is not installed, and could not be fetched with micromamba, conda or apt. Install it, or set {OVERRIDE} to its bin directory.{problems}"
    ))
}

/// Downloads and unpacks the packages. apt gets its own state directory, so this needs no privileges and installs
/// nothing.
async fn unpack_debian_packages(directory: &Path) -> Result<(), String> {
    let state = tempfile::tempdir().map_err(|error| error.to_string())?;
    for made in [state.path().join("lists/partial"), state.path().join("archives/partial"), directory.into()] {
        std::fs::create_dir_all(made).map_err(|error| error.to_string())?;
    }
    let apt = async |tool: &str, arguments: &[&str]| {
        let state = state.path().display();
        let options = [
            format!("Dir::State::Lists={state}/lists"),
            format!("Dir::Cache={state}"),
            format!("Dir::Cache::Archives={state}/archives"),
            "Debug::NoLocking=1".into(),
        ];
        output_of(
            Command::new(tool)
                .env("LC_ALL", "C")
                .args(options.iter().flat_map(|option| ["-o", option]))
                .args(arguments),
        )
        .await
    };
    apt("apt-get", &["update"]).await?;
    let dependencies = apt("apt-cache", &["depends", "postgresql"]).await?;
    let is_server =
        |word: &&str| word.strip_prefix("postgresql-").is_some_and(|version| version.parse::<u32>().is_ok());
    let package = dependencies.split_whitespace().find(is_server).ok_or("apt knows no postgresql package")?;
    apt("apt-get", &["install", "--download-only", "--reinstall", "--no-install-recommends", "--yes", package]).await?;
    for archive in matching(&format!("{}/archives/*.deb", glob::Pattern::escape(&state.path().to_string_lossy()))) {
        output_of(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(directory)).await?;
    }
    Ok(())
}
