//! In a suite where some test fails at random, three failures and a passing control can be luck.

use cotenant_scenarios::heuristics::chance::further_rounds;

use super::{Confirmation, Confirms, first_with};
use crate::judge::history::{Entry, History, Purpose};
use crate::judge::verdict::is_erratic;
use crate::report::Verdict;
use crate::support::error::Failure;
use crate::trial::{Plan, TrialRunner};

impl<R: TrialRunner, M: Confirms> Confirmation<'_, R, M> {
    pub(super) fn shows_randomness(&self) -> bool {
        let is_random = |it: &History<M>| is_erratic(it) && M::ruling(it, false).verdict == Verdict::Unstable;
        self.has_recovered_test || self.histories.values().any(is_random)
    }

    /// Gives the tests that would be caught more trials and controls, unless they have had them.
    pub(super) async fn rule_out_luck(&mut self) -> Result<(), Failure> {
        if !self.shows_randomness() {
            return Ok(());
        }
        let rounds = further_rounds(self.failed_in_pass);
        tracing::debug!(rounds, rule = "further_rounds", "a test has failed at random");
        for _ in 0..rounds {
            let (alone, in_whole): (Vec<_>, Vec<_>) =
                self.may_be_luck().into_iter().partition(|test| self.histories[test].is_confirmed_alone());
            self.round(&alone, Some(alone.clone())).await?;
            self.round(&in_whole, None).await?;
        }
        self.may_be_luck().iter().for_each(|test| self.history(test).add(Entry::BeyondLuck));
        Ok(())
    }

    /// Under a budget, the first catches are finished before the others are begun. Each round serves twice as many.
    pub(super) async fn finish_some(&mut self, begun: usize) -> Result<(), Failure> {
        let is_due = self.trial_runner.conditions().has_budget && (begun + 1).is_power_of_two();
        if is_due { self.rule_out_luck().await } else { Ok(()) }
    }

    fn may_be_luck(&self) -> Vec<String> {
        let is_open = |it: &History<M>| {
            !it.is_beyond_luck() && it.excuse().is_none() && M::ruling(it, false).verdict == Verdict::Caught
        };
        self.histories.iter().filter(|(_, it)| is_open(it)).map(|(test, _)| test.clone()).collect()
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
        let is_of_whole_suite = selection.is_none();
        let controls = self.run_to_the_end(Plan { selection, ..Plan::new("control", &[]) }, &expected).await?;
        for test in &failed {
            if let Some(control) = first_with(&controls, test) {
                self.history(test).add_control(Purpose::AgainstLuck, is_of_whole_suite, control, test);
            }
        }
        Ok(())
    }
}
