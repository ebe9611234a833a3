//! What a run shows about a suite's use of Postgres. The rehearsal's model is saved and guides the
//! later passes.
//!
//! Usage is filed under bare table names, because a quiet run never asks the server what a name
//! means.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::census::{Census, DatabaseCensus, TableCensus};
use super::sql::{Analysis, Datum, Operand, Test, WriteKind};

/// Per table: a few of each shape of insert, up to a total.
const TEMPLATES_PER_SHAPE: usize = 6;
const TEMPLATES: usize = 24;
const VALUES_PER_COLUMN: usize = 16;
/// Only short values can be categories.
const LONGEST_KEPT_VALUE: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Model {
    pub(crate) databases: BTreeMap<String, DatabaseModel>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct DatabaseModel {
    pub usage: BTreeMap<String, Usage>,
    /// The relations that each test read or wrote, with `""` for what belongs to no test.
    pub used_by: BTreeMap<String, BTreeSet<String>>,
    pub called: BTreeSet<String>,
    /// The tables that the run left standing, by qualified name.
    pub standing: BTreeMap<String, Standing>,
    /// See [`DatabaseCensus::reach`].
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
    /// See [`Analysis::changes_data`].
    pub written: bool,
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
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ColumnUsage {
    /// A filter selected on it, other than by range.
    pub tested: bool,
    pub sought: BTreeSet<Datum>,
    /// Of the ranges that it was compared with.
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

    /// Whether the suite used any table that outlives a run.
    pub fn uses_a_standing_table(&self) -> bool {
        self.databases.values().any(|database| {
            let is_used = |table: &Standing| {
                database.usage.contains_key(&table.bare_name) || database.is_read_indirectly(&table.bare_name)
            };
            database.standing.values().any(is_used)
        })
    }

    /// The standing tables that `test` used and the suite wrote.
    pub fn tables_of(&self, test: &str) -> BTreeSet<&str> {
        let mut tables = BTreeSet::new();
        for database in self.databases.values() {
            let used = database.used_by.get(test).or_else(|| database.used_by.get(""));
            let is_wanted = |name| {
                used.is_some_and(|used| used.contains(name))
                    && database.usage.get(name).is_some_and(|usage| usage.written)
            };
            tables.extend(
                database.standing.iter().filter(|(_, table)| is_wanted(&table.bare_name)).map(|(name, _)| &**name),
            );
        }
        tables
    }

    /// Adds what the run left standing, and forgets the databases that it dropped.
    pub(crate) fn settle(&mut self, before: &Census, after: &Census) {
        self.databases.retain(|name, database| {
            let Some(now) = after.of(name) else { return false };
            let empty = DatabaseCensus::default();
            // Of a database that existed but was not looked into, only the wire tells.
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
                    Test::Above { .. } | Test::Below { .. } => &mut column.bounds,
                    Test::OneOf | Test::Joins | Test::Other => {
                        column.tested = true;
                        &mut column.sought
                    }
                    Test::NoneOf | Test::IsNull | Test::NotNull => continue,
                };
                if values.len() < VALUES_PER_COLUMN {
                    Operand::bind_all(&condition.operands, arguments).iter().for_each(|value| keep(values, value));
                }
            }
        }
        for relation in
            analysis.reads.iter().map(|read| &read.relation).chain(analysis.writes.iter().map(|write| &write.relation))
        {
            for test in tests.iter().map(String::as_str).chain(tests.is_empty().then_some("")) {
                add(entry(&mut self.used_by, test), &relation.name);
            }
        }
        analysis.calls.iter().for_each(|name| add(&mut self.called, name));

        for write in &analysis.writes {
            let usage = entry(&mut self.usage, &write.relation.name);
            usage.written |= analysis.changes_data(rows);
            usage.seeded_by_script |= analysis.creates_table;
            match &write.kind {
                WriteKind::Insert { columns, rows, upserts_on } => {
                    usage.upserted |= upserts_on.is_some();
                    rows.iter().for_each(|row| {
                        usage.inserted(columns, row.iter().map(|value| value.bind(arguments)).collect())
                    });
                }
                WriteKind::Copy { columns, format } => {
                    format.first_row(copied).into_iter().for_each(|row| usage.inserted(columns, row))
                }
                WriteKind::Update { sets } => {
                    usage.updated = true;
                    for (name, value) in sets {
                        let (column, value) = (entry(&mut usage.columns, name), value.bind(arguments));
                        keep(&mut column.written, &value);
                        keep(&mut column.moved_to, &value);
                        column.moves = column.moves.saturating_add(1);
                    }
                }
                WriteKind::Other => {}
            }
        }
    }

    fn settle(&mut self, before: &DatabaseCensus, after: &DatabaseCensus) {
        let filled_by_triggers = after.filled_by_triggers();
        for (name, now) in &after.tables {
            let usage = self.usage.get(&now.bare_name);
            let then =
                before.tables.get(name).filter(|then| then.oid == now.oid).cloned().unwrap_or(TableCensus::default());
            let mut values = usage.into_iter().flat_map(|usage| &usage.templates).flat_map(|template| &template.values);
            let has_made_up_values = values.any(|value| value.as_text().is_some_and(crate::mint::looks_generated));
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
        // What a view or routine selects on, or a read of a view does, is selected on in its tables.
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
        written: false,
        seeded_by_script: false,
        updated: false,
        upserted: false,
    };

    fn inserted(&mut self, columns: &[String], values: Vec<Datum>) {
        for (name, value) in columns.iter().zip(&values) {
            keep(&mut entry(&mut self.columns, name).written, value);
        }
        let alike = self.templates.iter().filter(|template| template.columns == columns).count();
        if alike < TEMPLATES_PER_SHAPE && self.templates.len() < TEMPLATES {
            self.templates.push(Template { columns: columns.into(), values, captured: Timestamp::now() });
        }
    }
}

impl ColumnUsage {
    pub fn moves_among_few_values(&self) -> bool {
        (1..=8).contains(&self.moved_to.len()) && self.moves as usize > self.moved_to.len()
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

fn entry<'a, T: Default>(map: &'a mut BTreeMap<String, T>, key: &str) -> &'a mut T {
    map.entry(key.into()).or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The activity of table `t` after `sql` changed `rows` rows, given its counters before and after.
    fn activity(sql: &str, rows: u64, before: Option<(u64, u64)>, after: (u64, u64)) -> Activity {
        let census = |counters: Option<(u64, u64)>| DatabaseCensus {
            tables: counters
                .map(|(inserted, changed)| {
                    (
                        "public.t".into(),
                        TableCensus { oid: 1, bare_name: "t".into(), inserted, changed, analysed_with_rows: false },
                    )
                })
                .into_iter()
                .collect(),
            ..DatabaseCensus::default()
        };
        let mut model = DatabaseModel::default();
        model.record(&Analysis::of(sql), &[], &[], rows, &[]);
        model.settle(&census(before), &census(Some(after)));
        model.standing["public.t"].activity
    }

    #[test]
    fn a_table_counts_as_written_through_the_proxy_or_past_it() {
        assert_eq!(activity("INSERT INTO t VALUES (1)", 1, Some((5, 0)), (5, 0)), Activity::Written);
        assert_eq!(activity("INSERT INTO t VALUES ('order-3fa9c2d1')", 1, None, (1, 0)), Activity::Written);
        assert_eq!(activity("TRUNCATE t", 0, Some((5, 0)), (5, 0)), Activity::Written);
        assert_eq!(activity("SELECT 1", 1, Some((5, 0)), (6, 0)), Activity::Written);
        assert_eq!(activity("INSERT INTO t VALUES (1); DELETE FROM t", 2, None, (1, 1)), Activity::Written);
    }

    #[test]
    fn seeding_is_not_writing() {
        assert_eq!(
            activity("INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1", 1, Some((5, 0)), (5, 1)),
            Activity::Still
        );
        assert_eq!(activity("SELECT * FROM t", 5, Some((5, 0)), (5, 0)), Activity::Still);
        assert_eq!(
            activity("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", 0, Some((5, 0)), (5, 0)),
            Activity::Still
        );
        assert_eq!(activity("INSERT INTO t VALUES (1)", 1, None, (1, 0)), Activity::Still);
        assert_eq!(
            activity(
                "CREATE TABLE IF NOT EXISTS t (a int); DELETE FROM t; INSERT INTO t VALUES (1)",
                2,
                Some((5, 0)),
                (6, 1)
            ),
            Activity::Still
        );
    }
}
