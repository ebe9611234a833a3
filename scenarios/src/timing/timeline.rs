//! What each test did on the wire, and when.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::sleep_holds::SleepHolds;
use super::sleeps;
use super::sleeps::{Request, Sleep};
use super::stalled::Stalled;
use super::step::{Gate, Kind, Moment, Step};
use crate::run::maps::entry;
use crate::run::{NO_TEST, SleepEvent, Tests};

/// A test with more events is not waiting for any one of them. A command that counts as one test has only the overall
/// limit.
const MOST_MOMENTS_PER_TEST: usize = 20_000;
const MOST_MOMENTS: usize = 200_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub(crate) tests: BTreeMap<String, Track>,
    counts: HashMap<Gate, u32>,
    moments: usize,
    #[serde(skip)]
    requests: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Track {
    pub moments: Vec<Moment>,
    pub stalls: Vec<Stalled>,
    #[serde(with = "crate::run::epoch::optional")]
    pub ended: Option<Instant>,
    /// Kept only in a quiet run.
    #[serde(skip)]
    pub requests: Vec<(Instant, Request)>,
    #[serde(skip)]
    pub sleeps: Vec<Sleep>,
    #[serde(skip)]
    pub sleep_holds: Option<SleepHolds>,
}

impl Gate {
    pub(crate) fn tests(&self) -> Tests {
        if self.test == NO_TEST { Tests::default() } else { [self.test.clone()].into() }
    }

    /// The stack of the sleep that it stands for, if it does.
    pub fn sleep(&self) -> Option<&str> {
        if let Kind::Sleep { stack, .. } = &self.kind { Some(stack) } else { None }
    }

    pub fn held(&self) -> crate::run::Held {
        self.kind.held()
    }
}

impl Timeline {
    pub(crate) fn gate(&mut self, test: &str, in_body: bool, kind: Kind) -> Gate {
        let gate = Gate { test: test.into(), in_body, kind, ordinal: 0 };
        let count = self.counts.entry(gate.clone()).or_default();
        *count = count.saturating_add(1);
        Gate { ordinal: *count, ..gate }
    }

    /// How many gates of the same kind the test has come to, in its set-up and its body.
    pub(crate) fn count_like(&self, gate: &Gate) -> u32 {
        let count = |in_body| self.counts.get(&Gate { in_body, ordinal: 0, ..gate.clone() }).copied().unwrap_or(0);
        count(false).saturating_add(count(true))
    }

    /// By test, the last gate of each kind in its set-up.
    pub(crate) fn set_ups(&self) -> HashMap<String, Vec<Gate>> {
        let mut by_test: HashMap<_, Vec<_>> = HashMap::new();
        for (gate, count) in self.counts.iter().filter(|(gate, _)| !gate.in_body) {
            by_test.entry(gate.test.clone()).or_default().push(Gate { ordinal: *count, ..gate.clone() });
        }
        by_test
    }

    pub(crate) fn has_room(&self, test: &str) -> bool {
        let is_short = |track: &Track| track.moments.len() < MOST_MOMENTS_PER_TEST;
        self.moments < MOST_MOMENTS && (test == NO_TEST || self.tests.get(test).is_none_or(is_short))
    }

    pub(crate) fn add(&mut self, test: &str, connection: u64, step: Step, at: Instant) {
        self.moments += 1;
        entry(&mut self.tests, test).moments.push(Moment { at, connection, step });
    }

    pub(crate) fn track(&mut self, test: &str) -> &mut Track {
        entry(&mut self.tests, test)
    }

    pub(crate) fn add_request(&mut self, test: &str, request: Request) {
        if self.requests < MOST_MOMENTS && self.track(test).requests.len() < MOST_MOMENTS_PER_TEST {
            self.requests += 1;
            self.track(test).requests.push((Instant::now(), request));
        }
    }

    /// Adds what a test's hook reported, up to the test's result.
    pub fn add_sleeps(&mut self, test: &str, events: &[SleepEvent]) {
        let track = self.track(test);
        track.sleeps = sleeps::completed(events);
        if let Some(holds) = &mut track.sleep_holds {
            events.iter().skip(holds.events_read).for_each(|event| holds.note(event));
        }
    }

    /// Notes when each test ended.
    pub fn close(&mut self, ended: impl Fn(&str) -> Instant) {
        self.tests.iter_mut().for_each(|(test, track)| track.ended = Some(ended(test)));
    }
}
