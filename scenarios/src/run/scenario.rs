//! What the rest of cotenant may know about a scenario. Each states these facts in its own file.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize, Serializer};

use super::FindingId;

#[derive(Debug)]
pub struct ScenarioFacts {
    /// As `--scenario` takes it.
    pub name: &'static str,
    /// The kind of finding for a test that it catches.
    pub finds: FindingId,
    /// The milder finding that it can also lead to.
    pub warns_of: Option<FindingId>,
    pub is_default: bool,
    /// What it finds is an error even if `--scenario` does not name it, and only takes it in as part of `all`.
    pub fails_under_all: bool,
    /// It is in the first pass, beside others. Any other scenario has its own, because the time that injections take
    /// hides races, and a neighbour can play only one part at a time.
    pub shares_a_pass: bool,
    /// The kind of server without which it is left out.
    pub needs: Option<ServerKind>,
    pub adds_rows: Option<RowTrigger>,
    pub adds_records: Option<RecordDelivery>,
    /// It creates topics on the real broker.
    pub creates_topics: bool,
    /// It has a request fail. A test that stops there has nothing injected, and is not judged.
    pub fails_requests: bool,
    pub holds: Option<Held>,
    /// Why it would have nothing to do in a suite, as the report says when it does not run.
    pub idle_when: &'static str,
    /// The words before the resource's name when the trace shows one of its injections. Rows and holds have their own
    /// wording.
    pub traced_as: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ServerKind {
    Postgres,
    Kafka,
}

impl ServerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Kafka => "kafka",
        }
    }
}

/// When a scenario puts foreign rows in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowTrigger {
    /// Ahead of each statement that reads a table or draws an id for it.
    EachUse,
    /// A backlog, when a test first uses a table.
    FirstUse,
    /// Ahead of an INSERT with constant keys, with those keys.
    ConstantKeys,
}

/// How foreign records reach a consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordDelivery {
    /// Only ever in the proxy's replies.
    Spliced,
    /// The same, unless `--write-through` has them really produced.
    SplicedOrWritten,
}

/// What a timing scenario holds back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    /// Requests, replies, notifications, records, and the start and the close of a connection.
    Deliveries,
    /// A subscriber's LISTEN, its joining a group, or its look-up of an offset.
    Joins,
    /// What a broker does after it has acknowledged.
    Lag,
}

/// One of the scenarios. It is stored as its name.
#[derive(Clone, Copy)]
pub struct ScenarioId(pub(crate) &'static ScenarioFacts);

impl ScenarioId {
    pub fn is_timing(self) -> bool {
        self.holds.is_some()
    }

    /// Whether it puts foreign rows or records anywhere.
    pub fn adds_data(self) -> bool {
        self.adds_rows.is_some() || self.adds_records.is_some()
    }

    /// Whether it keeps out of what the suite isolates. A second copy of the suite would not.
    pub fn respects_isolation(self) -> bool {
        self.adds_data() && self.adds_rows != Some(RowTrigger::ConstantKeys)
    }

    pub fn may_write_through(self) -> bool {
        self.adds_records == Some(RecordDelivery::SplicedOrWritten)
    }
}

impl Deref for ScenarioId {
    type Target = ScenarioFacts;

    fn deref(&self) -> &ScenarioFacts {
        self.0
    }
}

impl PartialEq for ScenarioId {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for ScenarioId {}

impl Ord for ScenarioId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.name.cmp(other.name)
    }
}

impl PartialOrd for ScenarioId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for ScenarioId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for ScenarioId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl Serialize for ScenarioId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}
