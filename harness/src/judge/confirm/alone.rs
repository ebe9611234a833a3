//! Confirms the failures of tests that the runner can run one at a time.

use cotenant_scenarios::Relevance;

use super::{Confirmation, Confirms, first_with};
use crate::judge::history::{Entry, Purpose};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

#[derive(Default)]
pub struct Unconfirmed {
    /// Selecting them did not make them run, or did not bring them to the neighbour.
    pub unreached: Vec<String>,
    /// They fail alone even without a neighbour.
    pub failing: Vec<String>,
}

impl<R: TrialRunner, M: Confirms> Confirmation<'_, R, M> {
    pub(super) async fn confirm_alone(&mut self, tests: Vec<String>) -> Result<Unconfirmed, Failure> {
        let mut unconfirmed = Unconfirmed::default();
        if tests.is_empty() {
            return Ok(unconfirmed);
        }
        let confirm = Plan::new("confirm", self.scenarios);
        let trials = self.run_to_the_end(confirm.clone().only(&tests), &tests).await?;
        let is_reached = |test: &String| match first_with(&trials, test).and_then(|trial| trial.outcome(test)) {
            // With no traffic of its own, it can only have met what was injected for the tests that are now left out.
            Some(Outcome::Passed) => self.histories[test].has_traffic(),
            outcome => outcome.is_some(),
        };
        let (mut tests, unreached): (Vec<_>, Vec<_>) = tests.into_iter().partition(is_reached);
        unconfirmed.unreached = unreached;
        unconfirmed.unreached.extend(self.passed_only_over_foreign_data(&trials, &mut tests).await?);
        for (begun, test) in self.count_first(&trials, &tests).into_iter().enumerate() {
            self.finish_some(begun).await?;
            let alone = [test.clone()];
            let plan = confirm.clone().only(&alone);
            let control = self.control(&plan, &alone).await?;
            let history = self.history(&test);
            if history.has_passed_control() {
                M::third_trial(self, &plan, &alone, &control).await?;
                // One of its runs may not have counted.
                if self.uncounted.contains(&test) {
                    M::third_trial(self, &plan, &alone, &control).await?;
                }
            } else if !history.has_failed_only_placebo() {
                let trial = self.trial_runner.run(plan).await?;
                unconfirmed.failing.extend(self.count(&trial, &alone));
            }
        }
        Ok(unconfirmed)
    }

    /// Takes the tests out of `tests` that passed `trials` and fail the same selection quietly. Foreign data stood in for
    /// what an earlier test should have written, so their passing shows nothing.
    async fn passed_only_over_foreign_data(
        &mut self,
        trials: &[Trial],
        tests: &mut Vec<String>,
    ) -> Result<Vec<String>, Failure> {
        let has_passed_with_data = |test: &String| {
            let has_data = |it: &Trial| it.injected_into(test).iter().any(|(_, it)| it.scenario.adds_data());
            first_with(trials, test).is_some_and(|it| it.outcome(test) == Some(Outcome::Passed) && has_data(it))
        };
        if !tests.iter().any(has_passed_with_data) {
            return Ok(vec![]);
        }
        let quiet = self.trial_runner.run(Plan::new("control", &[]).only(tests)).await?;
        let needs_data = |test: &mut String| has_passed_with_data(test) && quiet.outcome(test) == Some(Outcome::Failed);
        let dependent = Vec::from_iter(tests.extract_if(.., needs_data));
        // A test that fails at random looks the same.
        self.has_recovered_test |= !dependent.is_empty();
        Ok(dependent)
    }

    /// A test that fails alone either trips over what earlier runs left, or needs the tests before it. Returns those of
    /// the second kind that a neighbour could be to blame for.
    pub(super) async fn sort_out_leftovers(&mut self, mut tests: Vec<String>) -> Result<Vec<String>, Failure> {
        if tests.is_empty() {
            return Ok(tests);
        }
        let control = self.trial_runner.run(Plan::new("control", &[])).await?;
        tests.retain(|test| self.history(test).add_control(Purpose::Leftovers, true, &control, test));
        for test in &tests {
            self.history(test).add(Entry::NeedsOtherTests);
        }
        tests.retain(|test| {
            self.suspected.get(test).into_iter().flatten().any(|(_, injection)| injection.relevance > Relevance::Keyed)
        });
        Ok(tests)
    }
}
