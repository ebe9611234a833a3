//! What a run shows about a suite's use of Postgres. The rehearsal's model is saved and guides the
//! later passes.
//!
//! Usage is filed under bare table names. A quiet run asks the server what a name means only if several tables have it.

pub(crate) mod acts;
pub(crate) mod constants;
pub(crate) mod filter;
pub(crate) mod inserts;
pub(crate) mod leads;
pub(crate) mod ownership;
pub(crate) mod recording;
pub(crate) mod repertoire;
pub(crate) mod roles;
pub(crate) mod scratch;
mod settling;
pub(crate) mod sharing;
mod value_free;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::client::snapshot::{CatalogSnapshot, DatabaseSnapshot};
use super::client::table::{Column, Table, is_in_schema};
use super::sql::{Datum, Flow, Relation};
use crate::heuristics::names::is_bookkeeping;
use crate::heuristics::test_names::is_made_from;
use crate::run::maps::entry;
use crate::run::tracker::{NO_TEST, names};
use crate::run::users::Forgotten;
use crate::run::{Tests, hash};
use acts::Acts;
use constants::Constants;
use filter::{ReadFilter, ReadFilters};
use leads::Leads;
use repertoire::Repertoire;
use scratch::Scratch;

/// Only short values can be categories.
const LONGEST_KEPT_VALUE: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Model {
    pub(crate) databases: BTreeMap<String, DatabaseModel>,
    /// The tests in which some query got several rows, in an order that it left open.
    pub with_open_order: BTreeSet<String>,
    /// Of the servers that the suite starts, one has data from before the run.
    pub(crate) has_older_data: bool,
    pub(crate) scratch: Scratch,
    pub(crate) leads: Leads,
    /// Hashes of the statements that looked at the server's sessions, with their values.
    pub(crate) looks_at_sessions: BTreeSet<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DatabaseModel {
    pub usage: BTreeMap<String, Usage>,
    /// By test, the relations that it read or wrote, each with the filters of its first few kinds of read. What belongs
    /// to no test is under [`NO_TEST`].
    pub used_by: BTreeMap<String, BTreeMap<String, Vec<ReadFilter>>>,
    /// The tables that two tests used at the same time, or that the user calls shared, though the run may have created
    /// them.
    pub contended: BTreeSet<String>,
    /// The rows of each transaction that inserted several, by bare table name. Templates refer to them by position.
    pub transactions: Vec<Vec<(String, Template)>>,
    /// The filters of the queries inside each view and routine that the suite used.
    pub inner_filters: BTreeMap<String, ReadFilters>,
    /// Those of them that use SKIP LOCKED.
    pub skip_locked: BTreeSet<String>,
    pub called: BTreeSet<String>,
    pub acts: Acts,
    pub repertoire: Repertoire,
    /// The tests that created, altered or dropped something.
    pub schema_changed_by: BTreeSet<String>,
    pub flows: BTreeSet<Flow>,
    /// One of its views or routines could tell a copy from its source.
    pub inspects_itself: bool,
    /// The tables that still existed after the run, by qualified name.
    pub standing: BTreeMap<String, Standing>,
    /// See [`DatabaseSnapshot::reach`](super::client::snapshot::DatabaseSnapshot::reach).
    pub reach: BTreeMap<String, BTreeSet<String>>,
    /// By their bare names.
    pub written_by_triggers: BTreeSet<String>,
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
    /// Each run fills it anew as it creates it, on a server that the suite starts.
    Seeded,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub templates: Vec<Template>,
    /// It had templates in a rehearsal that was saved without its values.
    pub had_templates: bool,
    /// A few tests that can be rehearsed to get templates again.
    pub first_inserters: Vec<String>,
    pub columns: BTreeMap<String, ColumnUsage>,
    pub filter_words: BTreeSet<String>,
    /// Hashes of the values that were inserted, by which a later run's constants are known.
    pub inserted: BTreeSet<u64>,
    /// Those of them that another client could have seen.
    pub committed: BTreeSet<u64>,
    pub wiped: bool,
    /// The tests that inserted into it, if it is named like a migration tool's table.
    pub inserted_by: BTreeSet<String>,
    /// The joins that reads made, by the other table's name. Each is a column of this table and one of the other.
    pub joins: BTreeMap<String, BTreeSet<(String, String)>>,
    /// See [`Analysis::changes_data`](super::sql::Analysis::changes_data).
    pub written: bool,
    /// The schemas in which a table of this name was written. `None` stands for one that is not known.
    pub written_in: BTreeSet<Option<String>>,
    pub seeded_by_script: bool,
    pub updated: bool,
    pub upserted: bool,
    /// The other tables that were updated in every transaction that inserted here. `None` before the first.
    pub updated_with: Option<BTreeSet<String>>,
    /// On a server that the suite starts, the tests that each have a table of this name to themselves.
    pub private_to: BTreeSet<String>,
}

/// A row that the suite inserted, whether or not it went on to commit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Template {
    /// Empty for the table's own order.
    pub columns: Vec<String>,
    pub values: Vec<Datum>,
    pub captured: Timestamp,
    pub tests: Tests,
    /// If the statement named one.
    pub schema: Option<String>,
    /// See [`DatabaseModel::transactions`].
    pub transaction: Option<usize>,
}

impl Template {
    pub fn new(table: &Relation, columns: &[String], values: Vec<Datum>, tests: &[String]) -> Self {
        let schema = table.schema.clone();
        Self {
            columns: columns.into(),
            values,
            captured: Timestamp::now(),
            tests: tests.into(),
            schema,
            transaction: None,
        }
    }

    /// Whether it may be a row of `table`, and not of a namesake in another schema.
    pub fn fits(&self, table: &Table) -> bool {
        self.schema.as_ref().is_none_or(|schema| table.is_in_schema(schema))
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
    /// It was set to a value that the statement does not show, such as one more than it was.
    pub is_computed: bool,
    /// Hashes of what `moved_to` held when the model was saved without values.
    pub moved_to_earlier: BTreeSet<u64>,
    pub constants: Constants,
}

impl Model {
    pub(crate) fn database(&mut self, name: &str) -> &mut DatabaseModel {
        entry(&mut self.databases, name)
    }

    /// A copy without what would be held against a test in the name of `tests`, which have changed or gone.
    pub(crate) fn without(&self, tests: &[String]) -> Self {
        let (mut model, forgotten) = (self.clone(), Forgotten::new(tests));
        model.scratch.forget(&forgotten);
        model.leads.forget(&forgotten);
        model.with_open_order.retain(|test| !forgotten.has(test));
        for database in model.databases.values_mut() {
            database.used_by.retain(|test, _| !forgotten.has(test));
            for usage in database.usage.values_mut() {
                usage.first_inserters.retain(|test| !forgotten.has(test));
                usage.columns.values_mut().for_each(|column| column.constants.forget(&forgotten));
            }
            for updates in database.repertoire.updates.values_mut() {
                updates.retain(|update| !update.tests.iter().any(|test| forgotten.has(test)));
            }
        }
        model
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
    pub fn written_tables(&self) -> BTreeMap<String, BTreeSet<String>> {
        let written = |database: &DatabaseModel| {
            let tables = database.standing.iter().filter(|(name, table)| database.is_written(name, &table.bare_name));
            tables.map(|(name, _)| name.clone()).collect()
        };
        self.databases.iter().map(|(name, database)| (name.clone(), written(database))).collect()
    }

    /// The databases in which the suite called a routine that reaches a table.
    pub fn used_through_routines(&self) -> impl Iterator<Item = &String> {
        let calls_one = |database: &DatabaseModel| database.called.iter().any(|name| database.reach.contains_key(name));
        self.databases.iter().filter(move |(_, database)| calls_one(database)).map(|(name, _)| name)
    }

    /// The views and routines that reach a table.
    pub fn reaching_tables(&self) -> impl Iterator<Item = &String> {
        self.databases.values().flat_map(|database| database.reach.keys())
    }

    /// The model, with what it knows of a database also under the name of each unrehearsed one that has the same tables.
    /// A runner may give each of its workers such a database, and a test to any worker.
    pub(crate) fn for_databases_of(self: &Arc<Self>, snapshot: &CatalogSnapshot) -> Arc<Self> {
        let mut model = self.clone();
        for (name, database) in &snapshot.databases {
            let is_used = |database: &&DatabaseModel| !database.usage.is_empty() || !database.reach.is_empty();
            if let Some(DatabaseSnapshot { tables, .. }) = database
                && self.databases.get(name).filter(is_used).is_none()
                && !tables.is_empty()
                && let Some(alike) =
                    self.databases.values().filter(is_used).find(|it| it.standing.keys().eq(tables.keys()))
            {
                Arc::make_mut(&mut model).databases.insert(name.clone(), alike.clone());
            }
        }
        model
    }

    /// Whether a view or routine could tell a copy of a database from its source.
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

    /// The bare names of the tables that are shared though they do not outlive a run.
    pub fn contended_tables(&self) -> impl Iterator<Item = &String> {
        self.databases.values().flat_map(|database| &database.contended)
    }

    /// The databases that outlive a run.
    pub fn standing_databases(&self) -> impl Iterator<Item = &String> {
        self.databases.iter().filter(|(_, database)| !database.standing.is_empty()).map(|(name, _)| name)
    }

    /// Whether a twin has anything to do besides writing to tables that outlive a run.
    pub(crate) fn has_work_for_a_twin(&self) -> bool {
        !self.scratch.is_empty()
            || !self.looks_at_sessions.is_empty()
            || self.databases.values().any(|database| !database.repertoire.generated_tables.is_empty())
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
}

impl DatabaseModel {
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
        let has_inserts = |usage: &Usage| !usage.templates.is_empty() || !usage.inserted.is_empty();
        self.usage_of(name, bare_name).is_some_and(|it| it.written || it.upserted || has_inserts(it))
            || self.standing.get(name).is_some_and(|table| table.activity != Activity::Still)
    }

    /// Whether the runner told which test sent what.
    pub fn knows_tests(&self) -> bool {
        self.used_by.keys().any(|test| test != NO_TEST)
    }

    /// Whether it is a migration tool's table. Such a tool records a migration, and so runs one too.
    pub fn is_bookkeeping(&self, bare_name: &str) -> bool {
        let mut inserters = self.usage.get(bare_name).into_iter().flat_map(|usage| &usage.inserted_by);
        is_bookkeeping(bare_name) && inserters.all(|test| test == NO_TEST || self.schema_changed_by.contains(test))
    }

    /// Whether its name is made from that of every test that uses it.
    pub fn is_named_after_its_test(&self, name: &str, bare_name: &str) -> bool {
        let mut users = self.used_by.iter().filter(|(_, used)| used.contains_key(bare_name)).peekable();
        users.peek().is_some() && users.all(|(test, _)| is_made_from(name, std::slice::from_ref(test)))
    }

    pub fn only_triggers_write(&self, name: &str) -> bool {
        let table = self.standing.get(name).filter(|table| table.activity == Activity::WrittenByTriggers);
        table.is_some_and(|table| !self.is_read_indirectly(&table.bare_name))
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
        had_templates: false,
        first_inserters: vec![],
        columns: BTreeMap::new(),
        filter_words: BTreeSet::new(),
        inserted: BTreeSet::new(),
        joins: BTreeMap::new(),
        written: false,
        written_in: BTreeSet::new(),
        seeded_by_script: false,
        updated: false,
        upserted: false,
        updated_with: None,
        committed: BTreeSet::new(),
        wiped: false,
        inserted_by: BTreeSet::new(),
        private_to: BTreeSet::new(),
    };

    /// Whether all the writes under this name went to tables other than the one with the qualified `name`.
    pub fn wrote_only_namesakes_of(&self, name: &str) -> bool {
        let is_elsewhere = |schema: &Option<String>| schema.as_ref().is_some_and(|schema| !is_in_schema(name, schema));
        !self.written_in.is_empty() && self.written_in.iter().all(is_elsewhere)
    }
}

impl ColumnUsage {
    pub fn moves_among_few_values(&self) -> bool {
        let values = self.hashes_moved_to().len();
        (1..=8).contains(&values) && self.moves as usize > values
    }

    fn hashes_moved_to(&self) -> BTreeSet<u64> {
        self.moved_to.iter().map(hash).chain(self.moved_to_earlier.iter().copied()).collect()
    }
}

/// A hash of one value in an INSERT, together with its column's name or position.
pub(crate) fn fingerprint(columns: &[String], at: usize, value: &Datum) -> u64 {
    hash(&(columns.get(at).ok_or(at), value))
}

#[cfg(test)]
mod tests;
