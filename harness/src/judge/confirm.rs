//! From one pass to evidence: which runs it takes to be sure of each failure, and of its cause.
//!
//! A test that the runner can run alone gets its last trial and its control alone, with injections into one resource
//! only. That rules out another test's failure as the cause, and proves which resource it was. Any other test is
//! confirmed by runs of the whole suite.

use std::collections::BTreeMap;

use cotenant_scenarios::internal::{Injection, ScenarioId};
use cotenant_scenarios::{Relevance, Resource};

use super::verdict::{Cause, TRIALS, TestEvidence};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

/// How many resources are tried, one at a time, as the cause of a failure.
const MOST_SUSPECTED_RESOURCES: usize = 4;
/// How many runs in a row may fail to reach any of the tests that they were for.
const MOST_FRUITLESS_RUNS: usize = 3;

pub struct Confirmation<'a, B> {
    trial_runner: &'a mut B,
    rehearsal: &'a Trial,
    scenarios: &'a [ScenarioId],
    evidence_by_test: BTreeMap<String, TestEvidence>,
    /// For each test that failed the pass, what was injected into it, likeliest cause first.
    suspected: BTreeMap<String, Vec<(Resource, Injection)>>,
}

/// Runs the pass, the further trials and the controls, and returns the evidence on each of `tests`. The pass runs the
/// whole suite, unless `selects` is set and the runner can select tests.
pub async fn investigate(
    trial_runner: &mut impl TrialRunner,
    rehearsal: &Trial,
    scenarios: &[ScenarioId],
    tests: &[String],
    selects: bool,
) -> Result<BTreeMap<String, TestEvidence>, Failure> {
    let evidence_by_test = tests.iter().map(|test| (test.clone(), TestEvidence::default())).collect();
    let mut confirmation =
        Confirmation { trial_runner, rehearsal, scenarios, evidence_by_test, suspected: BTreeMap::new() };
    let failed = confirmation.pass(selects).await?;
    let (selectable, mut in_whole): (Vec<_>, Vec<_>) =
        failed.into_iter().partition(|test| rehearsal.followed.contains(test));
    let failing_alone = confirmation.confirm_alone(selectable).await?;
    // The selection may have left out the tests that these build on.
    let (dependent, failing_alone) = if selects { (failing_alone, vec![]) } else { (vec![], failing_alone) };
    in_whole.extend(confirmation.sort_out_leftovers(failing_alone).await?);
    confirmation.confirm_in_whole(in_whole).await?;
    let mut evidence_by_test = confirmation.evidence_by_test;
    if !dependent.is_empty() {
        evidence_by_test.extend(Box::pin(investigate(trial_runner, rehearsal, scenarios, &dependent, false)).await?);
    }
    Ok(evidence_by_test)
}

impl<B: TrialRunner> Confirmation<'_, B> {
    fn evidence(&mut self, test: &str) -> &mut TestEvidence {
        self.evidence_by_test.entry(test.into()).or_default()
    }

    /// Counts a trial for each of `tests` that ran in it, and returns those that failed.
    fn count(&mut self, trial: &Trial, tests: &[String]) -> Vec<String> {
        let mut has_failed = |test: &&String| {
            let rehearsed = self.rehearsal.results.get(*test).map(|result| result.duration).unwrap_or_default();
            self.evidence(test).count(trial, test, rehearsed)
        };
        tests.iter().filter(&mut has_failed).cloned().collect()
    }

    /// Runs `first`, then whichever of `expected` a crash, a timeout or fail-fast kept from running.
    async fn run_to_the_end(&mut self, first: Plan, expected: &[String]) -> Result<Vec<Trial>, Failure> {
        let again = Plan::new("rerun", &first.scenarios);
        let mut trials = vec![self.trial_runner.run(first).await?];
        let mut missing = expected.to_vec();
        let mut fruitless = 0;
        missing.retain(|test| trials.iter().all(|trial| trial.outcome(test).is_none()));
        while !missing.is_empty() && fruitless < MOST_FRUITLESS_RUNS {
            // If running them together makes no progress, one of them stops the others, so run them one by one.
            let batch = if fruitless == 0 && trials.len() <= expected.len() {
                missing.clone()
            } else {
                vec![missing.remove(0)]
            };
            let trial = self.trial_runner.run(again.clone().only(&batch)).await?;
            fruitless =
                if batch.iter().any(|test| trial.outcome(test).is_some()) { fruitless.min(1) } else { fruitless + 1 };
            missing.retain(|test| trial.outcome(test).is_none());
            trials.push(trial);
        }
        Ok(trials)
    }

    /// Counts each test's first result among `trials`, and returns those that failed.
    fn count_first(&mut self, trials: &[Trial], tests: &[String]) -> Vec<String> {
        let first_of = |test: &String| trials.iter().find(|trial| trial.outcome(test).is_some());
        let mut failed = vec![];
        for (test, trial) in tests.iter().filter_map(|test| Some((test, first_of(test)?))) {
            if !self.count(trial, std::slice::from_ref(test)).is_empty() {
                self.suspected.entry(test.clone()).or_insert_with(|| trial.injected_into(test));
                failed.push(test.clone());
            }
        }
        failed
    }

    async fn pass(&mut self, selects: bool) -> Result<Vec<String>, Failure> {
        let tests: Vec<_> = self.evidence_by_test.keys().cloned().collect();
        let selectable: Vec<_> = self
            .rehearsal
            .tests(Outcome::Passed)
            .filter(|test| self.rehearsal.followed.contains(*test) && tests.contains(test))
            .cloned()
            .collect();
        let label = self.scenarios.iter().map(|scenario| scenario.name).collect::<Vec<_>>().join("+");
        let plan = Plan {
            selection: (selects && !selectable.is_empty()).then(|| selectable.clone()),
            ..Plan::new(&label, self.scenarios)
        };
        let trials = self.run_to_the_end(plan, &selectable).await?;
        Ok(self.count_first(&trials, &tests))
    }

    /// Returns the tests that fail alone even without a neighbour.
    async fn confirm_alone(&mut self, tests: Vec<String>) -> Result<Vec<String>, Failure> {
        if tests.is_empty() {
            return Ok(vec![]);
        }
        let confirm = Plan::new("confirm", self.scenarios);
        let trials = self.run_to_the_end(confirm.clone().only(&tests), &tests).await?;
        let mut failing_alone = vec![];
        for test in self.count_first(&trials, &tests) {
            let alone = [test.clone()];
            let (trial, is_narrowed) = self.narrow(confirm.clone().only(&alone), &test).await?;
            if self.count(&trial, &alone).is_empty() {
                continue;
            }
            let injected = trial.injected_anywhere();
            let is_certain = is_narrowed || injected.len() == 1;
            self.evidence(&test).cause = injected.into_iter().next().map(|(resource, injections)| Cause {
                resource,
                injections,
                is_certain,
                is_own: true,
            });
            match self.trial_runner.run(Plan::new("control", &[]).only(&alone)).await?.outcome(&test) {
                Some(Outcome::Passed) => self.evidence(&test).passed_control = true,
                _ => failing_alone.push(test),
            }
        }
        Ok(failing_alone)
    }

    /// Runs a trial that injects into one resource, if one is enough to fail `test`, or else into all. Also returns
    /// whether one was enough.
    async fn narrow(&mut self, plan: Plan, test: &str) -> Result<(Trial, bool), Failure> {
        let suspected = self.suspected.get(test).filter(|suspected| suspected.len() > 1).cloned().unwrap_or_default();
        for (resource, _) in suspected.iter().take(MOST_SUSPECTED_RESOURCES) {
            let trial = self.trial_runner.run(plan.clone().focused_on(resource)).await?;
            if trial.outcome(test) == Some(Outcome::Failed) {
                return Ok((trial, true));
            }
        }
        Ok((self.trial_runner.run(plan).await?, false))
    }

    /// A test that fails alone either trips over what earlier runs left, or needs the tests before
    /// it. Returns those of the second kind that a neighbour could be to blame for.
    async fn sort_out_leftovers(&mut self, tests: Vec<String>) -> Result<Vec<String>, Failure> {
        let mut passed = self.control_in_whole(tests).await?;
        for test in &passed {
            let evidence = self.evidence(test);
            evidence.trials = 1;
            evidence.failures = 1;
            evidence.cause = None;
            evidence.passed_control = false;
        }
        passed.retain(|test| {
            self.suspected
                .get(test)
                .into_iter()
                .flatten()
                .any(|(_, injections)| injections.relevance > Relevance::Keyed)
        });
        Ok(passed)
    }

    /// Returns those of `tests` that pass a quiet run of the whole suite.
    async fn control_in_whole(&mut self, mut tests: Vec<String>) -> Result<Vec<String>, Failure> {
        if !tests.is_empty() {
            let control = self.trial_runner.run(Plan::new("control", &[])).await?;
            for test in &tests {
                self.evidence(test).passed_control = control.outcome(test) == Some(Outcome::Passed);
                self.evidence(test).second_quiet_failure =
                    control.results.get(test).filter(|result| result.has_failed()).cloned();
            }
            tests.retain(|test| control.outcome(test) == Some(Outcome::Passed));
        }
        Ok(tests)
    }

    async fn confirm_in_whole(&mut self, mut tests: Vec<String>) -> Result<(), Failure> {
        let confirm = Plan::new("confirm", self.scenarios);
        for _ in 1..TRIALS {
            if !tests.is_empty() {
                let trial = self.trial_runner.run(confirm.clone()).await?;
                tests = self.count(&trial, &tests);
            }
        }
        let mut unplaced = self.control_in_whole(tests).await?;
        let is_single = self.rehearsal.tests(Outcome::Passed).count() == 1;
        let mut resources: Vec<Resource> = vec![];
        for test in &unplaced {
            let suspected = self.suspected.get(test).cloned().unwrap_or_default();
            let is_certain = suspected.len() == 1;
            let is_own = is_single || self.evidence(test).injections_are_own;
            let untried: Vec<_> = suspected
                .iter()
                .map(|(resource, _)| resource.clone())
                .filter(|resource| !resources.contains(resource))
                .collect();
            resources.extend(untried);
            self.evidence(test).cause = suspected.into_iter().next().map(|(resource, injections)| Cause {
                resource,
                injections,
                is_certain,
                is_own,
            });
        }
        for resource in resources.iter().take(MOST_SUSPECTED_RESOURCES * 2) {
            unplaced.retain(|test| {
                self.evidence_by_test
                    .get(test)
                    .and_then(|evidence| evidence.cause.as_ref())
                    .is_some_and(|cause| !cause.is_certain)
            });
            if unplaced.is_empty() {
                break;
            }
            let trial = self.trial_runner.run(Plan::new("narrow", self.scenarios).focused_on(resource)).await?;
            for test in unplaced.iter().filter(|test| trial.outcome(test) == Some(Outcome::Failed)) {
                if let (Some(cause), Some((resource, injections))) =
                    (&mut self.evidence(test).cause, trial.injected_into(test).into_iter().next())
                {
                    *cause = Cause { resource, injections, is_certain: true, is_own: cause.is_own };
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
