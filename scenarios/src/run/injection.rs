//! What was injected, and how likely a test was to notice it.

use serde::{Deserialize, Serialize};

use super::ScenarioId;

/// All that was injected into one resource on behalf of one test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Injection {
    pub scenario: ScenarioId,
    pub count: u64,
    /// The statement most likely to have noticed the injection, or the record most likely to have been noticed. Of
    /// those with the highest relevance, it is the latest.
    pub trigger: String,
    pub relevance: Relevance,
    /// A column that the test could select its own data by.
    pub scope_by: Option<String>,
    /// How many records went to a consumer that would have been idle.
    pub while_idle: u64,
    /// How many records the test itself produced.
    pub own_records: u64,
    /// When `trigger` came, as the number of injections in the pass up to then.
    pub moment: u64,
}

/// How likely an operation is to notice what was injected ahead of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Relevance {
    /// It asks for a key of its own, or reads nothing.
    Keyed,
    UnkeyedWrite,
    UnkeyedRead,
}

impl Injection {
    pub fn one(scenario: ScenarioId, trigger: &str, relevance: Relevance) -> Self {
        Self {
            scenario,
            count: 1,
            trigger: trigger.into(),
            relevance,
            scope_by: None,
            while_idle: 0,
            own_records: 0,
            moment: 0,
        }
    }

    /// Greater for the likelier cause of a failure.
    pub fn rank(&self) -> (Relevance, u64) {
        (self.relevance, self.moment)
    }

    pub fn merge(&mut self, other: &Self) {
        let sums = (self.count + other.count, self.while_idle + other.while_idle, self.own_records + other.own_records);
        if other.rank() > self.rank() {
            self.clone_from(other);
        }
        (self.count, self.while_idle, self.own_records) = sums;
    }
}
