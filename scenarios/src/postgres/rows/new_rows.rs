//! Tells the rows that a table gained during a pass from those that it had before.
//!
//! A trigger may point an old row at a foreign one, so pointing at it proves nothing about a row's age.
//! Neither does its transaction id, which an update replaces.

use super::database::Database;
use crate::postgres::client::server::{DbError, Parameters, quote};
use crate::postgres::client::table::Table;

/// For a table without a serial key, the hash of each row is kept, up to this many rows.
const MOST_LISTED: usize = 10_000;

#[derive(Clone)]
pub struct NewRows {
    earlier: EarlierRows,
    /// The server's count of the table's updates.
    updates: String,
}

#[derive(Clone)]
enum EarlierRows {
    /// The highest value of a serial key.
    UpTo { column: String, highest: String },
    /// The hash of each row.
    Listed(Vec<String>),
}

impl NewRows {
    /// Notes what the table holds now. `None` if that is too much to note, or row security hides some of it.
    pub async fn from_now(database: &Database, table: &Table) -> Result<Option<Self>, DbError> {
        let connection = &database.connection;
        let highest = match table.serial_key() {
            Some(key) => {
                let sql = format!("SELECT max({})::text FROM {}", quote(&key.name), table.alone());
                connection.value(&sql, &[]).await?.map(|highest| (key.name.clone(), highest))
            }
            None => None,
        };
        let earlier = match highest {
            _ if !table.policies.is_empty() => return Ok(None),
            Some((column, highest)) => EarlierRows::UpTo { column, highest },
            None => {
                let sql = format!("SELECT md5(this.*::text) FROM {} this LIMIT {}", table.alone(), MOST_LISTED + 1);
                let hashes: Vec<_> = connection.rows(&sql, &[]).await?.into_iter().flatten().flatten().collect();
                if hashes.len() > MOST_LISTED {
                    return Ok(None);
                }
                EarlierRows::Listed(hashes)
            }
        };
        let updates = connection.value(&format!("SELECT {}", updates_of(table)), &[]).await?.unwrap_or_default();
        Ok(Some(Self { earlier, updates }))
    }

    /// SQL that is true of `this` only if it is a new row, and no row has been updated to look like one.
    pub fn condition(&self, table: &Table, parameters: &mut Parameters) -> String {
        let is_new = match &self.earlier {
            EarlierRows::UpTo { column, highest } => format!("this.{} > {}", quote(column), parameters.add(highest)),
            EarlierRows::Listed(hashes) => {
                let earlier = format!("SELECT unnest(string_to_array({}, ' '))", parameters.add(&hashes.join(" ")));
                let present = format!("SELECT md5(this.*::text) FROM {} this", table.alone());
                format!("md5(this.*::text) NOT IN ({earlier}) AND NOT EXISTS ({earlier} EXCEPT ALL {present})")
            }
        };
        format!("{is_new} AND {} = {}", updates_of(table), parameters.add(&self.updates))
    }
}

fn updates_of(table: &Table) -> String {
    format!("pg_stat_get_tuples_updated({})::text", table.oid)
}
