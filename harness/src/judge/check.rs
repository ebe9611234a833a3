//! A check: a verdict for every test.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cotenant_scenarios::{FindingId, ScenarioId};
use sha2::{Digest, Sha256};

use super::change::Change;
use super::pass::Judged;
use super::result::CommandResult;
use super::selection::Selection;
use super::{
    accepted_failures, claims, coverage, flaky, inconclusive, races, rehearsal_warnings, selection, siblings, tenancy,
    timing, weight,
};
use crate::report::accepted::Accepted;
use crate::report::{ClaimReport, Finding, NO_INJECTION, Overall, SAVED_SUITE, TestReport, Verdict};
use crate::runner::Outcome;
use crate::settings::Neighbours;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::text::count;
use crate::trial::Trial;
use crate::trial::lab::Lab;

const WORTH_AN_ESTIMATE: Duration = Duration::from_secs(5);

/// With a `change`, only the tests that it touches are judged.
pub async fn judge(lab: &mut Lab<'_>, change: Option<&Change>) -> Result<CommandResult, Failure> {
    let selection = selection::rehearse(lab, change, true).await?;
    let result = judge_selection(lab, selection, change).await?;
    // The tests that a partial rehearsal left out may be the ones that clean up.
    if !lab.rehearsal.is_extended || result.findings.iter().all(|finding| finding.kind != FindingId::LEFTOVERS) {
        return Ok(result);
    }
    if let Some(selection) = Failure::unless_cut_short(selection::rehearse(lab, change, false).await)? {
        return judge_selection(lab, selection, change).await;
    }
    let (doubtful, findings): (Vec<_>, Vec<_>) =
        result.findings.into_iter().partition(|it| it.kind == FindingId::LEFTOVERS);
    let tests = result.tests.into_iter().filter(|test| doubtful.iter().all(|it| it.test != test.name)).collect();
    let reason = inconclusive::about_cut(lab);
    Ok(CommandResult { verdict: Overall::of(&findings, &reason), reason, findings, tests, ..result })
}

async fn judge_selection(
    lab: &mut Lab<'_>,
    Selection { rehearsal, chosen, is_partial_shard }: Selection,
    change: Option<&Change>,
) -> Result<CommandResult, Failure> {
    let shard = lab.context.settings.shard.filter(|_| !is_partial_shard);
    let is_wanted = |test: &str| {
        // A finding may be in the name of a claim, a fixture or the whole command.
        let is_test =
            rehearsal.results.get(test).is_some_and(|it| !it.is_container || rehearsal.followed.contains(test));
        shard.is_none_or(|shard| shard.has(test))
            && chosen.as_ref().is_none_or(|chosen| chosen.contains(test) || !is_test)
    };
    let share = rehearsal.results.keys().filter(|test| is_wanted(test)).cloned().collect();
    let mut command_result =
        judge_tests(lab, &rehearsal, (chosen.is_some() || shard.is_some()).then_some(share)).await?;
    let rehearsal_findings = Failure::unless_cut_short(from_rehearsal(lab, &rehearsal, &command_result.tests).await)?;
    let mut rehearsal_findings =
        Vec::from_iter(rehearsal_findings.into_iter().flatten().filter(|it| is_wanted(&it.test)));
    if lab.context.settings.scenarios.contains(&ScenarioId::SIBLINGS) {
        let forced = siblings::wipes::force(lab, &rehearsal, &mut rehearsal_findings, &mut command_result.tests).await;
        let has_run = Failure::unless_cut_short(forced)? == Some(true);
        command_result.not_run.retain(|idle| !has_run || idle.scenario != ScenarioId::SIBLINGS);
        if command_result.tests.iter().flat_map(|test| &test.injected).any(|it| it.scenario == ScenarioId::SIBLINGS) {
            command_result.reason.take_if(|reason| reason == NO_INJECTION);
        }
    }
    command_result.findings.extend(rehearsal_findings);
    weight::weigh(&mut command_result.findings, lab, &rehearsal);
    if change.is_some() && selection::has_nothing_to_try(lab, &rehearsal, &command_result) {
        command_result.reason = None;
        lab.context.totals.warnings.insert("No new or changed test gave a neighbour anything to do.".into());
    } else if is_partial_shard && selection::has_nothing_to_try(lab, &rehearsal, &command_result) {
        command_result.reason = Some(NO_INJECTION.into());
    }
    command_result.reason = command_result.reason.or_else(|| inconclusive::about_cut(lab));

    let settings = &lab.context.settings;
    Ok(CommandResult {
        verdict: Overall::of(&command_result.findings, &command_result.reason),
        claims: settings.rules.claims.iter().map(|claim| ClaimReport::of(claim, &rehearsal)).collect(),
        suite: Some(if is_partial_shard { SAVED_SUITE.into() } else { fingerprint(&rehearsal) }),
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
    findings.extend(rehearsal_warnings::findings(lab.context, rehearsal, judged, lab.isolated()));
    findings.extend(rehearsal_warnings::leaks(lab.context, rehearsal));
    Ok(findings)
}

/// A hash of the tests' names, which shows whether shards ran the same suite. The command is left out, since it may
/// name its shard.
fn fingerprint(rehearsal: &Trial) -> String {
    let tests = rehearsal.results.iter().filter(|(_, result)| !result.is_container && rehearsal.results.len() > 1);
    hex::encode(&Sha256::digest(tests.map(|(name, _)| &**name).collect::<Vec<_>>().join("\0"))[..8])
}

pub fn note_isolation(lab: &mut Lab<'_>) {
    let is_respected = lab.context.settings.scenarios.iter().any(|scenario| scenario.respects_isolation());
    let isolated = lab.isolated().filter(|_| is_respected).into_iter().flat_map(|it| it.wholly());
    lab.context.totals.isolated = isolated.map(|(resource, how)| (resource.clone(), how.into())).collect();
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
        let test =
            TestReport { reason, failed_rehearsal: result.has_failed(), ..TestReport::new(name, verdict, result) };
        tests.insert(name.clone(), test);
    }
    if unusable.is_none() {
        Failure::unless_cut_short(lab.rehearse_in_turns(rehearsal, |test| tests.contains_key(test)).await)?;
    }
    let is_reproducing = lab.reproduction.is_some();
    let accepted = if is_reproducing { Accepted::default() } else { Accepted::load(&lab.context.settings.accepted)? };
    let accepted = Arc::new(accepted);
    // Only a confirmed finding may keep its entry when the file is written anew.
    if !lab.context.settings.accepts_all {
        lab.accepted = accepted.clone();
    }
    let mut judged = Judged { tests, selects: only.is_some(), accepted, ..Judged::default() };
    let mut ran = vec![];
    let mut passes = lab.passes();
    // What is late needs no stranger on the server, and so is the likelier cause of a failure that has happened.
    passes.sort_by_key(|pass| is_reproducing && !pass.iter().any(|scenario| scenario.is_timing()));
    note_isolation(lab);
    if unusable.is_none() && rehearsal.duration > WORTH_AN_ESTIMATE {
        let most = rehearsal.duration.as_secs() * passes.len() as u64;
        progress::line(
            "plan",
            &format!(
                "{} to go, or about {most} s if every test takes part and none fails",
                count(passes.len(), "round")
            ),
        );
    }
    if unusable.is_none() && lab.context.settings.scenarios.contains(&ScenarioId::SIBLINGS) {
        let has_run = Failure::unless_cut_short(siblings::judge(lab, rehearsal, &mut judged).await)?;
        ran.extend((has_run == Some(true)).then_some(ScenarioId::SIBLINGS));
    }
    for scenarios in passes {
        if unusable.is_some() || judged.open(rehearsal).iter().all(|test| rehearsal.results[test].is_container) {
            break;
        }
        let passed = if scenarios.iter().any(|scenario| scenario.is_timing()) {
            timing::judge(lab, rehearsal, &mut judged, &scenarios).await
        } else {
            tenancy::judge(lab, rehearsal, &mut judged, &scenarios).await
        };
        let Some(has_run) = Failure::unless_cut_short(passed)? else { break };
        ran.extend(scenarios.iter().filter(|_| has_run));
    }
    for scenario in lab.context.settings.scenarios.clone().into_iter().filter(|_| unusable.is_none()) {
        let searched = races::judge(lab, rehearsal, &mut judged, scenario).await;
        let Some(has_run) = Failure::unless_cut_short(searched)? else { break };
        ran.extend(has_run.then_some(scenario));
    }
    if unusable.is_none() && !lab.context.settings.scenarios.is_empty() {
        let is_due = |test: &&String| {
            rehearsal.followed.contains(*test)
                && only.iter().all(|only| only.contains(*test))
                && !judged.accepted.may_fail(test)
        };
        let red = rehearsal.tests(Outcome::Failed).filter(is_due).cloned().collect();
        Failure::unless_cut_short(flaky::judge(lab, rehearsal, &mut judged, red).await)?;
    }
    if ran.iter().any(|scenario: &ScenarioId| scenario.is_timing()) && !rehearsal.knows_sleeps {
        let note = "No hook reported the tests' sleeps, so they were judged from traffic alone, which catches fewer.";
        lab.context.totals.warnings.insert(note.into());
    }
    let Judged { mut tests, findings, bypassing, accepted, .. } = judged;
    tests.retain(|name, test| {
        !rehearsal.results[name].is_container || !matches!(test.verdict, Verdict::Survived | Verdict::NotExercised)
    });

    let red = about_red(lab, rehearsal, &findings, &accepted).await?;
    let settings = &lab.context.settings;
    let shares_nothing = settings.neighbours == Neighbours::ThisSuite && lab.rehearsal.shared_today.is_empty();
    // A verified isolation is a result, unless something else was due and could not be tried.
    let is_isolated = !lab.context.totals.isolated.is_empty() && lab.context.totals.skips.is_empty();
    let is_any_exercised = coverage::discount_mere_delays(tests.values_mut(), &lab.rehearsal.schedule);
    let has_result = is_any_exercised || settings.scenarios.is_empty() || shares_nothing || is_isolated;
    if settings.neighbours == Neighbours::ThisSuite && rehearsal.followed.is_empty() {
        let note =
            "The runner does not tell when each test runs, so `this-suite` takes the tests to run one at a time.";
        lab.context.totals.warnings.insert(note.into());
    }
    let reasons = [red, unusable, inconclusive::about_cut(lab)];
    let reason = Some(Vec::from_iter(reasons.into_iter().flatten()).join("\n"))
        .filter(|reason| !reason.is_empty())
        .or_else(|| inconclusive::about_bypass(lab, rehearsal, &bypassing))
        .or_else(|| (!has_result).then(|| NO_INJECTION.into()));
    let mut tests: Vec<_> = tests.into_values().collect();
    coverage::describe(&mut tests, rehearsal, &lab.context.totals);
    let reason = reason.or_else(|| inconclusive::about_verdicts(&tests));
    let not_run = if rehearsal.journal.traffic > 0 { coverage::not_run(lab, &ran) } else { vec![] };
    let verdict = Overall::of(&findings, &reason);
    Ok(CommandResult { verdict, reason, tests, findings, not_run, ..CommandResult::default() })
}

/// Why the suite's own failures leave the check without a result, unless each is accepted or has a finding that counts.
async fn about_red(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    findings: &[Finding],
    accepted: &Accepted,
) -> Result<Option<String>, Failure> {
    if inconclusive::about_red(lab, rehearsal, |_| false).is_none() {
        return Ok(None);
    }
    let mut findings = findings.to_vec();
    weight::weigh(&mut findings, lab, rehearsal);
    let accepts_all = lab.context.settings.accepts_all;
    let has_passed_some = rehearsal.tests(Outcome::Passed).any(|test| rehearsal.is_test(test));
    let counts = |finding: &&Finding| finding.fails_the_check() || accepted.covers(finding) || accepts_all;
    let explained = BTreeSet::from_iter(findings.iter().filter(|it| it.trials > 0).filter(counts).map(|it| &*it.test));
    let is_explained = |test: &str| {
        let is_accepted = accepted.may_fail(test) || (accepts_all && rehearsal.is_test(test));
        (is_accepted && has_passed_some) || explained.contains(test)
    };
    let is_red_anyway = !accepts_all && findings.iter().any(|it| it.fails_the_check() && !accepted.covers(it));
    match inconclusive::about_red(lab, rehearsal, is_explained) {
        None if !is_red_anyway => {
            Ok(Failure::unless_cut_short(accepted_failures::what_they_hide(lab, rehearsal).await)?.flatten())
        }
        reason => Ok(reason),
    }
}
