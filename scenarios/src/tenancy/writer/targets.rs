//! Decides which tables get foreign rows ahead of a statement.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::State;
use crate::heuristics::usage::{insert_gets_a_row, read_gets_a_row};
use crate::postgres::DatabaseModel;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::model::filter::{ReadFilter, ReadFilters};
use crate::postgres::sql::{Datum, Relation, WriteKind};
use crate::run::{Resource, RowTrigger, Tests};
use crate::tenancy::neighbour::{InjectRequest, Trigger};

#[derive(Default)]
pub(super) struct Streaks {
    reads: HashMap<(Tests, String), u32>,
    inserts: HashMap<Tests, u32>,
}

pub(super) struct Target {
    /// The relation as the statement names it, if only the test's connection can resolve that name to a table.
    pub as_written: Option<Relation>,
    pub request: InjectRequest,
}

/// Collects the injection requests for one statement.
struct Targets<'a> {
    writer: &'a State,
    observed: &'a ObservedStatement,
    beside: Arc<ReadFilters>,
    found: Vec<Target>,
}

impl Targets<'_> {
    fn add(&mut self, bare_name: &str, as_written: Option<&Relation>, mut cause: Trigger, filter: ReadFilter) {
        let ObservedStatement { client, tests, sql, .. } = self.observed;
        let faults = self.writer.neighbour.run.faults();
        if faults.is_some_and(|faults| !faults.crowds(&Resource::table(bare_name))) {
            return;
        }
        match self.writer.neighbour.scenario.adds_rows {
            Some(RowTrigger::FirstUse) => {
                if let Some(reason) = self.writer.reason_for_no_history(&client.database, bare_name) {
                    return self.writer.neighbour.run.journal.lock().spare(Resource::table(bare_name), reason);
                }
                cause = Trigger::Backlog;
            }
            Some(RowTrigger::ConstantKeys) if !matches!(cause, Trigger::Twin(..)) => return,
            _ => {}
        }
        let mut standing = self.writer.neighbour.standing(&client.database, bare_name);
        let run = &self.writer.neighbour.run;
        // The planner would refuse these too, but only after the statement has been held and the table described.
        standing.retain(|name| {
            let table = Resource::table(name);
            run.why_left_alone(&table, tests).map(|reason| run.journal.lock().spare(table, reason)).is_none()
        });
        let has_rate = faults.is_some_and(|faults| faults.rate_of(&Resource::table(bare_name)).is_some());
        if standing.is_empty() || !(has_rate || self.writer.is_due(bare_name, tests, &mut cause, &filter)) {
            return;
        }
        for name in standing.into_iter().take(if as_written.is_some() { 1 } else { usize::MAX }) {
            let request = InjectRequest {
                database: client.database.clone(),
                oid: None,
                name: name.clone(),
                cause: cause.clone(),
                filter: filter.clone(),
                beside: self.beside.clone(),
                tests: tests.clone(),
                trigger: sql.clone(),
                heeds_advisory_locks: self.writer.uses_advisory_locks.load(Ordering::Relaxed),
                is_for_a_snapshot: false,
            };
            self.found.push(Target { as_written: as_written.cloned(), request });
        }
    }

    /// Adds the tables behind a view or routine. The filter for each is `outer` plus that of the queries inside.
    fn add_reached(&mut self, rehearsed: &DatabaseModel, name: &str, cause: &Trigger, outer: &ReadFilter) {
        let mut filters = ReadFilters::new();
        for table in rehearsed.reach.get(name).into_iter().flatten() {
            let filter = filters.entry(table.clone()).or_insert_with(|| outer.clone());
            if let Some(inner) = rehearsed.inner_filters.get(name).and_then(|inner| inner.get(table)) {
                filter.merge(inner);
            }
        }
        let filters = Arc::new(filters);
        let beside = std::mem::replace(&mut self.beside, filters.clone());
        filters.iter().for_each(|(table, filter)| self.add(table, None, cause.clone(), filter.clone()));
        self.beside = beside;
    }
}

impl State {
    pub fn targets(&self, observed: &ObservedStatement) -> Vec<Target> {
        let analysis = &observed.analysis;
        let database = &observed.client.database;
        let Some(rehearsed) = self.neighbour.rehearsed(database) else {
            analysis.reads.iter().for_each(|read| self.spare(&read.relation, "its database does not outlive a run"));
            return vec![];
        };
        let filters =
            analysis.reads.iter().map(|read| (read.relation.name.clone(), ReadFilter::of(read, &observed.arguments)));
        let mut targets =
            Targets { writer: self, observed, beside: Arc::new(filters.clone().collect()), found: vec![] };
        for (read, (name, filter)) in analysis.reads.iter().zip(filters) {
            let cause = Trigger::Read { also_writes: !analysis.writes.is_empty(), is_first: false };
            if !rehearsed.reach.contains_key(&name) && self.neighbour.standing(database, &name).is_empty() {
                self.spare(&read.relation, "its name does not outlive a run");
            }
            targets.add_reached(rehearsed, &name, &cause, &filter);
            targets.add(&name, Some(&read.relation), cause, filter);
        }
        for write in &analysis.writes {
            // An upsert gets no twin, because it already allows for an existing row.
            if let (Some(RowTrigger::ConstantKeys), WriteKind::Insert { columns, rows, upserts_on: None }) =
                (self.neighbour.scenario.adds_rows, &write.kind)
                && let Some(row) = rows.first()
                && !analysis.handles_conflicts
            {
                // A number from a sequence is not a constant key. A sequence that is reset gives the same numbers in
                // each run, but never to two runs at once.
                let is_drawn = |value: &Datum| rehearsed.called.contains("nextval") && is_whole_number(value);
                let values = row.iter().map(|value| value.bind(&observed.arguments));
                let values = values.map(|value| if is_drawn(&value) { Datum::Unknown } else { value }).collect();
                targets.add(
                    &write.relation.name,
                    Some(&write.relation),
                    Trigger::Twin(columns.clone(), values),
                    ReadFilter::default(),
                );
            } else if let Some(given) = write.kind.given_columns() {
                targets.add(&write.relation.name, Some(&write.relation), Trigger::Insert(given), ReadFilter::default());
            }
        }
        analysis
            .calls
            .iter()
            .for_each(|name| targets.add_reached(rehearsed, name, &Trigger::Precaution, &ReadFilter::default()));
        targets.found
    }

    /// The targets for a statement that takes a snapshot: every table that the test used in the rehearsal. A row that
    /// is committed after the snapshot would never be seen.
    pub fn targets_of_snapshot(&self, observed: &ObservedStatement) -> Vec<Target> {
        let mut targets = Targets { writer: self, observed, beside: Arc::default(), found: vec![] };
        let Some(rehearsed) = self.neighbour.rehearsed(&observed.client.database) else { return vec![] };
        for (name, filters) in rehearsed.filters_of(&observed.tests) {
            for filter in filters.iter().cloned().chain(filters.is_empty().then(ReadFilter::default)) {
                targets.add_reached(rehearsed, name, &Trigger::Precaution, &filter);
                targets.add(name, None, Trigger::Precaution, filter);
            }
        }
        targets.found.iter_mut().for_each(|target| target.request.is_for_a_snapshot = true);
        targets.found
    }

    /// The tables whose foreign rows are to be locked, so that the statement's SKIP LOCKED skips them.
    pub fn pinned(&self, ObservedStatement { analysis, client, .. }: &ObservedStatement) -> Vec<String> {
        let Some(rehearsed) = self.neighbour.rehearsed(&client.database) else { return vec![] };
        let read = analysis.reads.iter().map(|read| &read.relation.name).filter(|_| analysis.skips_locked);
        let routines = analysis.calls.iter().filter(|name| rehearsed.skip_locked.contains(*name));
        let tables = read.chain(routines.filter_map(|name| rehearsed.reach.get(name)).flatten());
        let names = tables.flat_map(|table| self.neighbour.standing(&client.database, table));
        names.filter(|name| self.neighbour.run.rules.pins(name)).cloned().collect()
    }

    /// The reason, if there is one, why the suite would never see an earlier run's rows in the table.
    fn reason_for_no_history(&self, database: &str, bare_name: &str) -> Option<&'static str> {
        let usage = self.neighbour.rehearsed(database)?.usage.get(bare_name)?;
        let is_bounded = usage.columns.values().any(|column| !column.bounds.is_empty());
        if usage.wiped {
            return Some("the suite empties it, so it has no history");
        }
        is_bounded.then_some("the suite reads it by ranges, which may leave its history out")
    }

    fn spare(&self, relation: &Relation, reason: &str) {
        if !relation.is_system() {
            self.neighbour.run.journal.lock().spare(Resource::table(&relation.name), reason);
        }
    }

    fn is_due(&self, table: &str, tests: &Tests, cause: &mut Trigger, filter: &ReadFilter) -> bool {
        let mut streaks = self.streaks.lock();
        let streaks = streaks.entry(table.into()).or_default();
        let one_more = |count: &mut u32| {
            *count = count.saturating_add(1);
            *count
        };
        let (is_due, rule) = match cause {
            Trigger::Backlog => return one_more(streaks.inserts.entry(tests.clone()).or_default()) == 1,
            Trigger::Insert(_) | Trigger::Twin(..) | Trigger::TwinWrite(_) => {
                streaks.reads.clear();
                (insert_gets_a_row(one_more(streaks.inserts.entry(tests.clone()).or_default())), "insert_gets_a_row")
            }
            Trigger::Read { is_first, .. } => {
                streaks.inserts.clear();
                let nth = one_more(streaks.reads.entry((tests.clone(), filter.shape())).or_default());
                *is_first = nth == 1;
                (read_gets_a_row(nth), "read_gets_a_row")
            }
            Trigger::Precaution => {
                let shape = format!("precaution {}", filter.shape());
                (read_gets_a_row(one_more(streaks.reads.entry((tests.clone(), shape)).or_default())), "read_gets_a_row")
            }
        };
        if !is_due {
            tracing::debug!(?tests, table, rule, "no more rows for now");
        }
        is_due
    }
}

fn is_whole_number(value: &Datum) -> bool {
    const INTEGER_TYPES: [u32; 3] = [20, 21, 23];
    match value {
        Datum::Text(text) => text.parse::<i64>().is_ok(),
        Datum::Binary { type_oid, .. } => INTEGER_TYPES.contains(type_oid),
        _ => false,
    }
}
