//! `cotenant diagnose`: why a suite flakes.
//!
//! ```text
//! quiet runs ─▶ observation ─▶ patterns     the same test, a place, the host, the work so far, a first use
//!                  runs alone ─┘    └─▶ check     the scenarios, on whatever is still unexplained
//! ```

mod observation;
mod patterns;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::{FindingId, ScenarioId};

use super::result::CommandResult;
use super::verdict::TRIALS;
use super::{check, inconclusive};
use crate::report::{Cause, Diagnosis, Explanation, Finding, Overall, Rate, Severity, TestReport, Verdict};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::support::text::count;
use crate::trial::lab::Lab;
use crate::trial::pairs::Pairs;
use crate::trial::{Plan, Trial, TrialRunner};
use observation::Observation;
use patterns::Evidence;

/// More failing tests than this are not each run alone.
const MOST_SUSPECTS: usize = 20;

pub async fn judge(lab: &mut Lab<'_>, runs: u32) -> Result<CommandResult, Failure> {
    let mut trials = vec![];
    if lab.context.settings.scenarios.contains(&ScenarioId::SIBLINGS) {
        lab.keep_unrehearsed().await?;
    }
    for _ in 0..runs {
        let trial = lab.run(Plan { samples: true, ..Plan::plain("quiet") }).await?;
        if let Some(reason) = inconclusive::about_run(lab, &trial) {
            return Ok(CommandResult::without_tests(
                Overall::Inconclusive,
                format!("In run {}: {reason}", trials.len() + 1),
            ));
        }
        if trials.is_empty() {
            lab.adopt(&trial)?;
        }
        trials.push(trial);
    }
    let mut evidence = Evidence { suite: trials.iter().map(Observation::all_of).collect(), ..Evidence::default() };
    let rates = evidence.rates();
    let alone = run_alone(lab, &trials[0], &mut evidence, &rates).await?;
    let mut causes = evidence.explain();
    let polluted = find_polluters(lab, &trials, &rates).await?;
    // Where a test runs is no cause once it is known what runs before it.
    causes.iter_mut().for_each(|cause| cause.tests.retain(|test| polluted.findings.iter().all(|it| it.test != *test)));
    causes.retain(|cause| !cause.tests.is_empty());
    let is_open = |test: &String, causes: &[Explanation]| causes.iter().all(|cause| !cause.tests.contains(test));

    let is_untried = |test: &String| is_open(test, &causes) && polluted.findings.iter().all(|it| it.test != *test);
    let open = evidence.suite.iter().flatten().map(|seen| seen.test.clone()).filter(is_untried).collect();
    let CommandResult { mut findings, tests: mut checked, .. } = try_scenarios(lab, &trials, &alone, open).await?;
    findings.extend(polluted.findings);
    checked.extend(polluted.tests);
    if !checked.is_empty() && checked.iter().all(|test| test.injections == 0) {
        lab.context
            .totals
            .warnings
            .insert("Nothing could be injected, so tenancy and sleeps are not ruled out.".into());
    }
    causes.extend(forced(&findings, lab.context.settings.replay_options().as_deref().unwrap_or_default()));
    let rest: Vec<_> = rates.keys().filter(|test| is_open(test, &causes)).cloned().collect();
    let (after_others, unknown): (Vec<_>, Vec<_>) =
        rest.into_iter().partition(|test| evidence.fails_only_after_others(test));
    for (cause, tests) in [(Cause::Positional, after_others), (Cause::Unknown, unknown)] {
        if !tests.is_empty() {
            causes.push(cause.explains(tests.clone(), evidence.records_of(&tests)));
        }
    }

    let names: BTreeSet<_> = evidence.suite.iter().flatten().map(|seen| &seen.test).collect();
    let tests = names.into_iter().map(|name| report_of(name, &trials, rates.get(name), &checked)).collect();
    let failures = evidence.suite.iter().filter(|run| run.iter().any(|seen| seen.has_failed)).count();
    Ok(CommandResult {
        verdict: if causes.is_empty() { Overall::Clean } else { Overall::Findings },
        tests,
        findings,
        diagnosis: Some(Diagnosis { rate: Rate::of(failures, trials.len()), tests: rates, causes }),
        ..CommandResult::default()
    })
}

/// Runs each failing test alone. If the suite's first test fails, a later test is run alone too, to see whether being
/// first is the cause. Returns, for each test, a run in which it passed.
async fn run_alone(
    lab: &mut Lab<'_>,
    first: &Trial,
    evidence: &mut Evidence,
    rates: &BTreeMap<String, Rate>,
) -> Result<BTreeMap<String, Trial>, Failure> {
    let suspects = rates.keys().take(MOST_SUSPECTS).cloned().chain(evidence.successor_of_a_failing_first());
    let mut passing = BTreeMap::new();
    for test in suspects.collect::<BTreeSet<_>>().into_iter().filter(|test| first.followed.contains(test)) {
        for _ in 0..TRIALS {
            let trial = lab.run(Plan::new("alone", &[]).only(std::slice::from_ref(&test))).await?;
            evidence.alone.extend(Observation::all_of(&trial).into_iter().filter(|seen| seen.test == test));
            if trial.outcome(&test) == Some(Outcome::Passed) {
                passing.insert(test.clone(), trial);
            }
        }
    }
    Ok(passing)
}

/// Looks for the test that each failing one fails after. The first quiet run is the only one that no other has left data
/// for.
async fn find_polluters(
    lab: &mut Lab<'_>,
    trials: &[Trial],
    rates: &BTreeMap<String, Rate>,
) -> Result<CommandResult, Failure> {
    let pairs = Pairs::of(&trials[0]);
    let has_candidates = |test: &&String| pairs.candidates(test).iter().any(|it| it.test != *test);
    let tests = BTreeSet::from_iter(rates.keys().take(MOST_SUSPECTS).filter(has_candidates).cloned());
    if tests.is_empty() || !lab.context.settings.scenarios.contains(&ScenarioId::SIBLINGS) {
        return Ok(CommandResult::default());
    }
    let scenarios = std::mem::replace(&mut lab.context.settings.scenarios, vec![ScenarioId::SIBLINGS]);
    let judged = check::judge_tests(lab, &trials[0], Some(tests)).await;
    lab.context.settings.scenarios = scenarios;
    let CommandResult { findings, mut tests, .. } = judged?;
    tests.retain(|test| test.verdict == Verdict::Caught);
    Ok(CommandResult { findings, tests, ..CommandResult::default() })
}

/// Each test is checked against a run in which it passed. Which tables are shared is always taken from a
/// run of the whole suite.
async fn try_scenarios(
    lab: &mut Lab<'_>,
    trials: &[Trial],
    alone: &BTreeMap<String, Trial>,
    mut open: BTreeSet<String>,
) -> Result<CommandResult, Failure> {
    let mut all = CommandResult::default();
    for rehearsal in trials.iter().chain(alone.values()) {
        let tests: BTreeSet<_> = open.extract_if(.., |test| rehearsal.outcome(test) == Some(Outcome::Passed)).collect();
        if !tests.is_empty() {
            lab.adopt(if rehearsal.results.len() > 1 { rehearsal } else { &trials[0] })?;
            lab.rehearsal.schedule = rehearsal.schedule().into();
            let command_result = check::judge_tests(lab, rehearsal, Some(tests.clone())).await?;
            all.findings.extend(command_result.findings);
            all.tests.extend(command_result.tests.into_iter().filter(|test| tests.contains(&test.name)));
        }
    }
    Ok(all)
}

/// The causes that a scenario reproduced.
fn forced(findings: &[Finding], replay_options: &str) -> Vec<Explanation> {
    let cause_of = |finding: &Finding| match finding.kind {
        FindingId::SLEEP => Cause::Sleep,
        FindingId::UNORDERED => Cause::Order,
        _ => Cause::Tenancy,
    };
    let explain = |cause: Cause| {
        let own: Vec<_> = findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error && cause_of(finding) == cause)
            .collect();
        let proof = |it: &&Finding| {
            let after = it.culprit.as_ref().map(|culprit| format!(", after {}", culprit.test)).unwrap_or_default();
            format!(
                "It is forced {} as {}{after}:  cotenant replay {}{replay_options}",
                count(it.trials, "time"),
                it.kind.name,
                it.id
            )
        };
        (!own.is_empty())
            .then(|| cause.explains(own.iter().map(|finding| finding.test.clone()), own.iter().map(proof).collect()))
    };
    [Cause::Tenancy, Cause::Sleep, Cause::Order].into_iter().filter_map(explain).collect()
}

fn report_of(name: &str, trials: &[Trial], rate: Option<&Rate>, checked: &[TestReport]) -> TestReport {
    let checked = checked.iter().find(|test| test.name == name);
    let under_scenarios = checked.map_or(Verdict::NotExercised, |test| test.verdict);
    let verdict = match rate {
        _ if under_scenarios == Verdict::Caught => under_scenarios,
        Some(rate) if rate.failures == rate.runs => Verdict::AlreadyFailing,
        Some(_) => Verdict::Unstable,
        None => under_scenarios,
    };
    let failure =
        trials.iter().filter_map(|trial| trial.results.get(name)).rfind(|result| result.has_failed()).cloned();
    let (trials, failures) = rate.map_or((trials.len(), 0), |rate| (rate.runs, rate.failures));
    let reason = match verdict {
        Verdict::Unstable if rate.is_some() => Some("it fails in some quiet runs".into()),
        Verdict::Unstable | Verdict::NotExercised => {
            checked.and_then(|test| test.reason.clone()).or(Some("no scenario was tried on it".into()))
        }
        _ => None,
    };
    let untried = TestReport::new(name, verdict, &failure.unwrap_or_default());
    TestReport { reason, trials: trials as u32, failures: failures as u32, ..untried }
}
