//! What cotenant did, summed over the runs of one command.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use cotenant_scenarios::{BeatKind, Journal, Latencies, Leak, Receipt, Records, Resource, Skip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct Account {
    pub runs: Vec<RunRecord>,
    pub spared: BTreeMap<Resource, String>,
    pub skips: BTreeMap<Skip, u64>,
    pub warnings: BTreeSet<String>,
    pub receipt: Receipt,
    /// The lines of its `left_behind` that no later sweep repeats.
    left_for_good: Vec<String>,
    pub records: Records,
    /// What is not as the plain run left it, and how.
    pub changed: BTreeSet<(Resource, String)>,
    /// Some run left foreign rows, even if a later sweep removed them, or copies of them, or real records on a topic.
    pub has_left_data: bool,
    /// What foreign rows or records went into.
    pub crowded: BTreeSet<Resource>,
    /// What the second run left, if there was one.
    pub later_leaks: Option<BTreeMap<Resource, Leak>>,
    pub servers: Vec<ServerReport>,
    pub time: Time,
    /// Of quiet runs, and of the others.
    latencies: [Latencies; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub what: String,
    pub count: u64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunRecord {
    pub label: String,
    pub seconds: f64,
    pub log: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServerReport {
    pub kind: String,
    pub version: String,
    pub address: String,
    pub ephemeral: bool,
    /// Where the runs after the rehearsal went. It is null for Kafka, which is never copied.
    #[serde(default)]
    pub isolation: Option<Isolation>,
    /// Which databases were copied, or why none was and how to get a copy.
    #[serde(default)]
    pub isolation_reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    Copy,
    InPlace,
}

/// Seconds spent, over all runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Time {
    /// On starting servers, on `--setup` and `--reset`, and on preparing each run.
    pub startup_s: f64,
    pub tests_s: f64,
    /// For which the tests were held up.
    pub injection_s: f64,
    pub cleanup_s: f64,
}

impl Time {
    /// `held` is the part of `running` for which clients were kept waiting.
    pub fn add_run(&mut self, preparing: Duration, running: Duration, held: Duration, cleaning: Duration) {
        self.startup_s += preparing.as_secs_f64();
        self.injection_s += held.min(running).as_secs_f64();
        self.tests_s += running.saturating_sub(held).as_secs_f64();
        self.cleanup_s += cleaning.as_secs_f64();
    }

    pub fn add(&mut self, other: &Self) {
        self.startup_s += other.startup_s;
        self.tests_s += other.tests_s;
        self.injection_s += other.injection_s;
        self.cleanup_s += other.cleanup_s;
    }
}

impl Account {
    pub fn latencies(&self) -> Vec<Latency> {
        let runs = self.latencies.iter().zip(["in quiet runs", "beside the neighbour"]);
        let all =
            runs.flat_map(|(latencies, when)| latencies.0.iter().map(move |(kind, histogram)| (kind, histogram, when)));
        all.map(|(kind, histogram, when)| {
            let [p50_ms, p90_ms, p99_ms, max_ms] =
                [0.5, 0.9, 0.99, 1.0].map(|at| histogram.value_at_quantile(at) as f64 / 1000.0);
            let what = match kind {
                BeatKind::Statement => format!("Statements {when}"),
                BeatKind::Produce => format!("Produces {when}"),
                BeatKind::Hold => "Holds".into(),
                _ => "Injections of rows".into(),
            };
            Latency { what, count: histogram.len(), p50_ms, p90_ms, p99_ms, max_ms }
        })
        .collect()
    }

    pub fn add(&mut self, journal: &Journal, had_neighbour: bool, run: RunRecord) {
        self.runs.push(run);
        let crowding = journal
            .injections
            .iter()
            .filter(|(_, injections)| injections.scenario.adds_rows() || injections.scenario.adds_records());
        self.crowded.extend(crowding.map(|((_, resource), _)| resource.clone()));
        self.latencies[usize::from(had_neighbour)].merge(&journal.trace.latencies);
        self.spared.extend(journal.spared.clone());
        self.spared.retain(|resource, _| !self.crowded.contains(resource));
        for (skip, count) in &journal.skips {
            *self.skips.entry(skip.clone()).or_default() += count;
        }
        self.warnings.extend(journal.notes.iter().cloned());
        self.records.merge(&journal.records);
        let kept = "has foreign records, or records that the application derived from them";
        self.changed.extend(journal.changed_topics.iter().map(|topic| (topic.clone(), kept.into())));
        if had_neighbour {
            // Each sweep tries again what the last one left.
            self.receipt.left_behind.clone_from(&self.left_for_good);
            self.receipt.merge(journal.receipt.clone());
            self.left_for_good.extend(journal.left_for_good.iter().cloned());
            let mut told = BTreeSet::new();
            self.receipt.left_behind.retain(|line| told.insert(line.clone()));
        }
        self.has_left_data |= journal.may_have_copied_rows
            || !self.receipt.left_behind.is_empty()
            || self.records.written + self.records.derived > 0;
    }
}
