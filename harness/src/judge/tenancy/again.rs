//! The rounds that follow a pass, for the tests in which one result may hide another.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::tenancy::Order;
use cotenant_scenarios::{FindingId, Resource, ScenarioId};

use super::Tenancy;
use crate::judge::confirm::{Confirms, Round};
use crate::judge::history::{Histories, History};
use crate::judge::pass::Judged;
use crate::judge::verdict::is_erratic;
use crate::report::Verdict;
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial, TrialRunner};

/// How many accepted findings of one test are looked past.
const MOST_ACCEPTED: usize = 4;

/// `histories` are those of the pass.
pub async fn try_further(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    judged: &mut Judged,
    scenarios: &[ScenarioId],
    histories: &Histories<Tenancy>,
) -> Result<(), Failure> {
    let adding = Vec::from_iter(scenarios.iter().copied().filter(|scenario| scenario.adds_data()));
    past_accepted_findings(lab, rehearsal, judged, &adding).await?;
    note_flaky(lab, rehearsal, judged, histories);
    if lab.reproduction.is_some() && !judged.settled.is_empty() {
        return Ok(());
    }
    let Some(shuffle) = lab.context.settings.shuffle().filter(|it| scenarios.contains(it)) else { return Ok(()) };
    let tests = |is_wanted: &dyn Fn(&str, &History<Tenancy>) -> bool| {
        let wanted = histories.iter().filter(|(test, history)| is_wanted(test, history));
        Vec::from_iter(wanted.map(|(test, _)| test).filter(|test| rehearsal.followed.contains(*test)).cloned())
    };
    // A test that failed over foreign data has shown nothing about order.
    let untried = tests(&|test, history| {
        let has_shown_it = judged.findings.iter().any(|it| it.test == test && it.kind == FindingId::UNORDERED);
        let has_other_cause = history.cause().is_some() || history.excuse().is_some();
        scenarios.len() > 1 && has_other_cause && !has_shown_it && lab.rehearsal.has_open_order(test)
    });
    // If the server gives rows in either order, reversing them may have put them right.
    let lucky =
        tests(&|_, history| history.failures() == 0 && history.observations().any(|it| it.record.had_unsorted_rows));
    if !untried.is_empty() {
        let round = Round { rehearsal, scenarios: &[shuffle], tests: &untried, selects: true };
        judged.examine(lab, &Tenancy, round).await?;
    }
    past_accepted_findings(lab, rehearsal, judged, &[shuffle]).await?;
    if !lucky.is_empty() {
        let trial = lab.run(Plan::new("shuffle", &[shuffle]).only(&lucky).in_order(Order::Descending)).await?;
        judged.flaky.extend(lucky.into_iter().filter(|test| trial.outcome(test) == Some(Outcome::Failed)));
    }
    Ok(())
}

/// A test stops at its first failure, so one with an accepted finding is tried again with that resource left alone.
async fn past_accepted_findings(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    judged: &mut Judged,
    scenarios: &[ScenarioId],
) -> Result<(), Failure> {
    let mut past = BTreeMap::<String, BTreeSet<Resource>>::new();
    for _ in 0..MOST_ACCEPTED {
        let mut tests = BTreeSet::new();
        for finding in judged.findings.iter().filter(|it| it.scenario.is_some_and(|it| scenarios.contains(&it))) {
            let test = &finding.test;
            if let Some(resource) = finding.resource.clone().filter(|_| finding.trials > 0)
                && rehearsal.followed.contains(test)
                && !judged.settled.contains(test)
                && judged.is_accepted(lab, finding)
                && judged.tests.get(test).is_some_and(|it| it.verdict == Verdict::Caught)
                && past.entry(test.clone()).or_default().insert(resource)
            {
                tests.insert(test.clone());
            }
        }
        let has_others = |test: &String| {
            let mut used = rehearsal.usage_report.uses.iter().filter(|(it, _)| !past[test].contains(*it));
            used.any(|(_, all)| all.iter().flat_map(|it| &it.by_tests).any(|it| rehearsal.concerns(test, &it.tests)))
        };
        let tests = Vec::from_iter(tests.into_iter().filter(has_others));
        if tests.is_empty() {
            break;
        }
        lab.past_findings = past.clone();
        let examined =
            judged.examine(lab, &Tenancy, Round { rehearsal, scenarios, tests: &tests, selects: true }).await;
        lab.past_findings.clear();
        examined?;
    }
    Ok(())
}

/// A test that both failed and passed may depend on an order that changes, and one that failed a control as well as all
/// its trials may still have the neighbour as one of its causes.
fn note_flaky(lab: &Lab<'_>, rehearsal: &Trial, judged: &mut Judged, histories: &Histories<Tenancy>) {
    for (test, history) in histories.iter().filter(|(test, _)| rehearsal.followed.contains(*test)) {
        let is_unexplained = Tenancy::ruling(history, false).verdict == Verdict::Unstable
            && history.excuse().is_none()
            && !history.was_hindered()
            && !history.has_failed_only_placebo();
        let may_have_a_cause = match is_erratic(history) {
            true => lab.context.settings.shuffle().is_some() && lab.rehearsal.has_open_order(test),
            false => history.has_failed_a_control(),
        };
        judged.flaky.extend((is_unexplained && may_have_a_cause).then(|| test.clone()));
    }
}
