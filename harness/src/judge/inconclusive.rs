//! The reasons why a run proves nothing, each with what to try.

use std::collections::BTreeSet;

use super::no_traffic;
use super::verdict::HINDERED;
use crate::report::{TestReport, Verdict};
use crate::runner::Outcome;
use crate::support::text::{count, last_lines};
use crate::trial::Trial;
use crate::trial::lab::Lab;

/// Why `trial` proves nothing, if it has no results, no tests or no traffic.
pub fn about_run(lab: &Lab<'_>, trial: &Trial) -> Option<String> {
    if let Some(problem) = &trial.problem {
        return Some(format!("There are no results to judge: {problem}."));
    }
    if trial.tests(Outcome::Passed).chain(trial.tests(Outcome::Failed)).next().is_none() {
        return Some(
            "No test ran, or all were skipped. Check the command's filters, and what its tests skip on.".into(),
        );
    }
    if trial.journal.traffic > 0 {
        return None;
    }
    Some(match trial.journal.connections {
        0 => format!("Nothing reached the proxy. {}", how_to_reach_the_proxy(lab, trial)),
        connections => format!(
            "The suite opened {} through the proxy, and sent no statement or request. Either its tests do not use the \
             server, or they reach it by another route. {}",
            count(connections, "connection"),
            how_to_reach_the_proxy(lab, trial)
        ),
    })
}

/// Why the check proves nothing, if `tests` met foreign data without sending anything through the proxy.
pub fn about_bypass(lab: &Lab<'_>, rehearsal: &Trial, tests: &BTreeSet<String>) -> Option<String> {
    let first = tests.first()?;
    Some(format!(
        "{}, such as {first}, failed beside the neighbour and sent nothing through the proxy. Their traffic bypasses \
         it, so they cannot be judged. {}",
        count(tests.len(), "test"),
        how_to_reach_the_proxy(lab, rehearsal)
    ))
}

fn how_to_reach_the_proxy(lab: &Lab<'_>, trial: &Trial) -> String {
    let rewritten =
        if lab.rewritten.is_empty() { String::new() } else { format!("{} rewritten, and ", lab.rewritten.join(", ")) };
    let remedies: String = no_traffic::remedies(lab, &trial.tail).iter().map(|it| format!("\n  - {it}")).collect();
    format!(
        "The command got {rewritten}the standard variables, such as DATABASE_URL or KAFKA_BROKERS, set where they \
         were unset. Try this:{remedies}"
    )
}

/// Why the check proves nothing, if the suite fails without a neighbour, other than in tests whose failure `is_explained`.
pub fn about_red(lab: &Lab<'_>, rehearsal: &Trial, is_explained: impl Fn(&str) -> bool) -> Option<String> {
    let failed = || rehearsal.results.iter().filter(|(_, result)| result.has_failed() && !result.was_retried);
    let is_red = failed().any(|(test, _)| !is_explained(test)) || (!rehearsal.succeeded && failed().next().is_none());
    if !is_red {
        return None;
    }
    let runs = &lab.context.totals.runs;
    let log = runs.iter().rfind(|run| run.label == "rehearsal").or(runs.first())?.log.display();
    Some(format!(
        "The suite fails without a neighbour, so fix that first. Its output is in {log}.\n{}",
        last_lines(&rehearsal.tail, 8)
    ))
}

pub fn about_cut(lab: &Lab<'_>) -> Option<String> {
    let why = lab.context.totals.cut_short.as_ref()?;
    Some(format!("The check was cut short: {why}. Its findings are confirmed, and there may be more."))
}

/// Why the check proves nothing, if something was injected and still no test has a verdict of its own.
pub fn about_verdicts(tests: &[TestReport]) -> Option<String> {
    let is_hindered = |test: &TestReport| test.reason.as_deref() == Some(HINDERED.rule);
    let mut injected = tests.iter().filter(|test| test.injections > 0).peekable();
    (injected.peek().is_some() && injected.all(|test| test.verdict == Verdict::NotExercised || is_hindered(test))).then(|| {
        "No test could be judged: each reads a table that was skipped, or cotenant got in its way. The report says why.".into()
    })
}
