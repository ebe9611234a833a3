//! Getting results per test out of an unmodified command.
//!
//! The runners that cotenant knows are hooked through the environment, and report to the [`TestEvents`] as
//! they go. Others leave JUnit XML. A command that does neither counts as one test.
//!
//! A new runner is a file here, the code that it loads into the test process in `hooks/`, and a row in [`RUNNERS`].

pub mod events;
mod functions;
pub mod go;
mod go_overlay;
mod history;
pub mod junit_xml;
mod jvm;
pub mod known_failure;
pub mod libtest;
pub mod message;
mod names;
mod node;
mod python;
mod ruby;
pub mod running_tests;
pub mod rust;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use events::TestEvents;
pub use functions::{Functions, Seen};
pub use junit_xml::JunitFiles;

use crate::support::environment::Environment;
use crate::support::error::Failure;

/// The socket that hooked runners report to.
pub const EVENTS_VARIABLE: &str = "COTENANT_FEED";
/// If set, a file with a JSON list of the only tests to run.
pub const SELECTION_VARIABLE: &str = "COTENANT_SELECTION";
/// If set, a hook that can runs the selected tests in the order of their list.
const IN_ORDER_VARIABLE: &str = "COTENANT_IN_ORDER";
/// If set, a file with a JSON list of tests to leave out.
const EXCLUSION_VARIABLE: &str = "COTENANT_EXCLUSION";
/// Where cotenant was started, which test names are relative to.
const ROOT_VARIABLE: &str = "COTENANT_ROOT";
/// If set, hooks report the tests' sleeps. It holds the milliseconds that a shortened sleep lasts.
const SLEEPS_VARIABLE: &str = "COTENANT_SLEEPS";
/// The stacks of the sleeps to shorten, one on each line.
const SHORTENED_VARIABLE: &str = "COTENANT_SHORTENED";
/// If set, hooks say where a statement comes from when they are asked.
const SITES_VARIABLE: &str = "COTENANT_SITES";
/// If set, hooks say which of the project's functions lead to a statement.
const FUNCTIONS_VARIABLE: &str = "COTENANT_FUNCTIONS";
/// If set, tests that would run side by side in one process take turns.
const ONE_AT_A_TIME_VARIABLE: &str = "COTENANT_ONE_AT_A_TIME";

/// Every one is hooked in every run, since a script may hide which of them the command starts.
const RUNNERS: &[Runner] = &[python::RUNNER, go::RUNNER, rust::RUNNER, node::RUNNER, jvm::RUNNER, ruby::RUNNER];

/// The test runners of one language, which share a hook.
struct Runner {
    /// The words by which a command names each of them.
    commands: &'static [&'static str],
    /// The variable that carries the hook.
    variable: &'static str,
    hook: fn(&mut HookTarget<'_>) -> io::Result<()>,
    /// Given the command as one line, says what is known to keep the hook from working, and what to do.
    obstacle: fn(&str, &Environment) -> Option<String>,
}

/// What the hooks are to do in one run.
#[derive(Clone, Copy, Default)]
pub struct HookOptions<'a> {
    /// If given, the only tests to run.
    pub selection: Option<&'a [String]>,
    pub is_ordered: bool,
    pub exclusion: &'a [String],
    pub reports_sleeps: bool,
    /// The stacks of the sleeps to cut short, and the length to cut them to.
    pub shortened: Option<&'a (Vec<String>, Duration)>,
    pub one_at_a_time: bool,
    /// The hook is to tell where each statement comes from.
    pub tells_sites: bool,
    /// Some run of this command cannot do without that.
    pub needs_sites: bool,
    pub tells_functions: bool,
}

/// The run that is about to start, for a hook to change.
struct HookTarget<'a> {
    command: &'a mut Vec<String>,
    environment: &'a mut Environment,
    /// For the hook's own files. It lasts over all the runs of a command.
    directory: &'a Path,
}

pub type Results = BTreeMap<String, TestResult>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    pub outcome: Outcome,
    #[serde(default)]
    pub duration: Duration,
    /// How many tests finished before it.
    #[serde(skip)]
    pub position: usize,
    pub message: Option<String>,
    /// `file:line`.
    pub location: Option<String>,
    /// It stands for other tests, and is worth naming only if it fails while they pass.
    #[serde(default)]
    pub is_container: bool,
    /// It failed, and then passed when the runner tried it again.
    #[serde(default)]
    pub was_retried: bool,
}

/// Set-up or teardown code that a test does not contain itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fixture {
    pub name: String,
    /// `file:line`.
    pub location: Option<String>,
    /// It runs once for many tests, and has nothing to do with the one that happens to be running.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    #[default]
    Passed,
    Failed,
    Skipped,
}

impl TestResult {
    pub fn failed(message: String) -> Self {
        Self { outcome: Outcome::Failed, message: Some(message), ..Self::default() }
    }

    pub fn has_failed(&self) -> bool {
        self.outcome == Outcome::Failed
    }
}

/// A test that runs several times has failed if it ever did.
fn record(results: &mut Results, test: String, result: TestResult) {
    match results.get_mut(&test).filter(|earlier| earlier.has_failed()) {
        Some(earlier) => earlier.was_retried = result.outcome == Outcome::Passed,
        None => drop(results.insert(test, TestResult { position: results.len(), ..result })),
    }
}

/// Opens a socket for test events in `directory`, and hooks the runners up to it.
pub fn hook(
    command: &mut Vec<String>,
    environment: &mut Environment,
    directory: &Path,
    options: HookOptions<'_>,
) -> Result<Arc<TestEvents>, Failure> {
    let HookOptions { selection, is_ordered, exclusion, reports_sleeps, shortened, one_at_a_time, .. } = options;
    let (shortened, short) = shortened.cloned().unwrap_or_default();
    environment.set(SLEEPS_VARIABLE, if reports_sleeps { short.as_millis().to_string() } else { String::new() });
    environment.set(SHORTENED_VARIABLE, shortened.join("\n"));
    environment.set(ONE_AT_A_TIME_VARIABLE, if one_at_a_time { "1" } else { "" });
    environment.set(IN_ORDER_VARIABLE, if is_ordered { "1" } else { "" });
    environment.set(SITES_VARIABLE, if options.tells_sites { "1" } else { "" });
    environment.set(FUNCTIONS_VARIABLE, if options.tells_functions { "1" } else { "" });
    environment.set(go_overlay::WANTED_VARIABLE, if reports_sleeps || options.needs_sites { "1" } else { "" });
    // A cached pass would prove nothing. The hooks turn off Go's and Gradle's caches.
    environment.set("TURBO_FORCE", "true");
    environment.set("NX_SKIP_NX_CACHE", "true");
    let events = hook_all(&mut HookTarget { command, environment, directory }, selection, exclusion);
    let events = events.map_err(Failure::blocked("cannot prepare to follow the tests"))?;
    if options.tells_functions {
        events.note_other_processes();
    }
    Ok(events)
}

fn hook_all(
    target: &mut HookTarget<'_>,
    selection: Option<&[String]>,
    exclusion: &[String],
) -> io::Result<Arc<TestEvents>> {
    let socket = target.directory.join("feed");
    let exclusion = Some(exclusion).filter(|tests| !tests.is_empty());
    for (variable, name, tests) in
        [(SELECTION_VARIABLE, "selection.json", selection), (EXCLUSION_VARIABLE, "exclusion.json", exclusion)]
    {
        let path = target.directory.join(name);
        std::fs::write(&path, serde_json::to_vec(&tests)?)?;
        target.environment.set(variable, tests.map(|_| path.to_string_lossy()).unwrap_or_default());
    }
    target.environment.set(EVENTS_VARIABLE, socket.to_string_lossy());
    target.environment.set(ROOT_VARIABLE, std::env::current_dir()?.to_string_lossy());
    RUNNERS.iter().try_for_each(|runner| (runner.hook)(target))?;
    TestEvents::open(&socket)
}

/// The command's words, without their directories, and with a space on both sides of each.
fn line_of(command: &[String]) -> String {
    let words =
        command.iter().flat_map(|argument| argument.split_whitespace()).filter_map(|word| word.rsplit('/').next());
    format!(" {} ", words.collect::<Vec<_>>().join(" "))
}

fn named_in(command: &[String]) -> Option<(&'static str, &'static Runner)> {
    let mut names = RUNNERS.iter().flat_map(|runner| runner.commands.iter().map(move |name| (*name, runner)));
    let line = line_of(command);
    names.find(|(name, _)| line.contains(&format!(" {name} ")))
}

/// The runner that the command names, if it is one that cotenant follows.
pub fn recognise(command: &[String]) -> Option<&'static str> {
    named_in(command).map(|(name, _)| name)
}

/// What is known, before any run, to keep the command's tests from being followed.
pub fn obstacle(command: &[String], environment: &Environment) -> Option<String> {
    RUNNERS.iter().find_map(|runner| (runner.obstacle)(&line_of(command), environment))
}

/// Why some or all of a run's tests were not followed, and what to do. `directory` is the one that [`hook`] had.
pub fn why_unfollowed(
    command: &[String],
    environment: &Environment,
    directory: &Path,
    has_tests: bool,
) -> Option<String> {
    let cause = jvm::complaint(directory).or_else(|| obstacle(command, environment));
    if has_tests {
        return cause;
    }
    let cause = cause.unwrap_or_else(|| match named_in(command) {
        Some((name, runner)) => {
            format!("If a script replaces {}, have it keep what is there, for {name}.", runner.variable)
        }
        None => "If a script starts the runner, have it pass the environment on.".into(),
    });
    Some(format!(
        "No test runner was followed, so the command counts as one test. {cause} For any other runner, have it write \
         JUnit XML and pass --junit."
    ))
}

/// The tests that this process has been asked to run, if not all.
pub fn selection() -> Option<Vec<String>> {
    tests_in(SELECTION_VARIABLE)
}

fn tests_in(variable: &str) -> Option<Vec<String>> {
    crate::support::files::load(Path::new(&std::env::var_os(variable)?)).ok()
}
