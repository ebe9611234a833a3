//! Deletes the foreign rows that a ledger lists.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::effects::{Counters, Intended};
use super::removal::{Removal, derived_children, remove_all, remove_cycles};
use crate::postgres::ServerState;
use crate::postgres::client::ledger::{Entry, Ledger, transactions};
use crate::postgres::client::server::{Cause, DbError};
use crate::postgres::rows::database::Database;
use crate::postgres::rows::new_rows::NewRows;
use crate::run::{LeftRows, RowCleanup};

/// Each round frees the parents of the rows that the last one removed.
const MOST_ROUNDS: usize = 64;
const UNDECIDED: &str = "SELECT transactionid::text FROM pg_locks \
    WHERE locktype = 'transactionid' AND granted AND transactionid::text = ANY (string_to_array($1, ' '))";
const REFERENCED: &str = "other rows now refer to them, and deleting could cascade";
const LONGEST_WAIT_FOR_COMMIT: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// The suite is running, and may hold locks. What cannot be removed waits for the next sweep.
    Brief,
    Final,
}

/// Which foreign rows to sweep.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    InPlace,
    InCopies,
}

pub struct Swept {
    /// The rows in its `left_behind` are still in the ledger.
    pub cleanup: RowCleanup,
    /// One line for each row that was dropped from the ledger although it may still exist.
    pub unrecognised: Vec<String>,
}

/// Removes every row that the ledger lists for the server, and says what is left.
pub async fn sweep(state: &ServerState, rows: Rows, patience: Patience) -> Swept {
    let ledger = if rows == Rows::InCopies { &state.ledger_of_copies } else { &state.ledger };
    let mut by_database: BTreeMap<String, Vec<Entry>> = BTreeMap::new();
    for entry in ledger.lock().entries().iter().filter(|entry| entry.server == state.server.id) {
        by_database.entry(entry.database.clone()).or_default().push(entry.clone());
    }
    let mut sweep = Sweep {
        ledger,
        patience,
        new_rows: BTreeMap::new(),
        cleanup: RowCleanup::default(),
        settled: HashSet::new(),
        stuck: BTreeMap::new(),
        referenced: vec![],
        lost: BTreeMap::new(),
        unrecognised: BTreeMap::new(),
    };
    for (name, entries) in by_database {
        sweep.new_rows = state.new_rows.lock().get(&name).cloned().unwrap_or_default();
        match Database::open(state, &name, rows == Rows::InCopies).await {
            Ok(mut database) => {
                if patience == Patience::Final {
                    database.connection.be_patient();
                }
                sweep.database(&mut database, entries).await;
            }
            Err(error) if error.cause == Cause::NoDatabase => sweep.vanished(entries),
            Err(error) => entries
                .iter()
                .for_each(|entry| *sweep.lost.entry((entry.table.clone(), error.to_string())).or_default() += 1),
        }
    }
    let Sweep { mut cleanup, settled, lost, unrecognised, .. } = sweep;
    if !settled.is_empty() {
        // An entry that stays although its row is gone does no harm.
        let _ = ledger.lock().strike(|entry| settled.contains(entry));
    }
    let lines = |tally: Tally| {
        tally.iter().map(|((table, reason), &count)| LeftRows { count, table, reason }.to_string()).collect()
    };
    cleanup.left_behind = lines(lost);
    Swept { cleanup, unrecognised: lines(unrecognised) }
}

/// How many rows, by table and reason.
type Tally = BTreeMap<(String, String), usize>;

struct Sweep<'a> {
    ledger: &'a Mutex<Ledger>,
    patience: Patience,
    /// For the database that is being swept: how to recognise each table's new rows, by table oid.
    new_rows: BTreeMap<u32, Option<NewRows>>,
    cleanup: RowCleanup,
    settled: HashSet<Entry>,
    /// What the current round could not remove.
    stuck: Tally,
    referenced: Vec<Entry>,
    /// What could not be removed in any round.
    lost: Tally,
    unrecognised: Tally,
}

impl Sweep<'_> {
    /// Those of the entries' transactions that are still open and may yet commit, as can happen when a client is killed
    /// or cut off. Their rows are not visible yet, and would wrongly count as vanished.
    async fn undecided(&self, database: &Database, entries: &[Entry]) -> Result<Vec<String>, DbError> {
        let ids = transactions(entries);
        let since = Instant::now();
        loop {
            let rows = database.connection.rows(UNDECIDED, std::slice::from_ref(&ids)).await?;
            if rows.is_empty() || self.patience == Patience::Brief || since.elapsed() > LONGEST_WAIT_FOR_COMMIT {
                return Ok(rows.into_iter().flatten().flatten().collect());
            }
            tokio::time::sleep(RECHECK).await;
        }
    }

    async fn database(&mut self, database: &mut Database, mut entries: Vec<Entry>) {
        let undecided = self.undecided(database, &entries).await;
        for entry in entries.extract_if(.., |entry| undecided.as_ref().map_or(true, |ids| ids.contains(&entry.xmin))) {
            let reason =
                undecided.as_ref().map_or_else(ToString::to_string, |_| "their transaction is still open".into());
            *self.lost.entry((entry.table, reason)).or_default() += 1;
        }
        for _ in 0..MOST_ROUNDS {
            self.stuck.clear();
            self.referenced.clear();
            let settled = self.settled.len();
            let known = entries.len();
            // Children were inserted after their parents.
            entries.reverse();
            for of_one_table in by_table(&entries) {
                let mut groups = vec![of_one_table];
                while let Some(group) = groups.pop() {
                    match self.table(database, &group, &entries).await {
                        Ok(derived) => entries.extend(derived),
                        Err(error) => {
                            let _ = database.connection.roll_back().await;
                            // Retry one by one, so that a row that cannot be deleted does not keep the others there.
                            if group.len() > 1 && !matches!(error.cause, Cause::Locked | Cause::Busy | Cause::Lost) {
                                groups.extend(group.into_iter().rev().map(|entry| vec![entry]));
                            } else {
                                group.iter().for_each(|entry| self.leave(entry, &error.to_string()));
                            }
                        }
                    }
                }
            }
            if self.settled.len() == settled && self.referenced.len() > 1 {
                match self.cycles(database, &entries).await {
                    Ok(derived) => entries.extend(derived),
                    Err(_) => drop(database.connection.roll_back().await),
                }
            }
            let is_stalled = self.settled.len() == settled && entries.len() == known;
            entries.retain(|entry| !self.settled.contains(entry));
            entries.reverse();
            if entries.is_empty() || is_stalled {
                break;
            }
        }
        for (cause, count) in std::mem::take(&mut self.stuck) {
            *self.lost.entry(cause).or_default() += count;
        }
    }

    /// Deletes `entries`, which are all in one table. Returns the derived rows that still have to be deleted.
    async fn table(
        &mut self,
        database: &mut Database,
        entries: &[Entry],
        all: &[Entry],
    ) -> Result<Vec<Entry>, DbError> {
        let Some(first) = entries.first() else { return Ok(vec![]) };
        let Some(table) = database.table_of(first).await? else {
            self.vanished(entries.to_vec());
            return Ok(vec![]);
        };
        let counters = begin(database, table.reacts || !table.children.is_empty()).await?;
        let removals = remove_all(database, &table, entries).await?;
        let removed =
            removals.iter().map(|removal| if let Removal::Removed(count) = removal { *count } else { 0 }).sum();
        let mut derived = self.commit(database, counters, removed, all).await?;
        for (entry, _) in entries.iter().zip(&removals).filter(|(_, removal)| **removal == Removal::Referenced) {
            let mut rows = derived_children(database, &table, entry, &self.new_rows).await?;
            rows.retain(|row| !all.iter().any(|known| known.is_same_row(row)));
            self.enter(&rows)?;
            self.cleanup.derived += rows.len() as u64;
            derived.extend(rows);
        }
        for (entry, removal) in entries.iter().zip(removals) {
            match removal {
                Removal::Removed(_) => drop(self.settled.insert(entry.clone())),
                // It was deleted together with an identical row.
                _ if self.settled.contains(entry) => {}
                Removal::Vanished => self.vanished(vec![entry.clone()]),
                Removal::Referenced => {
                    self.referenced.push(entry.clone());
                    self.leave(entry, REFERENCED);
                }
                Removal::Unrecognised if self.patience == Patience::Brief => {}
                Removal::Unrecognised => {
                    // No later sweep could do better, so it is reported once.
                    let reason = format!(
                        "the row with key {:?} may have been updated, copied or restored, and cannot be told from the user's own",
                        entry.key
                    );
                    *self.unrecognised.entry((entry.table.clone(), reason)).or_default() += 1;
                    self.settled.insert(entry.clone());
                }
            }
        }
        Ok(derived)
    }

    /// Deletes the rows that reference each other in a cycle, and returns the rows that triggers derived from that.
    async fn cycles(&mut self, database: &mut Database, all: &[Entry]) -> Result<Vec<Entry>, DbError> {
        let referenced = std::mem::take(&mut self.referenced);
        let counters = begin(database, true).await?;
        let removed = remove_cycles(database, &referenced).await?;
        let derived = self.commit(database, counters, removed.len(), all).await?;
        if removed.len() == referenced.len() {
            self.stuck.retain(|(_, reason), _| reason != REFERENCED);
        }
        self.settled.extend(removed.into_iter().cloned());
        Ok(derived)
    }

    /// Commits unless the deletions did more than they should, and returns the rows that they derived.
    async fn commit(
        &mut self,
        database: &mut Database,
        counters: Option<Counters>,
        removed: usize,
        all: &[Entry],
    ) -> Result<Vec<Entry>, DbError> {
        let derived = match counters {
            Some(counters) => {
                counters.derived_since(database, Intended { inserted: &[], removed, foreign: all }).await?
            }
            None => vec![],
        };
        self.enter(&derived)?;
        database.connection.commit().await?;
        self.cleanup.removed += removed as u64;
        self.cleanup.derived += derived.len() as u64;
        Ok(derived)
    }

    fn enter(&self, derived: &[Entry]) -> Result<(), DbError> {
        self.ledger
            .lock()
            .record(derived)
            .map_err(|error| DbError::refused(format!("cannot write the ledger: {error}")))
    }

    fn vanished(&mut self, entries: Vec<Entry>) {
        self.cleanup.vanished += entries.len() as u64;
        self.settled.extend(entries);
    }

    fn leave(&mut self, entry: &Entry, reason: &str) {
        *self.stuck.entry((entry.table.clone(), reason.into())).or_default() += 1;
    }
}

/// Groups the entries by table, in the order of each table's first entry.
fn by_table(entries: &[Entry]) -> Vec<Vec<Entry>> {
    let mut positions = BTreeMap::new();
    let mut groups = Vec::<Vec<Entry>>::new();
    for entry in entries {
        let position = *positions.entry((entry.table_oid, &entry.table)).or_insert(groups.len());
        if position == groups.len() {
            groups.push(vec![]);
        }
        groups[position].push(entry.clone());
    }
    groups
}

/// Begins the transaction for a deletion. Under REPEATABLE READ, a cascade onto a child that was committed meanwhile is
/// an error instead of a silent delete.
async fn begin(database: &Database, counts_effects: bool) -> Result<Option<Counters>, DbError> {
    database.connection.begin_at("REPEATABLE READ").await?;
    Ok(if counts_effects && !database.is_copy { Some(Counters::read(database).await?) } else { None })
}

impl ServerState {
    /// Removes the foreign rows that the ledger lists for this server.
    pub async fn sweep(&self) -> RowCleanup {
        let Swept { mut cleanup, unrecognised } = sweep(self, Rows::InPlace, Patience::Final).await;
        cleanup.left_behind.extend(unrecognised);
        cleanup
    }
}
