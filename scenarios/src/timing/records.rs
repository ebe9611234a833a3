//! What there is to delay, and what was.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::event::Position;
use crate::run::Resource;

/// An event that something else could overtake.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub position: Position,
    /// Which run delays it, from 0.
    pub turn: usize,
    pub names: Arc<[String]>,
    /// The time to its overtaker, or else to the end of the silence.
    pub slack: Duration,
    pub overtaker: Option<Overtaker>,
    /// The stack of the test's first reported sleep within the slack, and the time to its start.
    pub sleep: Option<(Arc<str>, Duration)>,
    /// An event that leads up to it, and by how long. A test that polls may be waiting only for that.
    pub earlier: Option<(Position, Duration)>,
    /// It is the test's last record, so a test that waits for it shows its whole budget.
    pub is_last_record: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Overtaker {
    pub shape: u64,
    pub writes: bool,
    pub is_on_another_connection: bool,
    /// It shares a value with the candidate. A request of the same shape that shares none is then someone else's.
    pub is_keyed: bool,
    /// The same for a table or a topic, whose name may be no part of the shape.
    pub shares_a_name: bool,
    /// How often the test had made the same read before.
    pub repeats: usize,
}

/// The record of one delay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Delayed {
    pub candidate: Candidate,
    pub resource: Resource,
    pub text: String,
    /// Its moment's index.
    pub index: usize,
    #[serde(with = "crate::run::epoch")]
    pub since: Instant,
    #[serde(with = "crate::run::epoch::optional")]
    pub until: Option<Instant>,
    /// The moments that were like its overtaker while it was held, and the resource and words of the first.
    pub overtakers: Vec<usize>,
    pub overtaken_by: Option<(Resource, String)>,
}

/// The lines that sent a late statement and its overtaker, as far as the test's hook tells.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Places {
    pub late: Option<String>,
    pub overtaker: Option<String>,
}

/// The record of a lag that a client has met.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lagged {
    pub resource: Resource,
    pub text: String,
    #[serde(with = "crate::run::epoch")]
    pub since: Instant,
    #[serde(with = "crate::run::epoch")]
    pub first_look: Instant,
    #[serde(with = "crate::run::epoch")]
    pub last_look: Instant,
    pub answers: u32,
}
