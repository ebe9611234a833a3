//! In a suite where some test fails at random, three failures and a passing control can be luck.

use cotenant_scenarios::internal::chance::further_rounds;

use super::{Confirmation, first_with};
use crate::judge::verdict::TestEvidence;
use crate::report::Verdict;
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, TrialRunner};

impl<R: TrialRunner> Confirmation<'_, R> {
    pub(super) fn shows_randomness(&self) -> bool {
        let is_random = |it: &TestEvidence| it.is_erratic() && it.verdict(false) == Verdict::Unstable;
        self.has_recovered_test || self.evidence_by_test.values().any(is_random)
    }

    /// Gives the tests that would be caught more trials and controls. `failed` is how many tests failed the pass.
    pub(super) async fn rule_out_luck(&mut self, failed: usize) -> Result<(), Failure> {
        if !self.shows_randomness() {
            return Ok(());
        }
        let rounds = further_rounds(failed);
        tracing::debug!(rounds, rule = "further_rounds", "a test has failed at random");
        for _ in 0..rounds {
            let caught = self.evidence_by_test.iter().filter(|(_, it)| it.verdict(false) == Verdict::Caught);
            let (alone, in_whole): (Vec<_>, Vec<_>) =
                caught.map(|(test, _)| test.clone()).partition(|test| self.evidence_by_test[test].is_confirmed_alone);
            self.round(&alone, Some(alone.clone())).await?;
            self.round(&in_whole, None).await?;
        }
        Ok(())
    }

    async fn round(&mut self, tests: &[String], selection: Option<Vec<String>>) -> Result<(), Failure> {
        if tests.is_empty() {
            return Ok(());
        }
        let expected = selection.clone().unwrap_or_default();
        let trial = Plan { selection: selection.clone(), ..Plan::new("confirm", self.scenarios) };
        let trials = self.run_to_the_end(trial, &expected).await?;
        let failed = self.count_first(&trials, tests);
        if failed.is_empty() {
            return Ok(());
        }
        let controls = self.run_to_the_end(Plan { selection, ..Plan::new("control", &[]) }, &expected).await?;
        for test in &failed {
            let Some(outcome) = first_with(&controls, test).and_then(|control| control.outcome(test)) else { continue };
            let evidence = self.evidence(test);
            evidence.has_erratic_controls |= (outcome == Outcome::Passed) != evidence.passed_control;
        }
        Ok(())
    }
}
