//! Plans one injection: whether this table gets foreign rows, how many, and their values.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::transaction::RowTransaction;
use super::{InjectRequest, Neighbour, Trigger};
use crate::heuristics::test_names::is_made_from;
use crate::postgres::cleanup::older_rows::OlderRows;
use crate::postgres::client::ledger::transactions;
use crate::postgres::client::server::{Cause, Connection, DbError};
use crate::postgres::client::snapshot::DatabaseSnapshot;
use crate::postgres::client::table::Table;
use crate::postgres::model::filter::{LARGEST_PAGE, ReadFilter, ReadFilters};
use crate::postgres::model::repertoire::Key;
use crate::postgres::model::sharing::{Evidence, Sharing};
use crate::postgres::model::{Template, fingerprint};
use crate::postgres::rows::database::Database;
use crate::postgres::rows::insert::FreshColumns;
use crate::postgres::rows::new_rows::NewRows;
use crate::postgres::rows::plan::{Knowledge, RowPlan};
use crate::postgres::sql::{Datum, Operator, Sort};
use crate::run::hold::{AtLimit, Hold, Reason};
use crate::run::trace::{TraceEvent, TraceEventKind};
use crate::run::{Injection, Relevance, Resource};
use crate::tenancy::Experiment;

const MOST_ROWS_PER_PASS: u64 = 100_000;
/// A page is a batch of rows that fills a LIMIT. Pages stop well short of the pass's limit, so that later tests still
/// get their single rows.
const MOST_PAGE_ROWS_PER_PASS: u64 = 50_000;
const MOST_ROWS_PUT_BACK: usize = 8;
const PAGES_PER_TEST_AND_TABLE: u32 = 3;

/// What the planner remembers from one injection to the next.
#[derive(Default)]
pub struct Memory {
    /// By database and table oid, whether it had rows before any foreign one.
    had_rows: HashMap<(u32, u32), bool>,
    /// By database and table oid, the tables that have been given their backlog.
    backlogs: HashSet<(u32, u32)>,
    /// By database and table oid, the tables where a trial deletion of a foreign row has worked.
    removable: HashSet<(u32, u32)>,
    /// By table, how many foreign rows it has had.
    added: HashMap<String, u64>,
    /// By table and test.
    tallies: HashMap<String, Tally>,
    /// By table oid, the keys whose row was found to be older than the run.
    pub older_keys: HashSet<(u32, Key)>,
    /// By table oid and column.
    pub real_values_used: HashMap<(u32, String), usize>,
}

#[derive(Default)]
struct Tally {
    injections: usize,
    pages: u32,
    has_preceded_inserts: bool,
}

pub struct Planner<'a> {
    pub neighbour: &'a Neighbour,
    pub request: &'a InjectRequest,
    /// `None` if the database did not exist when the pass began.
    pub at_start: Option<&'a DatabaseSnapshot>,
    pub knowledge: Knowledge<'a>,
    pub database: &'a mut Database,
    /// `None` where no row is older than the run.
    pub older_rows: Option<&'a OlderRows>,
    pub memory: &'a mut Memory,
    /// The rows of the transaction that is being replayed, by bare table name. Empty if none is.
    pub transaction: &'a [(String, Template)],
    /// How many injections into this table the test has had.
    pub turn: usize,
}

/// How many rows to add, and for which read.
struct RowQuota<'a> {
    filter: Option<&'a ReadFilter>,
    rows: u32,
    relevance: Relevance,
    constants: BTreeMap<String, String>,
}

impl<'a> Planner<'a> {
    pub async fn inject(&mut self, table: Arc<Table>) -> Result<(), DbError> {
        let run = &self.neighbour.run;
        let request = self.request;
        let resource = Resource::table(&table.name);
        let purpose = format!("{} {:?}", table.name, request.tests);
        let Some(mut quota) = self.quota(&table, &purpose).await? else { return Ok(()) };
        if let Some(rate) = run.rate_of(&resource) {
            let added = self.memory.added.get(&table.name).copied().unwrap_or(0);
            let Ok(due @ 1..) = rate.due(self.neighbour.began.elapsed(), added).try_into() else { return Ok(()) };
            quota.rows = due;
        }
        if let Sharing::Spared(reason) | Sharing::Private(reason) = self.sharing(&table).await? {
            run.journal.lock().spare(resource, reason);
            return Ok(());
        }
        self.check_may_inject().await?;
        if let Some(older_rows) = self.older_rows {
            older_rows.check(self.database, self.knowledge, &table, &FreshColumns::new()).await?;
        }
        let since = Instant::now();

        let tally = self.memory.tallies.entry(purpose.clone()).or_default();
        tally.injections += 1;
        let nth = tally.injections;
        let mut rng = run.rng(&format!("{purpose} {nth}"));
        self.turn = nth - 1;
        let plan = self.plan_for_request(&table, &quota).await?;
        let guard = &self.neighbour.guard;
        if plan.tables().iter().flat_map(|it| &it.family).any(|name| guard.lets_travel(&request.database, name)) {
            return Err(DbError::refused("its rows could go on to another server, by a foreign table or dblink"));
        }
        if self.is_faithful() && self.is_half_a_transaction(&plan).await? {
            run.record.lock().neighbour_log.has_real_rows = true;
            return Ok(());
        }
        let mut rows = self.rows_within_limits(&table, quota.rows, &purpose);
        if self.database.is_copy && run.hides_rows(&request.tests) {
            // The earlier rows have been taken out, and a test that compares two reads must still see the table grow.
            rows = rows.max(nth.min(MOST_ROWS_PUT_BACK) as u32);
        }
        let is_varied = plan.all().iter().any(|plan| !plan.real.is_empty() || !plan.siblings.is_empty());
        match &run.request.experiment {
            Experiment::Placebo(log) => {
                Hold::begin(run, Reason::Delay, log.hold(&resource, &request.tests, nth), AtLimit).wait().await;
                return Ok(());
            }
            Experiment::SameRows(log) if !log.has_write(&resource, &request.tests, nth) => return Ok(()),
            Experiment::SameRows(_) => rows = 1,
            Experiment::Faithful { .. } if is_varied && rows > 1 => {
                run.record.lock().neighbour_log.is_short = true;
                rows = 1;
            }
            _ => {}
        }

        let writing = Instant::now();
        let committed = RowTransaction {
            database: &mut *self.database,
            ledger: self.neighbour.state.ledger_of(&request.database),
            knowledge: self.knowledge,
            plan: &plan,
            older_rows: self.older_rows,
            removable: &mut self.memory.removable,
        }
        .commit(rows, &mut rng)
        .await;
        // A wait for a lock holds the test up as much as a write does.
        let has_held = committed.is_ok() || !is_varied;
        run.record.lock().neighbour_log.add_write(&resource, &request.tests, has_held.then(|| writing.elapsed()));
        let injected = match committed {
            Ok(injected) => injected,
            // The real values have run out, or in place they would be unsafe.
            Err(error) if is_varied && matches!(error.cause, Cause::BadValue | Cause::Refused) => {
                run.record.lock().neighbour_log.is_short = true;
                return Ok(());
            }
            Err(error) => {
                // The schema may have been changed by a client that bypasses the proxy.
                if error.cause == Cause::Refused {
                    self.database.forget_catalog();
                }
                return Err(error);
            }
        };
        *self.memory.added.entry(table.name.clone()).or_default() += u64::from(injected.rows);
        if self.database.is_copy {
            self.neighbour.has_untracked_rows.fetch_or(plan.reacts(), Ordering::Relaxed);
        }
        for oid in injected.feeds {
            self.note_earlier_rows(oid).await;
        }

        let one = self.injection(&plan, (quota.relevance, quota.filter.is_some()), &injected.latest);
        let mut journal = run.journal.lock();
        let what =
            format!("{} foreign row{} into {}", injected.rows, if injected.rows == 1 { "" } else { "s" }, table.name);
        journal.trace.add(TraceEvent::new(TraceEventKind::Injection, &request.tests, None, what.into(), since));
        journal.foreign_rows.merge(injected.cleanup);
        let mut record = run.record.lock();
        record.may_have_copied_rows |= injected.may_be_copied;
        record.guessed(injected.guesses);
        record.neighbour_log.has_real_rows |= injected.has_real_values || !plan.siblings.is_empty();
        journal.add_injection(&request.tests, resource, Injection { count: injected.rows.into(), ..one });
        Ok(())
    }

    async fn plan_for_request(&mut self, table: &Arc<Table>, quota: &RowQuota<'_>) -> Result<RowPlan, DbError> {
        let (no_filter, no_filters) = (ReadFilter::default(), ReadFilters::new());
        let request = self.request;
        let (filter, beside) = quota.filter.map_or((&no_filter, &no_filters), |filter| (filter, &request.beside));
        let template = self.template_for(table);
        if self.is_faithful()
            && let Some(rows) =
                template.and_then(|template| self.knowledge.model.transactions.get(template.transaction?))
        {
            self.transaction = rows;
        }
        let mut plan = self.plan(table.clone(), template, filter, beside, &mut vec![]).await?;
        plan.constants.clone_from(&quota.constants);
        if let Some(template) = template {
            plan.siblings = self.siblings(&plan, template).await?;
        }
        Ok(plan)
    }

    /// Records which rows a table has now, so that those that triggers add later can be recognised. If that fails, the
    /// added rows are left behind and reported.
    async fn note_earlier_rows(&mut self, oid: u32) {
        let noted = &self.neighbour.state.new_rows;
        let database = &self.request.database;
        if noted.lock().get(database).is_some_and(|tables| tables.contains_key(&oid)) {
            return;
        }
        let new_rows = match self.database.table(oid).await {
            Ok(Some(table)) => NewRows::from_now(self.database, &table).await.ok().flatten(),
            _ => None,
        };
        noted.lock().entry(database.clone()).or_default().insert(oid, new_rows);
    }

    async fn quota(&mut self, table: &Table, purpose: &str) -> Result<Option<RowQuota<'a>>, DbError> {
        let InjectRequest { filter, cause, tests, .. } = self.request;
        let one = RowQuota { filter: None, rows: 1, relevance: Relevance::Keyed, constants: BTreeMap::new() };
        // If a read sorts by a serial column, or not at all, a foreign row comes first only if it was inserted before
        // the test's rows.
        let is_by_age = |key: &Sort| !key.descending && table.column(&key.column).is_some_and(|column| column.serial);
        Ok(match cause {
            Trigger::Insert(given) => {
                let roles = self.knowledge.roles(table);
                let later = self
                    .knowledge
                    .model
                    .filters_of(tests)
                    .filter(|(name, _)| **name == table.bare_name)
                    .flat_map(|(_, filters)| filters);
                let page = later
                    .filter(|filter| {
                        filter.page > 0
                            && !roles.is_keyed(filter)
                            && (filter.sort.is_empty() || filter.sort.iter().any(is_by_age))
                    })
                    .max_by_key(|filter| filter.page);
                let tally = self.memory.tallies.entry(purpose.into()).or_default();
                let page = if tally.has_preceded_inserts { None } else { page };
                tally.has_preceded_inserts |= page.is_some();
                let draws_id =
                    given.iter().any(|given| table.columns.iter().any(|it| it.serial && !given.contains(&it.name)));
                match page {
                    Some(filter) => Some(RowQuota { filter: Some(filter), rows: filter.page, ..one }),
                    None => draws_id.then_some(one),
                }
            }
            Trigger::Twin(columns, values) => {
                let constants = self.constants(table, columns, values).await;
                (!constants.is_empty()).then_some(RowQuota { constants, relevance: Relevance::UnkeyedWrite, ..one })
            }
            Trigger::Backlog => {
                let rows = if self.memory.backlogs.insert((self.database.oid, table.oid)) { LARGEST_PAGE } else { 1 };
                Some(RowQuota {
                    filter: (!self.is_keyed(table).await?).then_some(filter),
                    rows,
                    relevance: Relevance::UnkeyedRead,
                    ..one
                })
            }
            Trigger::TwinWrite(_) => None,
            _ if self.is_keyed(table).await? => Some(one),
            Trigger::Precaution => Some(RowQuota { filter: Some(filter), ..one }),
            Trigger::Read { also_writes, is_first } => Some(RowQuota {
                filter: Some(filter),
                rows: if *is_first && filter.sort.first().is_some_and(|key| !is_by_age(key)) {
                    filter.page.max(1)
                } else {
                    1
                },
                relevance: if *also_writes { Relevance::UnkeyedWrite } else { Relevance::UnkeyedRead },
                ..one
            }),
        })
    }

    /// The keys in an INSERT that the rehearsal committed with the same values, as any other run would.
    async fn constants(&mut self, table: &Table, columns: &[String], values: &[Datum]) -> BTreeMap<String, String> {
        let roles = self.knowledge.roles(table);
        let mut constants = BTreeMap::new();
        for (at, value) in values
            .iter()
            .enumerate()
            .filter(|(at, value)| roles.usage.committed.contains(&fingerprint(columns, *at, value)))
        {
            let Some(column) = columns.get(at).map_or(table.columns.get(at), |name| table.column(name)) else {
                continue;
            };
            let is_key =
                roles.is_tested(column) || table.uniques.iter().any(|unique| unique.columns.contains(&column.name));
            let is_own = !roles.is_category(column) && !table.is_foreign_key(&column.name);
            let is_named_after_test = value.as_text().is_some_and(|text| is_made_from(text, &self.request.tests));
            if is_key && is_own && !is_named_after_test && !matches!(value, Datum::Now | Datum::FromNow { .. }) {
                constants.extend(self.database.text_of(value, column).await.map(|text| (column.name.clone(), text)));
            }
        }
        constants
    }

    /// Returns `rows` if the limits allow that many, and otherwise 1: part of a page would push no row out of a LIMIT.
    fn rows_within_limits(&mut self, table: &Table, rows: u32, purpose: &str) -> u32 {
        let pages = &mut self.memory.tallies.entry(purpose.into()).or_default().pages;
        let mut journal = self.neighbour.run.journal.lock();
        if rows > 1 && self.older_rows.is_some_and(|older| older.are_in(table)) {
            journal.note(format!(
                "{} got single foreign rows and no pages of them, which in place could push its older rows out.",
                table.name
            ));
        } else if self.neighbour.run.rate_of(&Resource::table(&table.name)).is_some() {
            return rows;
        } else if rows > LARGEST_PAGE {
            journal.note(format!("A LIMIT over {LARGEST_PAGE} was not filled."));
        } else if rows > 1 && journal.foreign_rows.inserted >= MOST_PAGE_ROWS_PER_PASS {
            journal
                .note(format!("LIMITs were no longer filled once a pass had {MOST_PAGE_ROWS_PER_PASS} foreign rows."));
        } else if rows > 1 && *pages < PAGES_PER_TEST_AND_TABLE {
            *pages += 1;
            return rows;
        }
        1
    }

    /// Whether the read selects by an identity, in this table or in one that it is joined to.
    async fn is_keyed(&mut self, table: &Table) -> Result<bool, DbError> {
        let joins = |filter: &ReadFilter| filter.predicates.iter().any(|predicate| predicate.test == Operator::Joins);
        let mut is_keyed = self.knowledge.roles(table).is_keyed(&self.request.filter);
        for (name, filter) in
            self.request.beside.iter().filter(|(name, filter)| **name != table.bare_name && joins(filter))
        {
            if !is_keyed
                && joins(&self.request.filter)
                && let Some(other) = self.database.table_named(name, table).await?
            {
                is_keyed = self.knowledge.roles(&other).is_keyed(filter);
            }
        }
        Ok(is_keyed)
    }

    /// Whether the table is shared. It never returns `SharedIfEmpty`, which it resolves by checking for rows.
    pub async fn sharing(&mut self, table: &Table) -> Result<Sharing, DbError> {
        let rules = self.knowledge.rules;
        if rules.claim(&Resource::table(&table.name), &self.request.tests).is_some() {
            return Ok(Sharing::Spared("it is claimed"));
        }
        if let Some(reason) = self.neighbour.run.why_left_alone(&Resource::table(&table.name), &self.request.tests) {
            return Ok(Sharing::Private(reason));
        }
        let is_named = self.neighbour.run.is_crowded_on_demand(&Resource::table(&table.name));
        let sharing = match is_named.then_some(true).or(rules.is_shared(&table.name)) {
            Some(false) => Sharing::Spared("cotenant.toml says that it is not shared"),
            Some(true) if !table.temporary => Sharing::Shared,
            _ => {
                let mut written_since = self.neighbour.state.written_since.lock();
                let written_since = written_since.entry(self.request.database.clone()).or_default();
                let at_start = self.at_start.filter(|snapshot| snapshot.oid == self.database.oid);
                let (is_started, tests) = (self.neighbour.state.is_started, &*self.request.tests);
                Evidence { at_start, rehearsed: self.knowledge.model, is_started, tests, written_since }.sharing(table)
            }
        };
        if sharing != Sharing::SharedIfEmpty {
            return Ok(sharing);
        }
        let key = (self.database.oid, table.oid);
        let has_rows = match self.memory.had_rows.get(&key) {
            Some(known) => *known,
            // Trust the snapshot. A foreign row's trigger may have updated all the rows since, and the query below
            // would take them for foreign.
            None if self.at_start.is_some_and(|snapshot| snapshot.with_rows.contains(&table.oid)) => true,
            // Ignore foreign rows, which may have come in already by way of a partition or a trigger.
            None => {
                let sql = format!(
                    "SELECT '' FROM {} WHERE xmin::text NOT IN (SELECT unnest(string_to_array($1, ' '))) LIMIT 1",
                    table.name
                );
                let writers = transactions(self.neighbour.state.ledger_of(&self.request.database).lock().entries());
                self.database.connection.value(&sql, &[writers]).await?.is_some()
            }
        };
        self.memory.had_rows.insert(key, has_rows);
        Ok(if has_rows {
            Sharing::Spared("it is reference data: it has rows, and nobody writes it")
        } else {
            Sharing::Shared
        })
    }

    pub async fn check_may_inject(&self) -> Result<(), DbError> {
        if self.neighbour.run.journal.lock().foreign_rows.inserted >= MOST_ROWS_PER_PASS {
            return Err(DbError::refused(format!(
                "the pass had reached its limit of {MOST_ROWS_PER_PASS} foreign rows"
            )));
        }
        if self.neighbour.guard.spares(&self.request.tests) {
            return Err(DbError::refused(
                "a test reads, and then sends values where they would last: to another server, or in place to older rows",
            ));
        }
        if self.request.heeds_advisory_locks {
            heed_advisory_locks(&self.database.connection).await?;
        }
        Ok(())
    }
}

pub async fn heed_advisory_locks(connection: &Connection) -> Result<(), DbError> {
    const ANY: &str = "SELECT '' FROM pg_locks JOIN pg_database d ON d.oid = database \
        WHERE locktype = 'advisory' AND granted AND datname = current_database() LIMIT 1";
    match connection.value(ANY, &[]).await? {
        Some(_) => Err(DbError::refused("a test held an advisory lock, which a neighbour would respect")),
        None => Ok(()),
    }
}
