//! `writer`: a foreign row is committed just before each statement that reads a shared table or
//! draws an id for it. `history` and `twin` add rows on other occasions, by the same means.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cotenant_proxy::postgres::{Aside, Client, Hold, Transaction};
use parking_lot::Mutex;

use crate::postgres::neighbour::{Neighbour, Occasion, Order};
use crate::postgres::sql::{Datum, Relation, WriteKind};
use crate::postgres::tap::{PostgresScenario, Seen};
use crate::postgres::want::{Want, Wants};
use crate::postgres::{Connection, DatabaseModel, quote, without_values};
use crate::{Resource, Scenario, Tests};

/// A loop that pages or drains until it finds nothing is correct, and must be able to end. So one
/// shape of read gets this many rows, and more only once the suite has inserted again.
const READS_IN_A_ROW: u32 = 8;
/// Bulk set-up is not doubled: after this many inserts, the rest pass until the table is read.
const INSERTS_IN_A_ROW: u32 = 3;

const RESOLVE: &str = "SELECT pg_catalog.to_regclass($1)::pg_catalog.oid";
/// It is slower, but cannot fail as `to_regclass` can on a schema that the client may not use.
const RESOLVE_QUALIFIED: &str = "SELECT c.oid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relname = $1 AND n.nspname = $2";

const DEFAULT_ISOLATION: &str = "SHOW default_transaction_isolation";

pub struct Writer(Arc<State>);

struct State {
    neighbour: Arc<Neighbour>,
    /// By bare table name.
    streaks: Mutex<HashMap<String, Streaks>>,
    sessions: Mutex<HashMap<u64, Session>>,
    owners_met: Mutex<HashSet<Tests>>,
    uses_advisory_locks: AtomicBool,
}

#[derive(Default)]
struct Streaks {
    reads: HashMap<(Tests, String), u32>,
    inserts: HashMap<Tests, u32>,
}

/// What is known of one of the suite's connections.
#[derive(Default)]
struct Session {
    /// The tables that were locked. They stay so until its transaction ends.
    locked: HashSet<String>,
    /// Whether a plain BEGIN takes a snapshot, once that has been asked.
    takes_snapshots: Option<bool>,
    /// Kept until the statement has been answered.
    pin: Option<Connection>,
}

struct Target {
    /// As the statement spells it, where only the test's connection can say which table that is.
    spelled: Option<Relation>,
    order: Order,
}

/// Gathers the orders for one statement.
struct Targets<'a> {
    writer: &'a State,
    seen: &'a Seen,
    beside: Arc<Wants>,
    found: Vec<Target>,
}

impl Writer {
    pub fn new(neighbour: Arc<Neighbour>) -> Self {
        Self(Arc::new(State {
            neighbour,
            streaks: Mutex::default(),
            sessions: Mutex::default(),
            owners_met: Mutex::default(),
            uses_advisory_locks: AtomicBool::new(false),
        }))
    }
}

impl Targets<'_> {
    fn add(&mut self, bare_name: &str, spelled: Option<&Relation>, mut occasion: Occasion, want: Want) {
        let Seen { client, tests, sql, .. } = self.seen;
        match self.writer.neighbour.scenario {
            Scenario::History => {
                if let Some(reason) = self.writer.has_no_past(&client.database, bare_name) {
                    return self.writer.neighbour.pass.journal.lock().spare(Resource::table(bare_name), reason);
                }
                occasion = Occasion::Backlog;
            }
            Scenario::Twin if !matches!(occasion, Occasion::Twin(..)) => return,
            _ => {}
        }
        let standing = self.writer.neighbour.standing(&client.database, bare_name);
        if standing.is_empty() || !self.writer.is_due(bare_name, tests, &mut occasion, &want) {
            return;
        }
        for name in standing.into_iter().take(if spelled.is_some() { 1 } else { usize::MAX }) {
            let order = Order {
                database: client.database.clone(),
                oid: None,
                name: name.clone(),
                occasion: occasion.clone(),
                want: want.clone(),
                beside: self.beside.clone(),
                tests: tests.clone(),
                trigger: sql.clone(),
                heeds_advisory_locks: self.writer.uses_advisory_locks.load(Ordering::Relaxed),
            };
            self.found.push(Target { spelled: spelled.cloned(), order });
        }
    }

    /// The tables behind a view or routine, each with what its queries and `outer` want of it.
    fn add_reached(&mut self, rehearsed: &DatabaseModel, name: &str, occasion: &Occasion, outer: &Want) {
        let mut wants = Wants::new();
        for table in rehearsed.reach.get(name).into_iter().flatten() {
            let want = wants.entry(table.clone()).or_insert_with(|| outer.clone());
            rehearsed
                .inner_wants
                .get(name)
                .and_then(|inner| inner.get(table))
                .into_iter()
                .for_each(|inner| want.merge(inner));
        }
        let wants = Arc::new(wants);
        let beside = std::mem::replace(&mut self.beside, wants.clone());
        wants.iter().for_each(|(table, want)| self.add(table, None, occasion.clone(), want.clone()));
        self.beside = beside;
    }
}

impl State {
    fn targets(&self, seen: &Seen) -> Vec<Target> {
        let (analysis, database) = (&seen.analysis, &seen.client.database);
        let Some(rehearsed) = self.neighbour.rehearsed(database) else {
            analysis.reads.iter().for_each(|read| self.spare(&read.relation, "its database does not outlive a run"));
            return vec![];
        };
        let wants = analysis.reads.iter().map(|read| (read.relation.name.clone(), Want::of(read, &seen.arguments)));
        let mut targets = Targets { writer: self, seen, beside: Arc::new(wants.clone().collect()), found: vec![] };
        for (read, (name, want)) in analysis.reads.iter().zip(wants) {
            let occasion = Occasion::Read { also_writes: !analysis.writes.is_empty(), is_first: false };
            if !rehearsed.reach.contains_key(&name) && self.neighbour.standing(database, &name).is_empty() {
                self.spare(&read.relation, "its name does not outlive a run");
            }
            targets.add_reached(rehearsed, &name, &occasion, &want);
            targets.add(&name, Some(&read.relation), occasion, want);
        }
        for write in &analysis.writes {
            // An upsert expects to find its row.
            if let (Scenario::Twin, WriteKind::Insert { columns, rows, upserts_on: None }) =
                (self.neighbour.scenario, &write.kind)
                && let Some(row) = rows.first().filter(|_| !seen.sql.to_lowercase().contains("on conflict"))
            {
                // A sequence that is reset gives the same numbers in each run, but never to two runs at once.
                let is_drawn = |value: &Datum| rehearsed.called.contains("nextval") && is_whole_number(value);
                let values = row.iter().map(|value| value.bind(&seen.arguments));
                let values = values.map(|value| if is_drawn(&value) { Datum::Unknown } else { value }).collect();
                targets.add(
                    &write.relation.name,
                    Some(&write.relation),
                    Occasion::Twin(columns.clone(), values),
                    Want::default(),
                );
            } else if let Some(given) = write.kind.given_columns() {
                targets.add(&write.relation.name, Some(&write.relation), Occasion::Insert(given), Want::default());
            }
        }
        analysis
            .calls
            .iter()
            .for_each(|name| targets.add_reached(rehearsed, name, &Occasion::Precaution, &Want::default()));
        targets.found
    }

    /// A row that comes after a snapshot is never seen, so it has to come before.
    fn targets_of_snapshot(&self, seen: &Seen) -> Vec<Target> {
        let mut targets = Targets { writer: self, seen, beside: Arc::default(), found: vec![] };
        let Some(rehearsed) = self.neighbour.rehearsed(&seen.client.database) else { return vec![] };
        for (name, wants) in rehearsed.wants_of(&seen.tests) {
            for want in wants.iter().cloned().chain(wants.is_empty().then(Want::default)) {
                targets.add_reached(rehearsed, name, &Occasion::Precaution, &want);
                targets.add(name, None, Occasion::Precaution, want);
            }
        }
        targets.found
    }

    /// The tables whose foreign rows the statement is to pass over.
    fn pinned(&self, Seen { analysis, client, .. }: &Seen) -> Vec<String> {
        let Some(rehearsed) = self.neighbour.rehearsed(&client.database) else { return vec![] };
        let read = analysis.reads.iter().map(|read| &read.relation.name).filter(|_| analysis.skips_locked);
        let routines = analysis.calls.iter().filter(|name| rehearsed.skip_locked.contains(*name));
        let tables = read.chain(routines.filter_map(|name| rehearsed.reach.get(name)).flatten());
        let names = tables.flat_map(|table| self.neighbour.standing(&client.database, table));
        names.filter(|name| self.neighbour.pass.rules.pins(name)).cloned().collect()
    }

    /// Why the suite would never meet an earlier run's rows in the table.
    fn has_no_past(&self, database: &str, bare_name: &str) -> Option<&'static str> {
        let usage = self.neighbour.rehearsed(database)?.usage.get(bare_name)?;
        let is_bounded = usage.columns.values().any(|column| !column.bounds.is_empty());
        (usage.wiped.then_some("the suite empties it, so it has no history"))
            .or(is_bounded.then_some("the suite reads it by ranges, which may leave its history out"))
    }

    fn spare(&self, relation: &Relation, reason: &str) {
        if !relation.is_system() {
            self.neighbour.pass.journal.lock().spare(Resource::table(&relation.name), reason);
        }
    }

    fn is_due(&self, table: &str, tests: &Tests, occasion: &mut Occasion, want: &Want) -> bool {
        let mut streaks = self.streaks.lock();
        let streaks = streaks.entry(table.into()).or_default();
        let (count, limit) = match occasion {
            Occasion::Backlog => (streaks.inserts.entry(tests.clone()).or_default(), 1),
            Occasion::Insert(_) | Occasion::Twin(..) => {
                streaks.reads.clear();
                (streaks.inserts.entry(tests.clone()).or_default(), INSERTS_IN_A_ROW)
            }
            Occasion::Read { is_first, .. } => {
                streaks.inserts.clear();
                let count = streaks.reads.entry((tests.clone(), want.shape())).or_default();
                *is_first = *count == 0;
                (count, READS_IN_A_ROW)
            }
            Occasion::Precaution => (
                streaks.reads.entry((tests.clone(), format!("precaution {}", want.shape()))).or_default(),
                READS_IN_A_ROW,
            ),
        };
        *count = count.saturating_add(1);
        *count <= limit
    }

    /// The owner of a claim must not find the rows that were meant for the tests before it.
    fn meets_an_owner(&self, tests: &Tests) -> bool {
        self.neighbour.pass.rules.claims.iter().any(|claim| claim.is_owned_by(tests))
            && self.owners_met.lock().insert(tests.clone())
    }

    fn session<T>(&self, client: &Client, with: impl FnOnce(&mut Session) -> T) -> T {
        with(self.sessions.lock().entry(client.peer.id).or_default())
    }

    async fn takes_snapshots(&self, aside: &Aside, client: &Client) -> bool {
        if let Some(known) = self.session(client, |session| session.takes_snapshots) {
            return known;
        }
        let level = aside.ask(DEFAULT_ISOLATION, vec![]).await.unwrap_or_default().concat();
        let takes_snapshots = matches!(&*level, "repeatable read" | "serializable");
        self.session(client, |session| *session.takes_snapshots.insert(takes_snapshots))
    }

    async fn crowd(&self, aside: &Aside, seen: &Seen, targets: Vec<Target>) {
        // A question would fix the snapshot, and `SET TRANSACTION` must come before that.
        let may_ask = !(seen.analysis.commands > 1 && seen.analysis.takes_snapshot);
        for Target { spelled, mut order } in targets {
            let name = order.name.clone();
            if self.session(&seen.client, |session| session.locked.contains(&name))
                || aside.transaction() == Transaction::Failed
            {
                continue;
            }
            if let Some(relation) = spelled.filter(|_| may_ask) {
                // Without one, the statement is about to fail.
                let Some(oid) = resolve(aside, relation).await else { continue };
                order.oid = Some(oid);
            }
            if !self.neighbour.crowd(order).await {
                self.session(&seen.client, |session| session.locked.insert(name));
            }
        }
    }

    async fn pin(&self, client: &Client, tables: &[String]) {
        match self.neighbour.pin(&client.database, tables).await {
            Ok(pin) => self.session(client, |session| session.pin = Some(pin)),
            Err(error) => {
                self.neighbour.pass.journal.lock().note(format!("Foreign rows could not be pinned: {error}."))
            }
        }
    }
}

impl PostgresScenario for Writer {
    fn gate(&self, seen: &Seen) -> Option<Hold> {
        let (writer, analysis) = (self.0.clone(), &seen.analysis);
        let is_left_out =
            writer.neighbour.pass.only_statement.as_ref().is_some_and(|only| *only != without_values(&seen.sql));
        if is_left_out && !analysis.needs_solitude && !analysis.takes_advisory_lock() {
            return None;
        }
        let withdraws = writer.meets_an_owner(&seen.tests) || analysis.needs_solitude;
        let targets = if analysis.needs_solitude { vec![] } else { writer.targets(seen) };
        writer.uses_advisory_locks.fetch_or(analysis.takes_advisory_lock(), Ordering::Relaxed);
        let takes_snapshots = writer.session(&seen.client, |session| {
            session.takes_snapshots = session.takes_snapshots.filter(|_| !analysis.changes_settings);
            session.takes_snapshots
        });
        let may_take_snapshot = !analysis.needs_solitude
            && writer.neighbour.rehearsed(&seen.client.database).is_some()
            && (analysis.takes_snapshot || (analysis.begins && takes_snapshots != Some(false)));
        let pinned = writer.pinned(seen);
        if targets.is_empty() && pinned.is_empty() && !withdraws && !may_take_snapshot {
            return None;
        }
        if analysis.commands > 1 && !targets.is_empty() {
            let limit =
                "Several statements sent as one query got their foreign rows ahead of the first, not between them.";
            writer.neighbour.pass.journal.lock().note(limit.into());
        }
        let seen = seen.clone();
        Some(Box::new(move |aside| {
            Box::pin(async move {
                if withdraws {
                    writer.neighbour.withdraw().await;
                }
                writer.crowd(&aside, &seen, targets).await;
                if may_take_snapshot
                    && (seen.analysis.takes_snapshot || writer.takes_snapshots(&aside, &seen.client).await)
                {
                    writer.crowd(&aside, &seen, writer.targets_of_snapshot(&seen)).await;
                }
                if !pinned.is_empty() {
                    writer.pin(&seen.client, &pinned).await;
                }
            })
        }))
    }

    fn finished(&self, client: &Client) {
        self.0.session(client, |session| session.pin = None);
    }

    fn idle(&self, client: &Client) {
        self.0.session(client, |session| session.locked.clear());
    }

    fn closed(&self, client: &Client) {
        self.0.sessions.lock().remove(&client.peer.id);
    }
}

async fn resolve(aside: &Aside, relation: Relation) -> Option<u32> {
    let answer = match relation.schema {
        Some(schema) => aside.ask(RESOLVE_QUALIFIED, vec![relation.name, schema]).await,
        None => aside.ask(RESOLVE, vec![quote(&relation.name)]).await,
    };
    answer?.first()?.parse().ok()
}

fn is_whole_number(value: &Datum) -> bool {
    const INTEGER_TYPES: [u32; 3] = [20, 21, 23];
    match value {
        Datum::Text(text) => text.parse::<i64>().is_ok(),
        Datum::Binary { type_oid, .. } => INTEGER_TYPES.contains(type_oid),
        _ => false,
    }
}
