//! From one pass to evidence: which runs it takes to be sure of each failure, and of its cause.
//!
//! ```text
//! pass ─▶ second trial ─▶ control ─▶ third trial ─▶ more trials and controls, if any test fails at random
//! ```
//!
//! The control is a placebo, and the third trial is a faithful one: see [`Experiment`]. A test that the runner can run
//! alone gets both of them alone, with injections into one resource only. That rules out another test's failure as the
//! cause, and proves which resource it was. Many such tests are confirmed in a [batch] first. Any other test
//! is confirmed by runs of the whole suite.

mod alone;
mod batch;
mod chance;
mod experiments;
mod sleep;
mod trace;
mod whole;

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::Resource;
#[cfg(doc)]
use cotenant_scenarios::internal::Experiment;
use cotenant_scenarios::internal::{Injection, NeighbourLog, ScenarioId};

pub use self::sleep::find_sleep;
use super::verdict::{Excuse, TestEvidence};
use crate::report::Verdict;
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

/// How many resources are tried, one at a time, as the cause of a failure.
const MOST_SUSPECTED_RESOURCES: usize = 4;
/// How many runs in a row may fail to reach any of the tests that they were for.
const MOST_FRUITLESS_RUNS: usize = 3;

struct Confirmation<'a, R> {
    trial_runner: &'a mut R,
    rehearsal: &'a Trial,
    scenarios: &'a [ScenarioId],
    evidence_by_test: BTreeMap<String, TestEvidence>,
    /// For each test that failed the pass, what was injected into it, likeliest cause first.
    suspected: BTreeMap<String, Vec<(Resource, Injection)>>,
    /// What the neighbour did to each test in its latest usual trial.
    neighbour_log: NeighbourLog,
    /// A test that failed the rehearsal has since passed.
    has_recovered_test: bool,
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
    let (adding, others): (Vec<_>, Vec<_>) = scenarios.iter().partition(|scenario| scenario.adds_data());
    let mut confirmation = Confirmation::new(trial_runner, rehearsal, scenarios, tests);
    let mut failed = confirmation.pass(selects).await?;
    let mut traced = BTreeMap::new();
    if !adding.is_empty() && !others.is_empty() {
        traced = confirmation.trace(&mut failed, [&adding, &others], selects).await?;
        confirmation.scenarios = &adding;
    }
    let mut evidence_by_test = confirm(confirmation, &failed, selects).await?;
    evidence_by_test.extend(traced);
    Ok(evidence_by_test)
}

/// Makes the further trials and the controls for the tests that `failed` the pass.
async fn confirm<R: TrialRunner>(
    mut confirmation: Confirmation<'_, R>,
    failed: &[String],
    selects: bool,
) -> Result<BTreeMap<String, TestEvidence>, Failure> {
    let needing_whole_pass = confirmation.repeat(failed, selects).await;
    let (trial_runner, rehearsal, scenarios) =
        (&mut *confirmation.trial_runner, confirmation.rehearsal, confirmation.scenarios);
    let in_whole_pass = match needing_whole_pass {
        Ok(tests) if tests.is_empty() => Ok(BTreeMap::new()),
        Ok(tests) => Box::pin(investigate(trial_runner, rehearsal, scenarios, &tests, false)).await,
        Err(failure) => Err(failure),
    };
    match Failure::unless_cut_short(in_whole_pass)? {
        Some(evidence) => confirmation.evidence_by_test.extend(evidence),
        None => confirmation.leave_unconfirmed(),
    }
    Ok(confirmation.evidence_by_test)
}

impl<'a, R: TrialRunner> Confirmation<'a, R> {
    fn new(trial_runner: &'a mut R, rehearsal: &'a Trial, scenarios: &'a [ScenarioId], tests: &[String]) -> Self {
        Self {
            trial_runner,
            rehearsal,
            scenarios,
            evidence_by_test: tests.iter().map(|test| (test.clone(), TestEvidence::default())).collect(),
            suspected: BTreeMap::new(),
            neighbour_log: NeighbourLog::default(),
            has_recovered_test: false,
        }
    }

    /// Returns the tests that a selection could not judge.
    async fn repeat(&mut self, failed: &[String], selects: bool) -> Result<Vec<String>, Failure> {
        let mut suspects = failed.to_vec();
        self.set_echoes_aside(&mut suspects);
        // Such a test is only warned, and each further trial would take as long as its timeout.
        suspects.retain(|test| !self.evidence_by_test[test].has_plainly_waited());
        let (mut selectable, mut in_whole): (Vec<_>, Vec<_>) =
            suspects.into_iter().partition(|test| self.can_be_tried_alone(test));
        self.confirm_in_batch(&mut selectable).await?;
        let alone::Unconfirmed { unreached, mut failing } = self.confirm_alone(selectable).await?;
        in_whole.extend(unreached);
        let mut needing_whole_pass = vec![];
        if selects {
            // The selection may have missed a test, or left out those that it builds on.
            needing_whole_pass.append(&mut failing);
            let never_ran = self.evidence_by_test.iter().filter(|(_, evidence)| !evidence.has_run);
            let is_test = |test: &&String| self.rehearsal.results.get(*test).is_some_and(|result| !result.is_container);
            needing_whole_pass.extend(never_ran.map(|(test, _)| test).filter(is_test).cloned());
        }
        in_whole.extend(self.sort_out_leftovers(failing).await?);
        self.confirm_in_whole(in_whole).await?;
        self.rule_out_luck(failed.len()).await?;
        Ok(needing_whole_pass)
    }

    /// The check was cut short. A catch stands if it has had all its runs.
    fn leave_unconfirmed(&mut self) {
        let may_be_luck = self.shows_randomness();
        for evidence in self.evidence_by_test.values_mut().filter(|evidence| evidence.failures > 0) {
            if may_be_luck || evidence.cause.is_none() || evidence.verdict(false) != Verdict::Caught {
                evidence.excuse = evidence.excuse.or(Some(Excuse::CutShort));
            }
        }
    }

    /// A fixture that many tests share fails them all in the same words, though only the first was injected into.
    fn set_echoes_aside(&mut self, failed: &mut Vec<String>) {
        if self.scenarios.iter().any(|scenario| scenario.is_timing()) {
            return;
        }
        failed.sort_by_key(|test| self.evidence_by_test[test].position);
        let mut seen = BTreeSet::new();
        failed.retain(|test| {
            let evidence = self.evidence(test);
            let words = evidence.failure.as_ref().and_then(|it| Some((it.location.clone()?, it.message.clone())));
            let is_echo = words.is_some_and(|words| !seen.insert(words)) && evidence.injections == 0;
            evidence.excuse = is_echo.then_some(Excuse::Echo);
            !is_echo
        });
    }

    fn evidence(&mut self, test: &str) -> &mut TestEvidence {
        self.evidence_by_test.entry(test.into()).or_default()
    }

    fn can_be_tried_alone(&self, test: &str) -> bool {
        self.rehearsal.followed.contains(test) && !self.evidence_by_test[test].has_changing_name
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
        trials.iter().for_each(|trial| self.neighbour_log.merge(&trial.journal.neighbour_log));
        Ok(trials)
    }

    /// Counts each test's first result among `trials`, and returns those that failed.
    fn count_first(&mut self, trials: &[Trial], tests: &[String]) -> Vec<String> {
        let mut failed = vec![];
        for (test, trial) in tests.iter().filter_map(|test| Some((test, first_with(trials, test)?))) {
            if !self.count(trial, std::slice::from_ref(test)).is_empty() {
                let injected = trial.injected_into(test);
                // A name that is new in each run cannot be aimed at.
                let recurs = |(resource, _): &(Resource, _)| injected.iter().any(|(again, _)| again == resource);
                let suspected = self.suspected.entry(test.clone()).or_insert_with(|| injected.clone());
                if suspected.iter().any(recurs) {
                    suspected.retain(recurs);
                } else {
                    suspected.truncate(1);
                }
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
            .filter(|test| self.rehearsal.followed.contains(*test) && self.evidence_by_test.contains_key(*test))
            .cloned()
            .collect();
        let label = self.scenarios.iter().map(|scenario| scenario.name).collect::<Vec<_>>().join("+");
        let plan = Plan {
            selection: (selects && !selectable.is_empty()).then(|| selectable.clone()),
            ..Plan::new(&label, self.scenarios)
        };
        let trials = self.run_to_the_end(plan, &selectable).await?;
        let has_passed = |test: &String| trials.iter().any(|trial| trial.outcome(test) == Some(Outcome::Passed));
        self.has_recovered_test |= self.rehearsal.tests(Outcome::Failed).any(has_passed);
        let mut failed = self.count_first(&trials, &tests);
        if self.scenarios.iter().any(|scenario| scenario.fails_requests) {
            for test in failed.extract_if(.., |test| self.evidence_by_test[test].injections == 0).collect::<Vec<_>>() {
                *self.evidence(&test) = TestEvidence { has_run: true, trials: 1, ..TestEvidence::default() };
            }
        }
        Ok(failed)
    }
}

fn first_with<'a>(trials: &'a [Trial], test: &str) -> Option<&'a Trial> {
    trials.iter().find(|trial| trial.outcome(test).is_some())
}

#[cfg(test)]
mod tests;
