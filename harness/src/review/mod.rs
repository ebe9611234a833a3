//! `cotenant review`: judges the sleeps that a change adds.

mod change;
mod language;
pub mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use cotenant_scenarios::{FindingKind, Scenario};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cli::Suite;
use crate::commands::{check, conclude};
use crate::exit::{Exit, Failure};
use crate::lab::Lab;
use crate::report::{Finding, Judgement, Overall, Severity};
use crate::settings::Settings;
use crate::verdict::Verdict;
use crate::workplace::Workplace;
use scan::Sleep;

/// A sleep that the change adds or lengthens, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SleepReport {
    pub file: String,
    pub line: usize,
    pub code: String,
    pub verdict: SleepVerdict,
    pub reason: String,
    /// How to wait in its language.
    pub advice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SleepVerdict {
    Bet,
    Harmless,
    NotExercised,
    OutsideTests,
}

pub async fn review(base: &str, Suite { options, command }: Suite) -> Result<Exit, Failure> {
    let sleeps = change::added_sleeps(base)?;
    let mut settings = Settings::unchecked(options, command)?;
    settings.scenarios.retain(|scenario| Scenario::is_timing(*scenario));
    let needs_run = sleeps.iter().any(Sleep::is_suspect);
    if needs_run {
        settings.check()?;
    }
    let mut place = Workplace::open(settings)?;
    place.begin();
    let judged = if needs_run {
        Lab::with(&mut place, async |lab| judge(lab, &sleeps).await).await
    } else {
        Ok(with_sleeps(Judgement::default(), &sleeps))
    };
    Ok(conclude(&place, judged, |_| Ok(()))?.verdict.exit())
}

async fn judge(lab: &mut Lab<'_>, sleeps: &[Sleep]) -> Result<Judgement, Failure> {
    let rehearsal = lab.rehearse().await?;
    let names: Vec<_> = rehearsal.results.keys().map(String::as_str).collect();
    let affected: BTreeSet<_> = sleeps
        .iter()
        .filter(|sleep| sleep.is_suspect())
        .flat_map(|sleep| sleep.tests_among(&names))
        .map(String::from)
        .collect();
    let judgement = check::judge_tests(lab, &rehearsal, Some(affected)).await?;
    Ok(with_sleeps(judgement, sleeps))
}

/// Only what the change adds can fail the review. Other findings stay as warnings.
fn with_sleeps(mut judgement: Judgement, sleeps: &[Sleep]) -> Judgement {
    let names: Vec<_> = judgement.tests.iter().map(|test| &*test.name).collect();
    let mut blamed = BTreeSet::new();
    let mut report = |sleep: &Sleep| {
        let tests = sleep.tests_among(&names);
        let is_its_fault = |finding: &&Finding| {
            finding.kind == FindingKind::Sleep
                && tests.contains(&&*finding.test)
                && sleep.could_explain(finding.tolerance_ms)
        };
        let bets: Vec<_> = judgement.findings.iter().filter(is_its_fault).collect();
        let was_tried = judgement
            .tests
            .iter()
            .any(|test| tests.contains(&&*test.name) && matches!(test.verdict, Verdict::Survived | Verdict::Caught));
        let (verdict, reason) = match bets.first() {
            _ if !sleep.is_in_test_code => {
                (SleepVerdict::OutsideTests, "It is outside test code, so it will also sleep in production.".into())
            }
            _ if sleep.is_in_poll => (SleepVerdict::Harmless, "It is the interval of a poll or a retry.".into()),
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
        blamed.extend(bets.iter().filter(|_| verdict == SleepVerdict::Bet).map(|bet| bet.id.clone()));
        let advice = (verdict == SleepVerdict::Bet).then(|| sleep.language.advice.into());
        SleepReport { file: sleep.file.clone(), line: sleep.line, code: sleep.code.clone(), verdict, reason, advice }
    };
    let reports: Vec<_> = sleeps.iter().map(&mut report).collect();
    judgement
        .findings
        .iter_mut()
        .filter(|finding| !blamed.contains(&finding.id))
        .for_each(|finding| finding.severity = Severity::Warning);
    Judgement { verdict: Overall::of(&judgement.findings, &judgement.reason), sleeps: Some(reports), ..judgement }
}
