//! `writer`: a foreign row is committed just before each statement that reads a shared table or
//! draws an id for it. `history` and `twin` add rows on other occasions, by the same means.

mod targets;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cotenant_proxy::postgres::{Action, Client, SideChannel, Transaction};
use parking_lot::Mutex;

use super::ScenarioSpec;
use crate::pass::{FindingId, Resource, RowTrigger, ScenarioFacts, ScenarioId, ServerKind, Tests};
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::neighbour::Neighbour;
use crate::postgres::sql::Relation;
use crate::postgres::{Connection, quote, without_values};
use targets::{Streaks, Target};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "writer",
    finds: FindingId::OWNS_TABLE,
    warns_of: Some(FindingId::UNKEYED_WAIT),
    is_default: true,
    is_tenancy: true,
    needs: Some(ServerKind::Postgres),
    adds_rows: Some(RowTrigger::EachUse),
    adds_records: None,
    creates_topics: false,
    holds: None,
    traced_as: "",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| rehearsed.uses_a_standing_table(),
    on_postgres: Some(|start| Writer::boxed(start.neighbour)),
    on_kafka: None,
};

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
    /// A pass has a neighbour if any of its scenarios adds rows.
    pub fn boxed(neighbour: Option<&Arc<Neighbour>>) -> Option<Box<dyn PostgresScenario>> {
        let neighbour = neighbour?.clone();
        Some(Box::new(Self(Arc::new(State {
            neighbour,
            streaks: Mutex::default(),
            sessions: Mutex::default(),
            owners_met: Mutex::default(),
            uses_advisory_locks: AtomicBool::new(false),
        }))))
    }
}

impl State {
    /// The owner of a claim must not find the rows that were meant for the tests before it.
    fn meets_an_owner(&self, tests: &Tests) -> bool {
        self.neighbour.pass.rules.claims.iter().any(|claim| claim.is_owned_by(tests))
            && self.owners_met.lock().insert(tests.clone())
    }

    async fn withdraw_for(&self, ObservedStatement { client, tests, .. }: &ObservedStatement) {
        self.neighbour.withdraw().await;
        let rules = &self.neighbour.pass.rules;
        let mut crowded = self.neighbour.tables_with_foreign_rows(&client.database).into_iter();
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

    async fn takes_snapshots(&self, side_channel: &SideChannel, client: &Client) -> bool {
        if let Some(known) = self.session(client, |session| session.takes_snapshots) {
            return known;
        }
        let level = side_channel.ask(DEFAULT_ISOLATION, vec![]).await.unwrap_or_default().concat();
        let takes_snapshots = matches!(&*level, "repeatable read" | "serializable");
        self.session(client, |session| *session.takes_snapshots.insert(takes_snapshots))
    }

    async fn inject(&self, side_channel: &SideChannel, seen: &ObservedStatement, targets: Vec<Target>) {
        // A question would fix the snapshot, and `SET TRANSACTION` must come before that.
        let may_ask = !(seen.analysis.commands > 1 && seen.analysis.takes_snapshot);
        for Target { as_written, mut request } in targets {
            let name = request.name.clone();
            if self.session(&seen.client, |session| session.locked.contains(&name))
                || side_channel.transaction() == Transaction::Failed
            {
                continue;
            }
            if let Some(relation) = as_written.filter(|_| may_ask) {
                // Without one, the statement is about to fail.
                let Some(oid) = resolve(side_channel, relation).await else { continue };
                request.oid = Some(oid);
            }
            if !self.neighbour.inject(request).await {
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
    fn decide(&self, seen: &ObservedStatement) -> Action {
        let (writer, analysis) = (self.0.clone(), &seen.analysis);
        let is_left_out =
            writer.neighbour.pass.only_statement.as_ref().is_some_and(|only| *only != without_values(&seen.sql));
        let has_new_flow = writer.neighbour.learns_of(&seen.client.database, &analysis.flows);
        if is_left_out && !analysis.requires_withdrawal && !has_new_flow && !analysis.takes_advisory_lock() {
            return Action::Forward;
        }
        let withdraws = writer.meets_an_owner(&seen.tests) || analysis.requires_withdrawal || has_new_flow;
        let targets = if analysis.requires_withdrawal || is_left_out { vec![] } else { writer.targets(seen) };
        writer.uses_advisory_locks.fetch_or(analysis.takes_advisory_lock(), Ordering::Relaxed);
        let takes_snapshots = writer.session(&seen.client, |session| {
            session.takes_snapshots = session.takes_snapshots.filter(|_| !analysis.changes_settings);
            session.takes_snapshots
        });
        let may_take_snapshot = !analysis.requires_withdrawal
            && writer.neighbour.rehearsed(&seen.client.database).is_some()
            && (analysis.takes_snapshot || (analysis.begins && takes_snapshots != Some(false)));
        let pinned = writer.pinned(seen);
        if targets.is_empty() && pinned.is_empty() && !withdraws && !may_take_snapshot {
            return Action::Forward;
        }
        if analysis.commands > 1 && !targets.is_empty() {
            let limit =
                "Several statements sent as one query got their foreign rows ahead of the first, not between them.";
            writer.neighbour.pass.journal.lock().note(limit.into());
        }
        let seen = seen.clone();
        Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                if withdraws {
                    writer.withdraw_for(&seen).await;
                }
                writer.inject(&side_channel, &seen, targets).await;
                if may_take_snapshot
                    && (seen.analysis.takes_snapshot || writer.takes_snapshots(&side_channel, &seen.client).await)
                {
                    writer.inject(&side_channel, &seen, writer.targets_of_snapshot(&seen)).await;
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

    fn failed(&self, ObservedStatement { analysis, client, tests, .. }: &ObservedStatement, sqlstate: &str) {
        // These are the classes of a bad value and of a broken constraint.
        let is_over_rows = sqlstate.starts_with("22") || sqlstate.starts_with("23");
        if analysis.requires_withdrawal && is_over_rows && self.0.neighbour.may_have_rows_in(&client.database) {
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

async fn resolve(side_channel: &SideChannel, relation: Relation) -> Option<u32> {
    let answer = match relation.schema {
        Some(schema) => side_channel.ask(RESOLVE_QUALIFIED, vec![relation.name, schema]).await,
        None => side_channel.ask(RESOLVE, vec![quote(&relation.name)]).await,
    };
    answer?.first()?.parse().ok()
}
