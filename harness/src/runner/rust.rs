//! Follows Rust test binaries under `cargo test` and nextest, wherever in the command those are.
//!
//! Both start each binary through the target's runner, which is set to `cotenant rust-exec`. nextest
//! starts one process for each test, which is simply watched. Under `cargo test` the binary is asked for
//! JSON, which cotenant reads and passes on in the usual form.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use cargo_platform::Platform;

use super::libtest::failure;
use super::message::Binary;
use super::message::{self, Dialect, Message};
use super::{EVENTS_VARIABLE, HookTarget, ONE_AT_A_TIME_VARIABLE, Runner, SELECTION_VARIABLE, TestResult};
use crate::support::environment::Environment;
use crate::support::error::Failure;

const LAST_OUTPUT: Duration = Duration::from_millis(500);
const TARGETS: [&str; 3] = ["UNKNOWN_LINUX_GNU", "UNKNOWN_LINUX_MUSL", "APPLE_DARWIN"];
/// Only the standard harness has this text.
const LIBTEST: &str = "The \"json\" format is only accepted on the nightly compiler";
const TAKES_A_VALUE: [&str; 7] =
    ["--test-threads", "--skip", "--color", "--format", "--logfile", "--shuffle-seed", "-Z"];

pub(super) const RUNNER: Runner = Runner {
    commands: &["cargo test", "cargo nextest"],
    variable: "CARGO_TARGET_*_RUNNER",
    hook,
    obstacle: |line, environment| {
        let place = own_runner(&std::env::current_dir().ok()?, environment).filter(|_| line.contains("cargo"))?;
        Some(format!(
            "Cargo's tests are not followed, because {place} gives them a runner. Do without that for the check."
        ))
    },
};

fn hook(HookTarget { environment, .. }: &mut HookTarget<'_>) -> io::Result<()> {
    let own_path = std::env::current_exe()?.to_string_lossy().into_owned();
    // The variable would override a runner of the user's own.
    if own_runner(&std::env::current_dir()?, environment).is_none() && !own_path.contains(char::is_whitespace) {
        variables().for_each(|name| environment.set(&name, format!("{own_path} rust-exec")));
    }
    if [SELECTION_VARIABLE, super::EXCLUSION_VARIABLE].iter().any(|name| environment.get(name).is_some()) {
        environment.set("NEXTEST_NO_TESTS", "pass");
    }
    if environment.get(ONE_AT_A_TIME_VARIABLE).is_some() {
        environment.set("RUST_TEST_THREADS", "1");
    }
    Ok(())
}

fn variables() -> impl Iterator<Item = String> {
    TARGETS.into_iter().map(|target| format!("CARGO_TARGET_{}_{target}_RUNNER", std::env::consts::ARCH.to_uppercase()))
}

/// The variable or the file in which cargo, run in `directory`, finds a runner for this machine's own programs.
fn own_runner(directory: &Path, environment: &Environment) -> Option<String> {
    let default_home = environment.get("HOME").map(|home| Path::new(home).join(".cargo"));
    let home = environment.get("CARGO_HOME").map(PathBuf::from).or(default_home);
    let folders = directory.ancestors().map(|directory| directory.join(".cargo")).chain(home);
    let mut files = folders.flat_map(|cargo| ["config.toml", "config"].map(|name| cargo.join(name)));
    let has_runner = |file: &PathBuf| {
        let settings = std::fs::read_to_string(file).ok().and_then(|text| text.parse::<toml::Table>().ok());
        let mut targets = settings.iter().filter_map(|it| it.get("target")?.as_table()).flatten();
        targets.any(|(target, keys)| keys.get("runner").is_some() && is_this_machine(target))
    };
    let variable = variables().find(|name| environment.get(name).is_some_and(|it| !it.ends_with(" rust-exec")));
    variable.or_else(|| Some(files.find(has_runner)?.display().to_string()))
}

/// `target` is a triple, or an expression such as `cfg(unix)`.
fn is_this_machine(target: &str) -> bool {
    use std::env::consts::{ARCH, OS};
    match target.parse::<Platform>() {
        Ok(Platform::Cfg(expression)) => {
            let pairs = [("target_arch", ARCH), ("target_os", OS), ("target_family", "unix")];
            let facts = pairs.map(|(key, value)| format!("{key} = \"{value}\"")).into_iter().chain(["unix".into()]);
            expression.matches(&Vec::from_iter(facts.filter_map(|fact| fact.parse().ok())))
        }
        _ => variables().any(|it| it == format!("CARGO_TARGET_{}_RUNNER", target.to_uppercase().replace('-', "_"))),
    }
}

/// Cargo gives the programs that `cargo run` starts no hash.
fn is_built_as_a_test(binary: &Path) -> bool {
    let hash = binary.file_name().and_then(|name| Some(name.to_str()?.rsplit_once('-')?.1));
    hash.is_some_and(|hash| hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Runs `binary` and exits with its status. It returns only if the binary cannot be started.
pub fn exec(binary: &OsStr, arguments: Vec<OsString>) -> Failure {
    let mut command = Command::new(binary);
    let words: Vec<_> = arguments.iter().map(|argument| argument.to_string_lossy().into_owned()).collect();
    let has = |flag: &str| words.iter().any(|word| word.starts_with(flag));
    let tests = Binary::at(Path::new(binary));
    let selection = super::selection();
    let is_test = std::env::var_os(EVENTS_VARIABLE).is_some() && is_built_as_a_test(Path::new(binary));
    command.env_remove(EVENTS_VARIABLE).env_remove(SELECTION_VARIABLE);
    let error = match (is_test, &selection) {
        (true, Some(selection)) if has("--list") => list(command.args(&arguments), &tests.own(selection)),
        (true, _) if has("--exact") && !has("--list") && std::env::var_os("NEXTEST_EXECUTION_MODE").is_some() => {
            let test = words.iter().find(|word| !word.starts_with('-')).map_or("", String::as_str);
            watch(command.args(&arguments), tests.qualify(test))
        }
        (true, _) if !["--list", "--format", "--bench", "--help"].into_iter().any(has) && is_libtest(binary) => {
            let wanted = selection.as_ref().map(|selection| tests.own(selection));
            let is_kept = |at: &usize| wanted.is_none() || is_option(&words, *at);
            command.args((0..words.len()).filter(is_kept).map(|at| &arguments[at]));
            match wanted {
                Some(wanted) if wanted.is_empty() => std::process::exit(0),
                Some(wanted) => drop(command.arg("--exact").args(wanted)),
                None => {}
            }
            // libtest only needs it to be set. The value `1` would affect any build that a test starts.
            command.env("RUSTC_BOOTSTRAP", std::env::var_os("RUSTC_BOOTSTRAP").unwrap_or("cotenant_no_crate".into()));
            command.args((!has("-Z")).then_some("-Zunstable-options")).arg("--format=json");
            transcribe(command, tests).map_or_else(|error| error, end_like)
        }
        (true, _) => command.args(&arguments).exec(),
        // `cargo run` comes this way too, and what it runs may start a test runner.
        (false, _) => Command::new(binary).args(&arguments).exec(),
    };
    Failure::Blocked(format!("cannot start {}: {error}", binary.display()))
}

/// Whether the word is something other than a filter.
fn is_option(words: &[String], at: usize) -> bool {
    (words[at].starts_with('-') && words[at] != "--exact") || (at > 0 && TAKES_A_VALUE.contains(&&*words[at - 1]))
}

fn is_libtest(binary: &OsStr) -> bool {
    let mut window = vec![];
    let Ok(mut file) = File::open(binary) else { return false };
    while (&mut file).take(1 << 20).read_to_end(&mut window).is_ok_and(|count| count > 0) {
        if memchr::memmem::find(&window, LIBTEST.as_bytes()).is_some() {
            return true;
        }
        window.drain(..window.len().saturating_sub(LIBTEST.len()));
    }
    false
}

fn transcribe(mut command: Command, binary: Binary) -> io::Result<ExitStatus> {
    let (reader, writer) = io::pipe()?;
    let mut events = message::connect(Some(Dialect::Libtest(binary)), &[reader.as_fd(), io::stdout().as_fd()])?;
    let status = command.stdout(writer).status()?;
    drop(command);
    // cotenant closes the socket once it has passed all the output on, unless a daemon keeps the pipe open.
    events.set_read_timeout(Some(LAST_OUTPUT))?;
    let _ = events.read(&mut [0]);
    Ok(status)
}

/// Shows nextest only the tests that are wanted.
fn list(command: &mut Command, wanted: &[&str]) -> io::Error {
    let listed = command.stderr(Stdio::inherit()).output().and_then(|output| {
        let listing = String::from_utf8_lossy(&output.stdout);
        let is_wanted = |line: &&str| line.rsplit_once(": ").is_some_and(|(test, _)| wanted.contains(&test));
        listing.lines().filter(is_wanted).try_for_each(|line| writeln!(io::stdout(), "{line}")).map(|()| output.status)
    });
    listed.map_or_else(|error| error, end_like)
}

fn watch(command: &mut Command, test: String) -> io::Error {
    let watched = (|| {
        let mut events = message::connect(None, &[])?;
        Message::Start { test: test.clone(), parent: None }.send(&mut events)?;
        let mut child = command.stderr(Stdio::piped()).spawn()?;
        let (copied, pieces) = mpsc::channel();
        let errors = child.stderr.take();
        std::thread::spawn(move || {
            let mut lines =
                errors.into_iter().flat_map(|errors| BufReader::new(errors).split(b'\n')).map_while(Result::ok);
            lines.try_for_each(|line| {
                io::stderr().write_all(&[&line[..], b"\n"].concat()).ok().and(copied.send(line).ok())
            })
        });
        let status = child.wait()?;
        // A process that the test left may keep the pipe open.
        let deadline = Instant::now() + LAST_OUTPUT;
        let said = std::iter::from_fn(|| pieces.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok());
        let said = said.collect::<Vec<_>>().join(&b'\n');
        let result = if status.success() { TestResult::default() } else { failure(&String::from_utf8_lossy(&said)) };
        Message::Finish { test, result }.send(&mut events).map(|()| status)
    })();
    watched.map_or_else(|error| error, end_like)
}

fn end_like(status: ExitStatus) -> io::Error {
    std::process::exit(status.code().unwrap_or(128 + status.signal().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_runner_for_this_machine_stands_in_the_way() {
        let (home, project) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let environment = [("HOME", home.path().to_str().unwrap())].into_iter().collect();
        std::fs::create_dir(home.path().join(".cargo")).unwrap();
        for (settings, is_in_the_way) in [
            ("# for the CI runner", false),
            ("target.wasm32-wasip1.runner = 'wasmtime'", false),
            (r#"target.'cfg(target_os = "none")'.runner = 'probe-rs run'"#, false),
            ("target.'cfg(unix)'.runner = 'valgrind'", true),
        ] {
            std::fs::write(home.path().join(".cargo/config.toml"), settings).unwrap();
            assert_eq!(own_runner(project.path(), &environment).is_some(), is_in_the_way, "{settings}");
        }
    }

    #[test]
    fn a_test_binary_is_known_in_any_directory() {
        assert!(is_built_as_a_test("target/debug/build/shop/1f/out/orders-0123456789abcdef".as_ref()));
        assert!(!is_built_as_a_test("target/debug/shop-server".as_ref()));
    }
}
