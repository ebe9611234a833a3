//! The kinds of finding.

use std::cmp::Ordering;

use serde::{Serialize, Serializer};

/// A kind of finding. It is stored as its name. A scenario that finds a new kind defines it in its own file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FindingId {
    pub name: &'static str,
    /// One sentence on what is wrong with the test.
    pub meaning: &'static str,
}

impl FindingId {
    pub const OWNS_TABLE: Self =
        Self { name: "owns-table", meaning: "The test fails when another client adds rows to a table" };
    pub const OWNS_TOPIC: Self =
        Self { name: "owns-topic", meaning: "The test fails when another client produces to a topic" };
    pub const UNORDERED: Self = Self { name: "unordered", meaning: "The test expects an order that nothing promises" };
    pub const LEFTOVERS: Self = Self { name: "leftovers", meaning: "The test fails on what an earlier run left" };
    pub const SHARED_NAME: Self =
        Self { name: "shared-name", meaning: "The test uses a constant name that another copy of the suite uses too" };
    pub const SLEEP: Self = Self { name: "sleep", meaning: "The test sleeps instead of waiting" };
    pub const TIGHT_TIMEOUT: Self = Self { name: "tight-timeout", meaning: "The test waits, but not for long" };
    pub const UNKEYED_WAIT: Self =
        Self { name: "unkeyed-wait", meaning: "The test waits for any row, and not for its own" };
    pub const CLAIM_COLLISION: Self =
        Self { name: "claim-collision", meaning: "A claimed resource is not its owner's alone" };
    pub const UNKEYED_READ: Self =
        Self { name: "unkeyed-read", meaning: "The test reads a shared table with no key of its own" };
    pub const DRAIN: Self = Self { name: "drain", meaning: "The test reads a shared topic until it is idle" };
    pub const WIPE: Self = Self { name: "wipe", meaning: "The test empties or drops something shared" };
    pub const LEAK: Self = Self { name: "leak", meaning: "Each run leaves something behind" };
    pub const EXACTLY_ONCE: Self =
        Self { name: "exactly-once", meaning: "The test expects each record once from an at-least-once consumer" };
    pub const GROWTH: Self = Self { name: "growth", meaning: "The test gets slower with each run" };

    pub const LOST_UPDATE: Self =
        Self { name: "lost-update", meaning: "The application writes back what it read, over another client's change" };
    pub const CHECK_THEN_INSERT: Self = Self {
        name: "check-then-insert",
        meaning: "The application looks for a key and then inserts it, with nothing to stop another client doing the same",
    };
    pub const NO_RETRY: Self =
        Self { name: "no-retry", meaning: "The application does not retry a transaction that fails to serialize" };
    pub const NOT_IDEMPOTENT: Self =
        Self { name: "not-idempotent", meaning: "The application acts twice on a record that comes twice" };

    /// The kinds that are flaws of the application, and not of a test.
    pub(crate) const IN_APPLICATION: [Self; 4] =
        [Self::LOST_UPDATE, Self::CHECK_THEN_INSERT, Self::NO_RETRY, Self::NOT_IDEMPOTENT];

    /// The kinds that reports have their own wording for, in the order in which reports list them.
    pub(crate) const GENERAL: [Self; 15] = [
        Self::OWNS_TABLE,
        Self::OWNS_TOPIC,
        Self::UNORDERED,
        Self::LEFTOVERS,
        Self::SHARED_NAME,
        Self::SLEEP,
        Self::TIGHT_TIMEOUT,
        Self::UNKEYED_WAIT,
        Self::CLAIM_COLLISION,
        Self::UNKEYED_READ,
        Self::DRAIN,
        Self::WIPE,
        Self::LEAK,
        Self::EXACTLY_ONCE,
        Self::GROWTH,
    ];

    /// What a test waits for, or consumes, may have a new name in each run.
    pub fn has_a_stable_resource(self) -> bool {
        !matches!(self, Self::SLEEP | Self::TIGHT_TIMEOUT | Self::EXACTLY_ONCE)
    }

    pub fn is_in_application(self) -> bool {
        Self::IN_APPLICATION.contains(&self)
    }

    /// Whether a quiet run alone shows it.
    pub fn is_from_rehearsal(self) -> bool {
        matches!(self, Self::CLAIM_COLLISION | Self::UNKEYED_READ | Self::DRAIN | Self::WIPE | Self::LEAK)
    }
}

impl Ord for FindingId {
    fn cmp(&self, other: &Self) -> Ordering {
        let place = |kind: &Self| Self::GENERAL.iter().position(|known| known == kind).unwrap_or(usize::MAX);
        (place(self), self.name).cmp(&(place(other), other.name))
    }
}

impl PartialOrd for FindingId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for FindingId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}
