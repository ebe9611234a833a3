//! The model without any value of the suite's, for the saved rehearsal that CI caches. A key that a test inserts looks
//! like any other value, so none may stay.
//!
//! Each struct is built field by field, so that a new field does not compile until it is decided on here. Names, counts
//! and hashes may stay. What goes is learned again from the tests that are rehearsed.

use std::collections::{BTreeMap, BTreeSet};

use super::repertoire::Repertoire;
use super::{ColumnUsage, DatabaseModel, Model, Usage};
use crate::postgres::sql::Flow;

fn map_values<V>(map: &BTreeMap<String, V>, change: impl Fn(&V) -> V) -> BTreeMap<String, V> {
    map.iter().map(|(name, value)| (name.clone(), change(value))).collect()
}

impl Model {
    pub fn without_values(&self) -> Self {
        Self {
            databases: map_values(&self.databases, DatabaseModel::without_values),
            with_open_order: self.with_open_order.clone(),
            has_older_data: self.has_older_data,
            scratch: self.scratch.clone(),
            leads: self.leads.clone(),
            looks_at_sessions: self.looks_at_sessions.clone(),
        }
    }

    /// For each table that was read since the values went, and has no template, a test that would give it one.
    pub fn tests_with_missing_templates(&self) -> impl Iterator<Item = &String> {
        self.databases.values().flat_map(|database| {
            let reads = database.used_by.values().flatten().filter(|(_, filters)| !filters.is_empty());
            let tables = reads.flat_map(|(name, _)| database.reach.get(name).into_iter().flatten().chain([name]));
            let usages = tables.filter_map(|table| database.usage.get(table));
            usages.filter(|usage| usage.templates.is_empty()).filter_map(|usage| usage.first_inserters.first())
        })
    }
}

impl DatabaseModel {
    fn without_values(&self) -> Self {
        let mut usage = map_values(&self.usage, Usage::without_values);
        // Any word after a WHERE in a view or routine passes for a column, even one in a literal. Each run adds them anew.
        for table in self.reach.values().flatten() {
            if let Some(usage) = usage.get_mut(table) {
                usage.columns.retain(|_, column| column.matched || column.moves > 0 || !column.constants.is_empty());
            }
        }
        Self {
            usage,
            used_by: map_values(&self.used_by, |relations| map_values(relations, |_| vec![])),
            contended: self.contended.clone(),
            transactions: vec![],
            inner_filters: BTreeMap::new(),
            skip_locked: self.skip_locked.clone(),
            called: self.called.clone(),
            acts: self.acts.clone(),
            repertoire: Repertoire::default(),
            schema_changed_by: self.schema_changed_by.clone(),
            flows: self.flows_between_known_names(),
            inspects_itself: self.inspects_itself,
            standing: self.standing.clone(),
            reach: self.reach.clone(),
            written_by_triggers: self.written_by_triggers.clone(),
        }
    }

    /// In a DO block, any word after a FROM or an INTO passes for a table, even one in a literal.
    fn flows_between_known_names(&self) -> BTreeSet<Flow> {
        let standing = self.standing.values().map(|table| &table.bare_name);
        let known: BTreeSet<_> =
            standing.chain(self.usage.keys()).chain(self.reach.keys()).chain(&self.called).collect();
        let narrowed = |flow: &Flow| Flow {
            to: flow.to.iter().filter(|name| known.contains(name)).cloned().collect(),
            ..flow.clone()
        };
        self.flows.iter().filter(|flow| known.contains(&flow.from)).map(narrowed).collect()
    }
}

impl Usage {
    fn without_values(&self) -> Self {
        Self {
            templates: vec![],
            had_templates: self.had_templates || !self.templates.is_empty(),
            first_inserters: self.first_inserters.clone(),
            columns: map_values(&self.columns, ColumnUsage::without_values),
            filter_words: BTreeSet::new(),
            inserted: self.inserted.clone(),
            committed: self.committed.clone(),
            wiped: self.wiped,
            inserted_by: self.inserted_by.clone(),
            joins: self.joins.clone(),
            written: self.written,
            written_in: self.written_in.clone(),
            seeded_by_script: self.seeded_by_script,
            updated: self.updated,
            upserted: self.upserted,
            updated_with: self.updated_with.clone(),
            private_to: self.private_to.clone(),
        }
    }
}

impl ColumnUsage {
    fn without_values(&self) -> Self {
        Self {
            tested: self.tested,
            matched: self.matched,
            sought: BTreeSet::new(),
            bounds: BTreeSet::new(),
            written: BTreeSet::new(),
            moved_to: BTreeSet::new(),
            moved_to_earlier: self.hashes_moved_to(),
            moves: self.moves,
            is_computed: self.is_computed,
            constants: self.constants.without_values(),
        }
    }
}
