//! The neighbour: a second client, which decides whether a table may get foreign rows, and inserts them.

mod effect;
mod faithful;
mod parents;
mod planner;
mod possible;
mod transaction;
mod twin_objects;
pub(crate) mod twin_rows;

pub(super) use planner::heed_advisory_locks;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::TenancyRun;
use crate::postgres::ServerState;
use crate::postgres::cleanup::older_rows::OlderRows;
use crate::postgres::cleanup::sweep::{Patience, Rows, sweep};
use crate::postgres::client::ledger::{Entry, transactions};
use crate::postgres::client::server::{Cause, Connection, DbError};
use crate::postgres::client::snapshot::CatalogSnapshot;
use crate::postgres::guard::Guard;
use crate::postgres::model::filter::{ReadFilter, ReadFilters};
use crate::postgres::model::{DatabaseModel, Model};
use crate::postgres::rows::database::Database;
use crate::postgres::rows::plan::Knowledge;
use crate::postgres::sql::{Datum, Flow};
use crate::run::tracker::names;
use crate::run::{Faults, Resource, ScenarioId, Tests};
use planner::{Memory, Planner};
pub use twin_rows::TwinWrite;

/// Makes a pin time out, in case the test's statement goes on to wait for the pinned rows.
const PIN: &str = "SET LOCAL idle_in_transaction_session_timeout = '5s'";

pub struct Neighbour {
    pub scenario: ScenarioId,
    pub run: Arc<TenancyRun>,
    pub state: Arc<ServerState>,
    pub guard: Arc<Guard>,
    rehearsed: Arc<Model>,
    /// It stands in for a rehearsal under `--crowd`, and knows only the names of the tables.
    on_demand: Option<DatabaseModel>,
    began: Instant,
    snapshot: Arc<CatalogSnapshot>,
    /// By database, the flows that the rehearsal did not show.
    unrehearsed_flows: Mutex<HashMap<String, BTreeSet<Flow>>>,
    pub(crate) has_untracked_rows: AtomicBool,
    /// The roles and databases that a twin has created, each with its oid.
    twins_objects: Mutex<Vec<(Resource, String)>>,
    /// Held for a whole injection, so that they happen one at a time.
    connections: tokio::sync::Mutex<Connections>,
    /// An injection runs to its end even if the statement that waits for it is cancelled.
    tasks: TaskTracker,
}

#[derive(Default)]
struct Connections {
    databases: HashMap<String, Database>,
    older_rows: HashMap<String, OlderRows>,
    memory: Memory,
}

/// A request to add foreign rows to one table.
pub struct InjectRequest {
    pub database: String,
    /// The table's oid if the test's connection gave one. Otherwise `name` is qualified.
    pub oid: Option<u32>,
    pub name: String,
    pub cause: Trigger,
    pub filter: ReadFilter,
    /// The statement's filters on its other tables.
    pub beside: Arc<ReadFilters>,
    pub tests: Tests,
    pub trigger: Arc<str>,
    /// The suite takes advisory locks, and may be using one to keep neighbours out.
    pub heeds_advisory_locks: bool,
    /// The statement only takes the snapshot in which later ones will read.
    pub is_for_a_snapshot: bool,
}

#[derive(Clone)]
pub enum Trigger {
    Read {
        also_writes: bool,
        /// The first of its shape since the suite last inserted.
        is_first: bool,
    },
    /// An INSERT that gives values for these columns, or with `None`, for all. It may draw an id for a column that it
    /// leaves out.
    Insert(Option<Vec<String>>),
    /// A snapshot or a routine, which may or may not go on to read the table.
    Precaution,
    /// A test's first use of a table that earlier runs have filled.
    Backlog,
    /// An INSERT whose keys a twin takes first: its columns (empty for all of them) and its values.
    Twin(Vec<String>, Vec<Datum>),
    /// A statement on a table that a twin changes first.
    TwinWrite(TwinWrite),
}

impl Neighbour {
    pub fn new(scenario: ScenarioId, run: &Arc<TenancyRun>, guard: Arc<Guard>) -> Arc<Self> {
        let Guard { state, rehearsed, snapshot, .. } = &*guard;
        let model_of = |faults: &Faults| DatabaseModel {
            contended: faults.crowded_tables().map(String::from).collect(),
            ..DatabaseModel::default()
        };
        Arc::new(Self {
            on_demand: run.faults().map(model_of),
            began: Instant::now(),
            scenario,
            run: run.clone(),
            state: state.clone(),
            rehearsed: rehearsed.clone(),
            snapshot: snapshot.clone(),
            guard,
            unrehearsed_flows: Mutex::default(),
            has_untracked_rows: AtomicBool::new(false),
            twins_objects: Mutex::default(),
            connections: Default::default(),
            tasks: TaskTracker::new(),
        })
    }

    /// What the rehearsal showed of a database, if that outlives a run or tests share it.
    pub(crate) fn rehearsed(&self, database: &str) -> Option<&DatabaseModel> {
        let model = self.rehearsed.databases.get(database);
        let is_there = self.state.is_started || self.snapshot.of(database).is_some();
        let model = model.filter(|model| is_there || !model.contended.is_empty());
        // It takes a rehearsal to keep older rows safe.
        let is_new =
            || !self.snapshot.databases.contains_key(database) && self.state.routing().created.contains(database);
        let has_no_older_rows = || self.state.is_copied(database) || is_new();
        model.or(self.on_demand.as_ref().filter(|_| has_no_older_rows()))
    }

    /// The qualified names of the tables with this bare name that outlive a run. A table that
    /// does not, but that tests use at the same time, is known only by its bare name.
    pub fn standing(&self, database: &str, bare_name: &str) -> BTreeSet<&String> {
        let rehearsed = self
            .rehearsed(database)
            .into_iter()
            .flat_map(|model| &model.standing)
            .map(|(name, table)| (name, &table.bare_name));
        let at_start = self
            .snapshot
            .of(database)
            .into_iter()
            .flat_map(|snapshot| &snapshot.tables)
            .map(|(name, table)| (name, &table.bare_name));
        let names: BTreeSet<_> =
            rehearsed.chain(at_start).filter(|(_, bare)| *bare == bare_name).map(|(name, _)| name).collect();
        let contended = self.rehearsed(database).and_then(|model| {
            model.contended.get(bare_name).or_else(|| self.on_demand.as_ref()?.contended.get(bare_name))
        });
        if names.is_empty() { contended.into_iter().collect() } else { names }
    }

    /// Records a statement's flows, and returns whether any is new. The foreign rows that are already in the database
    /// were not checked against a new flow.
    pub fn record_new_flows(&self, database: &str, flows: &[Flow]) -> bool {
        if flows.is_empty() || self.state.is_copied(database) {
            return false;
        }
        let Some(model) = self.rehearsed(database) else { return false };
        let mut is_new = false;
        for flow in flows.iter().filter(|flow| !model.flows.contains(flow)) {
            is_new |= self.unrehearsed_flows.lock().entry(database.into()).or_default().insert(flow.clone());
        }
        is_new
    }

    /// Commits foreign rows or notes why not. Returns false if a lock was in the way.
    pub async fn inject(self: &Arc<Self>, request: InjectRequest) -> bool {
        let this = self.clone();
        let task = self.tasks.spawn(async move {
            let mut connections = this.connections.lock().await;
            let mut name = request.name.clone();
            let Err(error) = this.fill(&mut connections, &request, &mut name).await else { return true };
            let mut journal = this.run.journal.lock();
            // A lock would keep a real neighbour out too, so the read has had its fair trial.
            if matches!(request.cause, Trigger::Read { .. }) && !matches!(error.cause, Cause::Locked) {
                for test in names(&request.tests) {
                    this.run.record.lock().unserved.entry(test.into()).or_default().insert(Resource::table(&name));
                }
            }
            match error.cause {
                Cause::Lost if this.state.is_started => {}
                Cause::Lost => drop(
                    journal
                        .faults
                        .insert(format!("the neighbour could not go on at {}: {error}", this.state.server.id)),
                ),
                Cause::Locked => {
                    journal.skipped(Resource::table(&name), "a test held a lock that keeps neighbours out".into())
                }
                Cause::BadValue => {
                    journal.skipped(Resource::table(&name), format!("no valid row could be made: {error}"))
                }
                _ => journal.skipped(Resource::table(&name), error.to_string()),
            }
            !matches!(error.cause, Cause::Locked | Cause::Busy)
        });
        task.await.unwrap_or_else(|panic| {
            self.run.journal.lock().faults.insert(format!("the neighbour crashed: {panic}"));
            true
        })
    }

    /// Locks the foreign rows of these tables against workers, for as long as the result is kept.
    pub async fn pin(&self, database: &str, tables: &[String]) -> Result<Connection, DbError> {
        let connection = self.state.connect(database).await?;
        connection.begin().await?;
        connection.run(PIN).await?;
        for table in tables {
            let is_there = |entry: &&Entry| entry.database == database && entry.table == *table;
            let writers = transactions(self.state.ledger_of(database).lock().entries().iter().filter(is_there));
            if !writers.is_empty() {
                let sql = format!(
                    "SELECT FROM {table} WHERE xmin::text = ANY (string_to_array($1, ' ')) FOR KEY SHARE SKIP LOCKED"
                );
                connection.rows(&sql, &[writers]).await?;
            }
        }
        Ok(connection)
    }

    /// Deletes the foreign rows and disconnects, until the next request.
    pub async fn withdraw(self: &Arc<Self>) {
        let this = self.clone();
        let task = self.tasks.spawn(async move {
            let mut connections = this.connections.lock().await;
            connections.databases.clear();
            for rows in [Rows::InPlace, Rows::InCopies] {
                let mut cleanup = sweep(&this.state, rows, Patience::Brief).await.cleanup;
                cleanup.left_behind.clear();
                this.run.journal.lock().foreign_rows.merge(cleanup);
            }
        });
        let _ = task.await;
    }

    /// The tables of a database that have foreign rows.
    pub fn tables_with_foreign_rows(&self, database: &str) -> BTreeSet<String> {
        let ledger = self.state.ledger_of(database).lock();
        let there = ledger.entries().iter().filter(|entry| entry.database == database);
        there.map(|entry| entry.table.clone()).collect()
    }

    /// Whether a withdrawal may have missed rows. On a copy, those that triggers add are in no ledger.
    pub fn may_have_rows_in(&self, database: &str) -> bool {
        self.has_untracked_rows.load(Ordering::Relaxed) || !self.tables_with_foreign_rows(database).is_empty()
    }

    /// Disconnects soon, until the next request.
    pub fn hang_up(self: &Arc<Self>) {
        let this = self.clone();
        self.tasks.spawn(async move { this.connections.lock().await.databases.clear() });
    }

    /// Finishes what is under way and disconnects.
    pub async fn leave(&self) {
        self.tasks.close();
        self.tasks.wait().await;
        self.connections.lock().await.databases.clear();
    }

    /// Serves one request. `name` becomes the table's qualified name as soon as that is known, for the caller's report
    /// of an error.
    async fn fill(
        &self,
        connections: &mut Connections,
        request: &InjectRequest,
        name: &mut String,
    ) -> Result<(), DbError> {
        let Some(model) = self.rehearsed(&request.database) else { return Ok(()) };
        if connections.databases.get(&request.database).is_none_or(|database| database.connection.is_closed()) {
            let database =
                Database::open(&self.state, &request.database, self.state.is_copied(&request.database)).await?;
            connections.databases.insert(request.database.clone(), database);
        }
        let Some(database) = connections.databases.get_mut(&request.database) else { return Ok(()) };
        let oid = match request.oid {
            Some(oid) => Some(oid),
            None => database
                .connection
                .value("SELECT to_regclass($1)::oid::text", std::slice::from_ref(name))
                .await?
                .and_then(|oid| oid.parse().ok()),
        };
        let Some(oid) = oid else { return Ok(()) };
        let Some(table) = database.table(oid).await? else {
            // It is not the rehearsal's table of that name, and its schema is not known.
            name.drain(..name.rfind('.').map_or(0, |dot| dot + 1));
            return Err(DbError::refused("the table was not yet committed"));
        };
        name.clone_from(&table.name);
        // Tests that were seen to use it at once share it today, whatever its schema is called.
        let is_wanted =
            if model.contended.contains(&table.bare_name) { TenancyRun::is_aimed_at } else { TenancyRun::may_crowd };
        if !table.holds_rows() || !is_wanted(&self.run, &Resource::table(name), &request.tests) {
            return Ok(());
        }
        let at_start = self.snapshot.of(&request.database);
        let mut occupied = at_start.filter(|_| !database.is_copy).into_iter().flat_map(|it| &it.occupied);
        let shares_constants = !occupied.any(|table| model.usage.get(table).is_some_and(|it| it.written || it.updated));
        if !shares_constants && model.knows_tests() {
            let note =
                "In place, beside older rows that the suite writes, foreign rows share only the values of categories.";
            self.run.journal.lock().note(note.into());
        }
        let knowledge = Knowledge { model, rules: &self.run.rules, shares_constants };
        let is_users = !database.is_copy && at_start.is_some_and(|snapshot| snapshot.oid == database.oid);
        if is_users && self.state.routing().redirects() {
            let reason = "its database has no copy, since the rehearsal showed no lasting use of it";
            return Err(DbError::refused(reason));
        }
        let older_rows = at_start.filter(|_| !database.is_copy).map(|snapshot| {
            let known = connections
                .older_rows
                .entry(request.database.clone())
                .or_insert_with(|| OlderRows::of(model, snapshot));
            known.learn(self.unrehearsed_flows.lock().get(&request.database).into_iter().flatten().cloned());
            &*known
        });
        let memory = &mut connections.memory;
        let mut planner = Planner {
            neighbour: self,
            request,
            at_start,
            knowledge,
            database,
            older_rows,
            memory,
            transaction: &[],
            turn: 0,
        };
        match &request.cause {
            Trigger::TwinWrite(write) => planner.write_as_twin(&table, write).await,
            _ => planner.inject(table).await,
        }
    }
}
