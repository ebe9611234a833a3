//! The committed statements of the rehearsal that a twin may send again, word for word.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::heuristics::names::{is_new_in_each_run, looks_generated};
use crate::heuristics::test_names::is_made_from;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::{Datum, Operator, WriteKind};
use crate::run::Tests;

const LONGEST_SQL: usize = 8 << 10;
const UPDATES_PER_TABLE: usize = 256;
/// Keys that look new in each run stop sooner, so that they leave room for those that do not.
const UPDATES_PER_TABLE_IF_GENERATED: usize = 16;
const UPDATES_PER_TEST_AND_KEY: usize = 3;
const GENERATED_TABLES: usize = 8;

/// Columns, and the plain values that a statement requires of them.
pub type Key = BTreeSet<(String, String)>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Repertoire {
    /// By bare table name.
    pub updates: BTreeMap<String, Vec<Update>>,
    /// Statements that create a table whose name is new in each run, and who sent each.
    pub generated_tables: Vec<(String, Tests)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub sql: String,
    pub parameters: Vec<Datum>,
    /// Empty if it updates every row.
    pub key: Key,
    pub tests: Tests,
}

pub enum Repeatable {
    Update(String, Update),
    GeneratedTable(String, Tests),
}

impl Repeatable {
    /// `has_own_schema` says that a bare name may mean a table in a schema that the test created.
    pub fn of(observed: &ObservedStatement, has_own_schema: bool) -> Option<Self> {
        let ObservedStatement { analysis, sql, arguments, tests, .. } = observed;
        if analysis.commands != 1 || sql.len() > LONGEST_SQL || analysis.is_opaque {
            return None;
        }
        if let Some(table) = &analysis.created_table {
            let is_in_shared_schema = table.schema.as_ref().map_or(!has_own_schema, |it| !is_new_in_each_run(it));
            return (is_new_in_each_run(&table.name) && is_in_shared_schema)
                .then(|| Self::GeneratedTable(sql.to_string(), tests.clone()));
        }
        let [write] = &analysis.writes[..] else { return None };
        let key = key_of(observed, &write.relation.name)?;
        let is_update = match write.kind {
            // One that picks its rows by a range or a subquery is no update of a known row.
            WriteKind::Update { .. } => !key.is_empty() || analysis.reads.iter().all(|read| read.conditions.is_empty()),
            _ => write.is_upsert() && !key.is_empty(),
        };
        let parameters = if observed.are_parameters { arguments.clone() } else { vec![] };
        let is_own = key.iter().any(|(_, value)| is_made_from(value, tests));
        (is_update && !is_own && !parameters.contains(&Datum::Unknown)).then(|| {
            Self::Update(
                write.relation.name.clone(),
                Update { sql: sql.to_string(), parameters, key, tests: tests.clone() },
            )
        })
    }
}

/// What the statement picks the rows of `table` by. `None` if it neither reads nor upserts that table.
pub fn key_of(ObservedStatement { analysis, arguments, .. }: &ObservedStatement, table: &str) -> Option<Key> {
    let pair = |column: &String, value: Datum| Some((column.clone(), value.plain()?.into_owned()));
    for write in analysis.writes.iter().filter(|write| write.relation.name == table) {
        if let WriteKind::Insert { columns, rows, upserts_on: Some(conflict) } = &write.kind {
            let values = columns.iter().zip(rows.first()?).filter(|(column, _)| conflict.contains(column));
            return Some(values.filter_map(|(column, value)| pair(column, value.bind(arguments))).collect());
        }
    }
    let read = analysis.reads.iter().find(|read| read.relation.name == table)?;
    let equalities =
        read.conditions.iter().filter(|it| it.required && it.test == Operator::OneOf && it.operands.len() == 1);
    Some(equalities.filter_map(|it| pair(&it.column, it.operands[0].bind(arguments))).collect())
}

impl Repertoire {
    pub fn add(&mut self, statement: Repeatable) {
        match statement {
            Repeatable::GeneratedTable(sql, tests) if self.generated_tables.len() < GENERATED_TABLES => {
                self.generated_tables.push((sql, tests))
            }
            Repeatable::GeneratedTable(..) => {}
            Repeatable::Update(table, update) => {
                let known = self.updates.entry(table).or_default();
                let is_generated = update.key.iter().any(|(_, value)| looks_generated(value));
                let alike = known.iter().filter(|it| it.key == update.key && it.tests == update.tests).count();
                if known.len() < if is_generated { UPDATES_PER_TABLE_IF_GENERATED } else { UPDATES_PER_TABLE }
                    && alike < UPDATES_PER_TEST_AND_KEY
                    && !known.contains(&update)
                {
                    known.push(update);
                }
            }
        }
    }
}
