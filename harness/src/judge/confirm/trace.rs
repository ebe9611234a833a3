//! Traces a failure in a shared pass to foreign data or to another order, by trying each without the other.

use std::collections::BTreeMap;

use cotenant_scenarios::internal::ScenarioId;

use super::{Confirmation, confirm};
use crate::judge::verdict::{Excuse, TestEvidence};
use crate::support::error::Failure;
use crate::trial::TrialRunner;

impl<R: TrialRunner> Confirmation<'_, R> {
    /// Takes the tests that the second of `parts` did something to, or that were hindered, out of `failed`. Returns the
    /// evidence on them.
    pub(super) async fn trace(
        &mut self,
        failed: &mut Vec<String>,
        parts: [&[ScenarioId]; 2],
        selects: bool,
    ) -> Result<BTreeMap<String, TestEvidence>, Failure> {
        let met = |test: &String, part: &[ScenarioId]| {
            let TestEvidence { injected, was_stopped, .. } = &self.evidence_by_test[test];
            *was_stopped || injected.iter().any(|(_, injection)| part.contains(&injection.scenario))
        };
        let mut disputed: Vec<_> = failed.extract_if(.., |test| met(test, parts[1])).collect();
        let mut traced = BTreeMap::new();
        // A test that no part fails alone needs both, or the tests before it, or failed by chance.
        for (part, is_last) in [(parts[0], false), (parts[1], false), (self.scenarios, true)] {
            let tests: Vec<_> = disputed.iter().filter(|test| met(test, part)).cloned().collect();
            if tests.is_empty() {
                continue;
            }
            let selects = selects || !is_last;
            let mut confirmation = Confirmation::new(&mut *self.trial_runner, self.rehearsal, part, &tests);
            confirmation.has_recovered_test = self.has_recovered_test;
            let Some(failed) = Failure::unless_cut_short(confirmation.pass(selects).await)? else { break };
            for (test, mut evidence) in Box::pin(confirm(confirmation, &failed, selects)).await? {
                let first = &self.evidence_by_test[&test];
                if evidence.failures == 0 && !is_last {
                    continue;
                }
                if evidence.failures == 0 && !first.was_stopped {
                    evidence = TestEvidence { trials: first.trials + evidence.trials, ..first.clone() };
                }
                disputed.retain(|other| *other != test);
                traced.insert(test, evidence);
            }
        }
        // Only a check that was cut short has any left.
        let unconfirmed =
            |test: &String| TestEvidence { excuse: Some(Excuse::CutShort), ..self.evidence_by_test[test].clone() };
        traced.extend(disputed.iter().map(|test| (test.clone(), unconfirmed(test))));
        Ok(traced)
    }
}
