//! Confirms the failures of tests that the runner can run one at a time.

use cotenant_scenarios::Relevance;

use super::{Confirmation, first_with};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, TrialRunner};

#[derive(Default)]
pub struct Unconfirmed {
    /// Selecting them did not make them run, or did not bring them to the neighbour.
    pub unreached: Vec<String>,
    /// They fail alone even without a neighbour.
    pub failing: Vec<String>,
}

impl<R: TrialRunner> Confirmation<'_, R> {
    pub(super) async fn confirm_alone(&mut self, tests: Vec<String>) -> Result<Unconfirmed, Failure> {
        let mut unconfirmed = Unconfirmed::default();
        if tests.is_empty() {
            return Ok(unconfirmed);
        }
        let confirm = Plan::new("confirm", self.scenarios);
        let trials = self.run_to_the_end(confirm.clone().only(&tests), &tests).await?;
        let is_reached = |test: &String| match first_with(&trials, test).and_then(|trial| trial.outcome(test)) {
            // With no traffic of its own, it can only have met what was injected for the tests that are now left out.
            Some(Outcome::Passed) => self.evidence_by_test[test].has_traffic,
            outcome => outcome.is_some(),
        };
        let (tests, unreached): (Vec<_>, Vec<_>) = tests.into_iter().partition(is_reached);
        unconfirmed.unreached = unreached;
        for test in self.count_first(&trials, &tests) {
            let alone = [test.clone()];
            let plan = confirm.clone().only(&alone);
            let control = self.control(&plan, &alone).await?;
            let evidence = self.evidence(&test);
            if evidence.passed_control {
                evidence.is_confirmed_alone = true;
                self.third_trial(&plan, &alone, &control).await?;
            } else if !evidence.failed_placebo {
                let trial = self.trial_runner.run(plan).await?;
                unconfirmed.failing.extend(self.count(&trial, &alone));
            }
        }
        Ok(unconfirmed)
    }

    /// A test that fails alone either trips over what earlier runs left, or needs the tests before it. Returns those of
    /// the second kind that a neighbour could be to blame for.
    pub(super) async fn sort_out_leftovers(&mut self, mut tests: Vec<String>) -> Result<Vec<String>, Failure> {
        if tests.is_empty() {
            return Ok(tests);
        }
        let control = self.trial_runner.run(Plan::new("control", &[])).await?;
        tests.retain(|test| self.evidence(test).count_quiet_run(&control, test));
        for test in &tests {
            // Its failures alone showed nothing.
            let evidence = self.evidence(test);
            evidence.trials = 1;
            evidence.failures = 1;
        }
        tests.retain(|test| {
            self.suspected.get(test).into_iter().flatten().any(|(_, injection)| injection.relevance > Relevance::Keyed)
        });
        Ok(tests)
    }
}
