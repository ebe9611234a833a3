//! How each statement adds to the model.

use std::collections::BTreeSet;

use super::filter::ReadFilter;
use super::inserts::OpenTransaction;
use super::{DatabaseModel, LONGEST_KEPT_VALUE, Template, Usage, fingerprint};
use crate::heuristics::names::is_bookkeeping;
use crate::postgres::sql::{Analysis, Datum, Operand, Operator, Relation, WriteKind};
use crate::run::maps::entry;
use crate::run::tracker::names;

/// Per table: a few of each shape of insert, up to a total.
const TEMPLATES_PER_SHAPE: usize = 6;
const TEMPLATES: usize = 24;
const FILTERS_PER_TEST_AND_TABLE: usize = 4;
const JOINS_PER_TABLE: usize = 64;
const HASHES_PER_TABLE: usize = 10_000;
pub const VALUES_PER_COLUMN: usize = 16;

impl DatabaseModel {
    /// Learns from a statement that succeeded.
    pub fn record(&mut self, analysis: &Analysis, arguments: &[Datum], copied: &[u8], rows: u64, tests: &[String]) {
        for read in &analysis.reads {
            let usage = entry(&mut self.usage, &read.relation.name);
            usage.filter_words.extend(analysis.filter_words.iter().cloned());
            for condition in &read.conditions {
                let column = entry(&mut usage.columns, &condition.column);
                let values = match condition.test {
                    Operator::Above { .. } | Operator::Below { .. } => &mut column.bounds,
                    Operator::OneOf | Operator::Joins | Operator::Other => {
                        column.tested = true;
                        column.matched |= condition.test == Operator::Other;
                        &mut column.sought
                    }
                    _ => continue,
                };
                if values.len() < VALUES_PER_COLUMN {
                    Operand::bind_all(&condition.operands, arguments).iter().for_each(|value| keep(values, value));
                }
            }
        }
        for test in names(tests) {
            for read in &analysis.reads {
                let filters = entry(entry(&mut self.used_by, test), &read.relation.name);
                let is_alike = |filter: &ReadFilter| {
                    let own = || read.conditions.iter().map(|condition| &condition.column);
                    let known = || filter.predicates.iter().map(|predicate| &predicate.column);
                    filter.sort == read.page.sort && BTreeSet::from_iter(own()) == BTreeSet::from_iter(known())
                };
                if filters.len() < FILTERS_PER_TEST_AND_TABLE && !filters.iter().any(is_alike) {
                    filters.push(ReadFilter::of(read, arguments));
                }
            }
            for write in &analysis.writes {
                entry(entry(&mut self.used_by, test), &write.relation.name);
                if matches!(write.kind, WriteKind::Insert { .. }) && is_bookkeeping(&write.relation.name) {
                    add(&mut entry(&mut self.usage, &write.relation.name).inserted_by, test);
                }
            }
            if analysis.changes_schema {
                add(&mut self.schema_changed_by, test);
            }
        }
        self.record_joins(analysis);
        for flow in &analysis.flows {
            if !self.flows.contains(flow) {
                self.flows.insert(flow.clone());
            }
        }
        analysis.calls.iter().for_each(|name| add(&mut self.called, name));
        analysis.wipes.iter().for_each(|table| entry(&mut self.usage, &table.name).wiped = true);

        for write in &analysis.writes {
            let usage = entry(&mut self.usage, &write.relation.name);
            usage.written |= analysis.changes_data(rows);
            if !usage.written_in.contains(&write.relation.schema) {
                usage.written_in.insert(write.relation.schema.clone());
            }
            usage.seeded_by_script |= analysis.creates_table;
            match &write.kind {
                WriteKind::Insert { columns, rows, upserts_on } => {
                    usage.upserted |= upserts_on.is_some();
                    rows.iter().for_each(|row| {
                        usage.inserted(
                            &write.relation,
                            columns,
                            row.iter().map(|value| value.bind(arguments)).collect(),
                            tests,
                        )
                    });
                }
                WriteKind::Copy { columns, format } => format
                    .first_row(copied)
                    .into_iter()
                    .for_each(|row| usage.inserted(&write.relation, columns, row, tests)),
                WriteKind::Update { sets } => {
                    usage.updated = true;
                    for (name, value) in sets {
                        let column = entry(&mut usage.columns, name);
                        let value = value.bind(arguments);
                        keep(&mut column.written, &value);
                        keep(&mut column.moved_to, &value);
                        column.is_computed |= analysis.accumulates.contains(name);
                        column.moves = column.moves.saturating_add(1);
                    }
                }
                WriteKind::Other => {}
            }
        }
    }

    /// Keeps the rows that one transaction inserted, if one of them is a template.
    pub fn record_transaction(&mut self, rows: Vec<(String, Template)>) {
        let position = self.transactions.len();
        let mut is_needed = false;
        for (table, row) in &rows {
            let mut templates = self.usage.get_mut(table).into_iter().flat_map(|usage| &mut usage.templates);
            if let Some(template) = templates.find(|it| it.transaction.is_none() && it.has_the_values_of(row)) {
                template.transaction = Some(position);
                is_needed = true;
            }
        }
        if is_needed {
            self.transactions.push(rows);
        }
    }

    /// Notes which tables a transaction updated beside those that it inserted into.
    pub fn record_updates_beside(&mut self, OpenTransaction { rows, updated, .. }: &OpenTransaction) {
        for (table, _) in rows {
            let known = entry(&mut self.usage, table).updated_with.get_or_insert_with(|| updated.clone());
            known.retain(|other| other != table && updated.contains(other));
        }
    }

    pub(super) fn record_joins(&mut self, analysis: &Analysis) {
        for (own, other) in analysis.joins.iter().flat_map(|[left, right]| [(left, right), (right, left)]) {
            let joins = &mut entry(&mut self.usage, &own.0).joins;
            if joins.len() < JOINS_PER_TABLE {
                entry(joins, &other.0).insert((own.1.clone(), other.1.clone()));
            }
        }
    }
}

impl Usage {
    fn inserted(&mut self, table: &Relation, columns: &[String], values: Vec<Datum>, tests: &[String]) {
        for (name, value) in columns.iter().zip(&values) {
            let column = entry(&mut self.columns, name);
            column.is_computed |= *value == Datum::Unknown;
            keep(&mut column.written, value);
        }
        if self.inserted.len() < HASHES_PER_TABLE {
            self.inserted.extend(values.iter().enumerate().map(|(at, value)| fingerprint(columns, at, value)));
        }
        let alike = self.templates.iter().filter(|it| it.columns == columns && it.schema == table.schema).count();
        if alike < TEMPLATES_PER_SHAPE && self.templates.len() < TEMPLATES {
            self.templates.push(Template::new(table, columns, values, tests));
        }
    }
}

fn keep(values: &mut BTreeSet<Datum>, value: &Datum) {
    let is_short = match value {
        Datum::Text(text) => text.len() <= LONGEST_KEPT_VALUE,
        Datum::Binary { bytes, .. } => bytes.len() <= LONGEST_KEPT_VALUE,
        _ => false,
    };
    if is_short && values.len() < VALUES_PER_COLUMN && !values.contains(value) {
        values.insert(value.clone());
    }
}

fn add(names: &mut BTreeSet<String>, name: &str) {
    if !names.contains(name) {
        names.insert(name.into());
    }
}
