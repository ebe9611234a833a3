//! What one run asks to have held.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{Gate, Point, Position};
use super::records::Candidate;
use super::{Schedule, SleepPlan, TimingRun};
use crate::run::{Held, ScenarioId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TimingRequest {
    pub schedule: Arc<Schedule>,
    /// The number of the round, which tells what is held for each test.
    pub turn: usize,
    pub around_sleeps: AroundSleeps,
    /// If given, only this gate is held.
    pub only_gate: Option<Gate>,
    /// If given, a hold lasts this long whatever the test does.
    pub delay: Option<Duration>,
    pub control: Option<Control>,
    /// If given, the only tests that have anything held. Each may have its own in place of `only_gate` and `delay`.
    pub only_tests: Option<BTreeMap<String, Option<(Gate, Duration)>>>,
}

impl TimingRequest {
    fn own_of(&self, test: &str) -> Option<&(Gate, Duration)> {
        self.only_tests.as_ref()?.get(test)?.as_ref()
    }

    pub(super) fn gate_of(&self, test: &str) -> Option<&Gate> {
        self.own_of(test).map(|(gate, _)| gate).or(self.only_gate.as_ref())
    }

    pub fn delay_of(&self, test: &str) -> Option<Duration> {
        self.own_of(test).map(|(_, delay)| *delay).or(self.delay)
    }

    pub fn spares(&self, test: &str) -> bool {
        self.only_tests.as_ref().is_some_and(|tests| !tests.contains_key(test))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AroundSleeps {
    pub plan: SleepPlan,
    /// The stacks of the sleeps that the hook is to cut short, and the length that it cuts them to.
    pub shortened: Option<(Vec<String>, Duration)>,
}

/// The variations of a run that show why a test failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Control {
    /// As much time passes, and nothing overtakes. A test that fails this minds the time.
    KeepsOrder,
    /// What leads up to the candidate is delayed in its place. A test that polls and passes this had the time to wait.
    DelaysEarlier,
    /// A broker lags for one look only.
    OneLook,
}

impl TimingRun {
    pub(super) fn holder_of(&self, held: Held) -> Option<ScenarioId> {
        self.scenarios.iter().copied().find(|scenario| scenario.holds == Some(held))
    }

    /// Whether the test's requests are held around its reported sleeps.
    pub(super) fn follows_sleeps_of(&self, test: &str) -> bool {
        match self.request.gate_of(test) {
            _ if self.request.spares(test) => false,
            Some(gate) => gate.sleep().is_some() && gate.test == test,
            None => self.holder_of(Held::Deliveries).is_some() && self.own_turn(test, Held::Deliveries).is_none(),
        }
    }

    fn own_turn(&self, test: &str, held: Held) -> Option<usize> {
        self.request.schedule.own_turn(test, held, self.request.turn, self.request.delay.is_none())
    }

    /// The candidate for which this run delays the event at `position`.
    pub(super) fn candidate_at(&self, test: &str, position: &Position) -> Option<&Candidate> {
        let TimingRequest { schedule, control, .. } = &self.request;
        // A gate from an earlier check may have been counted a little differently.
        let is_meant = |only: &Position, it: &Candidate| {
            it.position == *only
                || (only.matches(&it.position) && schedule.candidates_of(test).iter().all(|it| it.position != *only))
        };
        let is_due = |it: &Candidate| match self.request.gate_of(test) {
            _ if self.request.spares(test) => false,
            Some(gate) => gate.test == test && matches!(&gate.kind, Point::Event(only) if is_meant(only, it)),
            None => self.own_turn(test, it.position.kind.held()) == Some(it.turn),
        };
        let is_here = |it: &Candidate| match control {
            Some(Control::DelaysEarlier) => it.earlier.is_some_and(|(earlier, _)| earlier.matches(position)),
            _ => it.position.matches(position),
        };
        self.holder_of(position.kind.held())?;
        schedule.candidates_of(test).iter().find(|it| is_here(it) && is_due(it))
    }
}
