//! A runner's own settings that can hide a result: retries, and stopping at the first failure.

use super::Trial;
use crate::support::environment::Environment;
use crate::support::text::count;

const RETRIES: [&str; 7] = [
    "--reruns",
    "--retries",
    "--retry",
    "--rerun-fails",
    "--force-flaky",
    "-Dsurefire.rerunFailingTestsCount",
    "-Dfailsafe.rerunFailingTestsCount",
];
const FAIL_FAST: [&str; 8] = [
    "--exitfirst",
    "--maxfail",
    "--max-fail",
    "--bail",
    "--fail-fast",
    "--failfast",
    "-failfast",
    "-Dsurefire.skipAfterFailureCount",
];

/// Warnings about the flags in the command and its environment.
pub fn of_flags(command: &[String], environment: &Environment, rehearsal: &Trial) -> Vec<String> {
    let options = ["PYTEST_ADDOPTS", "GOFLAGS", "MAVEN_ARGS"].into_iter().filter_map(|name| environment.get(name));
    let words: Vec<_> = command.iter().map(String::as_str).chain(options).flat_map(str::split_whitespace).collect();
    let is_pytest = words.iter().any(|word| word.ends_with("pytest"));
    let find = |flags: &[&str]| words.iter().find(|word| flags.contains(&word.split('=').next().unwrap_or(word)));
    let is_followed = !rehearsal.followed.is_empty();
    let retries = find(&RETRIES).map(|flag| {
        let outcome = if is_followed { "cotenant counts the first attempt" } else { "Leave it out under cotenant" };
        format!("With {flag} the runner retries a failed test, which hides the failure. {outcome}.")
    });
    let short_flag = if is_pytest { find(&["-x"]) } else { None };
    let fail_fast = find(&FAIL_FAST).or(short_flag).map(|flag| {
        let outcome =
            if is_followed && rehearsal.succeeded { "cotenant runs those afterwards" } else { "They are not judged" };
        format!("With {flag} the runner stops at a failure, which hides the tests after it. {outcome}.")
    });
    retries.into_iter().chain(fail_fast).collect()
}

/// A warning about the retries that were seen, however they were asked for.
pub fn of_results(trial: &Trial) -> Option<String> {
    let retried: Vec<_> = trial.results.iter().filter(|(_, result)| result.was_retried).map(|(test, _)| test).collect();
    retried.first().map(|first| {
        format!(
            "The runner's own retries hid the failure of {}, such as {first}. It counts as one.",
            count(retried.len(), "test")
        )
    })
}
