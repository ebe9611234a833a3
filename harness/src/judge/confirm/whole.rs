//! Confirms failures by runs of the whole suite.

use cotenant_scenarios::Resource;

use super::{Confirmation, Confirms, MOST_SUSPECTED_RESOURCES};
use crate::judge::history::{Cause, Entry};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, TrialRunner};

impl<R: TrialRunner, M: Confirms> Confirmation<'_, R, M> {
    pub(super) async fn confirm_in_whole(&mut self, tests: Vec<String>) -> Result<(), Failure> {
        if tests.is_empty() {
            return Ok(());
        }
        let plan = Plan::new("confirm", self.scenarios);
        let second = self.trial_runner.run(plan.clone()).await?;
        self.neighbour_log.merge(&second.tenancy.neighbour_log);
        let mut tests = self.count(&second, &tests);
        if tests.is_empty() {
            return Ok(());
        }
        let control = self.control(&plan, &tests).await?;
        tests.retain(|test| !self.history(test).has_failed_only_placebo());
        let mut failed = M::third_trial(self, &plan, &tests, &control).await?;
        failed.retain(|test| self.history(test).has_passed_control());
        self.find_resources(failed).await
    }

    /// Gives each test its likeliest cause, and then tries one resource at a time to be certain.
    async fn find_resources(&mut self, mut tests: Vec<String>) -> Result<(), Failure> {
        let is_single = self.rehearsal.tests(Outcome::Passed).count() == 1;
        let mut resources: Vec<Resource> = vec![];
        for test in &tests {
            let suspected = self.suspected.get(test).cloned().unwrap_or_default();
            let is_own = is_single || self.history(test).injections_are_own();
            for (resource, _) in &suspected {
                if !resources.contains(resource) {
                    resources.push(resource.clone());
                }
            }
            self.history(test).add(Entry::Blamed(Cause::likeliest(&suspected, is_own)));
        }
        for resource in resources.iter().take(MOST_SUSPECTED_RESOURCES * 2) {
            tests.retain(|test| self.history(test).cause().is_some_and(|cause| !cause.is_certain));
            if tests.is_empty() {
                break;
            }
            let trial = self.trial_runner.run(Plan::new("narrow", self.scenarios).focused_on(resource)).await?;
            for test in tests.iter().filter(|test| trial.outcome(test) == Some(Outcome::Failed)) {
                if let Some(is_own) = self.history(test).cause().map(|cause| cause.is_own)
                    && let Some(cause) = Cause::likeliest(&trial.injected_into(test), is_own)
                {
                    self.history(test).add(Entry::Blamed(Some(cause.made_certain(true))));
                }
            }
        }
        Ok(())
    }
}
