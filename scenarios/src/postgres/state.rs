//! One server over a whole check: what lasts from pass to pass.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::Mutex;

use super::client::ledger::Ledger;
use super::client::routed_server::RoutedServer;
use super::client::server::{DbError, Server};
use super::client::snapshot::SnapshotConnection;
use super::model::inserts::LaterRows;
use super::rows::new_rows::NewRows;
use crate::postgres::sql::Analyses;

/// What lasts from pass to pass.
pub struct ServerState {
    routed: RoutedServer,
    /// The suite started it in this run, so all that it holds goes with it, at any moment.
    pub(crate) is_started: bool,
    /// Kept from the end of one pass to the start of the next, since a new backend is slow to read the catalog.
    pub(crate) snapshot_connection: Mutex<Option<SnapshotConnection>>,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    /// The foreign rows in this pass's copies.
    pub(crate) ledger_of_copies: Mutex<Ledger>,
    pub(crate) analyses: Mutex<Analyses>,
    /// By database, the bare names of the tables that the suite has written under a scenario.
    pub(crate) written_since: Mutex<BTreeMap<String, BTreeSet<String>>>,
    /// The statements, without their values, that failed when they were asked in other words.
    pub(crate) not_reissued: Mutex<BTreeSet<String>>,
    pub(crate) later_rows: Mutex<LaterRows>,
    /// By database and table oid, what each table that triggers insert into held when this pass first added such a row.
    pub(crate) new_rows: Mutex<BTreeMap<String, BTreeMap<u32, Option<NewRows>>>>,
}

impl ServerState {
    pub fn new(server: Server, ledger: Arc<Mutex<Ledger>>) -> Arc<Self> {
        Self::of(server, ledger, false)
    }

    pub(crate) fn started(server: Server) -> Arc<Self> {
        Self::of(server, Arc::new(Mutex::new(Ledger::in_memory())), true)
    }

    fn of(server: Server, ledger: Arc<Mutex<Ledger>>, is_started: bool) -> Arc<Self> {
        Arc::new(Self {
            routed: RoutedServer::new(server),
            is_started,
            ledger,
            ledger_of_copies: Mutex::new(Ledger::in_memory()),
            snapshot_connection: Mutex::default(),
            analyses: Mutex::default(),
            written_since: Mutex::default(),
            not_reissued: Mutex::default(),
            later_rows: Mutex::default(),
            new_rows: Mutex::default(),
        })
    }

    /// The names of the columns of each table in a database, by qualified name.
    pub async fn columns(&self, database: &str) -> Result<BTreeMap<String, Vec<String>>, DbError> {
        const COLUMNS: &str = "SELECT json_object_agg(format('%s.%I', relnamespace::regnamespace, relname), \
            ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped))::text \
            FROM pg_class c WHERE relkind IN ('r', 'p')";
        Ok(self.connect(database).await?.document(COLUMNS, &[]).await?.unwrap_or_default())
    }

    /// Whether what is written to the database is thrown away after the pass.
    pub(crate) fn is_copied(&self, database: &str) -> bool {
        self.is_started || self.routing().copies.contains_key(database)
    }

    pub(crate) fn ledger_of(&self, database: &str) -> &Mutex<Ledger> {
        if self.is_copied(database) { &self.ledger_of_copies } else { &self.ledger }
    }

    /// Closes the snapshot connection, which would keep others from dropping or copying the database.
    pub fn disconnect(&self) {
        self.snapshot_connection.lock().take();
    }
}

impl Deref for ServerState {
    type Target = RoutedServer;

    fn deref(&self) -> &RoutedServer {
        &self.routed
    }
}
