//! From the evidence about one test to its verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cotenant_scenarios::Resource;
use cotenant_scenarios::internal::timing::{outlasted_its_pass, plainly_waited};
use cotenant_scenarios::internal::{Injection, ResourceKind, SleepSite};
use cotenant_scenarios::timing::{SleepAnalysis, WaitAnalysis, WaitBehaviour};

use crate::report::{Moment, Verdict};
use crate::runner::{Fixture, Outcome, TestResult};
use crate::trial::Trial;

pub const TRIALS: u32 = 3;
pub const HINDERED: &str = "cotenant got in its way, as a note says";

/// The evidence about a test that passed the rehearsal.
#[derive(Clone, Debug, Default)]
pub struct TestEvidence {
    /// Its place in the order of the pass.
    pub position: usize,
    /// How long it took in the pass.
    pub duration: Duration,
    /// It had a result in the pass, if only that it was skipped.
    pub has_run: bool,
    /// It sent something through the proxy in the pass, as far as its runner tells.
    pub has_traffic: bool,
    /// Its name holds an id that is new in each run, so it cannot be selected.
    pub has_changing_name: bool,
    /// What was injected into it in the pass.
    pub injected: Vec<(Resource, Injection)>,
    pub injections: u64,
    /// The injections are known to have been meant for this test, and not for another.
    pub injections_are_own: bool,
    pub trials: u32,
    pub failures: u32,
    /// Its latest failure under a scenario.
    pub failure: Option<TestResult>,
    /// The events that led up to `failure`.
    pub timeline: Vec<Moment>,
    /// For each topic, the fewest foreign records that it took, in any one failure, after it had caught up.
    pub fewest_while_idle: BTreeMap<Resource, u64>,
    /// The fewest that it produced itself. When it runs alone, shared set-up may add some.
    pub fewest_own_records: BTreeMap<Resource, u64>,
    /// A failure quoted the identity of a foreign record.
    pub quoted_foreign: bool,
    /// The tables and columns whose made-up value a failure quoted.
    pub quoted_columns: BTreeSet<(String, String)>,
    /// Why its failure does not count.
    pub excuse: Option<Excuse>,
    /// It failed when the neighbour added nothing, and passed with no neighbour at all.
    pub failed_placebo: bool,
    /// It failed a run in which cotenant stopped a client at one of its limits, or got in this test's way.
    pub was_stopped: bool,
    /// How it waited, for each failure under a timing scenario.
    pub readings: Vec<WaitAnalysis>,
    /// The reported sleeps that had requests held for them in its latest failure.
    pub sleeps: Vec<SleepAnalysis>,
    /// The reported sleep that its failure is put down to.
    pub sleep: Option<SleepSite>,
    /// Its runner would have reported a sleep.
    pub knows_sleeps: bool,
    /// In the pass, cotenant had to guess which request it was awaiting.
    pub has_guessed: bool,
    pub unkeyed_wait: Option<(Resource, Injection)>,
    pub cause: Option<Cause>,
    pub passed_control: bool,
    /// It passed one control and failed another.
    pub has_erratic_controls: bool,
    pub is_confirmed_alone: bool,
    /// The fixtures that ran in its latest failure, and the statements of each.
    pub fixtures: Vec<(Fixture, String)>,
    /// Its failure in a quiet run of the whole suite, after the rehearsal.
    pub second_quiet_failure: Option<TestResult>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Excuse {
    MadeUpRows,
    Backlog,
    /// A hold outlasted something that has to be renewed, such as a lease.
    Expiry,
    /// It failed just as an earlier test did, with nothing injected into it.
    Echo,
    CutShort,
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub resource: Resource,
    pub injections: Injection,
    /// The test failed when only this resource was injected into.
    pub is_certain: bool,
    /// The trigger is known to be this test's, and not a sibling's.
    pub is_own: bool,
}

impl TestEvidence {
    /// Counts `trial`, if `test` ran in it, and returns whether it failed.
    pub fn count(&mut self, trial: &Trial, test: &str, rehearsed: Duration) -> bool {
        self.has_run |= trial.results.contains_key(test);
        let Some(result) = trial.results.get(test).filter(|result| result.outcome != Outcome::Skipped) else {
            return false;
        };
        if self.trials == 0 {
            self.position = result.position;
            self.duration = result.duration;
            self.injections_are_own = trial.is_sure_of(test);
            self.knows_sleeps = trial.knows_sleeps;
            self.has_guessed = trial.journal.timeline.has_guessed(test);
            self.unkeyed_wait = trial.unkeyed_wait(test);
            self.has_traffic = !trial.servers_reached_by(test).is_empty();
            self.has_changing_name = trial.stable_names.contains_key(test);
            self.injected = trial.injected_into(test);
            self.injections = self.injected.iter().map(|(_, injections)| injections.count).sum();
        }
        self.trials += 1;
        if result.has_failed() {
            self.note_failure(trial, test, result, rehearsed);
        }
        result.has_failed()
    }

    /// Counts a quiet run of the whole suite, and returns whether `test` passed it.
    pub fn count_quiet_run(&mut self, trial: &Trial, test: &str) -> bool {
        self.second_quiet_failure = trial.results.get(test).filter(|result| result.has_failed()).cloned();
        trial.outcome(test) == Some(Outcome::Passed)
    }

    fn note_failure(&mut self, trial: &Trial, test: &str, result: &TestResult, rehearsed: Duration) {
        let journal = &trial.journal;
        self.failures += 1;
        self.failure = Some(result.clone());
        self.timeline = Moment::all_of(trial, test);
        self.fixtures = trial.statements_of_fixtures(test);
        self.was_stopped |= journal.stopped_a_client || journal.hindered.iter().any(|it| trial.concerns(test, it));
        self.sleeps = journal.timeline.read_sleeps(test);
        if let Some(mut reading) = journal.timeline.read(test) {
            let followed = self.sleeps.last().map(|sleep| sleep.site.clone());
            self.sleep = followed.or_else(|| journal.timeline.sleep_during(&reading.gate)).or(self.sleep.take());
            // The timeline of a whole suite may be about any of its tests. So this one counts as sleeping only if it
            // failed in about the time that it takes to pass.
            let is_shared = !trial.followed.contains(test) && trial.results.len() > 1;
            if is_shared && outlasted_its_pass(result.duration, rehearsed) {
                tracing::debug!(test, rule = "outlasted_its_pass", "the test is taken to have waited");
                reading.conduct = WaitBehaviour::HeldOn;
            }
            self.readings.push(reading);
        }
        if let Some(message) = &result.message {
            let quoted = journal.quoted_guesses(message);
            self.quoted_columns.extend(quoted.map(|guess| (guess.table.clone(), guess.column.clone())));
            self.quoted_foreign |= journal.minted.is_quoted_in(message);
        }
        for (topic, injection) in trial.injected_into(test).into_iter().filter(|(resource, _)| resource.is_topic()) {
            let fewest = self.fewest_while_idle.entry(topic.clone()).or_insert(u64::MAX);
            *fewest = injection.while_idle.min(*fewest);
            let fewest = self.fewest_own_records.entry(topic).or_insert(u64::MAX);
            *fewest = injection.own_records.min(*fewest);
        }
    }

    /// The statement that was last held for it on a table, which stands for what it waits for.
    pub fn held_on(&self, resource: &Resource) -> Option<&str> {
        let (_, held) = self.injected.iter().find(|(it, _)| it == resource && it.is(ResourceKind::Table))?;
        Some(&held.trigger)
    }

    /// How the test behaved during a hold. Noise can make a sleeping test seem to wait once, but a test that ever read
    /// again is not sleeping.
    pub fn reading(&self) -> Option<&WaitAnalysis> {
        let find =
            |is_wanted: fn(WaitBehaviour) -> bool| self.readings.iter().rfind(|reading| is_wanted(reading.conduct));
        find(|conduct| conduct == WaitBehaviour::KeptLooking)
            .or_else(|| find(WaitBehaviour::is_sleep))
            .or(self.readings.last())
    }

    /// Whether it ran out of time in a wait, so plainly that no further trial could show a sleep.
    pub fn has_plainly_waited(&self) -> bool {
        let is_plain = |it: &WaitAnalysis| it.gate.sleep().is_none() && plainly_waited(it.after, it.slack);
        self.injections_are_own && self.reading().is_some_and(|it| !it.conduct.is_sleep() && is_plain(it))
    }

    /// `others_left_data` says that cotenant, or a test that it made fail, may be the reason why a
    /// quiet run failed.
    pub fn verdict(&self, others_left_data: bool) -> Verdict {
        self.verdict_and_rule(others_left_data).0
    }

    /// The first rule that applies decides. For an unstable test, the rule is the reason in the report.
    pub fn verdict_and_rule(&self, others_left_data: bool) -> (Verdict, &'static str) {
        let failed_every_trial = self.trials >= TRIALS && self.failures == self.trials;
        // Around a sleep, it takes further runs of a steady failure to tell that.
        let has_waited =
            |it: &WaitAnalysis| !it.conduct.is_sleep() && (it.gate.sleep().is_none() || !self.is_erratic());
        let is_a_hold = |cause: &Cause| cause.injections.scenario.is_timing();
        let fails_quietly = self.second_quiet_failure.is_some();
        if self.failures == 0 && self.injections > 0 {
            (Verdict::Survived, "it passed with something injected")
        } else if self.failures == 0 {
            (Verdict::NotExercised, "nothing was injected into it")
        } else if self.excuse == Some(Excuse::MadeUpRows) {
            (Verdict::Unstable, "it fails over rows that cotenant made up, and not over rows as a real run writes them")
        } else if self.excuse == Some(Excuse::Backlog) {
            (Verdict::Unstable, "it fails only when foreign records come faster than the application handles them")
        } else if self.excuse == Some(Excuse::Expiry) {
            (Verdict::Survived, "it does not fail that way under a short hold, so the long one let something expire")
        } else if self.excuse == Some(Excuse::Echo) {
            (Verdict::Unstable, "it only repeats the failure of an earlier test, as over a fixture that they share")
        } else if self.excuse == Some(Excuse::CutShort) {
            (Verdict::Unstable, "the check was cut short before its failure was confirmed")
        } else if self.failed_placebo {
            (Verdict::Unstable, "it fails over the neighbour's connection or delays, even when nothing is added")
        } else if self.was_stopped {
            (Verdict::Unstable, HINDERED)
        } else if !fails_quietly && self.reading().is_some_and(has_waited) {
            (Verdict::Survived, "it waited, and only ran out of time")
        } else if self.is_erratic() || self.has_erratic_controls {
            (Verdict::Unstable, "its result changes from run to run, by chance or with the tests before it")
        } else if !failed_every_trial {
            (Verdict::Unstable, "its failure could not be repeated in a run that would show the cause")
        } else if self.passed_control && self.cause.as_ref().is_some_and(is_a_hold) && self.reading().is_none() {
            (Verdict::Unstable, "it fails when a request that it seems to await is a little late")
        } else if self.passed_control && self.cause.is_some() {
            (Verdict::Caught, "it failed every trial and passed its control")
        } else if self.bypasses_the_proxy() {
            (Verdict::Unstable, "it fails beside the neighbour, though none of its own traffic goes through the proxy")
        } else if fails_quietly && !others_left_data {
            (Verdict::Caught, "it fails a second quiet run")
        } else if fails_quietly {
            (Verdict::Unstable, "it fails a quiet run too, maybe over what cotenant or another failing test left")
        } else {
            (Verdict::Unstable, "it fails beside the neighbour, though nothing was injected into it")
        }
    }

    /// It both failed and passed its trials, and no experiment explains that.
    pub fn is_erratic(&self) -> bool {
        (1..self.trials).contains(&self.failures) && self.excuse.is_none()
    }

    /// It met foreign data every time, and can only have reached that by some other route.
    pub fn bypasses_the_proxy(&self) -> bool {
        let failed_every_trial = self.trials >= TRIALS && self.failures == self.trials;
        failed_every_trial && self.passed_control && !self.has_traffic && self.cause.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_with_nothing_injected_is_no_finding() {
        assert_eq!(
            TestEvidence { trials: 3, failures: 3, passed_control: true, ..TestEvidence::default() }.verdict(false),
            Verdict::Unstable
        );
    }

    #[test]
    fn a_test_whose_application_was_stopped_is_not_accused() {
        let case = TestEvidence {
            trials: 3,
            failures: 3,
            second_quiet_failure: Some(TestResult::default()),
            ..TestEvidence::default()
        };
        assert_eq!(TestEvidence { was_stopped: true, ..case }.verdict(false), Verdict::Unstable);
    }

    #[test]
    fn leftovers_are_not_blamed_on_a_test_when_they_may_be_ours() {
        let case = TestEvidence {
            trials: 3,
            failures: 3,
            second_quiet_failure: Some(TestResult::default()),
            ..TestEvidence::default()
        };
        assert_eq!((case.verdict(false), case.verdict(true)), (Verdict::Caught, Verdict::Unstable));
    }
}
