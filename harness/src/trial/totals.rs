//! What cotenant did, summed over the runs of one command.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cotenant_scenarios::{Latencies, Leak, Records, Resource, RowCleanup, RunLog, Skip, TraceEventKind};

use crate::report::{Latency, RunRecord, ServerReport, Time};
use crate::support::error::Failure;

#[derive(Default)]
pub struct RunTotals {
    pub runs: Vec<RunRecord>,
    /// Jobs share it, so that each run has a log of its own.
    runs_started: Arc<AtomicUsize>,
    pub spared: BTreeMap<Resource, String>,
    /// What the suite isolates, and how.
    pub isolated: BTreeMap<Resource, String>,
    pub skips: BTreeMap<Skip, u64>,
    /// By test, the tables that were skipped ahead of a read.
    pub unserved: BTreeMap<String, BTreeSet<Resource>>,
    pub warnings: BTreeSet<String>,
    pub foreign_rows: RowCleanup,
    /// The lines of `foreign_rows.left_behind` that no later clean-up will report again.
    left_for_good: Vec<String>,
    pub records: Records,
    /// What is not as the plain run left it, and how.
    pub changed: BTreeSet<(Resource, String)>,
    /// Some run left foreign rows (even if a later clean-up removed them), copies of them, or real records on a topic.
    pub has_left_data: bool,
    /// The resources that foreign rows or records went into.
    pub with_foreign_data: BTreeSet<Resource>,
    /// What the second run left, if there was one.
    pub later_leaks: Option<BTreeMap<Resource, Leak>>,
    /// See [`Trial::stable_names`](super::Trial::stable_names).
    pub stable_names: BTreeMap<String, String>,
    /// Why a run that was due did not finish.
    pub cut_short: Option<Failure>,
    pub servers: Vec<ServerReport>,
    pub time: Time,
    /// The latencies of quiet runs, and those of the others.
    latencies: [Latencies; 2],
}

impl RunTotals {
    /// The number of a run that is about to start, from 1.
    pub fn start_run(&self) -> usize {
        self.runs_started.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn for_job(&self) -> Self {
        let later_leaks = self.later_leaks.as_ref().map(|_| BTreeMap::new());
        Self { runs_started: self.runs_started.clone(), later_leaks, ..Self::default() }
    }

    /// Adds the totals of a job that has ended.
    pub fn absorb(&mut self, job: Self) {
        self.runs.extend(job.runs);
        self.add_unserved(&job.unserved);
        self.with_foreign_data.extend(job.with_foreign_data);
        self.add_remarks(job.spared, job.skips, job.warnings);
        // No later clean-up knows of a job's rows.
        self.left_for_good.extend(job.foreign_rows.left_behind.iter().cloned());
        self.foreign_rows.merge(job.foreign_rows);
        self.has_left_data |= job.has_left_data;
        if let Some(leaks) = job.later_leaks {
            self.later_leaks.get_or_insert_default().extend(leaks);
        }
        self.stable_names.extend(job.stable_names);
        self.cut_short = self.cut_short.take().or(job.cut_short);
        self.time.add(&job.time);
        self.latencies.iter_mut().zip(&job.latencies).for_each(|(all, of_job)| all.merge(of_job));
    }

    fn add_unserved(&mut self, unserved: &BTreeMap<String, BTreeSet<Resource>>) {
        for (test, tables) in unserved {
            self.unserved.entry(test.clone()).or_default().extend(tables.iter().cloned());
        }
    }

    fn add_remarks(&mut self, spared: BTreeMap<Resource, String>, skips: BTreeMap<Skip, u64>, notes: BTreeSet<String>) {
        self.spared.extend(spared);
        self.spared.retain(|resource, _| !self.with_foreign_data.contains(resource));
        for (skip, count) in skips {
            *self.skips.entry(skip).or_default() += count;
        }
        self.warnings.extend(notes);
    }

    pub fn latencies(&self) -> Vec<Latency> {
        let runs = self.latencies.iter().zip(["in quiet runs", "beside the neighbour"]);
        let all =
            runs.flat_map(|(latencies, when)| latencies.0.iter().map(move |(kind, histogram)| (kind, histogram, when)));
        all.map(|(kind, histogram, when)| {
            let [p50_ms, p90_ms, p99_ms, max_ms] =
                [0.5, 0.9, 0.99, 1.0].map(|at| histogram.value_at_quantile(at) as f64 / 1000.0);
            let what = match kind {
                TraceEventKind::Statement => format!("Statements {when}"),
                TraceEventKind::Produce => format!("Produces {when}"),
                TraceEventKind::Hold => "Holds".into(),
                _ => "Injections of rows".into(),
            };
            Latency { what, count: histogram.len(), p50_ms, p90_ms, p99_ms, max_ms }
        })
        .collect()
    }

    pub fn add(&mut self, RunLog { journal, tenancy, .. }: &RunLog, had_neighbour: bool, run: RunRecord) {
        self.runs.push(run);
        self.add_unserved(&tenancy.unserved);
        let adding_data = journal.injected.iter().filter(|(_, injections)| injections.scenario.adds_data());
        self.with_foreign_data.extend(adding_data.map(|((_, resource, _), _)| resource.clone()));
        self.latencies[usize::from(had_neighbour)].merge(&journal.trace.latencies);
        self.add_remarks(journal.spared.clone(), journal.skips.clone(), journal.notes.clone());
        self.records.merge(&journal.records);
        let kept = "has foreign records, or records that the application derived from them";
        self.changed.extend(journal.changed_topics.iter().map(|topic| (topic.clone(), kept.into())));
        if had_neighbour {
            // Each sweep tries again what the last one left.
            self.foreign_rows.left_behind.clone_from(&self.left_for_good);
            self.foreign_rows.merge(journal.foreign_rows.clone());
            self.left_for_good.extend(journal.left_for_good.iter().cloned());
            let mut seen = BTreeSet::new();
            self.foreign_rows.left_behind.retain(|line| seen.insert(line.clone()));
        }
        self.has_left_data |= tenancy.may_have_copied_rows
            || !self.foreign_rows.left_behind.is_empty()
            || self.records.written + self.records.derived > 0;
    }
}
