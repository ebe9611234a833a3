//! Completes the model after its run, from what the catalog then shows.

use std::collections::{BTreeMap, BTreeSet};

use super::constants::Constants;
use super::filter::{ReadFilter, ReadFilters};
use super::{Activity, DatabaseModel, Model, Standing};
use crate::heuristics::names;
use crate::postgres::client::snapshot::{CatalogSnapshot, DatabaseSnapshot, Definition, TableSnapshot};
use crate::postgres::sql::{Analysis, ClusterUse, routine};
use crate::run::Rules;
use crate::run::maps::entry;
use crate::run::users::Users;

impl Model {
    /// Counts a table that does not outlive the run as shared, if the user says that it is.
    pub(crate) fn add_declared_tables(&mut self, rules: &Rules, after: &CatalogSnapshot) {
        let is_declared = |name: &&String| {
            let rule = rules.tables.iter().find(|rule| rule.shared.is_some() && rule.may_cover(name));
            rule.is_some_and(|rule| rule.shared == Some(true))
        };
        for (name, database) in &mut self.databases {
            let standing = after.of(name).into_iter().flat_map(|snapshot| snapshot.tables.values());
            let standing: BTreeSet<_> = standing.map(|table| &table.bare_name).collect();
            let gone = database.usage.keys().filter(|table| !standing.contains(table));
            database.contended.extend(gone.filter(is_declared).cloned());
        }
    }

    /// Completes the model with the tables that outlived the run. Forgets the databases that the run dropped, unless
    /// tests used one of their tables at the same time.
    pub(crate) fn settle(&mut self, before: &CatalogSnapshot, after: &CatalogSnapshot) {
        // A test with a database of its own still shows which values are not one test's alone.
        let constants = self.constants();
        self.databases.retain(|name, database| {
            for (table, usage) in &mut database.usage {
                for (name, column) in &mut usage.columns {
                    column.constants = constants.get(&(table.clone(), name.clone())).cloned().unwrap_or_default();
                }
            }
            let Some(now) = after.of(name) else { return !database.contended.is_empty() };
            let empty = DatabaseSnapshot::default();
            // If the database existed but has no snapshot from before the run, compare it with itself. Only the traffic
            // then shows what was written.
            let then = before.databases.get(name).map_or(&empty, |details| details.as_ref().unwrap_or(now));
            database.settle(then, now);
            true
        });
    }

    /// The constants of all databases together, by bare table name and column.
    fn constants(&self) -> BTreeMap<(String, String), Constants> {
        let mut all: BTreeMap<_, Constants> = BTreeMap::new();
        for (table, usage) in self.databases.values().flat_map(|database| &database.usage) {
            for (name, column) in &usage.columns {
                all.entry((table.clone(), name.clone())).or_default().merge(&column.constants);
            }
        }
        all
    }
}

impl DatabaseModel {
    /// Reads the queries of the views and routines that the suite used, and of those that they use.
    fn analyse_definitions(&mut self, definitions: &[Definition]) {
        let mut analyses = BTreeMap::new();
        let used = self.reach.keys().filter(|name| self.called.contains(*name) || self.usage.contains_key(*name));
        for outer in used.cloned().collect::<Vec<_>>() {
            let mut filters = ReadFilters::new();
            let mut analysed = BTreeSet::new();
            let mut queue = vec![outer.clone()];
            while let Some(name) = queue.pop() {
                let definition = definitions.iter().find(|definition| definition.name == name && !definition.trigger);
                let Some(definition) = definition else { continue };
                if !analysed.insert(name.clone()) {
                    continue;
                }
                let analysis = analyses.entry(name).or_insert_with(|| Analysis::of(&definition.source));
                self.record_joins(analysis);
                if analysis.skips_locked || routine::has_phrase(&definition.source, ["skip", "locked"]) {
                    self.skip_locked.insert(outer.clone());
                }
                // A routine's later statements usually act on what its first one found.
                for read in &analysis.reads {
                    filters.entry(read.relation.name.clone()).or_insert_with(|| ReadFilter::of(read, &[]));
                    queue.push(read.relation.name.clone());
                }
            }
            self.inner_filters.insert(outer, filters);
        }
    }

    pub(super) fn settle(&mut self, before: &DatabaseSnapshot, after: &DatabaseSnapshot) {
        let filled_by_triggers = after.filled_by_triggers();
        for (name, now) in &after.tables {
            let usage = self.usage_of(name, &now.bare_name);
            let then =
                before.tables.get(name).filter(|then| then.oid == now.oid).cloned().unwrap_or(TableSnapshot::default());
            let mut values = usage.into_iter().flat_map(|usage| &usage.templates).flat_map(|template| &template.values);
            let has_made_up_values = values.any(|value| value.as_text().is_some_and(names::looks_generated));
            let first_fill = !has_made_up_values
                && then.inserted == 0
                && !then.analysed_with_rows
                && !before.with_rows.contains(&now.oid)
                && now.inserted > 0
                && now.changed == 0;
            let activity = match usage {
                // A saved rehearsal has shown that, and a run of a few tests may not.
                _ if self.standing.get(name).is_some_and(|table| table.activity == Activity::Written) => {
                    Activity::Written
                }
                Some(usage) if usage.written && !first_fill => Activity::Written,
                _ if filled_by_triggers.contains(&now.bare_name) => Activity::WrittenByTriggers,
                Some(usage) if usage.seeded_by_script || (usage.upserted && now.inserted == then.inserted) => {
                    Activity::Still
                }
                _ if first_fill || (now.inserted, now.changed) == (then.inserted, then.changed) => Activity::Still,
                _ => Activity::Written,
            };
            self.standing.insert(name.clone(), Standing { bare_name: now.bare_name.clone(), activity });
        }
        self.reach = after.reach();
        // Any other word may be part of a value.
        let (named, tables) =
            (after.named_in_triggers(&["into", "update"]), after.tables.values().map(|it| &it.bare_name));
        self.written_by_triggers = tables.filter(|name| named.contains(*name)).cloned().collect();
        self.inspects_itself = after.definitions.iter().any(|it| ClusterUse::of_body(&it.source).inspects_database);
        self.analyse_definitions(&after.definitions);
        // A column that a view or routine filters on, or that a read of the view does, counts as filtered on in the
        // tables behind it.
        for definition in after.definitions.iter().filter(|definition| !definition.trigger) {
            let on_view = self
                .usage
                .get(&definition.name)
                .into_iter()
                .flat_map(|usage| &usage.columns)
                .filter(|(_, column)| column.tested);
            let keys = definition.keys(&on_view.map(|(name, _)| name.clone()).collect::<Vec<_>>());
            let tables =
                self.reach.get(&definition.name).into_iter().flatten().filter(|table| self.is_read_indirectly(table));
            for table in tables.cloned().collect::<Vec<_>>() {
                keys.iter().for_each(|key| entry(&mut entry(&mut self.usage, &table).columns, key).tested = true);
            }
        }
        self.add_constants_of_views();
    }

    /// A read of a view selects on the columns behind it, and the values in its own query are everyone's.
    fn add_constants_of_views(&mut self) {
        for (outer, filters) in &self.inner_filters {
            let columns = self.usage.get(outer).into_iter().flat_map(|usage| &usage.columns);
            let on_view: Vec<_> = columns.map(|(name, column)| (name.clone(), column.constants.clone())).collect();
            for (table, filter) in filters {
                let columns = &mut entry(&mut self.usage, table).columns;
                on_view.iter().for_each(|(name, constants)| entry(columns, name).constants.merge(constants));
                for predicate in &filter.predicates {
                    entry(columns, &predicate.column).constants.sought(predicate, &Users::several());
                }
            }
        }
    }
}
