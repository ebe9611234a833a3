//! Reads each statement once, for the model and for the scenarios.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use cotenant_proxy::BoxFuture;
use cotenant_proxy::postgres::{
    Action, Client, Event, Hold, Outcome, Route, Row, SessionTap, Source, Statement, Tap, Transaction,
};
use parking_lot::Mutex;

use crate::pass::trace::{TraceEvent, TraceEventKind};
use crate::pass::{ActivePass, Experiment, ServerKind};
use crate::postgres::ServerState;
use crate::postgres::client::routing::RoutedSession;
use crate::postgres::guard::Guard;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::model::Model;
use crate::postgres::model::constants::Writers;
use crate::postgres::observe::contention::Contention;
use crate::postgres::observe::derived::Derived;
use crate::postgres::observe::inserts::OpenTransaction;
use crate::postgres::observe::leaks::Connections;
use crate::postgres::observe::namesakes::{Meanings, Namesakes};
use crate::postgres::observe::timing::{TimingTap, hash};
use crate::postgres::observe::usage::{Pending, UsageLog};
use crate::postgres::sql::{Analysis, Datum, Read, WriteKind};

/// Statements further down a pipeline are not timed.
const LONGEST_PIPELINE: usize = 10_000;
const MOST_LOOKS_AT_SESSIONS: usize = 1000;
const QUERY_CANCELED: &str = "57014";

pub struct Recorder {
    /// The servers that a suite starts share one.
    pub model: Arc<Mutex<Model>>,
    pub derived: Mutex<Derived>,
    pub contention: Mutex<Contention>,
    pub log: Mutex<UsageLog>,
    pub connections: Mutex<Connections>,
    namesakes: Namesakes,
    guard: Arc<Guard>,
    state: Arc<ServerState>,
    rehearsed: Arc<Model>,
    pass: Arc<ActivePass>,
    scenarios: Vec<Box<dyn PostgresScenario>>,
}

impl Recorder {
    pub fn new(
        guard: Arc<Guard>,
        scenarios: Vec<Box<dyn PostgresScenario>>,
        namesakes: Namesakes,
        model: Arc<Mutex<Model>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            model,
            derived: Mutex::default(),
            contention: Mutex::default(),
            log: Mutex::default(),
            connections: Mutex::default(),
            namesakes,
            state: guard.state.clone(),
            rehearsed: guard.rehearsed.clone(),
            pass: guard.pass.clone(),
            guard,
            scenarios,
        })
    }
}

/// What a run's model begins as.
pub fn first_model(pass: &ActivePass, rehearsed: &Model) -> Arc<Mutex<Model>> {
    Arc::new(Mutex::new(pass.extends().map(|tests| rehearsed.without(tests)).unwrap_or_default()))
}

pub struct RecorderTap(pub Arc<Recorder>);

impl Tap for RecorderTap {
    fn route(&self, database: &str, is_replication: bool) -> Route {
        self.0.state.routing().route(database, is_replication)
    }

    fn open(&self, client: Client) -> Box<dyn SessionTap> {
        self.0.pass.journal.lock().trace.connected(1);
        self.0.pass.journal.lock().connections += 1;
        let mut timing = TimingTap::new(self.0.pass.clone(), self.0.rehearsed.clone(), client.peer.id);
        // Logging in is work too.
        timing.set_in_flight(&self.0.pass.witness.tests(&client.peer));
        Box::new(Session {
            timing,
            routed: RoutedSession::new(self.0.state.clone(), &client),
            meanings: self.0.namesakes.on_new_connection(&client.database),
            recorder: self.0.clone(),
            client: Arc::new(client),
            prepared: HashMap::new(),
            latest: None,
            stalled: None,
            copied: vec![],
            asked: VecDeque::new(),
            pending: Pending::default(),
            transaction: OpenTransaction::default(),
            writers: Writers::default(),
            is_in_transaction: false,
        })
    }

    fn fault(&self, reason: String) {
        if !self.0.state.is_started {
            self.0.pass.journal.lock().faults.insert(reason);
        }
    }

    fn note(&self, sentence: String) {
        self.0.pass.journal.lock().note(sentence);
    }
}

struct Session {
    timing: TimingTap,
    routed: RoutedSession,
    meanings: Meanings,
    recorder: Arc<Recorder>,
    client: Arc<Client>,
    /// Made by the SQL command `PREPARE`.
    prepared: HashMap<String, Arc<Analysis>>,
    /// The latest statement and its number. Outside a pipeline it is the next to finish, so it need not be analysed
    /// again.
    latest: Option<(u64, ObservedStatement)>,
    /// The number of the latest statement that a timing scenario held, and whether its client cancelled it meanwhile.
    stalled: Option<(u64, Arc<AtomicBool>)>,
    copied: Vec<u8>,
    /// The number and arrival time of each statement that has not been answered yet.
    asked: VecDeque<(u64, Instant)>,
    pending: Pending,
    transaction: OpenTransaction,
    writers: Writers,
    is_in_transaction: bool,
}

impl Session {
    fn observe(&self, statement: &Statement) -> ObservedStatement {
        let sql = match &statement.source {
            Source::Sql(sql) => sql.clone(),
            Source::Prepared(name) => format!("EXECUTE {}", crate::postgres::client::server::quote(name)).into(),
        };
        let (mut analysis, literals) = self.recorder.state.analyses.lock().of(&sql);
        let are_parameters = literals.is_none();
        let mut arguments = literals.unwrap_or_else(|| statement.parameters().into_iter().map(Datum::from).collect());
        if let Some((name, operands)) = &analysis.executes
            && let Some(prepared) = self.prepared.get(name).cloned()
        {
            if !operands.is_empty() {
                arguments = operands.iter().map(|operand| operand.bind(&arguments)).collect();
            }
            analysis = prepared;
        }
        ObservedStatement {
            client: self.client.clone(),
            tests: self.recorder.pass.witness.tests(&self.client.peer),
            sql,
            analysis,
            arguments,
            are_parameters,
        }
    }

    fn finished(&mut self, observed: &ObservedStatement, rows: u64) {
        let analysis = &observed.analysis;
        let database = &self.client.database;
        self.prepared.extend(analysis.prepares.iter().cloned());
        let is_own = |read: &Read| !read.relation.is_system();
        let has_open_order = (rows > 1 && analysis.open_order.is_some()) || (rows > 0 && analysis.may_be_reissued);
        self.recorder.model.lock().has_open_order |= has_open_order && analysis.reads.iter().all(is_own);
        self.recorder.model.lock().database(database).record(
            analysis,
            &observed.arguments,
            &self.copied,
            rows,
            &observed.tests,
        );
        self.transaction.record(observed, rows);
        self.routed.succeeded(analysis);
        self.recorder.guard.succeeded(observed);
        self.recorder.scenarios.iter().for_each(|scenario| scenario.succeeded(observed, rows));
        if self.recorder.pass.is_quiet() {
            let mut model = self.recorder.model.lock();
            model.database(database).record_constants(analysis, &observed.arguments, &observed.tests);
            self.writers.record(analysis, &observed.arguments, &observed.tests);
            model.scratch.record(observed);
            model.leads.record(observed, self.is_in_transaction, &self.recorder.pass);
            self.is_in_transaction |= analysis.begins;
            if analysis.looks_at_sessions() && model.looks_at_sessions.len() < MOST_LOOKS_AT_SESSIONS {
                model.looks_at_sessions.insert(hash(&(&observed.sql, &observed.arguments)));
            }
            self.recorder.contention.lock().record(observed, &*self.recorder.pass.witness);
        }
        if !analysis.writes.is_empty() && self.recorder.pass.adds_records() {
            self.recorder.derived.lock().record(observed, rows, &self.recorder.pass.journal.lock().minted);
        }
        if self.recorder.pass.row_scenario().is_some() && analysis.changes_data(rows) {
            let names = analysis.writes.iter().map(|write| write.relation.name.clone());
            self.recorder.state.written_since.lock().entry(database.clone()).or_default().extend(names);
        }
    }

    /// `rows` is `None` if it failed.
    fn answered(&mut self, observed: &ObservedStatement, number: u64, rows: Option<u64>) {
        let pass = &self.recorder.pass;
        self.recorder.connections.lock().used(self.client.peer.id, &self.client.database, &observed.tests);
        if pass.is_quiet() {
            // A test may expect its statement to fail, and a later run must be allowed to send it too.
            self.recorder.model.lock().database(&self.client.database).acts.record(observed);
            let actor = pass.actor(&self.client.peer, &observed.tests);
            self.recorder.log.lock().record(&mut self.pending, observed, &actor, rows);
        }
        while let Some((earlier, since)) = self.asked.pop_front_if(|(earlier, _)| *earlier <= number) {
            if earlier == number {
                let event = TraceEvent::new(
                    TraceEventKind::Statement,
                    &observed.tests,
                    Some(self.client.peer.id),
                    observed.sql.clone(),
                    since,
                );
                pass.journal.lock().trace.add(event);
            }
        }
    }

    fn closed(&self, said_goodbye: bool) {
        self.recorder.connections.lock().closed(self.client.peer.id, said_goodbye, &*self.recorder.pass.witness);
    }

    fn idle(&mut self) {
        self.is_in_transaction = false;
        let transaction = std::mem::take(&mut self.transaction);
        let Recorder { pass, model, state, .. } = &*self.recorder;
        if !self.writers.is_empty() {
            model.lock().database(&self.client.database).record_commit(std::mem::take(&mut self.writers));
        }
        // A faithful run must not copy the ids that its own tests are using.
        let is_faithful = matches!(pass.experiment, Experiment::Faithful { .. });
        if pass.is_quiet() && transaction.is_replayable() {
            model.lock().database(&self.client.database).record_transaction(transaction.rows);
        } else if pass.row_scenario().is_some() && !is_faithful && !transaction.rows.is_empty() {
            state.later_rows.lock().add(&self.client.database, transaction);
        }
        self.recorder.scenarios.iter().for_each(|scenario| scenario.idle(&self.client));
    }

    fn refuse(&self, reason: String) -> Action {
        let pass = &self.recorder.pass;
        let tests = pass.witness.tests(&self.client.peer);
        // A teardown cannot change a result that has already come.
        let is_too_late = !tests.is_empty() && tests.iter().all(|test| pass.witness.progress(test).ended.is_some());
        let mut journal = pass.journal.lock();
        if !is_too_late {
            journal.hindered.insert(tests);
        }
        journal.note(format!("In one run {reason}."));
        Action::Refuse(reason)
    }

    fn met_limit(&self, reason: &str) {
        self.recorder.pass.journal.lock().note(format!("Nothing was injected ahead of a statement because {reason}."));
    }
}

/// Sets its flag if it is dropped with a hold that has not finished.
struct Cancellation(Option<Arc<AtomicBool>>);

impl Cancellation {
    fn rule_out(&mut self) {
        self.0 = None;
    }
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        self.0.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }
}

/// The time that a client is kept waiting does not count against its timeouts.
fn counted_as_held(hold: Hold, pass: Arc<ActivePass>) -> Hold {
    Box::new(move |side_channel| {
        Box::pin(async move {
            let since = Instant::now();
            hold(side_channel).await;
            pass.journal.lock().count_as_held(since);
        })
    })
}

fn one_after_another(first: Action, second: Action) -> Action {
    match (first, second) {
        (Action::Hold(first), Action::Hold(second)) => Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                first(side_channel.clone()).await;
                second(side_channel).await;
            })
        })),
        (Action::Forward, only) | (only, _) => only,
    }
}

impl SessionTap for Session {
    fn decide(&mut self, statement: &Statement) -> Action {
        let observed = self.observe(statement);
        let pass = &self.recorder.pass;
        pass.journal.lock().add_traffic(ServerKind::Postgres, &observed.tests);
        if let Some(reason) = self.routed.screen(&observed.sql, &observed.analysis, &observed.arguments) {
            return self.refuse(reason);
        }
        if statement.has_unread_parameters() {
            pass.journal.lock().note("A statement's parameters came to over 8 MiB, and were forwarded unread.".into());
        }
        let is_insert =
            matches!(observed.analysis.writes.first().map(|write| &write.kind), Some(WriteKind::Insert { .. }));
        if observed.analysis.too_long && !is_insert {
            self.met_limit("it is too long or too deeply nested to analyse");
        }
        let actions = self.recorder.scenarios.iter().map(|scenario| scenario.decide(&observed));
        let action = match actions.fold(Action::Forward, one_after_another) {
            Action::Forward => self.meanings.look_up(&observed.analysis).into(),
            other => other,
        };
        let guarding = self.recorder.guard.decide(&observed);
        let stall = self.timing.gate(&observed, statement.number);
        let stall = stall.map(|stall| {
            let mut cancellation =
                Cancellation(Some(self.stalled.insert((statement.number, Arc::default())).1.clone()));
            async move {
                stall.await;
                cancellation.rule_out();
            }
        });
        self.latest = Some((statement.number, observed));
        if self.asked.len() < LONGEST_PIPELINE {
            self.asked.push_back((statement.number, Instant::now()));
        }
        let counted = |action| match action {
            Action::Hold(hold) => Action::Hold(counted_as_held(hold, pass.clone())),
            other => other,
        };
        let action = stall.map_or_else(|| counted(action), |stall| Action::Hold(Box::new(|_| Box::pin(stall))));
        one_after_another(action, counted(guarding))
    }

    /// For a tap that wraps this one and knows only `gate`.
    fn gate(&mut self, statement: &Statement) -> Option<Hold> {
        if let Action::Hold(hold) = self.decide(statement) { Some(hold) } else { None }
    }

    fn decide_unread(&mut self, sql: &[u8]) -> Action {
        let reason = self.routed.screen_unread(sql);
        let reason = reason.or_else(|| self.recorder.guard.screen_unread(&self.client.database, sql));
        reason.map_or(Action::Forward, |reason| self.refuse(reason))
    }

    fn notification(&mut self, channel: &str) -> Option<BoxFuture<'static, ()>> {
        self.timing.notification(&self.recorder.pass.witness.tests(&self.client.peer), channel)
    }

    /// `statement_timeout` runs from Parse, and so counts a hold at Bind. The write is then lost, and not just late.
    fn error(&mut self, sqlstate: &str) {
        if let Some((number, observed)) = &self.latest
            && self
                .stalled
                .as_ref()
                .is_some_and(|(held, cancelled)| held == number && !cancelled.load(Ordering::Relaxed))
            && sqlstate == QUERY_CANCELED
        {
            let mut journal = self.recorder.pass.journal.lock();
            journal.hindered.insert(observed.tests.clone());
            journal.note("A hold outlasted the statement_timeout of the statement that it held.".into());
        }
    }

    fn only_watches(&self) -> bool {
        let Recorder { pass, state, scenarios, .. } = &*self.recorder;
        pass.is_quiet() && scenarios.is_empty() && !state.routing().is_guarded && self.meanings.are_all_plain()
    }

    fn may_reorder(&self) -> bool {
        self.recorder.scenarios.iter().any(|scenario| scenario.may_reorder())
    }

    fn reorders(&mut self, statement: &Statement) -> bool {
        let observed = self.observe(statement);
        self.recorder.scenarios.iter().any(|scenario| scenario.reorders(&observed))
    }

    fn reorder(&mut self, statement: &Statement, columns: &[String], rows: &mut [Row<'_>]) {
        let observed = self.observe(statement);
        self.recorder.scenarios.iter().for_each(|scenario| scenario.reorder(&observed, columns, rows));
    }

    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Finished { statement, outcome } => {
                let latest = self.latest.take_if(|(number, _)| *number == statement.number);
                let mut observed = latest.map_or_else(|| self.observe(statement), |(_, observed)| observed);
                self.meanings.qualify(&mut observed.analysis);
                let rows = if let Outcome::Done { rows } = outcome { Some(rows) } else { None };
                // Counts of writes have to be exact, and a reply that was cut short has no count.
                self.answered(&observed, statement.number, if statement.is_suspended() { Some(0) } else { rows });
                if let Some(rows) = rows {
                    self.finished(&observed, rows);
                    self.timing.finished(&observed, statement.number);
                } else {
                    self.timing.failed(statement.number);
                    let sqlstate = statement.sqlstate().unwrap_or_default();
                    self.recorder.scenarios.iter().for_each(|scenario| scenario.failed(&observed, sqlstate));
                }
                self.copied.clear();
                self.recorder.scenarios.iter().for_each(|scenario| scenario.finished(&self.client));
            }
            Event::Goodbye => self.closed(true),
            Event::CopyData(data) => self.copied.extend_from_slice(data),
            Event::Ready(transaction) => {
                self.routed.ready();
                self.timing.ready(transaction);
                if transaction == Transaction::Idle {
                    self.meanings.transaction_ended();
                    self.recorder.log.lock().settle(&self.client.database, std::mem::take(&mut self.pending));
                    self.recorder.scenarios.iter().for_each(|scenario| scenario.ready(&self.client));
                    self.idle();
                }
            }
            Event::Unread { reason } => {
                self.recorder.log.lock().lose_count(&self.client.database);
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
        // A client that hangs up on a statement is giving that up, and has not forgotten the connection.
        self.closed(!self.asked.is_empty());
        self.recorder.pass.journal.lock().trace.connected(-1);
        self.idle();
        self.recorder.scenarios.iter().for_each(|scenario| scenario.closed(&self.client));
    }
}
