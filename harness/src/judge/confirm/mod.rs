//! Which runs it takes to be sure of each failure, and of its cause.
//!
//! ```text
//! pass ─▶ second trial ─▶ control ─▶ third trial ─▶ more trials and controls, if any test fails at random
//! ```
//!
//! A test that the runner can run alone gets its control and its third trial alone, with injections into one resource
//! only. That rules out another test's failure as the cause, and proves which resource it was. Any other test is
//! confirmed by runs of the whole suite. A method changes single steps through [`Confirms`].

mod alone;
mod batch;
mod chance;
mod control;
pub mod rate;
mod whole;

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::tenancy::NeighbourLog;
use cotenant_scenarios::{Injection, Resource, ScenarioId};

use super::history::{Cause, Entry, Histories, History, Records, Ruling, judge_anew};
use super::verdict::{ACCEPTED, CUT_SHORT, unstable};
use crate::report::{Finding, Verdict};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

/// How many resources are tried, one at a time, as the cause of a failure.
const MOST_SUSPECTED_RESOURCES: usize = 4;
/// How many runs in a row may fail to reach any of the tests that they were for.
const MOST_FRUITLESS_RUNS: usize = 3;

const STOPPED_EARLY: Ruling = unstable("it stopped at a request that cotenant made fail, before any record came again");

/// The tests of one round, and what they are tried with.
#[derive(Clone, Copy)]
pub struct Round<'a> {
    pub rehearsal: &'a Trial,
    pub scenarios: &'a [ScenarioId],
    pub tests: &'a [String],
    /// The pass runs only `tests`, if the runner can select them. Otherwise it runs the whole suite.
    pub selects: bool,
}

/// A method's part in confirming failures.
pub trait Confirms: Records {
    fn ruling(history: &History<Self>, others_left_data: bool) -> Ruling;

    /// Runs the pass, the further trials and the controls.
    async fn investigate(trial_runner: &mut impl TrialRunner, round: Round<'_>) -> Result<Histories<Self>, Failure>;

    /// Takes the tests that need no further run out of `failed`.
    fn set_aside(histories: &mut Histories<Self>, failed: &mut Vec<String>);

    /// Whether the test can be confirmed by runs that it shares with others.
    fn fits_a_batch(_history: &History<Self>) -> bool {
        false
    }

    /// The finding that the test would get, if its failure in the pass were confirmed with this cause.
    fn finding_after_pass(
        _test: &str,
        _history: &History<Self>,
        _cause: &Cause,
        _rehearsal: &Trial,
    ) -> Option<Finding> {
        None
    }

    /// Returns those of `tests` that fail it. `usual` is the plan of their second trial, and `control` is their placebo's
    /// log.
    async fn third_trial<R: TrialRunner>(
        confirmation: &mut Confirmation<'_, R, Self>,
        usual: &Plan,
        tests: &[String],
        _control: &NeighbourLog,
    ) -> Result<Vec<String>, Failure> {
        if tests.is_empty() {
            return Ok(vec![]);
        }
        let (trial, is_narrowed) = confirmation.narrow(usual.clone()).await?;
        Ok(confirmation.count_with_cause(&trial, tests, is_narrowed))
    }

    /// Whether the test's failure is to be put down to one resource.
    fn blames_a_resource(_history: &History<Self>) -> bool {
        true
    }
}

pub struct Confirmation<'a, R, M: Records> {
    pub trial_runner: &'a mut R,
    pub rehearsal: &'a Trial,
    pub scenarios: &'a [ScenarioId],
    pub histories: Histories<M>,
    /// For each test that failed the pass, what was injected into it, likeliest cause first.
    pub suspected: BTreeMap<String, Vec<(Resource, Injection)>>,
    /// What the neighbour did to each test in its latest usual trial.
    pub neighbour_log: NeighbourLog,
    /// A test that failed the rehearsal has since passed.
    pub has_recovered_test: bool,
    failed_in_pass: usize,
    /// The tests that failed a run in a way that did not count.
    uncounted: BTreeSet<String>,
}

/// Narrows `plan` to the test, if the test has been confirmed alone.
pub fn alone<M: Records>(plan: Plan, rehearsal: &Trial, test: &str, history: &History<M>) -> Plan {
    if may_run_alone(rehearsal, test, history) { plan.only(&[test.into()]) } else { plan }
}

pub fn may_run_alone<M: Records>(rehearsal: &Trial, test: &str, history: &History<M>) -> bool {
    history.is_confirmed_alone() && rehearsal.followed.contains(test)
}

impl<'a, R: TrialRunner, M: Confirms> Confirmation<'a, R, M> {
    pub fn new(trial_runner: &'a mut R, rehearsal: &'a Trial, scenarios: &'a [ScenarioId], tests: &[String]) -> Self {
        Self {
            has_recovered_test: trial_runner.conditions().are_tests_flaky,
            failed_in_pass: 0,
            uncounted: BTreeSet::new(),
            trial_runner,
            rehearsal,
            scenarios,
            histories: tests.iter().map(|test| (test.clone(), History::default())).collect(),
            suspected: BTreeMap::new(),
            neighbour_log: NeighbourLog::default(),
        }
    }

    /// Makes the further trials and the controls for the tests that `failed` the pass.
    pub async fn confirm(mut self, failed: &[String], selects: bool) -> Result<Histories<M>, Failure> {
        let in_whole_pass = match self.repeat(failed, selects).await {
            Ok(tests) if tests.is_empty() => Ok(Histories::new()),
            Ok(tests) => {
                let round =
                    Round { rehearsal: self.rehearsal, scenarios: self.scenarios, tests: &tests, selects: false };
                Box::pin(M::investigate(&mut *self.trial_runner, round)).await
            }
            Err(failure) => Err(failure),
        };
        match Failure::unless_cut_short(in_whole_pass)? {
            Some(histories) => judge_anew(&mut self.histories, histories),
            None => self.leave_unconfirmed(),
        }
        Ok(self.histories)
    }

    /// Returns the tests that a selection could not judge.
    async fn repeat(&mut self, failed: &[String], selects: bool) -> Result<Vec<String>, Failure> {
        self.failed_in_pass = failed.len();
        let mut suspects = failed.to_vec();
        M::set_aside(&mut self.histories, &mut suspects);
        self.set_aside_accepted(&mut suspects);
        let (mut selectable, mut in_whole): (Vec<_>, Vec<_>) =
            suspects.into_iter().partition(|test| self.can_be_tried_alone(test));
        self.confirm_in_batch(&mut selectable).await?;
        let alone::Unconfirmed { unreached, mut failing } = self.confirm_alone(selectable).await?;
        in_whole.extend(unreached);
        let mut needing_whole_pass = vec![];
        if selects {
            // The selection may have missed a test, or left out those that it builds on.
            needing_whole_pass.append(&mut failing);
            let never_ran = self.histories.iter().filter(|(_, history)| !history.has_run());
            needing_whole_pass
                .extend(never_ran.map(|(test, _)| test).filter(|test| self.rehearsal.is_test(test)).cloned());
        }
        in_whole.extend(self.sort_out_leftovers(failing).await?);
        self.confirm_in_whole(in_whole).await?;
        self.rule_out_luck().await?;
        Ok(needing_whole_pass)
    }

    /// An accepted finding was confirmed when it was first made, and fails no check.
    fn set_aside_accepted(&mut self, suspects: &mut Vec<String>) {
        let accepted = self.trial_runner.conditions().accepted;
        suspects.retain(|test| {
            let history = self.histories.entry(test.clone()).or_default();
            let is_sure = history.injections_are_own() && self.rehearsal.outcome(test) == Some(Outcome::Passed);
            let mut causes = history.injected().chunks(1).filter_map(|one| Cause::likeliest(one, true));
            let is_accepted = |cause: &Cause| {
                M::finding_after_pass(test, history, cause, self.rehearsal).is_some_and(|it| accepted.covers(&it))
            };
            let cause = (is_sure && accepted.has_findings_of(test)).then(|| causes.find(is_accepted)).flatten();
            let Some(cause) = cause else { return true };
            history.add(Entry::Blamed(Some(cause)));
            history.add(Entry::Excused(ACCEPTED));
            false
        });
    }

    /// The check was cut short. A catch stands if it has had all its runs.
    fn leave_unconfirmed(&mut self) {
        let may_be_luck = self.shows_randomness();
        for history in self.histories.values_mut().filter(|history| history.failures() > 0) {
            let stands = (!may_be_luck || history.is_beyond_luck())
                && history.cause().is_some()
                && M::ruling(history, false).verdict == Verdict::Caught;
            if !stands && history.excuse().is_none() {
                history.add(Entry::Excused(CUT_SHORT));
            }
        }
    }

    pub fn history(&mut self, test: &str) -> &mut History<M> {
        self.histories.entry(test.into()).or_default()
    }

    fn can_be_tried_alone(&self, test: &str) -> bool {
        self.rehearsal.followed.contains(test) && !self.histories[test].in_pass().is_some_and(|it| it.has_changing_name)
    }

    /// Counts a trial for each of `tests` that ran in it, and returns those that failed.
    fn count(&mut self, trial: &Trial, tests: &[String]) -> Vec<String> {
        let mut has_failed = |test: &&String| {
            let history = self.history(test);
            // A failure of another kind, in a run that injected nothing, says nothing about the neighbour.
            let is_another = trial.outcome(test) == Some(Outcome::Failed) && !history.fails_alike_in(trial, test);
            if is_another && history.injections() > 0 && trial.journal.injection_count() == 0 {
                self.uncounted.insert((*test).clone());
                return true;
            }
            let rehearsed = self.rehearsal.results.get(*test).map(|result| result.duration).unwrap_or_default();
            self.history(test).add_trial(trial, test, rehearsed)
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
        trials.iter().for_each(|trial| self.neighbour_log.merge(&trial.tenancy.neighbour_log));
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

    /// Returns the tests that fail it.
    pub async fn pass(&mut self, selects: bool) -> Result<Vec<String>, Failure> {
        let tests: Vec<_> = self.histories.keys().cloned().collect();
        let is_selectable = |test: &&String| self.rehearsal.followed.contains(*test) && self.rehearsal.is_test(test);
        let selectable = Vec::from_iter(tests.iter().filter(is_selectable).cloned());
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
            for test in failed.extract_if(.., |test| self.histories[test].injections() == 0).collect::<Vec<_>>() {
                self.history(&test).add(Entry::Excused(STOPPED_EARLY));
            }
        }
        Ok(failed)
    }
}

fn first_with<'a>(trials: &'a [Trial], test: &str) -> Option<&'a Trial> {
    trials.iter().find(|trial| trial.outcome(test).is_some())
}
