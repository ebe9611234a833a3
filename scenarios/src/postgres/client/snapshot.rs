//! What exists on a server at one moment: its databases, schemas and tables, and how much each table has been written.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::server::{Cause, Connection, DbError};
use crate::postgres::client::routed_server::RoutedServer;
use crate::postgres::sql::routine;

/// Each database, with the server's incarnation. That includes the checkpointer's pid, which a crash changes. For a
/// user who may not see the checkpointer, it is only the server's start time.
const DATABASES: &str = "SELECT datname::text, concat(extract(epoch FROM pg_postmaster_start_time()), \
    (SELECT min(pid) FROM pg_stat_get_activity(NULL) WHERE backend_type = 'checkpointer')) FROM pg_database";

/// Each relation that may have rows. The third column is its name for a query, or NULL if cotenant cannot read all of
/// it.
const MAYBE_OCCUPIED: &str = "SELECT oid::text, relname::text, CASE WHEN relispopulated AND has_table_privilege(oid, 'SELECT') \
        AND has_schema_privilege(relnamespace, 'USAGE') AND NOT row_security_active(oid) THEN oid::regclass::text END \
    FROM pg_class WHERE relkind IN ('r', 'p', 'm') AND relpersistence <> 't' \
        AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)' AND (relhassubclass OR pg_relation_size(oid) > 0)";
const TABLES_PER_QUERY: usize = 200;

#[derive(Debug, Default)]
pub struct CatalogSnapshot {
    /// It changes when the server restarts, or recovers from a crash.
    pub incarnation: Option<String>,
    /// Every database, with the details of those that were asked for and could be entered.
    pub databases: BTreeMap<String, Option<DatabaseSnapshot>>,
}

#[derive(Debug, Default, Deserialize)]
pub struct DatabaseSnapshot {
    pub oid: u32,
    /// No transaction that is yet to commit is older.
    pub oldest_xid: u32,
    /// No transaction that has committed is as new.
    pub next_xid: u32,
    pub schemas: BTreeMap<u32, String>,
    pub tables: BTreeMap<String, TableSnapshot>,
    pub definitions: Vec<Definition>,
    /// The bare names of the foreign tables, and of the functions that reach another server.
    pub exits: BTreeSet<String>,
    /// The bare name of a relation, and a text that names what a write to it also runs or writes: a trigger's function,
    /// a rule's action, a partition, or a child that follows it.
    pub reactions: Vec<(String, String)>,
    /// For each foreign key, the qualified names of its parent and its child, and whether a DELETE cascades.
    pub references: Vec<(String, String, bool)>,
    /// The oids of the whole server's roles.
    pub roles: BTreeSet<u32>,
    /// The bare names of the tables and materialized views that have rows, or may have, if that was asked.
    #[serde(skip)]
    pub occupied: BTreeSet<String>,
    /// The oids of those that surely have.
    #[serde(skip)]
    pub with_rows: BTreeSet<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct TableSnapshot {
    pub oid: u32,
    /// TRUNCATE gives it another. A partitioned table has none.
    pub file: Option<u32>,
    pub bare_name: String,
    pub schema: String,
    pub schema_oid: u32,
    /// The columns of its primary key.
    pub key: Vec<String>,
    pub inserted: u64,
    /// Updated or deleted.
    pub changed: u64,
    pub analysed_with_rows: bool,
    pub has_sequence: bool,
    /// A CHECK allows one value of a unique column.
    pub has_one_row_at_most: bool,
}

/// A view or a routine.
#[derive(Debug, Deserialize)]
pub struct Definition {
    pub name: String,
    pub source: String,
    pub trigger: bool,
}

/// A connection for taking snapshots of a server.
pub struct SnapshotConnection {
    pub connection: Connection,
    /// It is connected to the configured database, and not to the fallback, `postgres`.
    pub is_home: bool,
}

impl SnapshotConnection {
    pub async fn connect(state: &RoutedServer) -> Result<Self, DbError> {
        match state.connect(&state.server.database).await {
            // The suite may drop its own database, and create it again when it next runs.
            Err(error) if error.cause == Cause::NoDatabase => {
                Ok(Self { connection: state.connect("postgres").await?, is_home: false })
            }
            other => Ok(Self { connection: other?, is_home: true }),
        }
    }
}

impl CatalogSnapshot {
    /// Takes a snapshot. The extra connections that it opens are closed again, since one would block `DROP DATABASE`.
    pub async fn take(
        state: &RoutedServer,
        SnapshotConnection { connection: any, is_home }: &mut SnapshotConnection,
        of_interest: impl Fn(&str) -> bool,
        looks_for_rows: bool,
    ) -> Result<Self, DbError> {
        let rows = any.rows(DATABASES, &[]).await?;
        let mut snapshot = Self { incarnation: rows.first().and_then(|row| row.last()?.clone()), ..Self::default() };
        for name in rows.into_iter().filter_map(|row| row.into_iter().next()?) {
            let details = if *is_home && name == state.server.database {
                snapshot_database(any, looks_for_rows).await?
            } else if of_interest(&name) {
                match state.connect(&name).await {
                    Ok(mut other) => snapshot_database(&mut other, looks_for_rows).await?,
                    Err(error) if error.cause == Cause::Lost => return Err(error),
                    Err(_) => None,
                }
            } else {
                None
            };
            snapshot.databases.insert(name, details);
        }
        Ok(snapshot)
    }

    pub fn of(&self, database: &str) -> Option<&DatabaseSnapshot> {
        self.databases.get(database)?.as_ref()
    }
}

pub async fn snapshot_database(
    connection: &mut Connection,
    looks_for_rows: bool,
) -> Result<Option<DatabaseSnapshot>, DbError> {
    connection.be_patient();
    let snapshot: Result<Option<DatabaseSnapshot>, _> = connection.document(include_str!("snapshot.sql"), &[]).await;
    connection.be_brief();
    let mut snapshot = snapshot?;
    if looks_for_rows
        && let Some(snapshot) = snapshot.as_mut()
        && look_for_rows(connection, snapshot).await.is_err()
    {
        // The check failed, perhaps on a lock, so assume that every table has rows.
        let tables = snapshot.tables.values().map(|table| &table.bare_name);
        snapshot.occupied = tables.chain(snapshot.definitions.iter().map(|view| &view.name)).cloned().collect();
    }
    Ok(snapshot)
}

async fn look_for_rows(connection: &Connection, snapshot: &mut DatabaseSnapshot) -> Result<(), DbError> {
    let mut readable = vec![];
    for row in connection.rows(MAYBE_OCCUPIED, &[]).await? {
        match &row[..] {
            [Some(oid), Some(bare_name), Some(name)] => readable.push((oid.clone(), bare_name.clone(), name.clone())),
            [_, Some(bare_name), None] => drop(snapshot.occupied.insert(bare_name.clone())),
            _ => {}
        }
    }
    for tables in readable.chunks(TABLES_PER_QUERY) {
        let questions: Vec<_> = tables.iter().map(|(.., name)| format!("EXISTS (SELECT FROM {name})")).collect();
        let sql = format!("SELECT to_json(ARRAY[{}])::text", questions.join(", "));
        let answers: Vec<bool> = connection.document(&sql, &[]).await?.unwrap_or_default();
        for ((oid, bare_name, _), _) in tables.iter().zip(answers).filter(|(_, has_rows)| *has_rows) {
            snapshot.occupied.insert(bare_name.clone());
            snapshot.with_rows.extend(oid.parse::<u32>());
        }
    }
    Ok(())
}

impl DatabaseSnapshot {
    /// For each view and each routine but triggers, the tables that it reaches, however indirectly.
    /// All names are bare.
    pub fn reach(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut uses: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
        for definition in self.definitions.iter().filter(|definition| !definition.trigger) {
            uses.entry(&definition.name).or_default().extend(definition.words());
        }
        let tables: BTreeSet<_> = self.tables.values().map(|table| &*table.bare_name).collect();
        let reached = |start: &str| {
            let mut seen = BTreeSet::new();
            let mut queue = vec![start];
            while let Some(name) = queue.pop() {
                queue
                    .extend(uses.get(name).into_iter().flatten().map(String::as_str).filter(|used| seen.insert(*used)));
            }
            seen.intersection(&tables).map(|name| name.to_string()).collect::<BTreeSet<_>>()
        };
        uses.keys().map(|name| (name.to_string(), reached(name))).filter(|(_, tables)| !tables.is_empty()).collect()
    }

    /// The bare names of the tables that triggers insert into.
    pub fn filled_by_triggers(&self) -> BTreeSet<String> {
        self.named_in_triggers(&["into"])
    }

    /// The bare names that follow one of `keywords` in a trigger's routine.
    pub fn named_in_triggers(&self, keywords: &[&str]) -> BTreeSet<String> {
        let triggers = self.definitions.iter().filter(|definition| definition.trigger);
        triggers.flat_map(|trigger| routine::names_after(&trigger.words(), keywords)).collect()
    }
}

impl Definition {
    pub fn words(&self) -> Vec<String> {
        routine::words(&self.source)
    }

    /// The names of the columns that this view or routine may filter on. `selected_on` lists its output columns that
    /// reads filter on.
    pub fn keys(&self, selected_on: &[String]) -> Vec<String> {
        let words = self.words();
        let renamed =
            words.windows(3).filter(|run| run[1] == "as" && selected_on.contains(&run[2])).map(|run| run[0].clone());
        renamed
            .chain(selected_on.iter().cloned())
            .chain(routine::names_after(&words, &["where", "and", "or", "on"]))
            .collect()
    }
}
