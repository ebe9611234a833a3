//! From the evidence about one test to its verdict.

use std::time::Duration;

use cotenant_scenarios::internal::Injection;
use cotenant_scenarios::timing::{WaitAnalysis, WaitBehaviour};
use cotenant_scenarios::{Guess, Resource};

use crate::report::{Moment, Verdict};
use crate::runner::{Outcome, TestResult};
use crate::trial::Trial;

pub const TRIALS: u32 = 3;

/// The evidence about a test that passed the rehearsal.
#[derive(Clone, Debug, Default)]
pub struct TestEvidence {
    /// Its place in the order of the pass.
    pub position: usize,
    pub injections: u64,
    /// They are known not to have been meant for another test.
    pub injections_are_own: bool,
    pub trials: u32,
    pub failures: u32,
    /// The latest under a scenario.
    pub failure: Option<TestResult>,
    /// Of that failure.
    pub timeline: Vec<Moment>,
    /// Its first failure took far longer than its rehearsal.
    pub ran_long: bool,
    /// A failure quoted the identity of a foreign record.
    pub quoted_foreign: bool,
    /// The application rejected a value that cotenant had made up, which is not the test's fault.
    pub rejected: Option<Guess>,
    /// It failed a run in which cotenant stopped a client at one of its limits, or got in this test's way.
    pub was_stopped: bool,
    /// One for each failure under a timing scenario.
    pub readings: Vec<WaitAnalysis>,
    pub unkeyed_wait: Option<(Resource, Injection)>,
    pub cause: Option<Cause>,
    pub passed_control: bool,
    /// Its failure in a quiet run of the whole suite, after the rehearsal.
    pub second_quiet_failure: Option<TestResult>,
}

#[derive(Clone, Debug)]
pub struct Cause {
    pub resource: Resource,
    pub injections: Injection,
    /// The test failed with nothing else injected into.
    pub is_certain: bool,
    /// The trigger is known to be this test's, and not a sibling's.
    pub is_own: bool,
}

impl TestEvidence {
    /// Counts `trial`, if `test` ran in it, and returns whether it failed.
    pub fn count(&mut self, trial: &Trial, test: &str, rehearsed: Duration) -> bool {
        let Some(result) = trial.results.get(test).filter(|result| result.outcome != Outcome::Skipped) else {
            return false;
        };
        if self.trials == 0 {
            self.position = result.position;
            self.injections_are_own = trial.is_sure_of(test);
            self.unkeyed_wait = trial.unkeyed_wait(test);
            self.injections = trial.injected_into(test).iter().map(|(_, injections)| injections.count).sum();
            self.ran_long =
                result.duration > rehearsed.saturating_add(rehearsed / 10).saturating_add(Duration::from_secs(1));
        }
        self.trials += 1;
        if result.has_failed() {
            self.failures += 1;
            self.was_stopped |= trial.journal.stopped_a_client
                || trial.journal.hindered.iter().any(|tests| trial.concerns(test, tests));
            self.failure = Some(result.clone());
            self.timeline = Moment::all_of(trial, test);
            let mut reading = trial.journal.timeline.read(test);
            // The timeline of a whole suite may be about any of its tests, so this one must also
            // have failed in the time that it takes to pass.
            let is_shared = !trial.followed.contains(test) && trial.results.len() > 1;
            if let Some(reading) = reading
                .as_mut()
                .filter(|_| is_shared && result.duration > rehearsed + rehearsed / 8 + Duration::from_millis(60))
            {
                reading.conduct = WaitBehaviour::HeldOn;
            }
            self.readings.extend(reading);
            let rejected = result.message.as_ref().and_then(|message| trial.journal.rejected_guess(message));
            self.rejected = rejected.cloned().or(self.rejected.take());
            self.quoted_foreign |=
                result.message.as_ref().is_some_and(|message| trial.journal.minted.is_quoted_in(message));
        }
        result.has_failed()
    }

    /// How it behaved when something was held. Noise can make a sleeper look late once, but a test
    /// that ever looked again is no sleeper.
    pub fn reading(&self) -> Option<&WaitAnalysis> {
        let find =
            |is_wanted: fn(WaitBehaviour) -> bool| self.readings.iter().rfind(|reading| is_wanted(reading.conduct));
        find(|conduct| conduct == WaitBehaviour::KeptLooking)
            .or_else(|| find(WaitBehaviour::is_sleep))
            .or(self.readings.last())
    }

    /// `others_left_data` says that cotenant, or a test that it made fail, may be the reason why a
    /// quiet run failed.
    pub fn verdict(&self, others_left_data: bool) -> Verdict {
        let failed_every_trial = self.trials >= TRIALS && self.failures == self.trials;
        match self.failures {
            0 if self.injections > 0 => Verdict::Survived,
            0 => Verdict::NotExercised,
            _ if self.rejected.is_some() || self.was_stopped => Verdict::Unstable,
            _ if self.second_quiet_failure.is_none()
                && self.reading().is_some_and(|reading| !reading.conduct.is_sleep()) =>
            {
                Verdict::Survived
            }
            _ if failed_every_trial && self.passed_control && self.cause.is_some() => Verdict::Caught,
            _ if failed_every_trial && self.second_quiet_failure.is_some() && !others_left_data => Verdict::Caught,
            _ => Verdict::Unstable,
        }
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
