//! What became of the foreign rows and records.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What became of the foreign rows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Receipt")]
pub struct RowCleanup {
    pub inserted: u64,
    /// Inserted by triggers in answer to foreign rows, or by the application in answer to foreign records.
    pub derived: u64,
    pub removed: u64,
    /// Already gone: the suite deleted them or dropped their table.
    pub vanished: u64,
    /// One line for each table and reason.
    pub left_behind: Vec<String>,
}

/// What became of the foreign records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Records {
    /// Shown to consumers, and never written to the broker.
    pub spliced: u64,
    /// Really produced. They stay on their topics.
    pub written: u64,
    /// Produced by the application with a foreign identity. They stay too.
    pub derived: u64,
}

impl Records {
    pub fn merge(&mut self, other: &Self) {
        self.spliced += other.spliced;
        self.written += other.written;
        self.derived += other.derived;
    }
}

impl RowCleanup {
    pub fn merge(&mut self, other: Self) {
        self.inserted += other.inserted;
        self.derived += other.derived;
        self.removed += other.removed;
        self.vanished += other.vanished;
        self.left_behind.extend(other.left_behind);
    }
}

/// One line of [`RowCleanup::left_behind`]. Reports store it as text, so it is written and read back here alone.
pub struct LeftRows<'a> {
    pub count: usize,
    pub table: &'a str,
    pub reason: &'a str,
}

impl LeftRows<'_> {
    /// A line without a number, such as one about a copy that could not be dropped, counts as one.
    pub fn count_in(line: &str) -> u64 {
        line.split_once(' ').and_then(|(count, _)| count.parse().ok()).unwrap_or(1)
    }
}

impl fmt::Display for LeftRows<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}: {}", self.count, self.table, self.reason)
    }
}
