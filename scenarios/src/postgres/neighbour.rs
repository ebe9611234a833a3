//! The second client: it finds out whether a table may be crowded, and crowds it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::Site;
use super::census::Census;
use super::database::Database;
use super::ledger::{Entry, transactions};
use super::model::{DatabaseModel, Model};
use super::older_rows::OlderRows;
use super::recipe::Lore;
use super::server::{Cause, Connection, DbError};
use super::sql::{Datum, Flow};
use super::sweep::{Patience, Rows, sweep};
use super::visit::{Memory, Visit};
use super::want::{Want, Wants};
use crate::{Pass, Resource, Scenario, Tests};

/// A pin ends by itself, in case its statement goes on to wait for the pinned rows.
const PIN: &str = "SET LOCAL idle_in_transaction_session_timeout = '5s'";

pub struct Neighbour {
    pub scenario: Scenario,
    pub pass: Arc<Pass>,
    pub site: Arc<Site>,
    rehearsed: Arc<Model>,
    census: Arc<Census>,
    /// By database, the flows that the rehearsal did not show.
    unrehearsed_flows: Mutex<HashMap<String, BTreeSet<Flow>>>,
    pub(super) has_untracked_rows: AtomicBool,
    /// Held for a whole injection, so that they happen one at a time.
    visits: tokio::sync::Mutex<Visits>,
    /// An injection runs to its end even if the statement that waits for it is cancelled.
    tasks: TaskTracker,
}

#[derive(Default)]
struct Visits {
    databases: HashMap<String, Database>,
    older_rows: HashMap<String, OlderRows>,
    memory: Memory,
}

/// A request to crowd one table.
pub struct Order {
    pub database: String,
    /// The table's oid if the test's connection gave one. Otherwise `name` is qualified.
    pub oid: Option<u32>,
    pub name: String,
    pub occasion: Occasion,
    pub want: Want,
    /// What the statement wants of its other tables.
    pub beside: Arc<Wants>,
    pub tests: Tests,
    pub trigger: Arc<str>,
    /// The suite takes advisory locks, and may be using one to keep neighbours out.
    pub heeds_advisory_locks: bool,
}

#[derive(Clone)]
pub enum Occasion {
    Read {
        also_writes: bool,
        /// The first of its shape since the suite last inserted.
        is_first: bool,
    },
    /// An INSERT into these columns or all, which may draw an id for another.
    Insert(Option<Vec<String>>),
    /// A snapshot or a routine, which may or may not go on to read the table.
    Precaution,
    /// A test's first use of a table that earlier runs have filled.
    Backlog,
    /// An INSERT of these values, into these columns or all, that a twin has made first.
    Twin(Vec<String>, Vec<Datum>),
}

impl Neighbour {
    pub fn new(
        scenario: Scenario,
        site: Arc<Site>,
        pass: Arc<Pass>,
        rehearsed: Arc<Model>,
        census: Arc<Census>,
    ) -> Arc<Self> {
        Arc::new(Self {
            scenario,
            pass,
            site,
            rehearsed,
            census,
            unrehearsed_flows: Mutex::default(),
            has_untracked_rows: AtomicBool::new(false),
            visits: Default::default(),
            tasks: TaskTracker::new(),
        })
    }

    /// What the rehearsal showed of a database, if that outlives a run or tests share it.
    pub fn rehearsed(&self, database: &str) -> Option<&DatabaseModel> {
        let model = self.rehearsed.databases.get(database);
        model.filter(|model| self.census.of(database).is_some() || !model.contended.is_empty())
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
            .census
            .of(database)
            .into_iter()
            .flat_map(|census| &census.tables)
            .map(|(name, table)| (name, &table.bare_name));
        let names: BTreeSet<_> =
            rehearsed.chain(at_start).filter(|(_, bare)| *bare == bare_name).map(|(name, _)| name).collect();
        let contended = self.rehearsed(database).and_then(|model| model.contended.get(bare_name));
        if names.is_empty() { contended.into_iter().collect() } else { names }
    }

    /// Takes note of a statement's flows, and returns whether any is news. The rows that are in by then were
    /// not checked against it.
    pub fn learns_of(&self, database: &str, flows: &[Flow]) -> bool {
        let is_at_stake = !flows.is_empty() && !self.site.is_copied(database);
        let Some(model) = self.rehearsed(database).filter(|_| is_at_stake) else { return false };
        let mut is_news = false;
        for flow in flows.iter().filter(|flow| !model.flows.contains(flow)) {
            is_news |= self.unrehearsed_flows.lock().entry(database.into()).or_default().insert(flow.clone());
        }
        is_news
    }

    /// Commits foreign rows or notes why not. Returns false if a lock was in the way.
    pub async fn crowd(self: &Arc<Self>, order: Order) -> bool {
        let this = self.clone();
        let task = self.tasks.spawn(async move {
            let mut visits = this.visits.lock().await;
            let mut name = order.name.clone();
            let Err(error) = this.fill(&mut visits, &order, &mut name).await else { return true };
            let mut journal = this.pass.journal.lock();
            match error.cause {
                Cause::Lost => drop(
                    journal.faults.insert(format!("the neighbour could not go on at {}: {error}", this.site.server.id)),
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
            self.pass.journal.lock().faults.insert(format!("the neighbour crashed: {panic}"));
            true
        })
    }

    /// Locks the foreign rows of these tables against workers, for as long as the result is kept.
    pub async fn pin(&self, database: &str, tables: &[String]) -> Result<Connection, DbError> {
        let connection = self.site.connect(database).await?;
        connection.begin().await?;
        connection.run(PIN).await?;
        for table in tables {
            let is_there = |entry: &&Entry| entry.database == database && entry.table == *table;
            let writers = transactions(self.site.ledger_of(database).lock().entries().iter().filter(is_there));
            if !writers.is_empty() {
                let sql = format!(
                    "SELECT FROM {table} WHERE xmin::text = ANY (string_to_array($1, ' ')) FOR KEY SHARE SKIP LOCKED"
                );
                connection.rows(&sql, &[writers]).await?;
            }
        }
        Ok(connection)
    }

    /// Takes its rows back and disconnects, until the next order.
    pub async fn withdraw(self: &Arc<Self>) {
        let this = self.clone();
        let task = self.tasks.spawn(async move {
            let mut visits = this.visits.lock().await;
            visits.databases.clear();
            for rows in [Rows::InPlace, Rows::InCopies] {
                let mut receipt = sweep(&this.site, rows, Patience::Brief).await.receipt;
                receipt.left_behind.clear();
                this.pass.journal.lock().receipt.merge(receipt);
            }
        });
        let _ = task.await;
    }

    /// The tables of a database that have foreign rows.
    pub fn crowded_tables(&self, database: &str) -> BTreeSet<String> {
        let ledger = self.site.ledger_of(database).lock();
        let there = ledger.entries().iter().filter(|entry| entry.database == database);
        there.map(|entry| entry.table.clone()).collect()
    }

    /// Whether a withdrawal may have missed rows. On a copy, those that triggers add are in no ledger.
    pub fn may_have_rows_in(&self, database: &str) -> bool {
        self.has_untracked_rows.load(Ordering::Relaxed) || !self.crowded_tables(database).is_empty()
    }

    /// Finishes what is under way and disconnects.
    pub async fn leave(&self) {
        self.tasks.close();
        self.tasks.wait().await;
        self.visits.lock().await.databases.clear();
    }

    /// Qualifies `name` as soon as the table is known.
    async fn fill(&self, visits: &mut Visits, order: &Order, name: &mut String) -> Result<(), DbError> {
        let Some(model) = self.rehearsed(&order.database) else { return Ok(()) };
        if visits.databases.get(&order.database).is_none_or(|database| database.connection.is_closed()) {
            let database = Database::open(&self.site, &order.database, self.site.is_copied(&order.database)).await?;
            visits.databases.insert(order.database.clone(), database);
        }
        let Some(database) = visits.databases.get_mut(&order.database) else { return Ok(()) };
        let oid = match order.oid {
            Some(oid) => Some(oid),
            None => database
                .connection
                .value("SELECT to_regclass($1)::oid::text", std::slice::from_ref(name))
                .await?
                .and_then(|oid| oid.parse().ok()),
        };
        let Some(oid) = oid else { return Ok(()) };
        let table = database.table(oid).await?.ok_or_else(|| DbError::refused("the table was not yet committed"))?;
        name.clone_from(&table.name);
        if !table.holds_rows() || !self.pass.is_in_focus(&Resource::table(name)) {
            return Ok(());
        }
        let (at_start, lore) = (self.census.of(&order.database), Lore { model, rules: &self.pass.rules });
        let is_users = !database.is_copy && at_start.is_some_and(|census| census.oid == database.oid);
        if is_users && self.site.routing().redirects() {
            let reason = "its database has no copy, since the rehearsal showed no lasting use of it";
            return Err(DbError::refused(reason));
        }
        let older_rows = at_start.filter(|_| !database.is_copy).map(|census| {
            let known = visits.older_rows.entry(order.database.clone()).or_insert_with(|| OlderRows::of(model, census));
            known.learn(self.unrehearsed_flows.lock().get(&order.database).into_iter().flatten().cloned());
            &*known
        });
        Visit { neighbour: self, order, at_start, lore, database, older_rows, memory: &mut visits.memory }
            .crowd(table)
            .await
    }
}
