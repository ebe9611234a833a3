//! What each test did on the wire, and when.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::sleep_holds::{SleepHolds, SleepPlan};
use super::sleeps;
use super::sleeps::{Request, Sleep};
use super::stalled::Stalled;
use super::values::Values;
use crate::run::maps::entry;
use crate::run::{NO_TEST, SleepEvent, Tests};

/// Stand-ins for a table's name, for the other things that are written and then read: notifications and offsets.
pub const NOTIFY: &str = "(notify)";
pub const OFFSETS: &str = "(offsets)";
/// A test with more events is not waiting for any one of them. A command that counts as one test has only the overall
/// limit.
const MOST_MOMENTS_PER_TEST: usize = 20_000;
const MOST_MOMENTS: usize = 200_000;

/// A point at which something can be held, named so that it is found again in the next run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gate {
    /// Empty if the runner does not say which test is running.
    pub(crate) test: String,
    /// Set-up is counted apart, since what it includes depends on which test runs first.
    pub(crate) in_body: bool,
    pub(crate) kind: Kind,
    pub(crate) ordinal: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A commit of writes to these tables.
    Commit(Vec<String>),
    Notification,
    /// The delivery of a produce's records.
    Produce,
    /// The produce itself.
    Send,
    /// Every request from the start of the sleep with this stack.
    Sleep {
        stack: String,
        plan: SleepPlan,
    },
    Listen,
    GroupJoin,
    OffsetLookUp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Something took effect, or for a join, was asked for.
    Passed {
        gate: Gate,
        values: Values,
    },
    /// A read finished. Reads of one `shape` differ only in their values.
    Look {
        shape: u64,
        tables: Arc<[String]>,
        values: Values,
    },
    /// The records of the produce at this gate went to this topic.
    Produced {
        gate: Gate,
        topic: String,
    },
    Acknowledged,
    /// A client has been told where a partition's log ends.
    EndRead,
    Delivered {
        topic: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    #[serde(with = "crate::run::epoch")]
    pub at: Instant,
    pub connection: u64,
    pub step: Step,
}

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
