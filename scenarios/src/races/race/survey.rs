//! Pairs each write with the read that it may rest on, and sees whether anything guards the two.

use std::sync::Arc;

use super::table::{Filter, Row, Table, filter_on, sought_in};
use super::{Held, Shared};
use crate::heuristics::test_names::is_in_file_of;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::{Analysis, Operand, WriteKind, shape_of};
use crate::races::record::{Aim, Suspect};
use crate::races::scopes::Watched;
use crate::run::{FindingId, Resource, Site};

/// Older reads and inserts of a test are forgotten.
const MOST_REMEMBERED: usize = 500;
/// Whether an advisory lock is held, and the transaction's level. `$1` says whose locks count.
const GUARDS: &str = "SELECT CASE WHEN EXISTS (SELECT FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_database d ON d.oid = l.database \
    WHERE locktype = 'advisory' AND granted AND datname = current_database() \
    AND ($1::text = 'any' OR $1::text = 'own' AND pid = pg_catalog.pg_backend_pid())) THEN 'advisory' \
    ELSE current_setting('transaction_isolation') END";

#[derive(Clone)]
pub struct SeenRead {
    pub table: String,
    pub nth: u32,
    pub filter: Filter,
    pub sought: Filter,
    pub site: Site,
    /// `None` until it has been answered.
    pub rows: Option<u64>,
    /// The table has been updated since.
    pub is_stale: bool,
    sql: Arc<str>,
    /// Its connection, and its transaction there.
    transaction: (u64, u64),
    follows_an_update: bool,
    /// The same call has claimed this row by a compare-and-set.
    follows_a_claim: bool,
    /// What the application had inserted by then, in the same call or the same savepoint.
    new_rows: Vec<Arc<NewRow>>,
}

/// What an INSERT has added.
pub struct NewRow {
    table: String,
    /// Empty if there were several rows.
    values: Filter,
    site: Site,
}

impl SeenRead {
    pub fn is_like(&self, other: &Self) -> bool {
        self.sql == other.sql || shape_of(&self.sql) == shape_of(&other.sql)
    }

    /// Whether a second copy of the application would have made a row of its own in that table.
    pub fn follows_an_insert_into(&self, table: &str) -> bool {
        self.new_rows.iter().any(|new| new.table == table)
    }

    /// Like [`Self::follows_an_insert_into`], unless a key or a parent shows that `row` is another.
    pub fn follows_the_insert_of(&self, row: &Row, table: &Table) -> bool {
        self.new_rows.iter().filter(|new| new.table == self.table).any(|new| {
            let mut identity = new.values.clone();
            identity.retain(|(name, _)| table.column(name).is_some_and(|column| table.identifies(column)));
            table.matches(&identity, row)
        })
    }
}

/// What a test has done about advisory locks.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum AdvisoryLock {
    #[default]
    NotAskedFor,
    /// Nothing has been read since, so a rival could have come and gone just ahead of it.
    Unused,
    ReadUnder,
}

impl AdvisoryLock {
    pub fn follow(&mut self, analysis: &Analysis) {
        let asks = analysis.takes_advisory_lock();
        let may_read = !analysis.reads.is_empty() || (!asks && !analysis.calls.is_empty());
        if asks || *self == Self::Unused {
            *self = if may_read || *self == Self::ReadUnder { Self::ReadUnder } else { Self::Unused };
        }
    }
}

/// A read, and the write that is being held.
pub struct Pair<'a> {
    pub shared: &'a Shared,
    pub write: &'a Held<'a>,
    pub site: &'a Site,
    pub table: &'a Table,
    pub read: &'a SeenRead,
    /// Careful code looks once more, under its guard. This is `read` if it has not.
    pub last_read: &'a SeenRead,
}

/// Notes the statement. For a write, returns the reads that it may rest on, if there are any.
pub fn reads_behind(shared: &Shared, held: &Held<'_>, site: &Site) -> Option<Vec<SeenRead>> {
    let name = &held.relation.name;
    let Some(write) = held.observed.analysis.writes.first() else {
        note_read(shared, held, site);
        return None;
    };
    let mut reads = shared.test(held.test, |state| {
        let reads = Vec::from_iter(state.reads.iter().filter(|read| read.table == *name).cloned());
        match &write.kind {
            // With ON CONFLICT, the application expects that another may have made the row.
            WriteKind::Insert { columns, rows, .. } if !held.observed.analysis.handles_conflicts => {
                let bind = |(name, it): (&String, &Operand)| (name.clone(), vec![it.bind(&held.observed.arguments)]);
                let values = if let [row] = &rows[..] { columns.iter().zip(row).map(bind).collect() } else { vec![] };
                state.inserted.drain(..state.inserted.len().saturating_sub(MOST_REMEMBERED));
                state.inserted.push(Arc::new(NewRow { table: name.clone(), values, site: site.clone() }));
            }
            WriteKind::Insert { upserts_on: None, .. } => {}
            _ => state.reads.iter_mut().filter(|read| read.table == *name).for_each(|read| read.is_stale = true),
        }
        reads
    });
    // What the test has read in an earlier call, and passes back, is not the application's doing.
    reads.retain(|read| read.rows.is_some() && read.site.is_in_call_of(site) && !site.is_tests_own);
    // A test that watches for a worker's write is not the worker looking before it writes.
    let connection = held.observed.client.peer.id;
    let is_watching = |read: &SeenRead| {
        let is_polled = reads.iter().filter(|it| it.sql == read.sql && it.filter == read.filter).count() > 2;
        read.transaction.0 != connection && site.call.is_none() && (read.site.call.is_some() || is_polled)
    };
    let reads = Vec::from_iter(reads.iter().filter(|read| !is_watching(read)).cloned());
    Some(reads).filter(|reads| !reads.is_empty())
}

fn note_read(shared: &Shared, Held { test, observed, relation, nth, .. }: &Held<'_>, site: &Site) {
    if site.is_tests_own {
        return;
    }
    let state = &mut *shared.state.lock();
    let scopes = &state.sessions.entry(observed.client.peer.id).or_default().scopes;
    let own = state.tests.entry(test.to_string()).or_default();
    // A helper in the test's own file may both set up and call the application.
    let is_apart = |site: &Site| site.place.as_ref().is_some_and(|it| !is_in_file_of(test, it));
    let is_in_call = |other: &Site| is_apart(other) && other.call.is_some() && other.call == site.call;
    let inserted = own.inserted.iter().filter(|new| scopes.has_inserted(&new.table, 1) || is_in_call(&new.site));
    let filter = filter_on(observed, &relation.name);
    let follows_a_claim = own.claim.as_ref().is_some_and(|(by, table, claimed)| {
        let is_other_row =
            filter.iter().any(|(column, values)| claimed.iter().any(|it| it.0 == *column && it.1 != *values));
        *table == relation.name && by.is_in_call_of(site) && !is_other_row
    });
    let read = SeenRead {
        table: relation.name.clone(),
        nth: *nth,
        filter,
        sought: sought_in(observed, &relation.name),
        site: site.clone(),
        rows: None,
        is_stale: false,
        sql: observed.sql.clone(),
        transaction: (observed.client.peer.id, scopes.number),
        follows_an_update: scopes.has_updated() && scopes.test.as_deref() == Some(test),
        follows_a_claim,
        new_rows: inserted.cloned().collect(),
    };
    own.reads.drain(..own.reads.len().saturating_sub(MOST_REMEMBERED));
    own.reads.push(read);
}

pub fn answered(reads: &mut [SeenRead], observed: &ObservedStatement, rows: u64) {
    let is_it = |read: &&mut SeenRead| read.transaction.0 == observed.client.peer.id && read.sql == observed.sql;
    reads.iter_mut().filter(|read| read.rows.is_none()).filter(is_it).for_each(|read| read.rows = Some(rows));
}

pub fn are_in_one_transaction(shared: &Shared, read: &SeenRead, write: &Held<'_>) -> bool {
    let client = &write.observed.client;
    shared.session(client, |it| it.scopes.is_open() && read.transaction == (client.peer.id, it.scopes.number))
}

impl Pair<'_> {
    fn is_in_transaction_of(&self, read: &SeenRead) -> bool {
        are_in_one_transaction(self.shared, read, self.write)
    }

    /// What keeps a second copy of the application out, if anything does. `levels` are the isolation levels that would.
    ///
    /// Any lock counts, on whatever row, since a second copy would have to take it too.
    pub async fn guard(&self, levels: &[&str]) -> Option<&'static str> {
        let is_locked = {
            let sessions = &self.shared.state.lock().sessions;
            sessions.values().any(|it| it.scopes.is_locked() && it.scopes.test.as_deref() == Some(self.write.test))
        };
        if is_locked || (self.last_read.follows_an_update && self.is_in_transaction_of(self.last_read)) {
            return Some("a lock");
        }
        if self.last_read.follows_a_claim {
            return Some("a compare-and-set");
        }
        if self.shared.session(&self.write.observed.client, |session| session.versions.has_checked) {
            return Some("a version check");
        }
        let whose = match self.shared.test(self.write.test, |state| state.advisory_lock) {
            // A function may have taken one. Another connection's is no guard: a queue's leader holds its own all the time.
            AdvisoryLock::NotAskedFor => "own",
            AdvisoryLock::Unused => "none",
            AdvisoryLock::ReadUnder => "any",
        };
        match &*self.write.side_channel.ask(GUARDS, vec![whose.into()]).await.unwrap_or_default().concat() {
            "advisory" => Some("an advisory lock"),
            level => {
                (levels.contains(&level) && self.is_in_transaction_of(self.last_read)).then_some("its isolation level")
            }
        }
    }

    /// The pair has been judged, and needs no rival.
    pub fn clear(&self, guard: &str) {
        tracing::debug!(test = self.write.test, table = self.table.name, rule = guard, "guarded");
        self.shared.tried(self.write, self.table, &format!("a rival is kept out by {guard}"));
    }

    pub fn suspect(&self, kind: FindingId, what: &str, aim: Aim) {
        let Held { test, observed, .. } = self.write;
        let sought = Vec::from_iter(self.table.spelt(&self.read.sought).iter().map(|(column, _)| &*column.name));
        let pattern = format!("by {}: {what}", sought.join(", "));
        let is_whole = self.is_in_transaction_of(self.read);
        let suspect = Suspect {
            is_in_one_call: self.read.site.call.is_some(),
            is_in_one_transaction: is_whole,
            // An ORM may put the write off until a commit, far from the code that made it.
            place: self.site.place.clone().or(self.read.site.place.clone()),
            is_disposable: self.shared.disposable.has(&observed.client.database),
            ..Suspect::new(kind, (test, self.site), Resource::table(&self.table.name), pattern, aim)
        };
        tracing::debug!(test, table = self.table.name, suspect.pattern, suspect.place, "suspected");
        let at = self.shared.run.record.lock().add_suspect(suspect);
        self.shared.session(&observed.client, |session| {
            session.scopes.watch(Watched::Suspect { at, is_whole });
            session.versions.suspects.push(at);
        });
    }
}
