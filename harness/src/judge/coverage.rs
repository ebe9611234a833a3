//! What was tried on each test, and why nothing was where that is so.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::Held;
use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::timing::Schedule;
use cotenant_scenarios::{Resource, ScenarioId, without_rejected_value};

use crate::report::{NotRun, TestReport, Verdict};
use crate::trial::Trial;
use crate::trial::lab::Lab;
use crate::trial::totals::RunTotals;

/// In a suite with no concurrency, a delay that a test merely sits out proves nothing, and must not make a busy
/// machine's check clean.
/// Returns whether any test is still exercised.
pub fn discount_mere_delays<'a>(tests: impl Iterator<Item = &'a mut TestReport>, schedule: &Schedule) -> bool {
    let is_only_delayed = |test: &TestReport| {
        test.verdict == Verdict::Survived
            && test.failures == 0
            && !test.injected.is_empty()
            && test.injected.iter().all(|it| it.scenario.holds == Some(Held::Deliveries))
    };
    let (shows_concurrency, mut is_any_exercised) = (schedule.shows_concurrency(), false);
    for test in tests {
        if !shows_concurrency && is_only_delayed(test) {
            (test.verdict, test.injections, test.injected) = (Verdict::NotExercised, 0, vec![]);
        }
        is_any_exercised |= test.injections > 0;
    }
    is_any_exercised
}

/// Adds what each test used in `trial`, and the reason for each that was not exercised.
pub fn describe(tests: &mut [TestReport], trial: &Trial, totals: &RunTotals) {
    let mut used_by: BTreeMap<&str, BTreeSet<&Resource>> = BTreeMap::new();
    for (resource, accesses) in &trial.usage_report.visits {
        for test in accesses.0.keys().flat_map(|actor| actor.tests.iter()) {
            used_by.entry(test).or_default().insert(resource);
        }
    }
    let is_only_test = tests.len() == 1;
    for test in tests {
        test.reached = Some(trial.servers_reached_by(&test.name).iter().map(|kind| kind.name().into()).collect());
        test.used = match used_by.get(&*test.name) {
            Some(used) => used.iter().copied().cloned().collect(),
            None if is_only_test => trial.usage_report.visits.keys().cloned().collect(),
            None => vec![],
        };
        if test.verdict == Verdict::Survived
            && let Some(table) = skipped_table(test, trial, totals)
        {
            test.verdict = Verdict::NotExercised;
            test.reason = left_alone(table, totals);
        }
        if test.verdict == Verdict::NotExercised && test.reason.is_none() {
            test.reason = Some(why_not_exercised(test, trial, totals));
        }
    }
}

/// A table that the test read, and that never got the foreign rows which were due for it.
fn skipped_table<'a>(test: &TestReport, trial: &Trial, totals: &'a RunTotals) -> Option<&'a Resource> {
    let has_had_rows =
        |table: &Resource| test.injected.iter().any(|it| it.resource == *table && it.scenario.adds_data());
    if !trial.followed.contains(&test.name) {
        return totals.unserved.values().flatten().find(|table| !has_had_rows(table));
    }
    let own = TestName(&test.name).with_parents().filter_map(|name| totals.unserved.get(name));
    own.flatten().find(|table| !has_had_rows(table))
}

fn left_alone(resource: &Resource, totals: &RunTotals) -> Option<String> {
    let skip = || totals.skips.keys().find(|skip| skip.resource == *resource).map(|skip| &skip.reason);
    if let Some(how) = totals.isolated.get(resource) {
        return Some(format!("{resource} is isolated: it is {how}"));
    }
    let reason = totals.spared.get(resource).or_else(skip)?;
    Some(format!("{resource} was left alone: {}", without_rejected_value(reason)))
}

fn why_not_exercised(test: &TestReport, trial: &Trial, totals: &RunTotals) -> String {
    if test.was_skipped {
        "its runner skipped it".into()
    } else if test.reached.as_ref().is_some_and(Vec::is_empty) {
        let has_connected = trial.journal.connecting.contains(&test.name);
        if has_connected { "it connected, and sent no statement" } else { "it sent nothing through the proxy" }.into()
    } else if let Some(table) = test.used.iter().find(|it| totals.isolated.contains_key(*it)) {
        left_alone(table, totals).unwrap_or_default()
    } else if test.trials == 0 && !test.used.is_empty() {
        "it did not run beside a neighbour, or had nothing to hold".into()
    } else if let Some(reason) = test.used.iter().find_map(|resource| left_alone(resource, totals)) {
        reason
    } else if test.used.is_empty() {
        "it uses no shared table or topic, and nothing that it waits for could be held".into()
    } else {
        "none of its requests was one that a scenario injects ahead of or holds".into()
    }
}

/// The scenarios that had nothing to do. `ran` are those that were part of a pass.
pub fn not_run(lab: &Lab<'_>, ran: &[ScenarioId]) -> Vec<NotRun> {
    let why = |scenario: &ScenarioId| {
        let reason = match (lab.rehearsal.has_work_for(*scenario, &lab.context.settings.rules), ran.contains(scenario))
        {
            (true, true) => return None,
            (_, true) if *scenario == ScenarioId::SIBLINGS => return None,
            _ if *scenario == ScenarioId::SIBLINGS && !lab.may_have_copies() => "it needs a copy of the database",
            (false, true) if !lab.rehearsal.tests_to_survey(*scenario, &lab.context.settings.rules).is_empty() => {
                return None;
            }
            (true, false) if lab.context.totals.cut_short.is_some() => "the check was cut short",
            (true, false) => "no test was left to judge",
            (false, _) => scenario.idle_when,
        };
        Some(NotRun { scenario: *scenario, reason: reason.into() })
    };
    // Under `--capture`, only the rehearsal shows which kinds of server there are.
    let has_server = |scenario: &&ScenarioId| {
        scenario.needs.is_none_or(|kind| lab.context.totals.servers.iter().any(|server| server.kind == kind.name()))
    };
    lab.context.settings.scenarios.iter().filter(has_server).filter_map(why).collect()
}
