//! Reads each statement once, for the model and for the scenarios.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use cotenant_proxy::BoxFuture;
use cotenant_proxy::postgres::{
    Client, Event, Hold, Outcome, Route, Row, SessionTap, Source, Statement, Tap, Transaction,
};
use parking_lot::Mutex;

use super::Site;
use super::clock::Clock;
use super::contention::Contention;
use super::derived::Derived;
use super::leaks::Connections;
use super::model::Model;
use super::routing::RoutedSession;
use super::sql::{Analysis, Datum, Read, WriteKind};
use super::tracks::{Pending, Tracks};
use crate::trace::{Beat, BeatKind};
use crate::{Pass, Scenario, Tests};

/// Statements further down a pipeline are not timed.
const LONGEST_PIPELINE: usize = 10_000;

/// A scenario's part on Postgres. It is shared by all the connections of a pass.
pub trait PostgresScenario: Send + Sync {
    fn gate(&self, seen: &Seen) -> Option<Hold>;

    /// A statement has been answered.
    fn finished(&self, _client: &Client) {}

    fn failed(&self, _seen: &Seen, _sqlstate: &str) {}

    /// The connection is outside any transaction, or has closed.
    fn idle(&self, _client: &Client) {}

    fn closed(&self, _client: &Client) {}

    /// Whether the statement's rows are to be gathered for [`Self::reorder`].
    fn reorders(&self, _seen: &Seen) -> bool {
        false
    }

    fn reorder(&self, _seen: &Seen, _columns: &[String], _rows: &mut [Row<'_>]) {}
}

/// A statement, understood.
#[derive(Clone)]
pub struct Seen {
    pub client: Arc<Client>,
    pub tests: Tests,
    pub sql: Arc<str>,
    pub analysis: Arc<Analysis>,
    pub arguments: Vec<Datum>,
}

pub struct Recorder {
    pub model: Mutex<Model>,
    pub derived: Mutex<Derived>,
    pub contention: Mutex<Contention>,
    pub tracks: Mutex<Tracks>,
    pub connections: Mutex<Connections>,
    site: Arc<Site>,
    rehearsed: Arc<Model>,
    pass: Arc<Pass>,
    scenarios: Vec<Box<dyn PostgresScenario>>,
}

impl Recorder {
    pub fn new(
        site: Arc<Site>,
        pass: Arc<Pass>,
        rehearsed: Arc<Model>,
        scenarios: Vec<Box<dyn PostgresScenario>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            model: Mutex::default(),
            derived: Mutex::default(),
            contention: Mutex::default(),
            tracks: Mutex::default(),
            connections: Mutex::default(),
            site,
            rehearsed,
            pass,
            scenarios,
        })
    }
}

pub struct RecorderTap(pub Arc<Recorder>);

impl Tap for RecorderTap {
    fn route(&self, database: &str, is_replication: bool) -> Route {
        self.0.site.routing().route(database, is_replication)
    }

    fn open(&self, client: Client) -> Box<dyn SessionTap> {
        self.0.pass.journal.lock().trace.connected(1);
        let clock = Clock::new(self.0.pass.clone(), self.0.rehearsed.clone(), client.peer.id);
        Box::new(Session {
            clock,
            routed: RoutedSession::new(self.0.site.clone(), &client),
            recorder: self.0.clone(),
            client: Arc::new(client),
            prepared: HashMap::new(),
            latest: None,
            copied: vec![],
            asked: VecDeque::new(),
            pending: Pending::default(),
        })
    }

    fn fault(&self, reason: String) {
        self.0.pass.journal.lock().faults.insert(reason);
    }

    fn note(&self, sentence: String) {
        self.0.pass.journal.lock().note(sentence);
    }
}

struct Session {
    clock: Clock,
    routed: RoutedSession,
    recorder: Arc<Recorder>,
    client: Arc<Client>,
    /// Made by the SQL command `PREPARE`.
    prepared: HashMap<String, Arc<Analysis>>,
    /// Outside a pipeline, the statement that finishes is the one last gated.
    latest: Option<(u64, Seen)>,
    copied: Vec<u8>,
    /// When each statement that is yet to be answered came, by its number.
    asked: VecDeque<(u64, Instant)>,
    pending: Pending,
}

impl Session {
    fn see(&self, statement: &Statement) -> Seen {
        let sql = match &statement.source {
            Source::Sql(sql) => sql.clone(),
            Source::Prepared(name) => format!("EXECUTE {}", super::server::quote(name)).into(),
        };
        let (mut analysis, literals) = self.recorder.site.analyses.lock().of(&sql);
        let mut arguments = literals.unwrap_or_else(|| statement.parameters().into_iter().map(Datum::from).collect());
        if let Some((name, operands)) = &analysis.executes
            && let Some(prepared) = self.prepared.get(name).cloned()
        {
            if !operands.is_empty() {
                arguments = operands.iter().map(|operand| operand.bind(&arguments)).collect();
            }
            analysis = prepared;
        }
        Seen {
            client: self.client.clone(),
            tests: self.recorder.pass.witness.tests(&self.client.peer),
            sql,
            analysis,
            arguments,
        }
    }

    fn finished(&mut self, seen: &Seen, rows: u64) {
        let (analysis, database) = (&seen.analysis, &self.client.database);
        self.prepared.extend(analysis.prepares.iter().cloned());
        let is_own = |read: &Read| !read.relation.is_system();
        self.recorder.model.lock().has_open_order |=
            rows > 1 && analysis.open_order.is_some() && analysis.reads.iter().all(is_own);
        self.recorder.model.lock().database(database).record(
            analysis,
            &seen.arguments,
            &self.copied,
            rows,
            &seen.tests,
        );
        if self.recorder.pass.scenarios.is_empty() {
            self.recorder.contention.lock().record(seen, &*self.recorder.pass.witness);
        }
        if !analysis.writes.is_empty() && self.recorder.pass.adds_records() {
            self.recorder.derived.lock().record(seen, rows, &self.recorder.pass.journal.lock().minted);
        }
        if self.recorder.pass.row_scenario().is_some() && analysis.changes_data(rows) {
            let names = analysis.writes.iter().map(|write| write.relation.name.clone());
            self.recorder.site.written_since.lock().entry(database.clone()).or_default().extend(names);
        }
    }

    /// `rows` is `None` if it failed.
    fn answered(&mut self, seen: &Seen, number: u64, rows: Option<u64>) {
        let pass = &self.recorder.pass;
        if pass.scenarios.is_empty() {
            self.recorder.connections.lock().used(self.client.peer.id, &self.client.database, &seen.tests);
            let user = pass.user(&self.client.peer, &seen.tests);
            self.recorder.tracks.lock().record(&mut self.pending, seen, &user, rows);
        }
        while let Some((earlier, since)) = self.asked.pop_front_if(|(earlier, _)| *earlier <= number) {
            if earlier == number {
                let beat =
                    Beat::new(BeatKind::Statement, &seen.tests, Some(self.client.peer.id), seen.sql.clone(), since);
                pass.journal.lock().trace.add(beat);
            }
        }
    }

    fn closed(&self, said_goodbye: bool) {
        self.recorder.connections.lock().closed(self.client.peer.id, said_goodbye, &*self.recorder.pass.witness);
    }

    fn idle(&self) {
        self.recorder.scenarios.iter().for_each(|scenario| scenario.idle(&self.client));
    }

    fn met_limit(&self, reason: &str) {
        self.recorder.pass.journal.lock().note(format!("Nothing was injected ahead of a statement because {reason}."));
    }
}

impl SessionTap for Session {
    fn gate(&mut self, statement: &Statement) -> Option<Hold> {
        let seen = self.see(statement);
        let pass = &self.recorder.pass;
        pass.journal.lock().traffic += 1;
        self.routed.screen(&seen.sql, &seen.analysis, &seen.arguments);
        if self.routed.refusal.is_some() {
            return None;
        }
        if seen.analysis.too_long
            && !matches!(seen.analysis.writes.first().map(|write| &write.kind), Some(WriteKind::Insert { .. }))
        {
            self.met_limit("it is too long or too deeply nested to analyse");
        }
        let hold = self.recorder.scenarios.iter().find_map(|scenario| scenario.gate(&seen));
        let stall = self.clock.gate(&seen, statement.number);
        self.latest = Some((statement.number, seen));
        if self.asked.len() < LONGEST_PIPELINE {
            self.asked.push_back((statement.number, Instant::now()));
        }
        if let Some(stall) = stall {
            return Some(Box::new(|_| Box::pin(stall.run())));
        }
        let (hold, pass) = (hold?, pass.clone());
        Some(Box::new(move |aside| {
            Box::pin(async move {
                let since = Instant::now();
                hold(aside).await;
                pass.journal.lock().held += since.elapsed();
            })
        }))
    }

    fn unread(&mut self, sql: &[u8]) {
        self.routed.screen_unread(sql);
    }

    fn refusal(&mut self) -> Option<String> {
        let (reason, pass) = (self.routed.refusal.take()?, &self.recorder.pass);
        let tests = pass.witness.tests(&self.client.peer);
        // A teardown cannot change a result that has already come.
        let is_too_late = !tests.is_empty() && tests.iter().all(|test| pass.witness.progress(test).ended.is_some());
        let mut journal = pass.journal.lock();
        if !is_too_late {
            journal.hindered.insert(tests);
        }
        journal.note(format!("In one run {reason}."));
        Some(reason)
    }

    fn notification(&mut self, channel: &str) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(self.clock.notification(&self.recorder.pass.witness.tests(&self.client.peer), channel)?.run()))
    }

    fn may_reorder(&self) -> bool {
        self.recorder.pass.plays(Scenario::Shuffle)
    }

    fn reorders(&mut self, statement: &Statement) -> bool {
        let seen = self.see(statement);
        self.recorder.scenarios.iter().any(|scenario| scenario.reorders(&seen))
    }

    fn reorder(&mut self, statement: &Statement, columns: &[String], rows: &mut [Row<'_>]) {
        let seen = self.see(statement);
        self.recorder.scenarios.iter().for_each(|scenario| scenario.reorder(&seen, columns, rows));
    }

    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Finished { statement, outcome } => {
                let latest = self.latest.take_if(|(number, _)| *number == statement.number);
                let seen = latest.map_or_else(|| self.see(statement), |(_, seen)| seen);
                let rows = if let Outcome::Done { rows } = outcome { Some(rows) } else { None };
                // Counts of writes have to be exact, and none is known of a reply that was cut short.
                self.answered(&seen, statement.number, if statement.is_suspended() { Some(0) } else { rows });
                if let Some(rows) = rows {
                    self.finished(&seen, rows);
                    self.clock.finished(&seen, statement.number);
                } else {
                    self.clock.failed(statement.number);
                    let sqlstate = statement.sqlstate().unwrap_or_default();
                    self.recorder.scenarios.iter().for_each(|scenario| scenario.failed(&seen, sqlstate));
                }
                self.copied.clear();
                self.recorder.scenarios.iter().for_each(|scenario| scenario.finished(&self.client));
            }
            Event::Goodbye => self.closed(true),
            Event::CopyData(data) => self.copied.extend_from_slice(data),
            Event::Ready(transaction) => {
                self.routed.ready();
                self.clock.ready(transaction);
                if transaction == Transaction::Idle {
                    self.recorder.tracks.lock().settle(&self.client.database, std::mem::take(&mut self.pending));
                    self.idle();
                }
            }
            Event::Unread { reason } => {
                self.recorder.tracks.lock().lose_count(&self.client.database);
                self.met_limit(reason);
            }
            Event::TooLargeToReorder => {
                self.recorder.pass.journal.lock().note("A result of over 8 MiB kept its order.".into())
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.closed(false);
        self.recorder.pass.journal.lock().trace.connected(-1);
        self.idle();
        self.recorder.scenarios.iter().for_each(|scenario| scenario.closed(&self.client));
    }
}
