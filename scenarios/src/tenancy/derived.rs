//! Rows that the application inserted in answer to foreign records.
//!
//! Such a row carries an identity that cotenant minted. So may a row of the user's that was updated
//! to mention it, and that one must stay. A column therefore counts only if identities went into it
//! by INSERT alone, and no more rows are taken than those INSERTs made.

use std::collections::{BTreeMap, BTreeSet};

use super::{Minted, TenancyRun};
use crate::postgres::ServerState;
use crate::postgres::client::ledger::Entry;
use crate::postgres::client::server::DbError;
use crate::postgres::client::snapshot::CatalogSnapshot;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::rows::database::Database;
use crate::postgres::sql::{Datum, Operand, WriteKind};

const TABLES_NAMED: &str =
    "SELECT oid::text FROM pg_class WHERE relname = $1 AND relkind IN ('r', 'p') AND relpersistence <> 't'";

/// By database and bare table name.
#[derive(Default)]
pub struct Derived(BTreeMap<(String, String), DerivedWrites>);

#[derive(Default)]
struct DerivedWrites {
    rows_inserted: u64,
    /// By name, or by position where the statement gave none.
    inserted_into: BTreeSet<Result<String, usize>>,
    updated: BTreeSet<String>,
}

impl Derived {
    /// Learns from a statement that changed `rows` rows.
    pub fn record(&mut self, observed: &ObservedStatement, rows: u64, minted: &Minted) {
        let carries = |datum: &Datum| match datum {
            Datum::Text(text) => minted.occurs_in(text.as_bytes()),
            Datum::Binary { bytes, .. } => minted.occurs_in(&[&[0; 4], &bytes[..]].concat()),
            _ => false,
        };
        if rows == 0 || minted.is_empty() {
            return;
        }
        let mentions_one = observed.arguments.iter().any(carries) || minted.occurs_in(observed.sql.as_bytes());
        for write in &observed.analysis.writes {
            let sightings = self.0.entry((observed.client.database.clone(), write.relation.name.clone())).or_default();
            match &write.kind {
                WriteKind::Insert { columns, rows: values, upserts_on } if mentions_one => {
                    // Only the first few rows of a statement are known. Any of the others may carry one.
                    let is_own =
                        |row: &&Vec<Operand>| !row.iter().any(|value| carries(&value.bind(&observed.arguments)));
                    sightings.rows_inserted += rows.saturating_sub(values.iter().filter(is_own).count() as u64);
                    for (at, _) in values
                        .iter()
                        .flat_map(|row| row.iter().enumerate())
                        .filter(|(_, value)| carries(&value.bind(&observed.arguments)))
                    {
                        match (columns.get(at).cloned().ok_or(at), upserts_on) {
                            (Ok(name), Some(conflict)) if !conflict.contains(&name) => {
                                sightings.updated.insert(name);
                            }
                            (Err(_), Some(_)) => {}
                            (column, _) => {
                                sightings.inserted_into.insert(column);
                            }
                        }
                    }
                }
                WriteKind::Update { sets } => {
                    let may_carry = |value: Datum| value == Datum::Unknown || carries(&value);
                    sightings.updated.extend(
                        sets.iter()
                            .filter(|(_, value)| may_carry(value.bind(&observed.arguments)))
                            .map(|(name, _)| name.clone()),
                    );
                }
                WriteKind::Insert { .. } | WriteKind::Copy { .. } | WriteKind::Other => {}
            }
        }
    }

    /// Puts the rows in the ledger, for the sweep to remove.
    pub async fn enter(self, state: &ServerState, at_start: &CatalogSnapshot, run: &TenancyRun) {
        for ((database, table), sightings) in self.0.into_iter().filter(|(_, sightings)| sightings.rows_inserted > 0) {
            // A database that the run created is the suite's to drop, and a copy is dropped anyway.
            if !at_start.databases.contains_key(&database) || state.is_copied(&database) {
                continue;
            }
            let entered = match at_start.of(&database) {
                Some(snapshot) => sightings.enter(state, &database, &table, snapshot.oldest_xid, run).await,
                None => {
                    Err(DbError::refused(format!("no rehearsal showed that the suite uses the database {database}")))
                }
            };
            if let Err(error) = entered {
                run.journal.lock().leave_for_good(format!("some in {table}, derived from foreign records: {error}"));
            }
        }
    }
}

impl DerivedWrites {
    async fn enter(
        &self,
        state: &ServerState,
        database: &str,
        name: &str,
        since_xid: u32,
        run: &TenancyRun,
    ) -> Result<(), DbError> {
        let mut database = Database::open(state, database, false).await?;
        database.connection.be_patient();
        let mut entries = vec![];
        for oid in database.connection.rows(TABLES_NAMED, &[name.into()]).await?.into_iter().flatten().flatten() {
            let Some(table) = database.table(oid.parse().unwrap_or(0)).await? else { continue };
            let named = self.inserted_into.iter().filter_map(|column| {
                column.as_ref().map_or_else(|at| table.columns.get(*at), |name| table.column(name))
            });
            let columns: BTreeSet<_> =
                named.map(|column| column.name.clone()).filter(|name| !self.updated.contains(name)).collect();
            for (entry, values) in database.written_since(&table, since_xid, &columns).await? {
                let mut texts =
                    values.iter().filter(|(name, _)| columns.contains(*name)).filter_map(|(_, value)| value.as_ref());
                if texts.any(|text| run.record.lock().minted.occurs_in(text.as_bytes())) {
                    entries.push(Entry { derived: true, ..entry });
                }
            }
        }
        let found_too_many = entries.len() as u64 > self.rows_inserted;
        let all_columns_updated =
            self.inserted_into.iter().all(|column| column.as_ref().is_ok_and(|name| self.updated.contains(name)));
        if found_too_many || all_columns_updated {
            return Err(DbError::refused("they cannot be told from rows of the user's that were updated"));
        }
        state
            .ledger
            .lock()
            .record(&entries)
            .map_err(|error| DbError::refused(format!("cannot write the ledger: {error}")))?;
        run.journal.lock().foreign_rows.derived += entries.len() as u64;
        Ok(())
    }
}
