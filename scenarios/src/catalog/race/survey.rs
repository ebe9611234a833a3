//! Pairs each write with the read that it may rest on, and sees whether anything guards the two.

use std::sync::Arc;

use super::table::{Filter, Table, filter_on};
use super::{Held, Shared, check_then_insert, lost_update};
use crate::pass::rivalry::{Aim, Site, Suspect};
use crate::pass::{FindingId, Resource};
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::observe::scopes::Watched;
use crate::postgres::sql::{Analysis, WriteKind};

/// Older reads of a test are forgotten.
const MOST_READS: usize = 500;
const PRIVATE: &str = "the test calls a private function, whose callers may hold a lock";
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
    pub site: Site,
    /// `None` until it has been answered.
    pub rows: Option<u64>,
    /// The table has been updated since.
    pub is_stale: bool,
    sql: Arc<str>,
    /// Its connection, and its transaction there.
    transaction: (u64, u64),
    follows_an_update: bool,
    /// The tables that the application had inserted into by then, in the same call or the same savepoint.
    after_inserts_into: Vec<String>,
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

pub async fn look_at(shared: &Shared, held: &Held<'_>, site: &Site) -> Option<()> {
    let name = &held.relation.name;
    let Some(write) = held.observed.analysis.writes.first() else { return note_read(shared, held, site) };
    let mut reads = shared.test(held.test, |state| {
        let reads = Vec::from_iter(state.reads.iter().filter(|read| read.table == *name).cloned());
        match write.kind {
            WriteKind::Insert { .. } => state.inserted.push((name.clone(), site.clone())),
            _ => state.reads.iter_mut().filter(|read| read.table == *name).for_each(|read| read.is_stale = true),
        }
        reads
    });
    // What the test has read in an earlier call, and passes back, is not the application's doing.
    reads.retain(|read| read.rows.is_some() && read.site.is_in_call_of(site) && !site.is_tests_own);
    reads.first()?;
    let table = shared.table(held).await?;
    match &write.kind {
        WriteKind::Update { sets } => lost_update::survey(shared, held, site, (&table, sets), &reads).await,
        WriteKind::Insert { .. } => check_then_insert::survey(shared, held, site, &table, &reads).await,
        _ => None,
    }
}

fn note_read(shared: &Shared, Held { test, observed, relation, nth, .. }: &Held<'_>, site: &Site) -> Option<()> {
    (!site.is_tests_own).then_some(())?;
    let state = &mut *shared.state.lock();
    let scopes = &state.sessions.entry(observed.client.peer.id).or_default().scopes;
    let own = state.tests.entry(test.to_string()).or_default();
    // A helper in the test's own file may both set up and call the application.
    let is_apart =
        site.place.as_ref().and_then(|place| place.rsplit_once(':')).is_some_and(|(file, _)| !test.starts_with(file));
    let is_in_call = |other: &Site| is_apart && other.call.is_some() && other.call == site.call;
    let inserted = own.inserted.iter().filter(|(table, other)| scopes.has_inserted(table) || is_in_call(other));
    let read = SeenRead {
        table: relation.name.clone(),
        nth: *nth,
        filter: filter_on(observed, &relation.name),
        site: site.clone(),
        rows: None,
        is_stale: false,
        sql: observed.sql.clone(),
        transaction: (observed.client.peer.id, scopes.number),
        follows_an_update: scopes.has_updated(),
        after_inserts_into: Vec::from_iter(std::collections::BTreeSet::from_iter(
            inserted.map(|(table, _)| table.clone()),
        )),
    };
    own.reads.drain(..own.reads.len().saturating_sub(MOST_READS));
    own.reads.push(read);
    Some(())
}

pub fn answered(reads: &mut [SeenRead], observed: &ObservedStatement, rows: u64) {
    let is_it = |read: &&mut SeenRead| read.transaction.0 == observed.client.peer.id && read.sql == observed.sql;
    reads.iter_mut().filter(|read| read.rows.is_none()).filter(is_it).for_each(|read| read.rows = Some(rows));
}

impl Pair<'_> {
    fn is_in_transaction_of(&self, read: &SeenRead) -> bool {
        let client = &self.write.observed.client;
        self.shared.session(client, |it| it.scopes.is_open() && read.transaction == (client.peer.id, it.scopes.number))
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

    /// `owners` are the bare names of the tables whose rows a rival would have to know of.
    pub fn suspect(&self, kind: FindingId, what: &str, aim: Aim, owners: &[&str]) {
        let Held { test, observed, .. } = self.write;
        if self.site.is_entered_privately {
            return self.shared.pass.journal.lock().skipped(Resource::table(&self.table.name), PRIVATE.into());
        }
        let sought = Vec::from_iter(self.table.spelt(&self.read.filter).iter().map(|(column, _)| &*column.name));
        let pattern = format!("by {}: {what}", sought.join(", "));
        let is_whole = self.is_in_transaction_of(self.read);
        let suspect = Suspect {
            is_in_one_call: self.read.site.call.is_some(),
            is_in_one_transaction: is_whole,
            // An ORM may put the write off until a commit, far from the code that made it.
            place: self.site.place.clone().or(self.read.site.place.clone()),
            is_disposable: self.shared.disposable.has(&observed.client.database),
            is_on_new_row: self.read.after_inserts_into.iter().any(|table| owners.contains(&table.as_str())),
            ..Suspect::new(kind, test, Resource::table(&self.table.name), pattern, aim)
        };
        tracing::debug!(test, table = self.table.name, suspect.pattern, suspect.place, "suspected");
        let at = self.shared.pass.journal.lock().rivalry.add_suspect(suspect);
        self.shared.session(&observed.client, |session| session.scopes.watch(Watched::Suspect { at, is_whole }));
    }
}
