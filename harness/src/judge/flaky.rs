//! Judges the tests that fail by themselves.
//!
//! A test that failed the rehearsal is run again, and is flaky if it ever passes. Each possible cause is then tried on
//! it alone, against a control: an earlier test's data, an order of rows, and foreign data. A wrong guess costs a run or
//! two. Timing comes last, by its usual passes.

use std::collections::BTreeSet;

use cotenant_scenarios::ScenarioId;
use cotenant_scenarios::tenancy::{Experiment, Order};

use super::confirm::Round;
use super::confirm::rate::confirm_by_rate;
use super::pass::Judged;
use super::tenancy::Tenancy;
use super::{siblings, timing};
use crate::report::Verdict;
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial, TrialRunner};

/// With more, the suite is broken, and its failing tests are only run together.
const MOST_RUN_ALONE: usize = 8;
const RECOVERED: &str = "it failed the rehearsal and passed later, and no scenario makes it fail every time";

/// `red` are the tests that failed the rehearsal and are to be judged.
pub async fn judge(lab: &mut Lab<'_>, rehearsal: &Trial, judged: &mut Judged, red: Vec<String>) -> Result<(), Failure> {
    if judged.flaky.is_empty() && red.is_empty() {
        return Ok(());
    }
    let mut flaky = std::mem::take(&mut judged.flaky);
    let has_copies = lab.has_copies().await?;
    for test in if has_copies { recover(lab, red).await? } else { BTreeSet::new() } {
        if let Some(report) = judged.tests.get_mut(&test).filter(|it| it.verdict == Verdict::AlreadyFailing) {
            (report.verdict, report.reason) = (Verdict::Unstable, Some(RECOVERED.into()));
        }
        flaky.insert(test);
    }
    for test in flaky.iter().filter(|_| has_copies) {
        find_cause(lab, rehearsal, judged, test).await?;
    }
    (judged.focus, lab.are_tests_flaky) = (Some(flaky), true);
    for scenarios in lab.passes().into_iter().filter(|pass| pass.iter().any(|it| it.is_timing())) {
        timing::judge(lab, rehearsal, judged, &scenarios).await?;
    }
    (judged.focus, lab.are_tests_flaky) = (None, false);
    Ok(())
}

/// Those of `red` that pass some run.
async fn recover(lab: &mut Lab<'_>, mut red: Vec<String>) -> Result<BTreeSet<String>, Failure> {
    let quiet = Plan::new("again", &[]).unrehearsed();
    let mut recovered = BTreeSet::from_iter(red.extract_if(.., |test| lab.recovered.contains(test)));
    let mut attempt = async |lab: &mut Lab<'_>, plan: Plan, red: &mut Vec<String>| {
        if plan.selection.as_ref().is_some_and(|tests| !tests.is_empty()) {
            let trial = lab.run(plan).await?;
            recovered.extend(red.extract_if(.., |test| trial.outcome(test) == Some(Outcome::Passed)));
        }
        Ok::<_, Failure>(())
    };
    attempt(lab, quiet.clone().only(&red), &mut red).await?;
    if let Some(shuffle) = lab.context.settings.shuffle() {
        for order in [Order::Ascending, Order::Descending] {
            let tests = Vec::from_iter(red.iter().filter(|test| lab.rehearsal.has_open_order(test)).cloned());
            attempt(lab, Plan::new("again", &[shuffle]).unrehearsed().only(&tests).in_order(order), &mut red).await?;
        }
    }
    let groups = if red.len() <= MOST_RUN_ALONE { red.chunks(1).map(Vec::from).collect() } else { vec![red.clone()] };
    for tests in groups {
        attempt(lab, quiet.clone().only(&tests), &mut red).await?;
    }
    Ok(recovered)
}

async fn find_cause(lab: &mut Lab<'_>, rehearsal: &Trial, judged: &mut Judged, test: &String) -> Result<(), Failure> {
    let (tests, enabled) = (std::slice::from_ref(test), lab.context.settings.scenarios.clone());
    let clean_start = lab.clean_start();
    let round = |scenarios| Round { rehearsal, scenarios, tests, selects: true };
    if rehearsal.outcome(test) == Some(Outcome::Failed)
        && enabled.contains(&ScenarioId::SIBLINGS)
        && let Some(history) = siblings::polluter_in_rehearsal(lab, rehearsal, test, clean_start).await?
    {
        return judged.add(lab, round(&[ScenarioId::SIBLINGS]), &[(test.clone(), history)].into()).await;
    }
    let plan = |label, scenarios: &[ScenarioId]| Plan::new(label, scenarios).only(tests).unrehearsed();
    let mut guesses = vec![];
    if let Some(shuffle) = lab.context.settings.shuffle().filter(|_| lab.rehearsal.has_open_order(test)) {
        for [fails, passes] in [[Order::Descending, Order::Ascending], [Order::Ascending, Order::Descending]] {
            guesses.push([plan("confirm", &[shuffle]).in_order(fails), plan("control", &[shuffle]).in_order(passes)]);
        }
        guesses.push([plan("confirm", &[shuffle]), plan("control", &[])]);
    }
    let adding = Vec::from_iter(lab.passes().concat().into_iter().filter(|it| it.shares_a_pass && it.adds_data()));
    if !adding.is_empty() {
        let faithful = Experiment::Faithful { control: Default::default(), quoted: Default::default() };
        let placebo = Experiment::Placebo(Default::default());
        guesses.push([plan("confirm", &adding).with(faithful), plan("control", &adding).with(placebo)]);
    }
    for [trial, control] in &guesses {
        if let Some(history) = confirm_by_rate::<Tenancy>(lab, test, [trial, control]).await? {
            return judged.add(lab, round(&trial.scenarios), &[(test.clone(), history)].into()).await;
        }
    }
    Ok(())
}
