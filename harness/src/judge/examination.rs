//! All the runs that one round of a pass makes for some tests.

use std::collections::BTreeMap;

use cotenant_scenarios::internal::ScenarioId;

use super::confirm::{find_sleep, investigate};
use super::rounds::{InRound, Round};
use super::verdict::{Excuse, TRIALS, TestEvidence};
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

pub type EvidenceByTest = BTreeMap<String, TestEvidence>;

pub struct Examination<'a> {
    pub round: Round,
    pub rehearsal: &'a Trial,
    pub scenarios: &'a [ScenarioId],
}

impl Examination<'_> {
    /// It runs the whole suite, unless `selects` is set and the runner can select tests.
    pub async fn of(
        &self,
        trial_runner: &mut impl TrialRunner,
        tests: &[String],
        selects: bool,
    ) -> Result<EvidenceByTest, Failure> {
        let &Self { round, rehearsal, scenarios } = self;
        let mut evidence_by_test =
            investigate(&mut InRound(trial_runner, round), rehearsal, scenarios, tests, selects).await?;
        for (test, evidence) in &mut evidence_by_test {
            if evidence.failures >= TRIALS && !evidence.is_erratic() && evidence.passed_control && !evidence.was_stopped
            {
                let plan = alone(Plan::new("sleep", scenarios), rehearsal, test, evidence);
                if Failure::unless_cut_short(find_sleep(trial_runner, &plan, test, evidence).await)?.is_none() {
                    evidence.excuse = Some(Excuse::CutShort);
                }
            }
        }
        Ok(evidence_by_test)
    }
}

/// Narrows `plan` to the test, if the runner can select it.
pub fn alone(plan: Plan, rehearsal: &Trial, test: &str, evidence: &TestEvidence) -> Plan {
    let can_be_alone = evidence.is_confirmed_alone && rehearsal.followed.contains(test);
    if can_be_alone { plan.only(&[test.into()]) } else { plan }
}
