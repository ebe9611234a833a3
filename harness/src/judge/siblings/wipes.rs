//! Finds a test that another's wipe fails, by sending that wipe between the test's write and its read.
//!
//! The wiper is to blame. It is an error if the two ran at the same time in the rehearsal, and otherwise a warning.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::tenancy::{ForcedWipe, TenancyRequest};
use cotenant_scenarios::{FindingId, Resource, ScenarioId};

use crate::judge::verdict::TRIALS;
use crate::report::{Finding, Severity, TestReport, Verdict};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::habits::are_related;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial, TrialRunner};

struct Pair<'a> {
    victim: &'a String,
    wipe: ForcedWipe,
    do_overlap: bool,
}

/// Names a victim in the `wipe` findings that have one. Returns whether any wipe was sent.
pub async fn force(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    findings: &mut [Finding],
    tests: &mut [TestReport],
) -> Result<bool, Failure> {
    let pair = |(at, finding): (usize, &Finding)| Some((at, pair_for(rehearsal, finding)?));
    let mut pairs = BTreeMap::from_iter(findings.iter().enumerate().filter_map(pair));
    if pairs.is_empty() || !lab.has_copies().await? {
        return Ok(false);
    }
    try_them(lab, &mut pairs).await?;
    for (at, Pair { victim, .. }) in &pairs {
        let evidence = format!("With that wipe between its write and its read, {victim} fails.");
        findings[*at].evidence = Some(evidence);
    }
    // The finding that has a victim stands for its group.
    let named = BTreeSet::from_iter(pairs.keys().copied());
    pairs.retain(|_, pair| pair.do_overlap);
    if !pairs.is_empty() {
        let control = lab.run(Plan::new("control", &[]).only(&victims(&pairs)).unrehearsed().in_turns()).await?;
        pairs.retain(|_, pair| control.outcome(pair.victim) == Some(Outcome::Passed));
        for _ in 1..TRIALS {
            try_them(lab, &mut pairs).await?;
        }
    }
    for at in pairs.into_keys() {
        let finding = &mut findings[at];
        finding.evidence.iter_mut().for_each(|evidence| *evidence += " The two run at the same time.");
        (finding.severity, finding.trials) = (Severity::Error, TRIALS);
        for test in tests.iter_mut().filter(|test| test.name == finding.test) {
            (test.verdict, test.reason) = (Verdict::Caught, None);
        }
    }
    for (place, at) in named.into_iter().enumerate() {
        findings[place..=at].rotate_right(1);
    }
    Ok(true)
}

fn victims(pairs: &BTreeMap<usize, Pair<'_>>) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(pairs.values().map(|pair| pair.victim.clone())))
}

/// Keeps the pairs whose victim fails. A victim gets one wipe in a run, and another pair counts only if it is the same.
async fn try_them(lab: &mut Lab<'_>, pairs: &mut BTreeMap<usize, Pair<'_>>) -> Result<(), Failure> {
    if pairs.is_empty() {
        return Ok(());
    }
    let mut ranked = Vec::from_iter(pairs.values());
    ranked.sort_by_key(|pair| pair.do_overlap);
    let wipes = BTreeMap::from_iter(ranked.into_iter().map(|pair| (pair.victim.clone(), pair.wipe.clone())));
    let plan = Plan {
        tenancy: TenancyRequest { wipes: wipes.clone(), ..TenancyRequest::default() },
        ..Plan::new("siblings", &[ScenarioId::SIBLINGS]).only(&victims(pairs)).unrehearsed().in_turns()
    };
    let trial = lab.run(plan).await?;
    pairs.retain(|_, Pair { victim, wipe, .. }| {
        wipes[*victim] == *wipe
            && trial.outcome(victim) == Some(Outcome::Failed)
            && !trial.injected_into(victim).is_empty()
    });
    Ok(())
}

/// A test that reads its own rows in the table that the finding's test wipes. One that ran beside it comes first.
fn pair_for<'a>(rehearsal: &'a Trial, finding: &Finding) -> Option<Pair<'a>> {
    let (table, wiper) = (finding.resource.as_ref().filter(|_| finding.kind == FindingId::WIPE)?, &finding.test);
    let (span, all) = (rehearsal.spans.get(wiper)?, &rehearsal.usage_report.uses);
    let (uses, wipe) =
        all.get(table)?.iter().find_map(|uses| Some((uses, uses.wipes.iter().find(|it| *it.tests == [&**wiper])?)))?;
    let readers = uses.by_tests.iter().filter(|it| it.reads_its_writes).filter_map(|it| it.test());
    let readers = readers.filter(|test| rehearsal.followed.contains(*test) && !are_related(test, wiper));
    let overlaps = |test: &String| rehearsal.spans.get(test).is_some_and(|own| own.overlaps(*span));
    let victim = readers.clone().find(|test| overlaps(test)).or(readers.clone().next())?;
    let is_emptied = |(_, places): &(&Resource, &Vec<cotenant_scenarios::Uses>)| {
        places.iter().any(|uses| !uses.wipes_between(wipe.at, wipe.at).is_empty())
    };
    let emptied = all.iter().filter(is_emptied).map(|(resource, _)| resource.clone()).collect();
    Some(Pair { victim, wipe: ForcedWipe { table: table.clone(), emptied }, do_overlap: overlaps(victim) })
}
