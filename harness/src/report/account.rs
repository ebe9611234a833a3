//! What cotenant did, summed over the runs of one command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use cotenant_scenarios::{Journal, Receipt, Records, Resource, Skip};
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Account {
    pub runs: Vec<RunRecord>,
    pub spared: BTreeMap<Resource, String>,
    pub skips: BTreeMap<Skip, u64>,
    pub warnings: BTreeSet<String>,
    pub receipt: Receipt,
    pub records: Records,
    /// Some run left foreign rows, even if a later sweep removed them, or real records on a topic.
    pub has_left_data: bool,
    crowded: BTreeSet<Resource>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRecord {
    pub label: String,
    pub seconds: f64,
    pub log: PathBuf,
}

impl Account {
    pub fn add(&mut self, journal: &Journal, has_swept: bool, run: RunRecord) {
        self.runs.push(run);
        self.crowded.extend(journal.injections.keys().map(|(_, resource)| resource.clone()));
        self.spared.extend(journal.spared.clone());
        self.spared.retain(|resource, _| !self.crowded.contains(resource));
        for (skip, count) in &journal.skips {
            *self.skips.entry(skip.clone()).or_default() += count;
        }
        self.warnings.extend(journal.notes.iter().cloned());
        self.records.merge(&journal.records);
        if has_swept {
            // Each sweep tries again what the last one left.
            self.receipt.left_behind.clear();
            self.receipt.merge(journal.receipt.clone());
        }
        self.has_left_data |= !self.receipt.left_behind.is_empty() || self.records.written + self.records.derived > 0;
    }
}
