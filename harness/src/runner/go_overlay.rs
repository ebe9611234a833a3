//! Makes Go's `time.Sleep`, a test's `Fail` and a connection's `Write` report, through an overlay of the standard
//! library. The project's sources are untouched, and on x86-64 Linux the build cache serves all but one small package.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

use super::SLEEPS_VARIABLE;
use crate::support::environment::Environment;

/// Holds the pid of the one process that is to report, since a test may start its own binary again.
pub const REPORTER_VARIABLE: &str = "COTENANT_SLEEPS_PID";
/// If set, the hooks are worth compiling every package again. It is the same in all the runs of a command.
pub const WANTED_VARIABLE: &str = "COTENANT_GO_OVERLAY";
const OVERLAY: &str = "cotenant-overlay.json";
const DECLARATION: &str = "\nfunc Sleep(d Duration)\n";

/// Adds the overlay to `GOFLAGS`, where that is possible.
pub fn hook(command: &[String], environment: &mut Environment, directory: &Path) -> io::Result<()> {
    let overlay = directory.join(OVERLAY);
    let has_overlay = environment.get("GOFLAGS").is_some_and(|flags| flags.contains("-overlay"));
    if has_overlay || overlay.to_string_lossy().contains([' ', '\'', '"']) {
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

/// `None` if there is no Go, or its files cannot be replaced.
fn replacements(environment: &Environment, directory: &Path) -> io::Result<Option<serde_json::Value>> {
    let asked = ["env", "GOROOT", "GOMODCACHE", "GOOS", "GOARCH"];
    let settings = Command::new("go").args(asked).envs(environment.iter()).output();
    let settings = settings.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let [root, cache, system, processor] = Vec::from_iter(settings.lines())[..] else { return Ok(None) };
    // Go refuses an overlay of its module cache, which is where it keeps a toolchain that it has downloaded.
    if Path::new(root).starts_with(cache) {
        return Ok(None);
    }
    let edits = match (system, processor) {
        ("linux", "amd64") => BY_CALLS,
        _ if environment.get(WANTED_VARIABLE).is_some() => BY_SOURCE,
        _ => return Ok(None),
    };
    let mut files = serde_json::Map::new();
    for (file, edit) in edits {
        let (original, replacement) = (format!("{root}/src/{file}"), directory.join(file.replace('/', "_")));
        let Some(source) = fs::read_to_string(&original).ok().and_then(|it| edit(&it)) else { return Ok(None) };
        fs::write(&replacement, source)?;
        files.insert(original, replacement.to_string_lossy().into());
    }
    Ok(Some(files.into()))
}

/// A file of the standard library, and its new text if it is as expected.
type Edit = (&'static str, fn(&str) -> Option<String>);

const TEST_DEPENDENCIES: &str = "testing/internal/testdeps/deps.go";
const HOOKS: &str = include_str!("hooks/cotenant.go");
const BY_CALLS: &[Edit] = &[(TEST_DEPENDENCIES, |it| joined(it, &[HOOKS, include_str!("hooks/cotenant_by_calls.go")]))];
const BY_SOURCE: &[Edit] = &[
    (TEST_DEPENDENCIES, |it| joined(it, &[HOOKS, include_str!("hooks/cotenant_by_source.go")])),
    ("time/sleep.go", |it| joined(&replaced(it, DECLARATION, "\n\n")?, &[include_str!("hooks/cotenant_time.go")])),
    ("net/net.go", |it| with_call(it, "\nfunc (c *conn) Write(b []byte) (int, error) {", "Writing()")),
    ("testing/testing.go", |it| with_call(it, "\nfunc (c *common) Fail() {", "Failed(c.name)")),
];

fn replaced(source: &str, old: &str, new: &str) -> Option<String> {
    source.contains(old).then(|| source.replacen(old, new, 1))
}

/// The call shares a line, so that no other line moves.
fn with_call(source: &str, function: &str, call: &str) -> Option<String> {
    replaced(source, function, &format!("{function} time.CotenantHook().{call};"))
        .filter(|_| source.contains("\t\"time\"\n"))
}

/// The hooks go into the same file. Go's cover tool ignores overlays, and would fail on a file that is not there.
fn joined(source: &str, hooks: &[&str]) -> Option<String> {
    let (mut imports, mut code) = (BTreeSet::new(), String::new());
    for hook in hooks {
        let (own_imports, own_code) = hook.split_once("\nimport (\n")?.1.split_once("\n)\n")?;
        imports
            .extend(own_imports.lines().filter(|line| line.contains('_') || !source.contains(&format!("\n{line}\n"))));
        code += own_code;
    }
    let package = source.lines().find(|line| line.starts_with("package "))?;
    let head = format!("\n{package}\nimport (\n{}\n)\n", Vec::from_iter(imports).join("\n"));
    Some(replaced(source, &format!("\n{package}\n"), &head)? + &code)
}
