//! A check: a verdict for every test.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::Resource;
use cotenant_scenarios::internal::ScenarioId;
use sha2::{Digest, Sha256};

use super::confirm::investigate;
use super::result::CommandResult;
use super::verdict::{Excuse, TestEvidence};
use super::{claims, coverage, inconclusive, rehearsal_warnings, tolerance};
use crate::report::{ClaimReport, Finding, NO_INJECTION, Overall, Severity, TestReport, Verdict};
use crate::runner::Outcome;
use crate::settings::file::SeverityOverride;
use crate::support::error::Failure;
use crate::support::text::count;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial};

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
    command_result.findings.retain(|finding| settings.severities.get(&finding.kind) != Some(&SeverityOverride::Off));
    for finding in &mut command_result.findings {
        if let Some(severity) = settings.severities.get(&finding.kind) {
            finding.severity = if *severity == SeverityOverride::Error { Severity::Error } else { Severity::Warning };
        }
        let resource = if finding.is_about_tenancy() { finding.resource.as_ref() } else { None };
        finding.company = resource.map(|resource| rehearsal_warnings::other_users(&rehearsal, &finding.test, resource));
    }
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
    let (mut tests, mut findings) = (BTreeMap::new(), vec![]);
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
    let mut ran = vec![];
    let mut bypassing = BTreeSet::new();
    for scenarios in lab.rehearsal.passes(&lab.context.settings.scenarios) {
        if unusable.is_some() {
            break;
        }
        let is_open = |test: &&TestReport| {
            rehearsal.outcome(&test.name) == Some(Outcome::Passed) && test.verdict != Verdict::Caught
        };
        let open: Vec<_> = tests.values().filter(is_open).map(|test| test.name.clone()).collect();
        if open.iter().all(|test| rehearsal.results[test].is_container) {
            break;
        }
        let evidence_by_test = investigate(lab, rehearsal, &scenarios, &open, only.is_some()).await?;
        ran.extend(&scenarios);
        for (name, evidence) in &evidence_by_test {
            let (verdict, rule) = evidence.verdict_and_rule(others_left_data(lab, name, &evidence_by_test));
            tracing::debug!(
                test = name,
                ?scenarios,
                ?verdict,
                case.trials = evidence.trials,
                case.failures = evidence.failures,
                rule,
                "judged"
            );
            if evidence.bypasses_the_proxy() {
                bypassing.insert(name.clone());
            }
            lab.context.totals.warnings.extend(advice_on_made_up_values(evidence));
            let found = finding(lab, rehearsal, &scenarios, name, evidence, verdict).await?;
            // Both timing scenarios may meet the same tight timeout.
            findings.extend(found.filter(|found| findings.iter().all(|known: &Finding| known.id != found.id)));
            tests.entry(name.clone()).and_modify(|test| test.add(verdict, rule, evidence));
        }
        let never_ran = evidence_by_test
            .iter()
            .filter(|(test, evidence)| evidence.trials == 0 && !rehearsal.results[*test].is_container)
            .count();
        if never_ran > 0 {
            lab.context.totals.warnings.insert(format!(
                "{} of the rehearsal did not run, or were skipped, with a neighbour.",
                count(never_ran, "test")
            ));
        }
    }
    tests.retain(|name, test| {
        !rehearsal.results[name].is_container || !matches!(test.verdict, Verdict::Survived | Verdict::NotExercised)
    });

    let was_exercised = lab.context.settings.scenarios.is_empty() || tests.values().any(|test| test.injections > 0);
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

fn advice_on_made_up_values(evidence: &TestEvidence) -> impl Iterator<Item = String> {
    let rejected = evidence.quoted_columns.iter().filter(|_| evidence.excuse == Some(Excuse::MadeUpRows));
    rejected.map(|(table, column)| {
        format!(
            "The application rejected a value that cotenant made up for {table}.{column}. If that column has a fixed \
             set of values, say  columns.{column} = \"category\"  under a [[table]] in cotenant.toml."
        )
    })
}

async fn finding(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    scenarios: &[ScenarioId],
    test: &str,
    evidence: &TestEvidence,
    verdict: Verdict,
) -> Result<Option<Finding>, Failure> {
    let cause = if evidence.passed_control { evidence.cause.as_ref() } else { None };
    Ok(match (verdict, cause, evidence.reading()) {
        (Verdict::Caught, None, _) => {
            Some(Finding::leftovers(test, evidence, tables_of(lab, test).pop_first().map(Resource::table)))
        }
        (Verdict::Caught, Some(cause), Some(reading)) => {
            let plan = Plan::new("tolerance", scenarios);
            let is_selectable = rehearsal.followed.contains(test) && !evidence.has_changing_name;
            let plan = if is_selectable { plan.only(&[test.into()]) } else { plan };
            Some(
                Finding::timed(test, evidence, reading)
                    .with_tolerance(tolerance::measure(lab, plan, test, reading).await?, cause.is_own),
            )
        }
        (Verdict::Caught, Some(cause), None) => Some(Finding::caused_by(test, evidence, cause, Some(rehearsal))),
        (Verdict::Survived, _, Some(reading)) => Some(Finding::timed(test, evidence, reading)),
        _ => evidence
            .unkeyed_wait
            .as_ref()
            .map(|(resource, injections)| Finding::unkeyed_wait(test, evidence, resource, injections)),
    })
}

fn tables_of<'a>(lab: &'a Lab<'_>, test: &str) -> BTreeSet<&'a str> {
    lab.rehearsal.models.postgres.values().flat_map(|model| model.tables_of(test)).collect()
}

/// Whether cotenant or an earlier test may have left the data that made `test` fail. A test that fails may skip its own
/// clean-up, and what it leaves is not the next one's fault.
fn others_left_data(lab: &Lab<'_>, test: &str, evidence_by_test: &BTreeMap<String, TestEvidence>) -> bool {
    let evidence = &evidence_by_test[test];
    let failed_earlier_on_same_table = |(other, earlier): (&String, &TestEvidence)| {
        earlier.second_quiet_failure.is_some()
            && earlier.position < evidence.position
            && !tables_of(lab, other).is_disjoint(&tables_of(lab, test))
    };
    lab.context.totals.has_left_data
        || (evidence.second_quiet_failure.is_some() && evidence_by_test.iter().any(failed_earlier_on_same_table))
}
