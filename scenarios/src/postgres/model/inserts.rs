//! The rows that the suite inserts, kept so that a faithful run can write what a real one did.

use std::collections::{BTreeSet, HashMap, VecDeque};

use crate::postgres::hooks::ObservedStatement;
use crate::postgres::model::Template;
use crate::postgres::sql::WriteKind;

/// A transaction with more rows is not replayed.
const MOST_ROWS_PER_TRANSACTION: usize = 32;
const MOST_ROWS_PER_TABLE: usize = 64;

/// The inserts of one connection's open transaction.
#[derive(Default)]
pub struct OpenTransaction {
    /// By bare table name.
    pub rows: Vec<(String, Template)>,
    /// The bare names of the tables in which it changed a row.
    pub updated: BTreeSet<String>,
    is_partial: bool,
}

impl OpenTransaction {
    /// `count` is how many rows the server says that the statement wrote.
    pub fn record(&mut self, ObservedStatement { analysis, arguments, tests, .. }: &ObservedStatement, count: u64) {
        for write in &analysis.writes {
            match &write.kind {
                WriteKind::Insert { columns, rows, .. } => {
                    let room = MOST_ROWS_PER_TRANSACTION - self.rows.len();
                    self.is_partial |= rows.len() > room || (analysis.writes.len() == 1 && count > rows.len() as u64);
                    for row in rows.iter().take(room) {
                        let values = row.iter().map(|value| value.bind(arguments)).collect();
                        self.rows.push((
                            write.relation.name.clone(),
                            Template::new(&write.relation, columns, values, tests),
                        ));
                    }
                }
                WriteKind::Copy { .. } => self.is_partial = true,
                WriteKind::Update { .. } if count > 0 => _ = self.updated.insert(write.relation.name.clone()),
                WriteKind::Update { .. } | WriteKind::Other => {}
            }
        }
    }

    /// Whether it has several rows, and all of them are known.
    pub fn is_replayable(&self) -> bool {
        self.rows.len() > 1 && !self.is_partial
    }
}

/// The latest rows of each table, from the runs that followed the rehearsal.
#[derive(Default)]
pub struct LaterRows(HashMap<(String, String), VecDeque<Template>>);

impl LaterRows {
    pub fn add(&mut self, database: &str, transaction: OpenTransaction) {
        for (table, row) in transaction.rows {
            let rows = self.0.entry((database.into(), table)).or_default();
            rows.truncate(MOST_ROWS_PER_TABLE - 1);
            rows.push_front(row);
        }
    }

    /// The newest first.
    pub fn of(&self, database: &str, bare_name: &str) -> Vec<Template> {
        self.0.get(&(database.into(), bare_name.into())).into_iter().flatten().cloned().collect()
    }
}
