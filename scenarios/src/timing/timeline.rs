//! What each test did on the wire, and when.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::stall::Stalled;

/// Stand-ins for a table's name, for the other things that are written and then looked at.
pub const NOTIFY: &str = "(notify)";
pub const OFFSETS: &str = "(offsets)";
/// A test with more is not waiting for any one of them. A command that counts as one test has more room.
const MOST_MOMENTS_PER_TEST: usize = 20_000;
const MOST_MOMENTS: usize = 200_000;

/// Hashes of the values in a statement.
pub type Values = BTreeSet<u64>;

/// A point at which something can be held, named so that it is found again in the next run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gate {
    /// Empty where the runner does not tell.
    pub(crate) test: String,
    /// Set-up is counted apart, since what it includes depends on which test runs first.
    pub(crate) in_body: bool,
    pub(crate) kind: Kind,
    pub(crate) ordinal: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Of writes to these tables.
    Commit(Vec<String>),
    Notification,
    Produce,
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
        tables: Vec<String>,
        values: Values,
    },
    /// The records of the produce at this gate went to this topic.
    Produced {
        gate: Gate,
        topic: String,
    },
    Acknowledged,
    Delivered {
        topic: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    #[serde(with = "crate::epoch")]
    pub at: Instant,
    pub connection: u64,
    pub step: Step,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub(super) tests: BTreeMap<String, Track>,
    counts: HashMap<Gate, u32>,
    moments: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Track {
    pub moments: Vec<Moment>,
    pub stalls: Vec<Stalled>,
    #[serde(with = "crate::epoch::optional")]
    pub ended: Option<Instant>,
}

impl Gate {
    pub(crate) fn tests(&self) -> crate::Tests {
        Some(self.test.clone()).filter(|test| !test.is_empty()).into_iter().collect()
    }

    pub fn scenario(&self) -> crate::Scenario {
        self.kind.scenario()
    }
}

impl Timeline {
    pub(crate) fn gate(&mut self, test: &str, in_body: bool, kind: Kind) -> Gate {
        let gate = Gate { test: test.into(), in_body, kind, ordinal: 0 };
        let count = self.counts.entry(gate.clone()).or_default();
        *count = count.saturating_add(1);
        Gate { ordinal: *count, ..gate }
    }

    /// Returns false if there is no room for it.
    pub(crate) fn add(&mut self, test: &str, connection: u64, step: Step, at: Instant) -> bool {
        let moments = &mut self.tests.entry(test.into()).or_default().moments;
        let has_room = self.moments < MOST_MOMENTS && (test.is_empty() || moments.len() < MOST_MOMENTS_PER_TEST);
        if has_room {
            self.moments += 1;
            moments.push(Moment { at, connection, step });
        }
        has_room
    }

    /// Notes when each test ended.
    pub fn close(&mut self, ended: impl Fn(&str) -> Instant) {
        self.tests.iter_mut().for_each(|(test, track)| track.ended = Some(ended(test)));
    }
}
