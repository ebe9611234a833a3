//! The two runs that tell a flaw in a test from a failure that cotenant brought about.

use cotenant_scenarios::internal::{Experiment, NeighbourLog};

use super::{Confirmation, MOST_SUSPECTED_RESOURCES};
use crate::judge::verdict::{Cause, Excuse};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

impl<R: TrialRunner> Confirmation<'_, R> {
    /// A scenario that only holds or reorders has no placebo but a quiet run, and no values to get wrong.
    pub(super) fn adds_data(&self) -> bool {
        self.scenarios.iter().any(|scenario| scenario.adds_data())
    }

    pub(super) fn has_placebo(&self) -> bool {
        self.adds_data() || self.scenarios.iter().any(|scenario| scenario.fails_requests)
    }

    /// Runs the control for `trial`: a placebo, and then a quiet run for those of `tests` that fail it. Returns the
    /// placebo's log.
    pub(super) async fn control(&mut self, trial: &Plan, tests: &[String]) -> Result<NeighbourLog, Failure> {
        let quiet = Plan { selection: trial.selection.clone(), ..Plan::new("control", &[]) };
        let mut log = NeighbourLog::default();
        let mut tests = tests.to_vec();
        let has_placebo = self.has_placebo();
        if has_placebo {
            let experiment = Experiment::Placebo(self.neighbour_log.clone());
            let plan = Plan { scenarios: self.scenarios.into(), experiment, ..quiet.clone() };
            let placebo = self.run_for_a_result(plan).await?;
            tests.retain(|test| {
                let has_passed = placebo.outcome(test) == Some(Outcome::Passed);
                self.evidence(test).passed_control = has_passed;
                !has_passed
            });
            log = placebo.journal.neighbour_log;
        }
        if !tests.is_empty() {
            let control = self.run_for_a_result(quiet).await?;
            for test in &tests {
                let evidence = self.evidence(test);
                let has_passed = match trial.selection {
                    Some(_) => control.outcome(test) == Some(Outcome::Passed),
                    None => evidence.count_quiet_run(&control, test),
                };
                evidence.failed_placebo = has_passed && has_placebo;
                evidence.passed_control = has_passed && !has_placebo;
            }
        }
        Ok(log)
    }

    /// Runs a faithful trial, and returns those of `tests` that fail it.
    pub(super) async fn third_trial(
        &mut self,
        usual: &Plan,
        tests: &[String],
        control: &NeighbourLog,
    ) -> Result<Vec<String>, Failure> {
        if tests.is_empty() {
            return Ok(vec![]);
        }
        let quoted = tests.iter().flat_map(|test| self.evidence_by_test[test].quoted_columns.clone()).collect();
        let experiment = Experiment::Faithful { control: control.clone(), quoted };
        let faithful = if self.adds_data() { Plan { experiment, ..usual.clone() } } else { usual.clone() };
        let (trial, is_narrowed) = self.narrow(faithful).await?;
        let log = &trial.journal.neighbour_log;
        let has_passed = |trial: &Trial, test: &str| trial.outcome(test) == Some(Outcome::Passed);

        // With too few real values there were fewer rows too. If as few made-up rows do no harm, it is their number
        // that matters.
        let mut needing_more_rows = vec![];
        if log.is_short && tests.iter().any(|test| has_passed(&trial, test)) {
            let same_rows = Plan { experiment: Experiment::SameRows(log.clone()), ..usual.clone() };
            let same_rows = self.trial_runner.run(same_rows).await?;
            let passes_both = |test: &&String| has_passed(&trial, test) && has_passed(&same_rows, test);
            needing_more_rows = tests.iter().filter(passes_both).cloned().collect();
        }
        let others: Vec<_> = tests.iter().filter(|test| !needing_more_rows.contains(test)).cloned().collect();
        for test in &others {
            let evidence = self.evidence(test);
            // A test's own constant, used as a real value, can fail it for another reason.
            let place = trial.results.get(test).and_then(|result| result.location.as_ref());
            let fails_elsewhere = !evidence.quoted_columns.is_empty()
                && evidence.failure.as_ref().is_some_and(|failure| failure.location.as_ref() != place);
            if log.has_real_rows && (has_passed(&trial, test) || fails_elsewhere) {
                evidence.excuse = Some(Excuse::MadeUpRows);
            } else if log.was_paced && has_passed(&trial, test) {
                evidence.excuse = Some(Excuse::Backlog);
            }
        }
        let mut failed = self.count_with_cause(&trial, &others, is_narrowed);
        if !needing_more_rows.is_empty() {
            let (trial, is_narrowed) = self.narrow(usual.clone()).await?;
            failed.extend(self.count_with_cause(&trial, &needing_more_rows, is_narrowed));
        }
        Ok(failed)
    }

    /// In a run of one test, every injection was for that test, and so the cause is known.
    fn count_with_cause(&mut self, trial: &Trial, tests: &[String], is_narrowed: bool) -> Vec<String> {
        let failed = self.count(trial, tests);
        if let [test] = &failed[..]
            && self.evidence(test).is_confirmed_alone
        {
            let injected = trial.injected_anywhere();
            let is_certain = is_narrowed || injected.len() == 1;
            let likeliest = injected.into_iter().next();
            self.evidence(test).cause =
                likeliest.map(|(resource, injections)| Cause { resource, injections, is_certain, is_own: true });
        }
        failed
    }

    /// Runs `plan`. If that is for one test, it injects into one resource only, provided that one is enough to fail the
    /// test. Also returns whether one was.
    async fn narrow(&mut self, plan: Plan) -> Result<(Trial, bool), Failure> {
        // Around a sleep all requests are held, and it is the sleep that is narrowed down.
        if let Some([test]) = plan.selection.as_deref()
            && self.evidence(test).sleeps.is_empty()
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
