//! Finds a test that another's wipe fails, by sending that wipe between the test's write and its read.
//!
//! The wiper is to blame. It is an error if the two ran at the same time in the rehearsal, and otherwise a warning.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::tenancy::{ForcedWipe, TenancyRequest, WipeTime};
use cotenant_scenarios::{FindingId, ScenarioId, Uses};

use crate::judge::verdict::TRIALS;
use crate::report::{Finding, Injected, Severity, TestReport, Verdict};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::overlaps::Traffic;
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
    let mut pairs = pairs_for(rehearsal, findings);
    if pairs.is_empty() || !lab.has_copies().await? {
        return Ok(false);
    }
    try_them(lab, &mut pairs).await?;
    for (at, Pair { victim, wipe, .. }) in &pairs {
        if let Some(test) = named_in(tests, victim) {
            test.injections += 1;
            if test.injected.iter().all(|it| it.scenario != ScenarioId::SIBLINGS) {
                test.injected.push(Injected { scenario: ScenarioId::SIBLINGS, resource: wipe.table.clone(), count: 1 });
            }
            if test.verdict == Verdict::NotExercised {
                test.reason = Some("it met only another test's wipe, which is that one's fault".into());
            }
        }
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
        if let Some(test) = named_in(tests, &finding.test) {
            (test.verdict, test.reason) = (Verdict::Caught, None);
        }
    }
    for (place, at) in named.into_iter().enumerate() {
        findings[place..=at].rotate_right(1);
    }
    Ok(true)
}

fn named_in<'a>(sorted: &'a mut [TestReport], name: &str) -> Option<&'a mut TestReport> {
    sorted.binary_search_by(|test| (*test.name).cmp(name)).ok().map(|at| &mut sorted[at])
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
        tenancy: TenancyRequest { wipes: wipes.clone(), ..TenancyRequest::aimed_at_none() },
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

/// By the position of each `wipe` finding, a test that reads its own rows in that table. One that ran beside it comes first.
fn pairs_for<'a>(rehearsal: &'a Trial, findings: &[Finding]) -> BTreeMap<usize, Pair<'a>> {
    let wipes = findings.iter().enumerate().filter(|(_, it)| it.kind == FindingId::WIPE);
    let wipes = BTreeMap::from_iter(wipes.filter_map(|(at, it)| Some(((it.resource.as_ref()?, &*it.test), at))));
    let (all, traffic, mut pairs) = (&rehearsal.usage_report.uses, Traffic::of(rehearsal), BTreeMap::new());
    for (table, uses) in all.iter().flat_map(|(table, places)| places.iter().map(move |uses| (table, uses))) {
        let readers = uses.by_tests.iter().filter(|it| it.reads_its_writes).filter_map(|it| it.test());
        let readers = traffic.among(readers.filter(|test| rehearsal.followed.contains(*test)).map(|test| &**test));
        for wipe in &uses.wipes {
            let [wiper] = &*wipe.tests else { continue };
            let Some(at) = wipes.get(&(table, &**wiper)).filter(|at| !pairs.contains_key(*at)) else { continue };
            let beside = readers.beside(wiper);
            let victim = beside.or_else(|| readers.any_other_than(wiper));
            let Some(victim) = victim.and_then(|test| rehearsal.followed.get(test)) else { continue };
            let is_emptied = |uses: &Uses| !uses.wipes_between(wipe.at, wipe.at).is_empty();
            let emptied = all.iter().filter(|(_, places)| places.iter().any(is_emptied)).map(|(it, _)| it.clone());
            let wipe = ForcedWipe { table: table.clone(), when: WipeTime::Midway(emptied.collect()) };
            pairs.insert(*at, Pair { victim, wipe, do_overlap: beside.is_some() });
        }
    }
    pairs
}
