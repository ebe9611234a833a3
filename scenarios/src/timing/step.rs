//! The things that happen in a timeline, and the points at which they can be held.

use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::sleep_holds::SleepPlan;
use super::values::Values;
use crate::run::Held;

/// Stand-ins for a table's name, for the other things that are written and then read: notifications and offsets.
pub const NOTIFY: &str = "(notify)";
pub const OFFSETS: &str = "(offsets)";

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

impl Kind {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Commit(_) => "a commit",
            Self::Notification => "a notification",
            Self::Produce => "a delivery",
            Self::Send => "a produce",
            Self::Sleep { .. } => "every request",
            Self::Listen => "a LISTEN",
            Self::GroupJoin => "a group join",
            Self::OffsetLookUp => "an offset look-up",
        }
    }

    pub fn held(&self) -> Held {
        match self {
            Self::Commit(_) | Self::Notification | Self::Produce | Self::Send | Self::Sleep { .. } => Held::Deliveries,
            Self::Listen | Self::GroupJoin | Self::OffsetLookUp => Held::Joins,
        }
    }
}
