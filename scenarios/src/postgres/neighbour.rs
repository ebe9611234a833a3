//! The second client: it finds out whether a table may be crowded, and crowds it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rand_chacha::ChaCha8Rng;
use tokio_util::task::TaskTracker;

use super::Site;
use super::census::{Census, DatabaseCensus};
use super::database::Database;
use super::injection::Injection;
use super::model::{DatabaseModel, Model};
use super::recipe::{Lore, Parent, Recipe, Wish};
use super::server::{Cause, DbError};
use super::sharing::{Evidence, Sharing};
use super::sweep::{Patience, sweep};
use super::table::Table;
use crate::{Injections, Pass, Relevance, Resource, Scenario, Tests};

const MOST_ROWS_PER_PASS: u64 = 100_000;
const DEEPEST_ANCESTRY: usize = 16;
const ANY_ADVISORY_LOCK: &str =
    "SELECT '' FROM pg_locks WHERE locktype = 'advisory' AND granted AND database = $1::oid LIMIT 1";

pub struct Neighbour {
    pub pass: Arc<Pass>,
    site: Arc<Site>,
    rehearsed: Arc<Model>,
    census: Arc<Census>,
    /// Held for a whole injection, so that they happen one at a time.
    visits: tokio::sync::Mutex<Visits>,
    /// An injection runs to its end even if the statement that waits for it is cancelled.
    tasks: TaskTracker,
}

#[derive(Default)]
struct Visits {
    databases: HashMap<String, Database>,
    /// By database and table oid, whether it had rows before any foreign one.
    had_rows: HashMap<(u32, u32), bool>,
    /// How many rows have been made for each purpose.
    made: HashMap<String, u64>,
}

/// A request for one foreign row.
pub struct Order {
    pub database: String,
    /// The table's oid if the test's connection gave one. Otherwise `name` is qualified.
    pub oid: Option<u32>,
    pub name: String,
    pub occasion: Occasion,
    pub tests: Tests,
    pub trigger: Arc<str>,
    /// The suite takes advisory locks, and may be using one to keep neighbours out.
    pub heeds_advisory_locks: bool,
}

#[derive(Clone)]
pub enum Occasion {
    Read {
        wishes: Vec<Wish>,
        also_writes: bool,
    },
    /// An INSERT into these columns, which may draw an id for another.
    Insert(Vec<String>),
    /// A snapshot or a routine, which may or may not go on to read the table.
    Precaution,
}

/// One order being filled.
struct Visit<'a> {
    neighbour: &'a Neighbour,
    order: &'a Order,
    at_start: &'a DatabaseCensus,
    lore: Lore<'a>,
    database: &'a mut Database,
    had_rows: &'a mut HashMap<(u32, u32), bool>,
}

impl Neighbour {
    pub fn new(site: Arc<Site>, pass: Arc<Pass>, rehearsed: Arc<Model>, census: Arc<Census>) -> Arc<Self> {
        Arc::new(Self { pass, site, rehearsed, census, visits: Default::default(), tasks: TaskTracker::new() })
    }

    /// What the rehearsal showed of a database, if that outlives a run.
    pub fn rehearsed(&self, database: &str) -> Option<&DatabaseModel> {
        self.census.of(database).and(self.rehearsed.databases.get(database))
    }

    /// The qualified names of the tables with this bare name that outlive a run.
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
        rehearsed.chain(at_start).filter(|(_, bare)| *bare == bare_name).map(|(name, _)| name).collect()
    }

    /// Commits a foreign row or notes why not. Returns false if a lock was in the way.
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
            error.cause != Cause::Locked
        });
        task.await.unwrap_or_else(|panic| {
            self.pass.journal.lock().faults.insert(format!("the neighbour crashed: {panic}"));
            true
        })
    }

    /// Takes its rows back and disconnects, until the next order.
    pub async fn withdraw(self: &Arc<Self>) {
        let this = self.clone();
        let task = self.tasks.spawn(async move {
            let mut visits = this.visits.lock().await;
            visits.databases.clear();
            let mut receipt = sweep(&this.site.server, &this.site.ledger, Patience::Brief).await;
            receipt.left_behind.clear();
            this.pass.journal.lock().receipt.merge(receipt);
        });
        let _ = task.await;
    }

    /// Finishes what is under way and disconnects.
    pub async fn leave(&self) {
        self.tasks.close();
        self.tasks.wait().await;
        self.visits.lock().await.databases.clear();
    }

    /// Qualifies `name` as soon as the table is known.
    async fn fill(&self, visits: &mut Visits, order: &Order, name: &mut String) -> Result<(), DbError> {
        let (Some(at_start), Some(model)) = (self.census.of(&order.database), self.rehearsed(&order.database)) else {
            return Ok(());
        };
        if visits.databases.get(&order.database).is_none_or(|database| database.connection.is_closed()) {
            visits.databases.insert(order.database.clone(), Database::open(&self.site.server, &order.database).await?);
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
        let resource = Resource::table(name);
        let draws_id = |given: &[String]| {
            !given.is_empty() && table.columns.iter().any(|column| column.serial && !given.contains(&column.name))
        };
        if !table.holds_rows()
            || !self.pass.is_in_focus(&resource)
            || matches!(&order.occasion, Occasion::Insert(given) if !draws_id(given))
        {
            return Ok(());
        }

        let lore = Lore { model, rules: &self.pass.rules };
        let mut visit = Visit { neighbour: self, order, at_start, lore, database, had_rows: &mut visits.had_rows };
        if let Sharing::Spared(reason) | Sharing::Private(reason) = visit.sharing(&table).await? {
            self.pass.journal.lock().spare(resource, reason);
            return Ok(());
        }
        visit.check_way_is_clear().await?;

        let (wishes, relevance) = match &order.occasion {
            Occasion::Read { wishes, .. } if lore.is_keyed(&table, wishes) => (&[][..], Relevance::Keyed),
            Occasion::Read { wishes, also_writes: true } => (&wishes[..], Relevance::UnkeyedWrite),
            Occasion::Read { wishes, .. } => (&wishes[..], Relevance::UnkeyedRead),
            Occasion::Insert(_) | Occasion::Precaution => (&[][..], Relevance::Keyed),
        };
        let purpose = format!("{name} {:?}", order.tests);
        let made = visits.made.entry(purpose.clone()).or_default();
        *made += 1;
        let mut rng = self.pass.rng(&format!("{purpose} {made}"));
        let recipe = visit.recipe(table, wishes, &mut vec![], &mut rng).await?;
        let committed = Injection { database: visit.database, ledger: &self.site.ledger, lore, recipe: &recipe }
            .commit(&mut rng)
            .await;
        // The schema may have changed past the proxy.
        let receipt = committed.inspect_err(|error| {
            if error.cause == Cause::Refused {
                visit.database.forget_catalog();
            }
        })?;

        let mut journal = self.pass.journal.lock();
        journal.receipt.merge(receipt);
        let scope_by = lore.roles(&recipe.table).scoping_column().map(String::from);
        journal.injected(
            &order.tests,
            resource,
            Injections { scope_by, ..Injections::one(Scenario::Writer, &order.trigger, relevance) },
        );
        Ok(())
    }
}

impl Visit<'_> {
    /// Never `SharedIfEmpty`.
    async fn sharing(&mut self, table: &Table) -> Result<Sharing, DbError> {
        let rules = self.lore.rules;
        if rules.claim(&Resource::table(&table.name), &self.order.tests).is_some() {
            return Ok(Sharing::Spared("it is claimed"));
        }
        let sharing = match rules.is_shared(&table.name) {
            Some(false) => Sharing::Spared("cotenant.toml says that it is not shared"),
            Some(true) if !table.temporary => Sharing::Shared,
            _ if self.database.oid != self.at_start.oid => Sharing::Private("this run created its database"),
            _ => {
                let mut written_since = self.neighbour.site.written_since.lock();
                let written_since = written_since.entry(self.order.database.clone()).or_default();
                Evidence { at_start: self.at_start, rehearsed: self.lore.model, written_since }.sharing(table)
            }
        };
        if sharing != Sharing::SharedIfEmpty {
            return Ok(sharing);
        }
        let key = (self.database.oid, table.oid);
        let has_rows = match self.had_rows.get(&key) {
            Some(known) => *known,
            None => {
                self.database.connection.value(&format!("SELECT '' FROM {} LIMIT 1", table.name), &[]).await?.is_some()
            }
        };
        self.had_rows.insert(key, has_rows);
        Ok(if has_rows {
            Sharing::Spared("it is reference data: it has rows, and nobody writes it")
        } else {
            Sharing::Shared
        })
    }

    async fn check_way_is_clear(&self) -> Result<(), DbError> {
        if self.neighbour.pass.journal.lock().receipt.inserted >= MOST_ROWS_PER_PASS {
            return Err(DbError::refused(format!(
                "the pass had reached its limit of {MOST_ROWS_PER_PASS} foreign rows"
            )));
        }
        if self.order.heeds_advisory_locks
            && self.database.connection.value(ANY_ADVISORY_LOCK, &[self.database.oid.to_string()]).await?.is_some()
        {
            return Err(DbError::refused("a test held an advisory lock, which a neighbour would respect"));
        }
        Ok(())
    }

    /// `descendants` are the tables whose recipes are waiting for this one.
    async fn recipe(
        &mut self,
        table: Arc<Table>,
        wishes: &[Wish],
        descendants: &mut Vec<u32>,
        rng: &mut ChaCha8Rng,
    ) -> Result<Recipe, DbError> {
        if !table.permitted {
            return Err(DbError::refused(format!("the neighbour needs INSERT, SELECT and DELETE on {}", table.name)));
        }
        let mut recipe = Recipe::gather(self.database, self.lore, table.clone(), wishes, rng).await;
        descendants.push(table.oid);
        for key in &table.parents {
            let is_optional =
                key.columns.iter().any(|(name, _)| table.column(name).is_some_and(|column| column.nullable));
            let is_circular = descendants.contains(&key.parent) || descendants.len() > DEEPEST_ANCESTRY;
            let parent = match self.database.table(key.parent).await? {
                _ if recipe.omits(key) || (is_circular && is_optional) => Parent::None,
                Some(parent) if !is_circular => match self.sharing(&parent).await? {
                    Sharing::Spared(_) => recipe.existing_parent(self.database, self.lore, key, &parent).await?,
                    Sharing::Private(_) if is_optional => Parent::None,
                    Sharing::Private(_) => {
                        return Err(DbError::refused(format!("it needs a row of {}, which is private", parent.name)));
                    }
                    _ => Parent::Own(Box::pin(self.recipe(parent, &[], descendants, rng)).await?),
                },
                _ => return Err(DbError::refused("its required foreign keys form a cycle")),
            };
            recipe.parents.push(parent);
        }
        descendants.pop();
        Ok(recipe)
    }
}
