//! Judges the sleeps that a change adds.

mod observed;

use std::collections::BTreeSet;

use cotenant_scenarios::FindingId;

use super::change::Change;
use super::change::scan::Sleep;
use super::check;
use super::result::CommandResult;
use crate::report::{Finding, NO_INJECTION, Overall, Severity, SleepReport, SleepVerdict, Verdict};
use crate::support::error::Failure;
use crate::trial::lab::Lab;

pub async fn judge(lab: &mut Lab<'_>, change: &Change) -> Result<CommandResult, Failure> {
    let rehearsal = lab.rehearse().await?;
    let in_turns = lab.rehearse_in_turns(&rehearsal, |_| true).await?;
    let sleeps = observed::sleeps(change, &Vec::from_iter([&rehearsal].into_iter().chain(&in_turns)));
    let names: Vec<_> = rehearsal.results.keys().map(String::as_str).collect();
    let sleeping = sleeps.iter().filter(|sleep| sleep.is_suspect()).flat_map(|sleep| sleep.tests_among(&names));
    let affected = sleeping.chain(observed::touched_tests(change, &names)).map(String::from).collect();
    let mut command_result = check::judge_tests(lab, &rehearsal, Some(affected)).await?;
    if !sleeps.iter().any(Sleep::is_suspect) {
        command_result.reason.take_if(|reason| reason == NO_INJECTION);
    }
    Ok(with_sleeps(command_result, &sleeps))
}

/// Only what the change adds can fail the review. Other findings stay as warnings.
pub fn with_sleeps(mut command_result: CommandResult, sleeps: &[Sleep]) -> CommandResult {
    let names: Vec<_> = command_result.tests.iter().map(|test| &*test.name).collect();
    let mut blamed = BTreeSet::new();
    let mut report = |sleep: &Sleep| {
        let tests = sleep.tests_among(&names);
        let is_its_fault = |finding: &&Finding| {
            finding.kind == FindingId::SLEEP
                && tests.contains(&&*finding.test)
                && sleep.could_explain(finding.tolerance_ms)
                && (!sleep.is_in_poll || is_at(finding, sleep))
        };
        let bets: Vec<_> = command_result.findings.iter().filter(is_its_fault).collect();
        let was_tried = command_result
            .tests
            .iter()
            .any(|test| tests.contains(&&*test.name) && matches!(test.verdict, Verdict::Survived | Verdict::Caught));
        let (verdict, reason) = match bets.first() {
            _ if !sleep.is_in_test_code && sleep.seen_in.is_empty() => {
                (SleepVerdict::OutsideTests, "It is outside test code, so it will also sleep in production.".into())
            }
            None if sleep.is_in_poll => (SleepVerdict::Harmless, "It is the interval of a poll or a retry.".into()),
            Some(bet) => (
                SleepVerdict::Bet,
                format!(
                    "{} fails once what it waits for is {} ms late.",
                    bet.test,
                    bet.tolerance_ms.unwrap_or_default()
                ),
            ),
            None if was_tried => (SleepVerdict::Harmless, "No test relies on it to be long enough.".into()),
            None => (
                SleepVerdict::NotExercised,
                "Nothing that went through the proxy was waited for there, or its test did not run.".into(),
            ),
        };
        if verdict == SleepVerdict::Bet {
            blamed.extend(bets.iter().map(|bet| bet.id.clone()));
        }
        let advice = (verdict == SleepVerdict::Bet).then(|| sleep.language.waits.into());
        SleepReport { file: sleep.file.clone(), line: sleep.line, code: sleep.code.clone(), verdict, reason, advice }
    };
    let reports: Vec<_> = sleeps.iter().map(&mut report).collect();
    command_result
        .findings
        .iter_mut()
        .filter(|finding| !blamed.contains(&finding.id))
        .for_each(|finding| finding.severity = Severity::Warning);
    CommandResult {
        verdict: Overall::of(&command_result.findings, &command_result.reason),
        sleeps: Some(reports),
        ..command_result
    }
}

/// Whether the finding's reported sleep is at or behind that line.
fn is_at(finding: &Finding, sleep: &Sleep) -> bool {
    let place = format!("{}:{}", sleep.file, sleep.line);
    finding
        .sleep
        .iter()
        .flat_map(|reported| &reported.stack)
        .any(|frame| place.ends_with(frame) || frame.ends_with(&place))
}
