//! What one run asks to have held, and how its events get onto the timeline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::step::{Gate, Kind, Step};
use super::values::Values;
use super::{Schedule, SleepPlan, TimingRun};
use crate::run::{Held, NO_TEST, ScenarioId, Tests};

const OVERFLOW: &str = "There was more traffic than a timeline holds, and the timing scenarios passed over the rest.";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TimingRequest {
    pub schedule: Arc<Schedule>,
    /// If given, only this gate is held.
    pub only_gate: Option<Gate>,
    /// If given, a hold lasts this long whatever the test does.
    pub delay: Option<Duration>,
    /// If given, tests with reported sleeps have requests held around those, and not what their traffic suggests.
    pub around_sleeps: Option<AroundSleeps>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AroundSleeps {
    pub plan: SleepPlan,
    /// The stacks of the sleeps that the hook is to cut short, and the length that it cuts them to.
    pub shortened: Option<(Vec<String>, Duration)>,
}

impl TimingRun {
    pub(super) fn holder_of(&self, held: Held) -> Option<ScenarioId> {
        self.scenarios.iter().copied().find(|scenario| scenario.holds == Some(held))
    }

    /// Whether the test's requests are held around its reported sleeps.
    pub(super) fn follows_sleeps_of(&self, test: &str) -> bool {
        let TimingRequest { schedule, only_gate, around_sleeps, .. } = &self.request;
        match only_gate {
            Some(gate) => gate.sleep().is_some() && gate.test == test,
            None => around_sleeps.is_some() && !schedule.sleeps_of(test).is_empty(),
        }
    }

    /// The test whose timeline an event belongs on, and whether that test is past its set-up. `None` if several tests
    /// are running side by side, or if the test is in its teardown.
    fn track<'a>(&self, tests: &'a Tests) -> Option<(&'a str, bool)> {
        let test = if tests.is_empty() { NO_TEST } else { self.only_test(tests)?.as_str() };
        let progress = self.tracker.progress(test);
        progress.ended.is_none().then_some((test, progress.in_body))
    }

    /// Several tests are noted, so that they get a run in turns.
    pub(super) fn only_test<'a>(&self, tests: &'a Tests) -> Option<&'a String> {
        if tests.len() > 1 {
            let side_by_side = &mut self.journal.lock().side_by_side;
            side_by_side.extend(Vec::from_iter(tests.iter().filter(|test| !side_by_side.contains(*test)).cloned()));
        }
        tests.first().filter(|_| tests.len() == 1)
    }

    /// Counts one more event of this kind for the test, and returns the gate that names it.
    pub(super) fn gate(&self, tests: &Tests, kind: Kind) -> Option<Gate> {
        let (test, in_body) = self.track(tests)?;
        let mut timeline = self.record.lock();
        let gate = timeline.gate(test, in_body, kind);
        if self.is_quiet() {
            return Some(gate);
        }
        let nth = timeline.count_like(&gate);
        Some(self.request.schedule.rehearsed(gate, nth))
    }

    /// Like [`Self::gate`], for a join. It goes on the timeline at once, when it is requested.
    pub(super) fn join(&self, tests: &Tests, kind: Kind, connection: u64) -> Option<Gate> {
        let gate = self.gate(tests, kind)?;
        self.mark(tests, connection, Step::Passed { gate: gate.clone(), values: Values::default() });
        Some(gate)
    }

    pub(super) fn mark(&self, tests: &Tests, connection: u64, step: Step) {
        let Some((test, _)) = self.track(tests) else { return };
        let mut timeline = self.record.lock();
        if timeline.has_room(test) {
            timeline.add(test, connection, step, Instant::now());
        } else if !self.journal.lock().notes.contains(OVERFLOW) {
            self.journal.lock().note(OVERFLOW.into());
        }
    }
}
