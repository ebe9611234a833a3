//! Whether something outside the proxy wrote to a table during a quiet run.
//!
//! The wire gives an upper bound on what the suite can have done. There are three ways to exceed it:
//! more rows than there should be, more new row versions, or more writes in the server's statistics.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::postgres::client::server::{Connection, DbError};
use crate::postgres::client::snapshot::{DatabaseSnapshot, SnapshotConnection};
use crate::postgres::sql::Analysis;
use crate::run::{Resource, Rules};

/// Larger tables are counted only if they are claimed.
const LARGEST_COUNTED: u64 = 4 << 20;
const TABLES_PER_QUERY: usize = 200;
/// An idle session publishes its statistics this late at most.
const LAG_OF_STATISTICS: SignedDuration = SignedDuration::from_secs(11);

/// The row counts and sessions of the configured database at one moment.
#[derive(Deserialize)]
pub struct RowCounts {
    pid: i32,
    now: Timestamp,
    has_prompt_statistics: bool,
    sessions: Vec<Session>,
    tables: BTreeMap<String, Counted>,
}

#[derive(Deserialize)]
struct Session {
    pid: i32,
    /// When the session was last active. `None` for another user's session.
    active: Option<Timestamp>,
    query: Option<String>,
}

#[derive(Deserialize)]
struct Counted {
    bytes: u64,
    /// A foreign key's action may change it.
    follows_keys: bool,
    /// The number of rows, and the number that were written since the run began.
    #[serde(skip)]
    rows: Option<[i64; 2]>,
}

/// The most that the suite can have done to one table.
#[derive(Clone, Default)]
pub struct Bound {
    /// Rows added, less those that were surely deleted.
    pub growth: i64,
    pub was_emptied: bool,
    /// Rows inserted or updated.
    pub versions: i64,
    pub deletions: i64,
}

impl RowCounts {
    /// `None` if the counts cannot be read, for example because of a lock. The only loss is a warning that cannot be
    /// given.
    pub async fn take(snapshot_connection: &SnapshotConnection, rules: &Rules, since_xid: Option<u32>) -> Option<Self> {
        let connection = snapshot_connection.is_home.then_some(&snapshot_connection.connection)?;
        let mut row_counts: Self = connection.document(include_str!("row_counts.sql"), &[]).await.ok()??;
        let is_wanted = |(name, table): &(&String, &mut Counted)| {
            table.bytes <= LARGEST_COUNTED || rules.claim(&Resource::table(name), &[]).is_some()
        };
        let mut wanted: Vec<_> = row_counts.tables.iter_mut().filter(is_wanted).collect();
        for tables in wanted.chunks_mut(TABLES_PER_QUERY) {
            let counts = count(connection, tables.iter().map(|(name, _)| *name), since_xid).await.unwrap_or_default();
            tables.iter_mut().zip(counts).for_each(|((_, table), rows)| table.rows = Some(rows));
        }
        Some(row_counts)
    }

    fn others(&self) -> impl Iterator<Item = &Session> {
        self.sessions.iter().filter(|session| session.pid != self.pid)
    }
}

async fn count(
    connection: &Connection,
    tables: impl Iterator<Item = &String>,
    since_xid: Option<u32>,
) -> Result<Vec<[i64; 2]>, DbError> {
    let is_new = since_xid.map_or("false".into(), |xid| format!("age(xmin) BETWEEN 0 AND age('{xid}'::xid)"));
    let counts: Vec<_> =
        tables.map(|name| format!("(SELECT ARRAY[count(*), count(*) FILTER (WHERE {is_new})] FROM {name})")).collect();
    Ok(connection
        .document(&format!("SELECT to_json(ARRAY[{}])::text", counts.join(", ")), &[])
        .await?
        .unwrap_or_default())
}

/// A database before a run, and after it.
pub struct Comparison<'a> {
    pub row_counts: [&'a RowCounts; 2],
    pub snapshots: [&'a DatabaseSnapshot; 2],
}

impl Comparison<'_> {
    /// How many writes to the table the suite does not explain, at the least.
    pub fn unexplained(&self, name: &str, bound: &Bound) -> Option<i64> {
        let [then, now] = self.snapshots.map(|snapshot| snapshot.tables.get(name));
        let (then, now) = then.zip(now).filter(|(then, now)| then.oid == now.oid)?;
        let (before, after) = (self.row_counts[0].tables.get(name)?, self.row_counts[1].tables.get(name)?);
        let mut excesses = vec![];
        if let (Some([rows_before, _]), Some([rows, new])) = (before.rows, after.rows) {
            excesses.push(rows - bound.growth - if bound.was_emptied { 0 } else { rows_before });
            if !after.follows_keys {
                excesses.push(new - bound.versions);
            }
        }
        if !after.follows_keys && self.trusts_statistics(&now.bare_name) {
            let writes = (now.inserted + now.changed).saturating_sub(then.inserted + then.changed);
            excesses.push(writes as i64 - bound.versions - bound.deletions);
        }
        excesses.into_iter().max().filter(|excess| *excess > 0)
    }

    /// Whether a table that had rows now has more or fewer, or has new versions of them from outside the proxy.
    pub fn has_changed_rows(&self, name: &str, has_outside_writes: bool) -> bool {
        let [before, after] = self.row_counts.map(|counts| counts.tables.get(name).and_then(|table| table.rows));
        before
            .zip(after)
            .is_some_and(|([had, _], [has, new])| had > 0 && (has != had || (new > 0 && has_outside_writes)))
    }

    /// The tables that have more rows than they had, and how many more.
    pub fn growth(&self) -> impl Iterator<Item = (&String, u64)> {
        let [before, after] = self.row_counts;
        let grown = after
            .tables
            .iter()
            .filter_map(|(name, now)| Some((name, now.rows?[0] - before.tables.get(name)?.rows?[0])));
        grown.filter_map(|(name, rows)| Some((name, u64::try_from(rows).ok().filter(|rows| *rows > 0)?)))
    }

    /// Whether the server's statistics for the table show only this run's writes. A session that was active just before
    /// the run may publish its earlier writes during it.
    fn trusts_statistics(&self, bare_name: &str) -> bool {
        let [before, after] = self.row_counts;
        let is_pooled = after.sessions.iter().any(|session| session.pid == before.pid);
        let may_lag = before
            .others()
            .any(|session| session.active.is_none_or(|time| before.now.duration_since(time) < LAG_OF_STATISTICS));
        let wrote_it = |session: &Session| {
            let writes = Analysis::of(session.query.as_deref().unwrap_or_default()).writes;
            session.active > Some(before.now) && writes.iter().any(|write| write.relation.name == bare_name)
        };
        before.has_prompt_statistics && !is_pooled && (!may_lag || after.others().any(wrote_it))
    }
}
