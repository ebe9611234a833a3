//! `writer`: a foreign row is committed just before each statement that reads a shared table or
//! draws an id for it. `history` and `twin` add rows on other occasions, by the same means.

mod targets;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cotenant_proxy::postgres::{Aside, Client, Hold, Transaction};
use parking_lot::Mutex;

use crate::postgres::neighbour::Neighbour;
use crate::postgres::sql::Relation;
use crate::postgres::tap::{PostgresScenario, Seen};
use crate::postgres::{Connection, quote, without_values};
use crate::{Resource, Tests};
use targets::{Streaks, Target};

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

impl State {
    /// The owner of a claim must not find the rows that were meant for the tests before it.
    fn meets_an_owner(&self, tests: &Tests) -> bool {
        self.neighbour.pass.rules.claims.iter().any(|claim| claim.is_owned_by(tests))
            && self.owners_met.lock().insert(tests.clone())
    }

    async fn withdraw_for(&self, Seen { client, tests, .. }: &Seen) {
        self.neighbour.withdraw().await;
        let rules = &self.neighbour.pass.rules;
        let mut crowded = self.neighbour.crowded_tables(&client.database).into_iter();
        if let Some(table) = crowded.find(|table| rules.claim(&Resource::table(table), tests).is_some()) {
            self.hindered(
                tests,
                format!("Foreign rows could not be taken out of {table} for the test that claims it."),
            );
        }
    }

    fn hindered(&self, tests: &Tests, note: String) {
        let mut journal = self.neighbour.pass.journal.lock();
        journal.hindered.insert(tests.clone());
        journal.note(note);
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
        let has_new_flow = writer.neighbour.learns_of(&seen.client.database, &analysis.flows);
        if is_left_out && !analysis.needs_solitude && !has_new_flow && !analysis.takes_advisory_lock() {
            return None;
        }
        let withdraws = writer.meets_an_owner(&seen.tests) || analysis.needs_solitude || has_new_flow;
        let targets = if analysis.needs_solitude || is_left_out { vec![] } else { writer.targets(seen) };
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
                    writer.withdraw_for(&seen).await;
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

    fn failed(&self, Seen { analysis, client, tests, .. }: &Seen, sqlstate: &str) {
        // These are the classes of a bad value and of a broken constraint.
        let is_over_rows = sqlstate.starts_with("22") || sqlstate.starts_with("23");
        if analysis.needs_solitude && is_over_rows && self.0.neighbour.may_have_rows_in(&client.database) {
            self.0.hindered(
                tests,
                "A change of schema failed, maybe over foreign rows that could not be taken out.".into(),
            );
        }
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
