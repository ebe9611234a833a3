//! What `cotenant run` does: one pass, with the command's own output.

use cotenant_scenarios::ScenarioId;

use super::history::{Cause, History};
use super::pass::Explains;
use super::result::CommandResult;
use super::tenancy::Tenancy;
use super::timing::Timing;
use super::{check, coverage, inconclusive};
use crate::report::{Finding, NO_INJECTION, Overall, Severity, TestReport, Verdict};
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::rehearsal::Rehearsal;
use crate::trial::{Plan, Trial, TrialRunner};

pub async fn judge(lab: &mut Lab<'_>) -> Result<CommandResult, Failure> {
    let scenarios = lab.context.settings.scenarios.clone();
    let is_quiet = scenarios.is_empty();
    // One run could show nothing of the application's races, or of siblings.
    if !is_quiet && scenarios.iter().all(|it| it.only_tries_the_application() || *it == ScenarioId::SIBLINGS) {
        return check::judge(lab, None).await;
    }
    let rehearsal = if is_quiet { None } else { lab.recall_or_rehearse().await? };
    let mut passes = lab.passes().into_iter();
    check::note_isolation(lab);
    let scenarios =
        passes.next().unwrap_or_else(|| scenarios.iter().copied().filter(|scenario| scenario.shares_a_pass).collect());
    if let Some(left_out) = passes.flatten().next() {
        lab.context
            .totals
            .warnings
            .insert(format!("`run` makes one pass. For `{left_out}`, use --scenario {left_out}, or `check`."));
    }
    let trial = lab.run(Plan { live: true, is_plain: is_quiet, ..Plan::new("run", &scenarios) }).await?;
    if is_quiet {
        lab.adopt(&trial)?;
    }

    // In a quiet run, whatever fails does so without a neighbour.
    let baseline = if is_quiet { Some(&trial) } else { rehearsal.as_ref() };
    let (mut tests, findings) = unconfirmed_verdicts(&scenarios, &trial, baseline, &lab.rehearsal);
    // What is injected between tests belongs to none of them.
    let is_only_between_tests = trial.journal.injection_count() > 0 && tests.iter().all(|test| test.injections == 0);
    let is_any_exercised = coverage::discount_mere_delays(tests.iter_mut(), &lab.rehearsal.schedule);
    let is_idle = !is_any_exercised && !is_only_between_tests;
    coverage::describe(&mut tests, baseline.unwrap_or(&trial), &lab.context.totals);
    let reason = inconclusive::about_run(lab, &trial)
        .or_else(|| inconclusive::about_red(lab, rehearsal.as_ref()?, |_| false))
        .or_else(|| (!is_quiet && is_idle && lab.context.totals.isolated.is_empty()).then(|| NO_INJECTION.into()));
    let verdict = match reason {
        _ if !trial.succeeded => Overall::Findings,
        Some(_) => Overall::Inconclusive,
        None if !findings.is_empty() => Overall::Findings,
        None => Overall::Clean,
    };
    Ok(CommandResult { verdict, reason, tests, findings, ..CommandResult::default() })
}

/// One trial cannot confirm a failure, so the test is `unstable`, and its finding is only a warning.
pub fn unconfirmed_verdicts(
    scenarios: &[ScenarioId],
    trial: &Trial,
    baseline: Option<&Trial>,
    rehearsed: &Rehearsal,
) -> (Vec<TestReport>, Vec<Finding>) {
    if scenarios.iter().any(|scenario| scenario.is_timing()) {
        verdicts_by::<Timing>(trial, baseline, rehearsed)
    } else {
        verdicts_by::<Tenancy>(trial, baseline, rehearsed)
    }
}

fn verdicts_by<M: Explains>(
    trial: &Trial,
    baseline: Option<&Trial>,
    rehearsed: &Rehearsal,
) -> (Vec<TestReport>, Vec<Finding>) {
    let (mut tests, mut findings) = (vec![], vec![]);
    for (name, result) in trial.results.iter().filter(|(_, result)| !result.is_container || result.has_failed()) {
        let mut history = History::<M>::default();
        history.add_trial(trial, name, rehearsed.duration_of(name).unwrap_or(result.duration));
        let mut report = TestReport::new(name, Verdict::NotExercised, result);
        report.add(M::ruling(&history, false), &history);
        report.message.clone_from(&result.message);
        if baseline.and_then(|baseline| baseline.results.get(name)).is_some_and(|result| result.has_failed()) {
            tests.push(TestReport { verdict: Verdict::AlreadyFailing, reason: None, ..report });
            continue;
        }
        let mut cause = None;
        if report.verdict == Verdict::Unstable {
            report.reason = Some("`run` makes one trial, and `check` confirms it".into());
            cause = Cause::likeliest(history.injected(), history.injections_are_own());
        }
        let finding = M::finding_so_far(name, &history, cause.as_ref(), baseline);
        findings.extend(finding.map(|finding| Finding { severity: Severity::Warning, ..finding }));
        tests.push(report);
    }
    (tests, findings)
}
