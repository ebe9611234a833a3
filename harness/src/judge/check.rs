//! A check: a verdict for every test.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::internal::ScenarioId;
use sha2::{Digest, Sha256};

use super::pass::Judged;
use super::result::CommandResult;
use super::verdict::TestEvidence;
use super::{claims, coverage, inconclusive, rehearsal_warnings, weight};
use crate::report::{ClaimReport, Finding, NO_INJECTION, Overall, TestReport, Verdict};
use crate::runner::Outcome;
use crate::settings::Neighbours;
use crate::support::error::Failure;
use crate::trial::Trial;
use crate::trial::lab::Lab;

pub async fn judge(lab: &mut Lab<'_>) -> Result<CommandResult, Failure> {
    let rehearsal = lab.rehearse().await?;
    let shard = lab.context.settings.shard;
    let share = shard.map(|shard| rehearsal.results.keys().filter(|test| shard.has(test)).cloned().collect());
    let mut command_result = judge_tests(lab, &rehearsal, share).await?;
    let rehearsal_findings = from_rehearsal(lab, &rehearsal, &command_result.tests).await?;
    command_result
        .findings
        .extend(rehearsal_findings.into_iter().filter(|finding| shard.is_none_or(|shard| shard.has(&finding.test))));

    let settings = &lab.context.settings;
    weight::weigh(&mut command_result.findings, settings, &rehearsal);
    Ok(CommandResult {
        verdict: Overall::of(&command_result.findings, &command_result.reason),
        claims: settings.rules.claims.iter().map(|claim| ClaimReport::of(claim, &rehearsal)).collect(),
        suite: Some(fingerprint(&rehearsal)),
        ..command_result
    })
}

/// The findings that need no neighbour.
pub async fn from_rehearsal(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    judged: &[TestReport],
) -> Result<Vec<Finding>, Failure> {
    let rules = lab.context.settings.rules.clone();
    let mut findings = claims::collisions(lab, &rules.claims, rehearsal).await?;
    findings.extend(rehearsal_warnings::findings(lab.context, rehearsal, judged));
    findings.extend(rehearsal_warnings::leaks(lab.context, rehearsal));
    Ok(findings)
}

/// A hash of the tests' names, which shows whether shards ran the same suite. The command is left out, since it may
/// name its shard.
fn fingerprint(rehearsal: &Trial) -> String {
    let tests = rehearsal.results.iter().filter(|(_, result)| !result.is_container && rehearsal.results.len() > 1);
    hex::encode(&Sha256::digest(tests.map(|(name, _)| &**name).collect::<Vec<_>>().join("\0"))[..8])
}

/// Judges the tests in `only`, or all.
pub async fn judge_tests(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    only: Option<BTreeSet<String>>,
) -> Result<CommandResult, Failure> {
    let unusable = inconclusive::about_run(lab, rehearsal);
    let mut tests = BTreeMap::new();
    for (name, result) in rehearsal
        .results
        .iter()
        .filter(|(name, result)| result.has_failed() || only.iter().all(|only| only.contains(*name)))
    {
        let verdict = match result.outcome {
            Outcome::Failed if result.was_retried => Verdict::Unstable,
            Outcome::Failed => Verdict::AlreadyFailing,
            _ => Verdict::NotExercised,
        };
        let reason = (verdict == Verdict::Unstable).then(|| "it passed the rehearsal only on a retry".into());
        let test = TestReport { reason, ..TestReport::new(name, verdict, &TestEvidence::default(), result) };
        tests.insert(name.clone(), test);
    }
    if unusable.is_none() {
        lab.rehearse_in_turns(rehearsal, |test| tests.contains_key(test)).await?;
    }
    let mut judged = Judged { tests, selects: only.is_some(), ..Judged::default() };
    let mut ran = vec![];
    for scenarios in lab.rehearsal.passes(&lab.context.settings.scenarios, &lab.context.settings.rules) {
        if unusable.is_some() || judged.open(rehearsal).iter().all(|test| rehearsal.results[test].is_container) {
            break;
        }
        if judged.pass(lab, rehearsal, &scenarios).await? {
            ran.extend(&scenarios);
        }
    }
    if ran.iter().any(|scenario: &ScenarioId| scenario.is_timing()) && !rehearsal.knows_sleeps {
        let note = "No hook reported the tests' sleeps, so they were judged from traffic alone, which catches fewer.";
        lab.context.totals.warnings.insert(note.into());
    }
    let Judged { mut tests, findings, bypassing, .. } = judged;
    tests.retain(|name, test| {
        !rehearsal.results[name].is_container || !matches!(test.verdict, Verdict::Survived | Verdict::NotExercised)
    });

    let settings = &lab.context.settings;
    let shares_nothing = settings.neighbours == Neighbours::ThisSuite && lab.rehearsal.shared_today.is_empty();
    let was_exercised =
        settings.scenarios.is_empty() || shares_nothing || tests.values().any(|test| test.injections > 0);
    if settings.neighbours == Neighbours::ThisSuite && rehearsal.followed.is_empty() {
        let note =
            "The runner does not tell when each test runs, so `this-suite` takes the tests to run one at a time.";
        lab.context.totals.warnings.insert(note.into());
    }
    let reason = match (inconclusive::about_red(lab, rehearsal), unusable) {
        (Some(red), Some(unusable)) => Some(format!("{red}\n{unusable}")),
        (red, unusable) => red.or(unusable),
    };
    let reason = reason
        .or_else(|| inconclusive::about_bypass(lab, rehearsal, &bypassing))
        .or_else(|| (!was_exercised).then(|| NO_INJECTION.into()));
    let mut tests: Vec<_> = tests.into_values().collect();
    coverage::describe(&mut tests, rehearsal, &lab.context.totals);
    let not_run = if rehearsal.journal.traffic > 0 { coverage::not_run(lab, &ran) } else { vec![] };
    let verdict = Overall::of(&findings, &reason);
    Ok(CommandResult { verdict, reason, tests, findings, not_run, ..CommandResult::default() })
}
