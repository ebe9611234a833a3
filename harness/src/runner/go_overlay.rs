//! Makes Go's `time.Sleep`, a test's `Fail` and a connection's `Write` report, through an overlay of the standard
//! library. The project's sources are untouched.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::SLEEPS_VARIABLE;
use crate::support::environment::Environment;

/// Holds the pid of the one process that is to report, since a test may start its own binary again.
pub const REPORTER_VARIABLE: &str = "COTENANT_SLEEPS_PID";
/// The same in all the runs of a command, so that Go compiles the suite once.
pub const WANTED_VARIABLE: &str = "COTENANT_GO_OVERLAY";
const OVERLAY: &str = "cotenant-overlay.json";
const DECLARATION: &str = "\nfunc Sleep(d Duration)\n";

/// Adds the overlay to `GOFLAGS`, where that is wanted and possible.
pub fn hook(command: &[String], environment: &mut Environment, directory: &Path) -> io::Result<()> {
    let overlay = directory.join(OVERLAY);
    let has_overlay = environment.get("GOFLAGS").is_some_and(|flags| flags.contains("-overlay"));
    let is_wanted = environment.get(WANTED_VARIABLE).is_some();
    if !is_wanted || has_overlay || overlay.to_string_lossy().contains([' ', '\'', '"']) {
        return Ok(());
    }
    if !overlay.exists() {
        let files = if may_use_go(command) { replacements(environment, directory)? } else { None };
        fs::write(
            &overlay,
            files.map(|files| serde_json::json!({ "Replace": files }).to_string()).unwrap_or_default(),
        )?;
    }
    if overlay.metadata()?.len() > 0 {
        environment.append("GOFLAGS", ' ', &format!("-overlay={}", overlay.display()));
    }
    Ok(())
}

/// In the process that starts a test binary.
pub fn reports_sleeps() -> bool {
    std::env::var("GOFLAGS").is_ok_and(|flags| flags.contains(OVERLAY))
        && std::env::var(SLEEPS_VARIABLE).is_ok_and(|value| !value.is_empty())
}

fn may_use_go(command: &[String]) -> bool {
    let here = std::env::current_dir().unwrap_or_default();
    let below = fs::read_dir(&here).into_iter().flatten().flatten().map(|entry| entry.path());
    command.iter().flat_map(|argument| argument.split_whitespace()).any(|word| word == "go")
        || here.ancestors().map(Path::to_path_buf).chain(below).any(|directory| directory.join("go.mod").exists())
}

/// `None` if there is no Go, or its `time` package cannot be replaced.
fn replacements(environment: &Environment, directory: &Path) -> io::Result<Option<serde_json::Value>> {
    let settings = Command::new("go").args(["env", "GOROOT", "GOMODCACHE"]).envs(environment.iter()).output();
    let settings = settings.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    // Go refuses an overlay of its module cache, which is where it keeps a toolchain that it has downloaded.
    let Some((root, _)) = settings.trim().split_once('\n').filter(|(root, cache)| !Path::new(root).starts_with(cache))
    else {
        return Ok(None);
    };
    let mut files = serde_json::Map::new();
    let mut replace = |package: &str, file: &str, with_hook: fn(&str) -> Option<String>| -> io::Result<bool> {
        let (original, replacement) = (format!("{root}/src/{package}/{file}"), directory.join(file));
        let Some(source) = fs::read_to_string(&original).ok().and_then(|it| with_hook(&it)) else { return Ok(false) };
        fs::write(&replacement, source)?;
        files.insert(original, replacement.to_string_lossy().into());
        Ok(true)
    };
    replace("testing", "testing.go", with_failure_hook)?;
    if !replace("time", "sleep.go", with_sleep_hook)? {
        return Ok(None);
    }
    replace("net", "net.go", with_write_hook)?;
    Ok(Some(files.into()))
}

fn with_write_hook(source: &str) -> Option<String> {
    const WRITE: &str = "\nfunc (c *conn) Write(b []byte) (int, error) {\n";
    let (before, after) = source.split_once(WRITE)?;
    before.contains("\t\"time\"\n").then(|| format!("{before}{WRITE}\ttime.CotenantTellSite(); {after}"))
}

fn with_failure_hook(source: &str) -> Option<String> {
    const FAIL: &str = "\nfunc (c *common) Fail() {\n";
    let (_, code) = include_str!("hooks/cotenant_fail.go").split_once("\n)\n")?;
    let (before, after) = source.split_once(FAIL)?;
    let has_imports = ["\t\"fmt\"\n", "\t\"os\"\n"].iter().all(|import| before.contains(import));
    // The call shares a line, so that no other line moves.
    has_imports.then(|| format!("{before}{FAIL}\tc.cotenantFailed(); {after}{code}"))
}

/// The hook goes into the same file. Go's cover tool ignores overlays, and would fail on a file that is not there.
fn with_sleep_hook(source: &str) -> Option<String> {
    const PACKAGE: &str = "\npackage time\n";
    let (imports, code) = include_str!("hooks/cotenant_sleep.go").split_once(PACKAGE)?.1.split_once("\n)\n")?;
    let (_, site_code) = include_str!("hooks/cotenant_site.go").split_once("\n)\n")?;
    let (head, rest) = source.split_once(PACKAGE)?;
    let (before, after) = rest.split_once(DECLARATION)?;
    let is_imported = |line: &str| line.starts_with("\t\"") && before.contains(line.trim());
    (!imports.lines().any(is_imported))
        .then(|| format!("{head}{PACKAGE}{imports}\n)\n{before}\n\n{after}{code}{site_code}"))
}
