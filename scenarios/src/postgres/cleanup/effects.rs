//! What else a write by the neighbour did, through triggers, rules or cascades.
//!
//! The server counts the rows that a transaction inserts, updates and deletes. Beyond the neighbour's own writes only
//! new rows are acceptable, and they are noted for removal. Anything else means that the user's data was touched, and
//! the transaction must be rolled back.

use std::collections::BTreeMap;

use crate::postgres::client::ledger::Entry;
use crate::postgres::client::server::DbError;
use crate::postgres::rows::database::Database;

const COUNTERS: &str = "SELECT CASE WHEN current_setting('track_counts')::bool THEN coalesce(json_object_agg(root::int8, counts), '{}')::text END FROM (
    SELECT coalesce(pg_partition_root(relid), relid)::oid AS root, ARRAY[sum(n_tup_ins), sum(n_tup_upd), sum(n_tup_del)] AS counts
    FROM pg_stat_xact_user_tables WHERE n_tup_ins + n_tup_upd + n_tup_del > 0 GROUP BY 1) written";

/// Finds a table that the transaction truncated or altered. No counter shows TRUNCATE or DDL, but both take this lock.
const WIPED: &str = "SELECT relation::regclass::text FROM pg_locks \
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode = 'AccessExclusiveLock' LIMIT 1";

/// Inserts, updates and deletes by table. They may include earlier transactions, so only a
/// difference within one transaction means anything.
pub struct Counters(BTreeMap<u32, [usize; 3]>);

/// What the neighbour knows that it did since the counters were read.
pub struct Intended<'a> {
    pub inserted: &'a [Entry],
    pub removed: usize,
    /// Foreign rows that were inserted earlier. Triggers may update these.
    pub foreign: &'a [Entry],
}

impl Counters {
    pub async fn read(database: &Database) -> Result<Self, DbError> {
        let counters = database.connection.document(COUNTERS, &[]).await?;
        counters.map(Self).ok_or_else(|| {
            DbError::refused("with track_counts off, the effects of its triggers and cascades cannot be checked")
        })
    }

    /// The rows that were derived from the neighbour's, or an error if any of the user's changed.
    pub async fn derived_since(self, database: &mut Database, intended: Intended<'_>) -> Result<Vec<Entry>, DbError> {
        // Deferred triggers would otherwise run at the commit, unseen.
        database.connection.run("SET CONSTRAINTS ALL IMMEDIATE").await?;
        if let Some(table) = database.connection.value(WIPED, &[]).await? {
            return Err(DbError::refused(format!("its triggers truncate or alter {table}")));
        }
        let mut roots = BTreeMap::new();
        for oid in intended.inserted.iter().chain(intended.foreign).map(|entry| entry.table_oid) {
            roots.insert(oid, database.table(oid).await?.map_or(oid, |table| table.root));
        }
        let mut derived = vec![];
        let mut deletions = 0;
        for (oid, now) in Self::read(database).await?.0 {
            let then = self.0.get(&oid).copied().unwrap_or_default();
            let [inserted, updated, deleted] = std::array::from_fn(|at| now[at].saturating_sub(then[at]));
            deletions += deleted;
            let extra = inserted
                .saturating_sub(intended.inserted.iter().filter(|entry| roots[&entry.table_oid] == oid).count());
            if extra + updated == 0 {
                continue;
            }
            let Some(table) = database.table(oid).await? else { continue };
            let is_known = |row: &Entry| {
                let same = |known: &Entry| {
                    roots[&known.table_oid] == oid
                        && if row.key.is_empty() {
                            (&known.xmin, &known.digest) == (&row.xmin, &row.digest)
                        } else {
                            known.key == row.key
                        }
                };
                intended.inserted.iter().chain(intended.foreign).any(same)
            };
            let has_known_rows = roots.values().any(|root| *root == oid);
            let touched = match updated {
                0 => database.touched(&table, Some(inserted)).await?,
                _ if has_known_rows => database.touched(&table, None).await?,
                // The table was updated and has no foreign rows, so the user's rows changed. It is refused below.
                _ => vec![],
            };
            // Row security can hide what was written.
            let unaccounted = touched.is_empty();
            let new: Vec<_> = touched.into_iter().filter(|row| !is_known(row)).collect();
            // An insert that a subtransaction undid is counted too. So if there was also an update, an unknown row may
            // be an updated one, and none is provably new.
            let provably_new = if updated > 0 { 0 } else { extra };
            if unaccounted || new.len() > provably_new {
                return Err(DbError::refused(format!(
                    "its triggers change {} in a way that could not be taken back",
                    table.name
                )));
            }
            derived.extend(new.into_iter().map(|entry| Entry { derived: true, ..entry }));
        }
        if deletions > intended.removed {
            return Err(DbError::refused("its triggers or cascades delete other rows"));
        }
        Ok(derived)
    }
}
