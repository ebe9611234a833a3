//! The transaction that puts foreign rows in, with their parents.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use parking_lot::Mutex;
use rand_chacha::ChaCha8Rng;

use crate::postgres::Guess;
use crate::postgres::cleanup::effects::{Counters, Intended};
use crate::postgres::cleanup::older_rows::OlderRows;
use crate::postgres::cleanup::removal::{Removal, remove, remove_cycles};
use crate::postgres::client::ledger::{Entry, Ledger};
use crate::postgres::client::server::{Cause, DbError};
use crate::postgres::rows::cell::Cell;
use crate::postgres::rows::database::Database;
use crate::postgres::rows::insert::FreshColumns;
use crate::postgres::rows::insert::{Attempt, Inserter};
use crate::postgres::rows::plan::{Knowledge, RowPlan};
use crate::postgres::rows::values::Deviation;
use crate::run::RowCleanup;

/// The attempts at a row, in order. The next is made when the server rejects a value. A repair can lose the format that
/// a value has in the template, so it comes after gentler minting.
const ATTEMPTS: [Attempt; 5] = [
    Attempt { deviation: Deviation::Full, repairs: false },
    Attempt { deviation: Deviation::Gentle, repairs: false },
    Attempt { deviation: Deviation::Full, repairs: true },
    Attempt { deviation: Deviation::Plain, repairs: false },
    Attempt { deviation: Deviation::Plain, repairs: true },
];

pub struct RowTransaction<'a> {
    pub database: &'a mut Database,
    pub ledger: &'a Mutex<Ledger>,
    pub knowledge: Knowledge<'a>,
    pub plan: &'a RowPlan,
    pub older_rows: Option<&'a OlderRows>,
    /// By database and table oid, the tables that have had their trial deletion.
    pub removable: &'a mut HashSet<(u32, u32)>,
}

pub struct Injected {
    /// How many rows went into the plan's own table, not counting parents.
    pub rows: u32,
    pub cleanup: RowCleanup,
    pub guesses: Vec<Guess>,
    pub has_real_values: bool,
    /// See [`Entry::feeds`].
    pub feeds: BTreeSet<u32>,
    /// The suite may copy the rows to a table where they cannot be told from its own.
    pub may_be_copied: bool,
    /// By table oid, the values that its latest row was given.
    pub latest: BTreeMap<u32, BTreeMap<String, Cell>>,
}

/// What an open transaction has inserted.
struct Written {
    entries: Vec<Entry>,
    guesses: Vec<Guess>,
    fresh: FreshColumns,
    has_real_values: bool,
    latest: BTreeMap<u32, BTreeMap<String, Cell>>,
}

impl RowTransaction<'_> {
    /// Settles for one row if the table does not take as many as were asked for.
    pub async fn commit(&mut self, rows: u32, rng: &mut ChaCha8Rng) -> Result<Injected, DbError> {
        let mut result = Err(DbError::refused("no attempt was made"));
        let counts = if rows > 1 { vec![rows, 1] } else { vec![rows] };
        for (rows, attempt) in counts.into_iter().flat_map(|rows| ATTEMPTS.map(|attempt| (rows, attempt))) {
            result = self.attempt(rows, attempt, rng).await;
            let Err(error) = &result else { break };
            self.database.connection.roll_back().await?;
            if error.cause != Cause::BadValue {
                break;
            }
        }
        result
    }

    async fn attempt(&mut self, rows: u32, attempt: Attempt, rng: &mut ChaCha8Rng) -> Result<Injected, DbError> {
        let tables: Vec<_> = self.plan.tables().into_iter().map(|table| (self.database.oid, table.oid)).collect();
        // A trigger may block the deletion of some rows and not others, so with triggers every injection has a trial
        // deletion.
        let needs_trial = self.plan.reacts() || !tables.iter().all(|table| self.removable.contains(table));
        if needs_trial && !self.database.is_copy {
            // A second row shows whether triggers keep a total that the suite's rows would come to share.
            let Written { entries, .. } =
                self.write(if self.plan.reacts() { rows.max(2) } else { 1 }, attempt, &mut rng.clone()).await?;
            self.prove_removable(&entries).await?;
            self.database.connection.roll_back().await?;
            self.removable.extend(tables);
        }
        let Written { entries, guesses, fresh, has_real_values, latest } = self.write(rows, attempt, rng).await?;
        let may_be_copied = self.check_older_rows(&entries, &fresh).await?;
        let recorded = self.ledger.lock().record(&entries);
        recorded.map_err(|error| DbError::lost(format!("cannot write the ledger: {error}")))?;
        self.database.connection.commit_lightly().await?;
        let feeds = entries.iter().flat_map(|entry| &entry.feeds).copied().collect();
        Ok(Injected { rows, cleanup: RowCleanup::of(&entries), guesses, has_real_values, feeds, may_be_copied, latest })
    }

    /// Parents, and the rows that triggers add, can do as much harm as the row itself. Returns whether the
    /// suite may copy any of them.
    async fn check_older_rows(&mut self, entries: &[Entry], fresh: &FreshColumns) -> Result<bool, DbError> {
        let Some(older_rows) = self.older_rows else { return Ok(false) };
        let mut may_be_copied = false;
        for oid in entries.iter().map(|entry| entry.table_oid).collect::<BTreeSet<_>>() {
            if let Some(table) = self.database.table(oid).await? {
                may_be_copied |= older_rows.check(self.database, self.knowledge, &table, fresh).await?;
            }
        }
        Ok(may_be_copied)
    }

    /// Begins a transaction and inserts the rows. The transaction stays open.
    async fn write(&mut self, rows: u32, attempt: Attempt, rng: &mut ChaCha8Rng) -> Result<Written, DbError> {
        // BEGIN is awaited and not pipelined: an INSERT sent behind a BEGIN that failed would commit with no ledger
        // entry.
        self.database.connection.begin().await?;
        let counts_effects = self.plan.reacts() && !self.database.is_copy;
        let counters = if counts_effects { Some(Counters::read(self.database).await?) } else { None };
        let mut inserter = Inserter::new(self.database, self.knowledge, attempt, rng);
        for _ in 0..rows {
            inserter.insert_row(self.plan).await?;
        }
        let Inserter { mut entries, guesses, fresh, has_real_values, latest, .. } = inserter;
        if let Some(counters) = counters {
            let intended = Intended { inserted: &entries, removed: 0, foreign: &[] };
            let derived = counters.derived_since(self.database, intended).await?;
            let mut by_table = derived.chunk_by(|a, b| a.table_oid == b.table_oid);
            if let Some([shared, ..]) = by_table.find(|derived| derived.len() % rows as usize > 0) {
                return Err(DbError::refused(format!(
                    "its triggers add a row to {} that the suite's rows would share",
                    shared.table
                )));
            }
            entries.extend(derived);
        }
        Ok(Written { entries, guesses, fresh, has_real_values, latest })
    }

    /// Deletes the rows again, to learn before any is committed whether a trigger, rule, policy, publication or
    /// missing right would keep it in the user's table.
    async fn prove_removable(&mut self, entries: &[Entry]) -> Result<(), DbError> {
        let counters = if self.plan.reacts() { Some(Counters::read(self.database).await?) } else { None };
        let refusal = |table: &str, error: DbError| match error.cause {
            Cause::Refused | Cause::BadValue => {
                DbError::refused(format!("a foreign row could not be taken back from {table}: {error}"))
            }
            _ => error,
        };
        let stays = || DbError::refused("deleting it does not work");
        let mut referenced = vec![];
        for entry in entries.iter().rev() {
            let Some(table) = self.database.table(entry.table_oid).await? else { continue };
            match remove(self.database, &table, entry).await.map_err(|error| refusal(&table.name, error))? {
                Removal::Removed(_) => {}
                Removal::Vanished if entry.key.is_empty() => {}
                Removal::Referenced => referenced.push(entry.clone()),
                _ => return Err(refusal(&table.name, stays())),
            }
        }
        let name = &self.plan.table.name;
        let removed = remove_cycles(self.database, &referenced).await.map_err(|error| refusal(name, error))?.len();
        if removed < referenced.len() {
            return Err(refusal(name, stays()));
        }
        let Some(counters) = counters else { return Ok(()) };
        let intended = Intended { inserted: &[], removed: entries.len(), foreign: entries };
        counters.derived_since(self.database, intended).await.map(drop)
    }
}
