//! Something that a test may be waiting for.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::step::{Gate, Kind, NOTIFY, Step};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub gate: Gate,
    /// How much later it could have come in the rehearsal without being missed.
    pub slack: Duration,
    /// The shapes of the reads that check for it. Empty if the test checks in its own memory.
    pub looks: Vec<u64>,
    /// The read shared a value with the write. A read of the same shape that shares none is then some other poller's.
    pub is_keyed: bool,
    /// The read was repeated.
    pub is_polled: bool,
    /// For a LISTEN: the notification comes from a NOTIFY, and not from a trigger.
    pub is_notified_by_name: bool,
    /// It is the test's last record, so a test that waits for it shows its whole budget.
    #[serde(default)]
    pub is_last_record: bool,
}

impl Wait {
    pub(super) fn new(gate: &Gate, slack: Duration) -> Self {
        Self {
            gate: gate.clone(),
            slack,
            looks: vec![],
            is_keyed: false,
            is_polled: false,
            is_notified_by_name: false,
            is_last_record: false,
        }
    }

    /// Whether `step` is what it has to be in time for: a join for the publishing, or a produce for a consumer's look
    /// at the end of the log.
    pub(crate) fn is_overtaken_by(&self, step: &Step) -> bool {
        match (&self.gate.kind, step) {
            (Kind::Listen, Step::Passed { gate: Gate { kind: Kind::Commit(tables), .. }, .. }) => {
                !self.is_notified_by_name || tables.iter().any(|table| table == NOTIFY)
            }
            (Kind::GroupJoin | Kind::OffsetLookUp, Step::Acknowledged) | (Kind::Send, Step::EndRead) => true,
            _ => false,
        }
    }
}
