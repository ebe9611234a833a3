//! What a run shows about a suite's use of Postgres. The rehearsal's model is saved and guides the
//! later passes.
//!
//! Usage is filed under bare table names. A quiet run asks the server what a name means only if several tables have it.

pub(crate) mod filter;
pub(crate) mod roles;
pub(crate) mod sharing;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::client::server::quote;
use super::client::snapshot::{CatalogSnapshot, DatabaseSnapshot, Definition, TableSnapshot};
use super::client::table::{Column, Table};
use super::sql::{Analysis, ClusterUse, Datum, Flow, Operand, Operator, Relation, WriteKind};
use crate::heuristics::names;
use crate::pass::maps::entry;
use crate::pass::tracker::{NO_TEST, names};
use filter::{ReadFilter, ReadFilters};

/// Per table: a few of each shape of insert, up to a total.
const TEMPLATES_PER_SHAPE: usize = 6;
const TEMPLATES: usize = 24;
const FILTERS_PER_TEST_AND_TABLE: usize = 4;
const JOINS_PER_TABLE: usize = 64;
const HASHES_PER_TABLE: usize = 10_000;
const VALUES_PER_COLUMN: usize = 16;
/// Only short values can be categories.
const LONGEST_KEPT_VALUE: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Model {
    pub(crate) databases: BTreeMap<String, DatabaseModel>,
    pub(crate) has_open_order: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct DatabaseModel {
    pub usage: BTreeMap<String, Usage>,
    /// By test, the relations that it read or wrote, each with the filters of its first few kinds of read. What belongs
    /// to no test is under [`NO_TEST`].
    pub used_by: BTreeMap<String, BTreeMap<String, Vec<ReadFilter>>>,
    /// The tables that two tests used at the same time, though the run may have created them.
    pub contended: BTreeSet<String>,
    /// The rows of each transaction that inserted several, by bare table name. Templates refer to them by position.
    #[serde(default)]
    pub transactions: Vec<Vec<(String, Template)>>,
    /// The filters of the queries inside each view and routine that the suite used.
    pub inner_filters: BTreeMap<String, ReadFilters>,
    /// Those of them that use SKIP LOCKED.
    pub skip_locked: BTreeSet<String>,
    pub called: BTreeSet<String>,
    pub flows: BTreeSet<Flow>,
    /// One of its views or routines could tell a copy from its source.
    pub inspects_itself: bool,
    /// The tables that still existed after the run, by qualified name.
    pub standing: BTreeMap<String, Standing>,
    /// See [`DatabaseSnapshot::reach`].
    pub reach: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Standing {
    pub bare_name: String,
    pub activity: Activity,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Activity {
    /// Nobody wrote it, or the run only filled it for the first time, as a seed script does.
    Still,
    Written,
    WrittenByTriggers,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub templates: Vec<Template>,
    pub columns: BTreeMap<String, ColumnUsage>,
    pub filter_words: BTreeSet<String>,
    /// Hashes of the values that were inserted, by which a later run's constants are known.
    pub inserted: BTreeSet<u64>,
    /// Those of them that another client could have seen.
    pub committed: BTreeSet<u64>,
    pub wiped: bool,
    /// The joins that reads made, by the other table's name. Each is a column of this table and one of the other.
    pub joins: BTreeMap<String, BTreeSet<(String, String)>>,
    /// See [`Analysis::changes_data`].
    pub written: bool,
    /// The schemas in which a table of this name was written. `None` stands for one that is not known.
    #[serde(default)]
    pub written_in: BTreeSet<Option<String>>,
    pub seeded_by_script: bool,
    pub updated: bool,
    pub upserted: bool,
}

/// A row that the suite inserted, whether or not it went on to commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Template {
    /// Empty for the table's own order.
    pub columns: Vec<String>,
    pub values: Vec<Datum>,
    pub captured: Timestamp,
    /// If the statement named one.
    #[serde(default)]
    pub schema: Option<String>,
    /// See [`DatabaseModel::transactions`].
    #[serde(default)]
    pub transaction: Option<usize>,
}

impl Template {
    pub fn new(table: &Relation, columns: &[String], values: Vec<Datum>) -> Self {
        let schema = table.schema.clone();
        Self { columns: columns.into(), values, captured: Timestamp::now(), schema, transaction: None }
    }

    /// Whether it may be a row of `table`, and not of a namesake in another schema.
    pub fn fits(&self, table: &Table) -> bool {
        self.schema.as_ref().is_none_or(|schema| is_in_schema(&table.name, schema))
            && self.columns.iter().all(|name| table.column(name).is_some())
    }

    /// The column of `table` that the value at this position is for.
    pub fn column<'a>(&self, table: &'a Table, at: usize) -> Option<&'a Column> {
        if self.columns.is_empty() { table.columns.get(at) } else { table.column(self.columns.get(at)?) }
    }

    pub fn has_the_values_of(&self, other: &Self) -> bool {
        self.columns == other.columns && self.values == other.values
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ColumnUsage {
    /// A filter selected on it, other than by range.
    pub tested: bool,
    /// It did so in some other way than by equality, such as LIKE.
    pub matched: bool,
    pub sought: BTreeSet<Datum>,
    /// The bounds of the ranges that it was compared with.
    pub bounds: BTreeSet<Datum>,
    pub written: BTreeSet<Datum>,
    /// The values that UPDATE set it to, and how often it did.
    pub moved_to: BTreeSet<Datum>,
    pub moves: u32,
}

impl Model {
    pub(crate) fn database(&mut self, name: &str) -> &mut DatabaseModel {
        entry(&mut self.databases, name)
    }

    /// The name that reports use for a table, where there is only one by that name.
    pub(crate) fn qualified(&self, database: &str, bare_name: &str) -> String {
        let standing = self.databases.get(database).into_iter().flat_map(|database| &database.standing);
        match standing.filter(|(_, table)| table.bare_name == bare_name).collect::<Vec<_>>()[..] {
            [(name, _)] => name.clone(),
            _ => bare_name.into(),
        }
    }

    /// The tables that outlive a run.
    pub fn standing_tables(&self) -> impl Iterator<Item = &String> {
        self.databases.values().flat_map(|database| database.standing.keys())
    }

    /// Each database that the suite connected to, with the tables there that the run wrote.
    #[doc(hidden)]
    pub fn written_tables(&self) -> BTreeMap<String, BTreeSet<String>> {
        let written = |database: &DatabaseModel| {
            let tables = database.standing.iter().filter(|(name, table)| database.is_written(name, &table.bare_name));
            tables.map(|(name, _)| name.clone()).collect()
        };
        self.databases.iter().map(|(name, database)| (name.clone(), written(database))).collect()
    }

    /// The databases in which the suite called a routine that reaches a table.
    #[doc(hidden)]
    pub fn used_through_routines(&self) -> impl Iterator<Item = &String> {
        let calls_one = |database: &DatabaseModel| database.called.iter().any(|name| database.reach.contains_key(name));
        self.databases.iter().filter(move |(_, database)| calls_one(database)).map(|(name, _)| name)
    }

    /// Whether a view or routine could tell a copy of a database from its source.
    #[doc(hidden)]
    pub fn inspects_itself(&self) -> bool {
        self.databases.values().any(|database| database.inspects_itself)
    }

    /// Whether the suite used any table that outlives a run.
    pub fn uses_a_standing_table(&self) -> bool {
        self.databases.values().any(|database| {
            let is_used = |table: &Standing| {
                database.usage.contains_key(&table.bare_name) || database.is_read_indirectly(&table.bare_name)
            };
            database.standing.values().any(is_used) || !database.contended.is_empty()
        })
    }

    /// Whether some query got several rows, in an order that it left open.
    pub fn has_open_order(&self) -> bool {
        self.has_open_order
    }

    /// The tables that outlive a run, and that `test` used and the suite wrote.
    pub fn tables_of(&self, test: &str) -> BTreeSet<&str> {
        let mut tables = BTreeSet::new();
        for database in self.databases.values() {
            let used = database.used_by.get(test).or_else(|| database.used_by.get(NO_TEST));
            let is_wanted = |name| {
                used.is_some_and(|used| used.contains_key(name))
                    && database.usage.get(name).is_some_and(|usage| usage.written)
            };
            tables.extend(
                database.standing.iter().filter(|(_, table)| is_wanted(&table.bare_name)).map(|(name, _)| &**name),
            );
        }
        tables
    }

    /// Completes the model with the tables that outlived the run. Forgets the databases that the run dropped, unless
    /// tests used one of their tables at the same time.
    pub(crate) fn settle(&mut self, before: &CatalogSnapshot, after: &CatalogSnapshot) {
        self.databases.retain(|name, database| {
            let Some(now) = after.of(name) else { return !database.contended.is_empty() };
            let empty = DatabaseSnapshot::default();
            // If the database existed but has no snapshot from before the run, compare it with itself. Only the traffic
            // then shows what was written.
            let then = before.databases.get(name).map_or(&empty, |details| details.as_ref().unwrap_or(now));
            database.settle(then, now);
            true
        });
    }
}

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
                    Operator::NoneOf | Operator::IsNull | Operator::NotNull => continue,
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
                    let columns = filter.predicates.iter().map(|predicate| &predicate.column);
                    filter.sort == read.page.sort
                        && columns.eq(read.conditions.iter().map(|condition| &condition.column))
                };
                if filters.len() < FILTERS_PER_TEST_AND_TABLE && !filters.iter().any(is_alike) {
                    filters.push(ReadFilter::of(read, arguments));
                }
            }
            for write in &analysis.writes {
                entry(entry(&mut self.used_by, test), &write.relation.name);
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
                        )
                    });
                }
                WriteKind::Copy { columns, format } => {
                    format.first_row(copied).into_iter().for_each(|row| usage.inserted(&write.relation, columns, row))
                }
                WriteKind::Update { sets } => {
                    usage.updated = true;
                    for (name, value) in sets {
                        let column = entry(&mut usage.columns, name);
                        let value = value.bind(arguments);
                        keep(&mut column.written, &value);
                        keep(&mut column.moved_to, &value);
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

    fn record_joins(&mut self, analysis: &Analysis) {
        for (own, other) in analysis.joins.iter().flat_map(|[left, right]| [(left, right), (right, left)]) {
            let joins = &mut entry(&mut self.usage, &own.0).joins;
            if joins.len() < JOINS_PER_TABLE {
                entry(joins, &other.0).insert((own.1.clone(), other.1.clone()));
            }
        }
    }

    /// The filters of the reads that `tests` made in the rehearsal, by relation.
    pub fn filters_of<'a>(&'a self, tests: &'a [String]) -> impl Iterator<Item = (&'a String, &'a Vec<ReadFilter>)> {
        names(tests).filter_map(|test| self.used_by.get(test)).flatten()
    }

    fn usage_of(&self, name: &str, bare_name: &str) -> Option<&Usage> {
        self.usage.get(bare_name).filter(|usage| !usage.wrote_only_namesakes_of(name))
    }

    /// Corrects the tables that seemed still, though their rows have changed. The server's statistics lag by up to 10 s
    /// for a session that stays open, such as a service's.
    pub fn note_unseen_writes(&mut self, has_changed: impl Fn(&str) -> bool) {
        for (name, table) in self.standing.iter_mut().filter(|(_, table)| table.activity == Activity::Still) {
            let is_seeded = self.usage.get(&table.bare_name).is_some_and(|it| it.seeded_by_script || it.upserted);
            if !is_seeded && has_changed(name) {
                table.activity = Activity::Written;
            }
        }
    }

    /// Whether the rehearsal saw any sign that rows are added to the table.
    pub fn is_written(&self, name: &str, bare_name: &str) -> bool {
        self.usage_of(name, bare_name).is_some_and(|it| it.written || it.upserted || !it.templates.is_empty())
            || self.standing.get(name).is_some_and(|table| table.activity != Activity::Still)
    }

    pub fn only_triggers_write(&self, name: &str) -> bool {
        let table = self.standing.get(name).filter(|table| table.activity == Activity::WrittenByTriggers);
        table.is_some_and(|table| !self.is_read_indirectly(&table.bare_name))
    }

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
                if definition.source.to_lowercase().contains("skip locked") {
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

    fn settle(&mut self, before: &DatabaseSnapshot, after: &DatabaseSnapshot) {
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
                && now.inserted > 0
                && now.changed == 0;
            let activity = match usage {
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
    }

    /// Whether the suite used a view or routine that reaches it.
    fn is_read_indirectly(&self, table: &str) -> bool {
        self.reach.iter().any(|(name, tables)| {
            tables.contains(table) && (self.called.contains(name) || self.usage.contains_key(name))
        })
    }
}

impl Usage {
    pub const NONE: Self = Self {
        templates: vec![],
        columns: BTreeMap::new(),
        filter_words: BTreeSet::new(),
        inserted: BTreeSet::new(),
        joins: BTreeMap::new(),
        written: false,
        written_in: BTreeSet::new(),
        seeded_by_script: false,
        updated: false,
        upserted: false,
        committed: BTreeSet::new(),
        wiped: false,
    };

    /// Whether all the writes under this name went to tables other than the one with the qualified `name`.
    pub fn wrote_only_namesakes_of(&self, name: &str) -> bool {
        let is_elsewhere = |schema: &Option<String>| schema.as_ref().is_some_and(|schema| !is_in_schema(name, schema));
        !self.written_in.is_empty() && self.written_in.iter().all(is_elsewhere)
    }

    fn inserted(&mut self, table: &Relation, columns: &[String], values: Vec<Datum>) {
        for (name, value) in columns.iter().zip(&values) {
            keep(&mut entry(&mut self.columns, name).written, value);
        }
        if self.inserted.len() < HASHES_PER_TABLE {
            self.inserted.extend(values.iter().enumerate().map(|(at, value)| fingerprint(columns, at, value)));
        }
        let alike = self.templates.iter().filter(|it| it.columns == columns && it.schema == table.schema).count();
        if alike < TEMPLATES_PER_SHAPE && self.templates.len() < TEMPLATES {
            self.templates.push(Template::new(table, columns, values));
        }
    }
}

impl ColumnUsage {
    pub fn moves_among_few_values(&self) -> bool {
        (1..=8).contains(&self.moved_to.len()) && self.moves as usize > self.moved_to.len()
    }
}

/// A hash of one value in an INSERT, together with its column's name or position.
pub(crate) fn fingerprint(columns: &[String], at: usize, value: &Datum) -> u64 {
    crate::postgres::observe::timing::hash(&(columns.get(at).ok_or(at), value))
}

fn is_in_schema(qualified_name: &str, schema: &str) -> bool {
    [schema, &quote(schema)].iter().any(|it| qualified_name.strip_prefix(it).is_some_and(|rest| rest.starts_with('.')))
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

#[cfg(test)]
mod tests;
