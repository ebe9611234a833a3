//! The runs that tell a flaw in a test from a failure that cotenant brought about, and that find its resource.

use cotenant_scenarios::tenancy::{Experiment, NeighbourLog};

use super::{Confirmation, Confirms, MOST_SUSPECTED_RESOURCES};
use crate::judge::history::{Cause, Entry, Purpose};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

impl<R: TrialRunner, M: Confirms> Confirmation<'_, R, M> {
    /// A scenario that only holds or reorders has no placebo but a quiet run, and no values to get wrong.
    pub fn adds_data(&self) -> bool {
        self.scenarios.iter().any(|scenario| scenario.adds_data())
    }

    pub fn has_placebo(&self) -> bool {
        self.adds_data() || self.scenarios.iter().any(|scenario| scenario.fails_requests)
    }

    /// Runs the control for `trial`: a placebo, and then a quiet run for those of `tests` that fail it. Returns the
    /// placebo's log.
    pub(super) async fn control(&mut self, trial: &Plan, tests: &[String]) -> Result<NeighbourLog, Failure> {
        let quiet = Plan { selection: trial.selection.clone(), ..Plan::new("control", &[]) };
        let mut log = NeighbourLog::default();
        let mut tests = tests.to_vec();
        let is_whole = trial.selection.is_none();
        if self.has_placebo() {
            let plan = Plan { scenarios: self.scenarios.into(), ..quiet.clone() };
            let placebo = self.run_for_a_result(plan.with(Experiment::Placebo(self.neighbour_log.clone()))).await?;
            tests.retain(|test| !self.history(test).add_control(Purpose::Placebo, is_whole, &placebo, test));
            log = placebo.tenancy.neighbour_log;
        }
        if !tests.is_empty() {
            let control = self.run_for_a_result(quiet).await?;
            for test in &tests {
                self.history(test).add_control(Purpose::Quiet, is_whole, &control, test);
            }
        }
        Ok(log)
    }

    /// In a run of one test, every injection was for that test, and so the cause is known.
    pub fn count_with_cause(&mut self, trial: &Trial, tests: &[String], is_narrowed: bool) -> Vec<String> {
        let failed = self.count(trial, tests);
        if let [test] = &failed[..]
            && self.history(test).is_confirmed_alone()
        {
            let cause = Cause::likeliest(&trial.injected_anywhere(), true).map(|it| it.made_certain(is_narrowed));
            self.history(test).add(Entry::Blamed(cause));
        }
        failed
    }

    /// Runs `plan`. If that is for one test, it injects into one resource only, provided that one is enough to fail the
    /// test. Also returns whether one was.
    pub async fn narrow(&mut self, plan: Plan) -> Result<(Trial, bool), Failure> {
        if let Some([test]) = plan.selection.as_deref()
            && M::blames_a_resource(self.history(test))
        {
            let suspected = self.suspected.get(test).filter(|all| all.len() > 1).cloned().unwrap_or_default();
            for (resource, _) in suspected.iter().take(MOST_SUSPECTED_RESOURCES) {
                let trial = self.trial_runner.run(plan.clone().focused_on(resource)).await?;
                if trial.outcome(test) == Some(Outcome::Failed) {
                    return Ok((trial, true));
                }
            }
        }
        Ok((self.run_for_a_result(plan).await?, false))
    }

    /// Tries once more if the runner broke down before it came to the one test that was selected.
    async fn run_for_a_result(&mut self, plan: Plan) -> Result<Trial, Failure> {
        let trial = self.trial_runner.run(plan.clone()).await?;
        match plan.selection.as_deref() {
            Some([test]) if trial.outcome(test).is_none() => self.trial_runner.run(plan).await,
            _ => Ok(trial),
        }
    }
}
