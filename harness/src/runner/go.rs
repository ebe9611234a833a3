//! Follows Go test binaries, wherever in the command `go test` is.
//!
//! `GOFLAGS` makes `go test` start each binary through `cotenant go-exec`, which diverts the binary's output to
//! cotenant and then becomes the binary. cotenant reads the tests' progress from that output, and passes it on in the
//! form that `go test` asked for.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use cotenant_scenarios::patterns::regex;
use regex_lite::Regex;

use super::message::{self, Dialect, Message, Package, Transcript};
use super::{EVENTS_VARIABLE, Outcome, ROOT_VARIABLE, TestResult};
use super::{HookTarget, ONE_AT_A_TIME_VARIABLE, Runner, go_overlay};
use crate::support::environment::Environment;
use crate::support::error::Failure;

/// With `-test.v=test2json`, this byte starts each line that the testing package itself prints.
const FRAME: u8 = 0x16;
/// The kernel's limit on one argument is 128 KiB.
const LONGEST_PATTERN: usize = 100_000;

static LOGGED: LazyLock<Regex> = LazyLock::new(|| regex(r"^\s+([^\s:]+\.go:\d+): ?(.*)"));

static TRACE_LINE: LazyLock<Regex> = LazyLock::new(|| regex(r"^\s+\S+\.go:\d+\s*$"));

pub(super) const RUNNER: Runner = Runner {
    commands: &["go test"],
    variable: "GOFLAGS",
    hook,
    obstacle: |line, environment| {
        let flags = environment.get("GOFLAGS").filter(|flags| !flags.contains(" go-exec")).unwrap_or_default();
        let has_own = line.contains(" go test ") && (line.contains(" -exec") || flags.contains("-exec"));
        has_own.then(|| "`go test` is not followed with an -exec of its own. Leave that flag out.".into())
    },
};

fn hook(HookTarget { command, environment, directory }: &mut HookTarget<'_>) -> io::Result<()> {
    // Setting the variable hides the flags that `go env -w` has stored, so those are copied into it.
    let flags = environment.get("GOFLAGS").map(String::from).or_else(|| stored_flags(environment)).unwrap_or_default();
    environment.set("GOFLAGS", &flags);
    if !flags.contains("-count") {
        environment.append("GOFLAGS", ' ', "-count=1");
    }
    let own_path = std::env::current_exe()?.to_string_lossy().into_owned();
    // Go's quoting has no escapes.
    if !flags.contains("-exec") && !own_path.contains(['\'', '"']) {
        environment.append("GOFLAGS", ' ', &format!("'-exec=\"{own_path}\" go-exec'"));
        go_overlay::hook(command, environment, directory)?;
    }
    Ok(())
}

fn stored_flags(environment: &Environment) -> Option<String> {
    let home = environment.get("HOME").map(Path::new);
    let usual = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" };
    let settings = environment.get("XDG_CONFIG_HOME").map(PathBuf::from).or_else(|| Some(home?.join(usual)));
    let path = environment.get("GOENV").map(PathBuf::from).or_else(|| Some(settings?.join("go/env")))?;
    std::fs::read_to_string(path).ok()?.lines().find_map(|line| line.strip_prefix("GOFLAGS=")).map(String::from)
}

/// Replaces this process with `binary`, and returns only if that fails.
pub fn exec(binary: &OsStr, arguments: Vec<OsString>) -> Failure {
    let mut command = Command::new(binary);
    let flag =
        |name: &str| arguments.iter().find_map(|argument| argument.to_str()?.strip_prefix(name).map(String::from));
    let package = Package { directory: own_directory(), verbosity: flag("-test.v=") };
    let pattern = super::selection().map(|tests| package.pattern(&tests));
    if pattern.as_ref().is_some_and(String::is_empty) && flag("-test.").is_some() {
        std::process::exit(0);
    }
    let skipped = super::tests_in(super::EXCLUSION_VARIABLE).map(|tests| package.pattern(&tests));
    let skipped = skipped.filter(|pattern| (1..=LONGEST_PATTERN).contains(&pattern.len()));
    // `go run` comes this way too, and so does a `go test` that a test has started.
    if let Some(Ok((output, errors))) = flag("-test.").map(|_| divert_output(package)) {
        let pattern =
            pattern.filter(|pattern| pattern.len() <= LONGEST_PATTERN).map(|pattern| format!("-test.run={pattern}"));
        let takes_turns = std::env::var_os(ONE_AT_A_TIME_VARIABLE).is_some_and(|value| !value.is_empty());
        let is_replaced = |argument: &str| {
            argument.starts_with("-test.v=")
                || (pattern.is_some() && argument.starts_with("-test.run="))
                || (takes_turns && argument.starts_with("-test.parallel="))
        };
        // Ginkgo refuses the flag, whose default is this variable.
        let refuses_flag = takes_turns && has_ginkgo(binary);
        command
            .envs(refuses_flag.then_some(("GOMAXPROCS", "1")))
            .arg("-test.v=test2json")
            .args(&pattern)
            .args(skipped.map(|pattern| format!("-test.skip={pattern}")))
            .args((takes_turns && !refuses_flag).then_some("-test.parallel=1"))
            .env(go_overlay::REPORTER_VARIABLE, std::process::id().to_string())
            .args(arguments.iter().filter(|argument| !is_replaced(&argument.to_string_lossy())));
        command
            .stdout(output)
            .stderr(errors)
            .env_remove(EVENTS_VARIABLE)
            .env_remove(super::SELECTION_VARIABLE)
            .env_remove(super::EXCLUSION_VARIABLE);
    } else {
        command.args(&arguments);
    }
    Failure::Blocked(format!("cannot start {}: {}", binary.display(), command.exec()))
}

fn has_ginkgo(binary: &OsStr) -> bool {
    std::fs::read(binary).is_ok_and(|bytes| memchr::memmem::find(&bytes, b"github.com/onsi/ginkgo").is_some())
}

fn divert_output(package: Package) -> io::Result<(io::PipeWriter, io::PipeWriter)> {
    let (reader, writer) = io::pipe()?;
    message::connect(Some(Dialect::Go(package)), &[reader.as_fd(), io::stdout().as_fd()])?;
    Ok((writer.try_clone()?, writer))
}

fn own_directory() -> String {
    let here = std::env::current_dir().unwrap_or_default();
    let root = PathBuf::from(std::env::var_os(ROOT_VARIABLE).unwrap_or_default());
    let shared =
        root.ancestors().enumerate().find_map(|(ups, ancestor)| Some((ups, here.strip_prefix(ancestor).ok()?)));
    shared
        .map(|(ups, rest)| format!("{}{}", "../".repeat(ups), rest.display()).trim_end_matches('/').into())
        .unwrap_or_default()
}

impl Package {
    fn qualify(&self, name: &str, separator: &str) -> String {
        if self.directory.is_empty() { name.into() } else { format!("{}{separator}{name}", self.directory) }
    }

    /// A `-test.run` pattern for those of `tests` that are in this package.
    fn pattern(&self, tests: &[String]) -> String {
        let prefix = self.qualify("", "::");
        let is_own = |name: &&str| {
            name.split('/').next().is_some_and(|top| !top.contains("::"))
                && ["Test", "Example", "Fuzz"].iter().any(|kind| name.starts_with(kind))
        };
        let exact = |name: &str| {
            name.split('/').map(|part| format!("^{}$", regex_lite::escape(part))).collect::<Vec<_>>().join("/")
        };
        tests
            .iter()
            .filter_map(|test| test.strip_prefix(&prefix))
            .filter(is_own)
            .map(exact)
            .collect::<Vec<_>>()
            .join("|")
    }
}

/// Reads one test binary's output.
pub struct Output {
    package: Package,
    open: Vec<String>,
    /// The test that the output now belongs to.
    current_test: String,
    /// By test, where it last logged and what.
    last_logged: HashMap<String, (String, String)>,
}

impl Transcript for Output {
    fn line(&mut self, line: &[u8], shown: &mut Vec<u8>) -> Option<Message> {
        // What a test prints without a line end shares its line with the next frame.
        let (printed, frame) = line.split_at(memchr::memrchr(FRAME, line).unwrap_or(line.len()));
        let plain = |bytes: &[u8]| {
            bytes.iter().copied().filter(|byte| !matches!(byte, 0x0e | 0x0f | &FRAME)).collect::<Vec<_>>()
        };
        let frame = String::from_utf8_lossy(&plain(frame)).into_owned();
        if let Some(report) = frame.strip_prefix("=== COTENANT ") {
            shown.extend(printed);
            return serde_json::from_str(report).ok();
        }
        if let Some(test) = frame.strip_prefix("=== FAILED ") {
            shown.extend(printed);
            return self.failure(test.trim(), false);
        }
        let is_progress_line =
            ["===", "--- PASS", "--- SKIP"].iter().any(|start| frame.trim_start().starts_with(start));
        shown.extend(match self.package.verbosity.as_deref() {
            Some("test2json") => line.to_vec(),
            Some("true") if frame.trim() != "=== NAME" => plain(line),
            _ => plain(if is_progress_line { printed } else { line }),
        });
        let has_logged = self.note(&String::from_utf8_lossy(&plain(printed)));
        self.read_frame(frame.trim()).or_else(|| self.failure(&self.current_test, true).filter(|_| has_logged))
    }
}

impl Output {
    pub fn new(package: Package) -> Self {
        Self { package, open: vec![], current_test: String::new(), last_logged: HashMap::new() }
    }

    /// Go prints a failure only when the test ends. If it hangs in its clean-up first, its last words are all there is.
    fn failure(&self, test: &str, is_guess: bool) -> Option<Message> {
        let (location, words) = self.last_logged.get(test)?;
        let result = TestResult::failed(format!("it did not finish, and had last logged: {words}"));
        let result = TestResult { location: Some(location.clone()), ..result };
        Some(Message::Failure { test: self.package.qualify(test, "::"), result, is_guess })
    }

    /// Returns whether `printed` is part of what a test logged.
    fn note(&mut self, printed: &str) -> bool {
        if let Some(logged) = LOGGED.captures(printed) {
            // After `t.Fatal`, a deferred helper logs from the runtime's own file. That is not the failure.
            if !(logged[1].starts_with("panic.go:") && self.last_logged.contains_key(&self.current_test)) {
                let place = self.package.qualify(&logged[1], "/");
                self.last_logged.insert(self.current_test.clone(), (place, logged[2].trim().into()));
            }
        } else if let Some((_, words)) = self
            .last_logged
            .get_mut(&self.current_test)
            .filter(|(_, words)| printed.starts_with("        ") && words.len() < 2000)
        {
            // testify puts its message on the lines that follow.
            if !printed.contains("Error Trace:") && !TRACE_LINE.is_match(printed) {
                *words = format!("{words} {}", printed.trim()).trim().into();
            }
        } else {
            return false;
        }
        true
    }

    fn read_frame(&mut self, frame: &str) -> Option<Message> {
        let mut words = frame.split_whitespace();
        let (_, verb, name) = (words.next()?, words.next()?, words.next().unwrap_or_default());
        let test = self.package.qualify(name, "::");
        self.current_test = name.into();
        let outcome = match verb {
            "RUN" => {
                let is_parent = |other: &&String| name.strip_prefix(*other).is_some_and(|rest| rest.starts_with('/'));
                let parent = self.open.iter().rfind(is_parent).map(|parent| self.package.qualify(parent, "::"));
                self.open.push(name.into());
                return Some(Message::Start { test, parent });
            }
            "PAUSE" => return Some(Message::Pause { test }),
            "CONT" => return Some(Message::Resume { test }),
            "PASS:" => Outcome::Passed,
            "FAIL:" => Outcome::Failed,
            "SKIP:" => Outcome::Skipped,
            _ => return None,
        };
        self.open.retain(|other| other != name);
        let last_logged = self.last_logged.remove(name);
        let (location, message) = if outcome == Outcome::Failed { last_logged.unzip() } else { (None, None) };
        Some(Message::Finish { test, result: TestResult { outcome, message, location, ..TestResult::default() } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn package(directory: &str) -> Package {
        Package { directory: directory.into(), verbosity: None }
    }

    #[test]
    fn a_package_runs_its_own_share_of_a_selection() {
        let tests = ["TestRoot".into(), "a::TestA/x_(1)".into(), "a::TestB".into(), "a/b::TestC".into()];
        assert_eq!(package("").pattern(&tests), "^TestRoot$");
        assert_eq!(package("a").pattern(&tests), r"^TestA$/^x_\(1\)$|^TestB$");
        assert_eq!(package("c").pattern(&tests), "");
    }

    #[test]
    fn a_failure_carries_the_last_words_of_its_own_test() {
        let mut output = Output::new(package("a"));
        let lines = [
            "\x16=== RUN   TestA",
            "    a_test.go:8: got 3",
            "        \t    \t/src/a/helper_test.go:20",
            "    panic.go:694: keeping the topic",
            "\x16=== NAME  TestB",
            "    a_test.go:9: other",
            "--- PASS: TestA (0s)",
            "dots\x16--- FAIL: TestA (0.01s)",
        ];
        let messages = lines.iter().filter_map(|line| output.line(format!("{line}\n").as_bytes(), &mut vec![]));
        let (early, messages): (Vec<_>, Vec<_>) = messages.partition(|it| matches!(it, Message::Failure { .. }));
        assert!(format!("{:?}", early[0]).contains("had last logged: got 3"));
        let result = TestResult { location: Some("a/a_test.go:8".into()), ..TestResult::failed("got 3".into()) };
        assert_eq!(
            messages,
            [
                Message::Start { test: "a::TestA".into(), parent: None },
                Message::Finish { test: "a::TestA".into(), result }
            ]
        );
    }
}
