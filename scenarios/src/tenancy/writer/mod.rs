//! `writer`: a foreign row is committed just before each statement that reads a shared table or draws an id for it.
//! `history` and `twin` use the same code to add rows at other times.

mod targets;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cotenant_proxy::postgres::{Action, Client, SideChannel, Transaction};
use parking_lot::Mutex;

use super::ScenarioSpec;
use super::neighbour::Neighbour;
use crate::postgres::Connection;
use crate::postgres::client::resolve::resolve;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::run::{FindingId, Resource, RowTrigger, ScenarioFacts, ScenarioId, ServerKind, Tests};
use targets::{Streaks, Target};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "writer",
    finds: FindingId::OWNS_TABLE,
    warns_of: Some(FindingId::UNKEYED_WAIT),
    is_default: true,
    fails_under_all: true,
    shares_a_pass: true,
    needs: Some(ServerKind::Postgres),
    adds_rows: Some(RowTrigger::EachUse),
    adds_records: None,
    creates_topics: false,
    fails_requests: false,
    holds: None,
    idle_when: "the suite uses no table that outlives a run, as when it makes and drops its own database",
    traced_as: "",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| rehearsed.uses_a_standing_table(),
    surveys: None,
    on_postgres: Some(|start| Writer::boxed(start.shared.as_ref()).into_iter().collect()),
    on_kafka: None,
};

const DEFAULT_ISOLATION: &str = "SHOW default_transaction_isolation";

pub struct Writer(Arc<State>);

struct State {
    neighbour: Arc<Neighbour>,
    /// By bare table name.
    streaks: Mutex<HashMap<String, Streaks>>,
    sessions: Mutex<HashMap<u64, Session>>,
    started_clean: Mutex<HashSet<Tests>>,
    uses_advisory_locks: AtomicBool,
}

/// What is known of one of the suite's connections.
#[derive(Default)]
struct Session {
    /// The tables where an injection ran into a lock. They are not tried again until this connection's transaction
    /// ends.
    locked: HashSet<String>,
    /// Whether a plain BEGIN takes a snapshot. `None` until the server has been asked.
    takes_snapshots: Option<bool>,
    /// The connection that locks the pinned foreign rows. It is kept until the statement has been answered.
    pin: Option<Connection>,
}

impl Writer {
    /// `None` if the pass has no neighbour, which is when none of its scenarios adds rows.
    pub fn boxed(neighbour: Option<&Arc<Neighbour>>) -> Option<Box<dyn PostgresScenario>> {
        let neighbour = neighbour?.clone();
        Some(Box::new(Self(Arc::new(State {
            neighbour,
            streaks: Mutex::default(),
            sessions: Mutex::default(),
            started_clean: Mutex::default(),
            uses_advisory_locks: AtomicBool::new(false),
        }))))
    }
}

impl State {
    /// True the first time that `tests` are seen, if they must not find the foreign rows that were meant for the tests
    /// before them.
    fn needs_a_clean_start(&self, tests: &Tests) -> bool {
        let run = &self.neighbour.run;
        (run.request.aims.is_some()
            || tests.iter().any(|test| run.request.left_alone.by_test.contains_key(test))
            || self.neighbour.guard.spares(tests)
            || run.rules.claims.iter().any(|claim| claim.is_owned_by(tests)))
            && self.started_clean.lock().insert(tests.clone())
    }

    async fn withdraw_for(&self, ObservedStatement { client, tests, .. }: &ObservedStatement) {
        self.neighbour.withdraw().await;
        let rules = &self.neighbour.run.rules;
        let mut with_foreign_rows = self.neighbour.tables_with_foreign_rows(&client.database).into_iter();
        if let Some(table) = with_foreign_rows.find(|table| rules.claim(&Resource::table(table), tests).is_some()) {
            self.hindered(
                tests,
                format!("Foreign rows could not be taken out of {table} for the test that claims it."),
            );
        }
    }

    fn hindered(&self, tests: &Tests, note: String) {
        let mut journal = self.neighbour.run.journal.lock();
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

    async fn inject(&self, side_channel: &SideChannel, observed: &ObservedStatement, targets: Vec<Target>) {
        let may_ask = observed.analysis.allows_a_question_first();
        for Target { as_written, mut request } in targets {
            let name = request.name.clone();
            if self.session(&observed.client, |session| session.locked.contains(&name))
                || side_channel.transaction() == Transaction::Failed
            {
                continue;
            }
            if may_ask && let Some(relation) = as_written {
                // If the table does not exist, the statement is about to fail anyway.
                let Some(oid) = resolve(side_channel, relation).await else { continue };
                request.oid = Some(oid);
            }
            if !self.neighbour.inject(request).await {
                self.session(&observed.client, |session| session.locked.insert(name));
            }
        }
    }

    async fn pin(&self, client: &Client, tables: &[String]) {
        match self.neighbour.pin(&client.database, tables).await {
            Ok(pin) => self.session(client, |session| session.pin = Some(pin)),
            Err(error) => self.neighbour.run.journal.lock().note(format!("Foreign rows could not be pinned: {error}.")),
        }
    }
}

impl PostgresScenario for Writer {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        let writer = self.0.clone();
        let analysis = &observed.analysis;
        let is_left_out = writer.neighbour.run.leaves_out(observed);
        let has_new_flow = writer.neighbour.record_new_flows(&observed.client.database, &analysis.flows);
        let hides_rows = writer.neighbour.run.hides_rows_from(observed)
            && writer.neighbour.may_have_rows_in(&observed.client.database);
        let withdraws =
            writer.needs_a_clean_start(&observed.tests) || analysis.requires_withdrawal || has_new_flow || hides_rows;
        let targets = if analysis.requires_withdrawal || is_left_out { vec![] } else { writer.targets(observed) };
        writer.uses_advisory_locks.fetch_or(analysis.takes_advisory_lock(), Ordering::Relaxed);
        let takes_snapshots = writer.session(&observed.client, |session| {
            if analysis.changes_settings {
                session.takes_snapshots = None;
            }
            session.takes_snapshots
        });
        let may_take_snapshot = !analysis.requires_withdrawal
            && !is_left_out
            && writer.neighbour.rehearsed(&observed.client.database).is_some()
            && (analysis.takes_snapshot || (analysis.begins && takes_snapshots != Some(false)));
        let pinned = writer.pinned(observed);
        if targets.is_empty() && pinned.is_empty() && !withdraws && !may_take_snapshot {
            return Action::Forward;
        }
        if analysis.commands > 1 && !targets.is_empty() {
            let limit =
                "Several statements sent as one query got their foreign rows ahead of the first, not between them.";
            writer.neighbour.run.journal.lock().note(limit.into());
        }
        let observed = observed.clone();
        Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                if withdraws {
                    writer.withdraw_for(&observed).await;
                }
                // At these levels Parse has already taken the snapshot, and no new row would be seen.
                if !targets.is_empty()
                    && side_channel.has_only_prepared()
                    && writer.takes_snapshots(&side_channel, &observed.client).await
                {
                    side_channel.end_preparation().await;
                }
                writer.inject(&side_channel, &observed, targets).await;
                if may_take_snapshot
                    && (observed.analysis.takes_snapshot
                        || writer.takes_snapshots(&side_channel, &observed.client).await)
                {
                    writer.inject(&side_channel, &observed, writer.targets_of_snapshot(&observed)).await;
                }
                if !pinned.is_empty() {
                    writer.pin(&observed.client, &pinned).await;
                }
            })
        }))
    }

    fn finished(&self, client: &Client) {
        self.0.session(client, |session| session.pin = None);
    }

    fn failed(&self, ObservedStatement { analysis, client, tests, .. }: &ObservedStatement, sqlstate: &str) {
        // SQLSTATE class 22 is a bad value, and 23 is a violated constraint.
        let is_data_error = sqlstate.starts_with("22") || sqlstate.starts_with("23");
        if analysis.requires_withdrawal && is_data_error && self.0.neighbour.may_have_rows_in(&client.database) {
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
