//! The things that happen on the wire, and how one of them is found again in another run.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::run::{Held, hash};

/// Stand-ins for a table's name, for the other things that are written and then read.
pub const NOTIFY: &str = "(notify)";
pub const OFFSETS: &str = "(offsets)";
pub const RECORDS: &str = "(records)";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    Read,
    /// A write inside a transaction.
    Pending,
    /// It makes a write visible: a commit, a statement outside a transaction, or a produce.
    Write,
    /// A subscriber takes its place.
    Join,
    /// A notification, the records of a fetch, or the error with which the server closes a connection.
    Delivery,
    Connect,
    /// The answer to a write, which others can see by then.
    Reply,
    /// A broker has acknowledged something that it does afterwards.
    Promise,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Event {
    pub kind: Kind,
    /// The same for events that differ only in their values, or in a generated name.
    pub shape: u64,
    /// Its tables, routines or topics.
    pub names: Arc<[String]>,
    pub values: Values,
}

/// Hashes of the values in a statement. A timeline has very many such sets, and each is small.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Values(Box<[u64]>);

/// An event's place in its test.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub kind: Kind,
    pub shape: u64,
    /// Set-up is counted apart, since what it includes depends on which test runs first.
    pub in_body: bool,
    /// Among those of its shape in the set-up or in the body, and in both together. They count from 1.
    pub ordinal: u32,
    pub nth: u32,
}

/// What a run can be told to hold. It is stored in reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// Empty if the runner does not say which test is running.
    pub test: String,
    pub(crate) kind: Point,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Point {
    Event(Position),
    /// Every request from the start of the sleep with this stack.
    Sleep {
        stack: String,
        plan: SleepPlan,
    },
    Lag,
}

/// How requests are held around sleeps in one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SleepPlan {
    /// Of several requests that the test may be awaiting, the oldest is released first, and not the newest.
    pub oldest_first: bool,
    /// Requests are released a while after the test has begun to wait.
    pub releases_late: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Moment {
    pub event: Event,
    pub position: Position,
    pub connection: u64,
    #[serde(with = "crate::run::epoch")]
    pub at: Instant,
    #[serde(with = "crate::run::epoch::optional")]
    pub answered: Option<Instant>,
    /// It is a write that met no row, as the poll of an idle worker is.
    #[serde(default)]
    pub changed_nothing: bool,
    /// How many the test's process had, or 0 if that is not known.
    pub threads: usize,
}

impl Moment {
    pub fn end(&self) -> Instant {
        self.answered.unwrap_or(self.at)
    }
}

impl Kind {
    pub fn held(self) -> Held {
        match self {
            Self::Join => Held::Joins,
            Self::Promise => Held::Lag,
            _ => Held::Deliveries,
        }
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Pending | Self::Write)
    }

    /// The others are left to the search. With a connection's start held, nothing would show what its worker was to write.
    pub fn is_held_around_sleeps(self) -> bool {
        !matches!(self, Self::Join | Self::Connect | Self::Reply | Self::Promise)
    }

    pub fn is_request(self) -> bool {
        self.writes() || matches!(self, Self::Read | Self::Join)
    }
}

impl Event {
    /// `detail` tells it from others of its kind on the same names.
    pub fn new(kind: Kind, names: Arc<[String]>, detail: impl std::hash::Hash) -> Self {
        // A name with a digit in it may be new in each run.
        let steady = Vec::from_iter(names.iter().filter(|name| !name.contains(|c: char| c.is_ascii_digit())));
        Self { kind, shape: hash(&(kind, steady, detail)), names, values: Values::default() }
    }

    pub fn shares_a_name_with(&self, other: &Self) -> bool {
        self.names.iter().any(|name| name != RECORDS && other.names.contains(name))
    }
}

impl Values {
    /// A value this long is likely to be an id that one test made.
    const LONG: usize = 16;

    /// The lowest bit of each hash says whether the value is long.
    pub fn of<'a>(values: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut hashes = Vec::from_iter(values.map(|value| hash(value) << 1 | u64::from(value.len() >= Self::LONG)));
        hashes.sort_unstable();
        hashes.dedup();
        Self(hashes.into())
    }

    pub fn with(&self, other: &Self, most: usize) -> Self {
        let all = std::collections::BTreeSet::from_iter(self.0.iter().chain(&other.0).take(most).copied());
        Self(all.into_iter().collect())
    }

    pub fn share_one_with(&self, other: &Self) -> bool {
        self.0.iter().any(|value| other.0.binary_search(value).is_ok())
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied().filter(|hash| hash & 1 == 1)
    }
}

impl Position {
    /// A worker's write may fall in the set-up of one run and in the body of the next, so up to two events match.
    pub fn matches(&self, other: &Self) -> bool {
        let is_in_place = (self.in_body, self.ordinal) == (other.in_body, other.ordinal) || self.nth == other.nth;
        (self.kind, self.shape) == (other.kind, other.shape) && is_in_place
    }
}

impl Gate {
    /// The stack of the sleep that it stands for, if it does.
    pub fn sleep(&self) -> Option<&str> {
        if let Point::Sleep { stack, .. } = &self.kind { Some(stack) } else { None }
    }

    pub fn held(&self) -> Held {
        match &self.kind {
            Point::Event(position) => position.kind.held(),
            Point::Sleep { .. } => Held::Deliveries,
            Point::Lag => Held::Lag,
        }
    }
}
