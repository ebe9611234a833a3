//! What one run learns on one Postgres server, and the observers that learn it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use cotenant_proxy::postgres::{Client, Transaction};
use parking_lot::Mutex;

use crate::catalog::ActiveRun;
use crate::postgres::ServerState;
use crate::postgres::guard::Guard;
use crate::postgres::hooks::{Answer, Event, Observer, PostgresScenario};
use crate::postgres::model::Model;
use crate::postgres::model::constants::Writers;
use crate::postgres::model::inserts::OpenTransaction;
use crate::postgres::observe::contention::Contention;
use crate::postgres::observe::leaks::Connections;
use crate::postgres::observe::namesakes::Namesakes;
use crate::postgres::observe::usage::{Pending, UsageLog};
use crate::postgres::observe::uses::{OpenUses, UseLog};
use crate::postgres::sql::Read;
use crate::run::tracker::names;
use crate::run::{Run, TraceEvent, TraceEventKind, hash};
use crate::tenancy::derived::Derived;
use crate::tenancy::writes::SuiteWrites;

/// Statements further down a pipeline are not timed.
const LONGEST_PIPELINE: usize = 10_000;
const MOST_LOOKS_AT_SESSIONS: usize = 1000;

pub struct Recorder {
    /// The servers that a suite starts share one.
    pub model: Arc<Mutex<Model>>,
    pub derived: Arc<Mutex<Derived>>,
    pub contention: Mutex<Contention>,
    pub log: Mutex<UsageLog>,
    pub uses: Mutex<UseLog>,
    pub connections: Mutex<Connections>,
    pub namesakes: Namesakes,
    pub guard: Arc<Guard>,
    pub state: Arc<ServerState>,
    pub rehearsed: Arc<Model>,
    pub run: Arc<ActiveRun>,
    pub scenarios: Vec<Box<dyn PostgresScenario>>,
}

impl Recorder {
    pub fn new(
        run: &Arc<ActiveRun>,
        guard: Arc<Guard>,
        scenarios: Vec<Box<dyn PostgresScenario>>,
        namesakes: Namesakes,
        model: Arc<Mutex<Model>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            model,
            derived: Arc::default(),
            contention: Mutex::default(),
            log: Mutex::default(),
            uses: Mutex::default(),
            connections: Mutex::default(),
            namesakes,
            state: guard.state.clone(),
            rehearsed: guard.rehearsed.clone(),
            run: run.clone(),
            guard,
            scenarios,
        })
    }

    /// Those that follow one connection.
    pub fn observers(self: &Arc<Self>, client: &Arc<Client>) -> Vec<Box<dyn Observer>> {
        let connection = Connection { recorder: self.clone(), client: client.clone() };
        let mut observers: Vec<Box<dyn Observer>> =
            vec![Box::new(Traffic(connection.clone(), VecDeque::new())), Box::new(Scenarios(connection.clone()))];
        if self.run.is_quiet() {
            observers.push(Box::new(TableUses(connection.clone(), OpenUses::default())));
            let (pending, transaction, writers) = Default::default();
            observers.push(Box::new(Habits { connection, pending, transaction, writers, is_in_transaction: false }));
        } else {
            observers.push(Box::new(SuiteWrites {
                run: self.run.tenancy.clone(),
                state: self.state.clone(),
                derived: self.derived.clone(),
                client: client.clone(),
                transaction: OpenTransaction::default(),
            }));
        }
        observers
    }
}

/// What a run's model begins as.
pub fn first_model(run: &Run, rehearsed: &Model) -> Arc<Mutex<Model>> {
    Arc::new(Mutex::new(run.forgotten.as_ref().map(|tests| rehearsed.without(tests)).unwrap_or_default()))
}

#[derive(Clone)]
struct Connection {
    recorder: Arc<Recorder>,
    client: Arc<Client>,
}

/// Keeps the trace, and the part of the model that every run has. It has the number and the arrival time of each statement
/// that has not been answered yet.
struct Traffic(Connection, VecDeque<(u64, Instant)>);

impl Observer for Traffic {
    fn event(&mut self, event: Event<'_>) {
        let Self(Connection { recorder, client }, asked) = self;
        let Recorder { run, connections, model, .. } = &**recorder;
        match event {
            Event::Asked(number) if asked.len() < LONGEST_PIPELINE => asked.push_back((number, Instant::now())),
            Event::Answered(Answer { observed, number, rows, copied, .. }) => {
                let (analysis, tests) = (&observed.analysis, &observed.tests);
                connections.lock().used(client.peer.id, &client.database, tests);
                while let Some((earlier, since)) = asked.pop_front_if(|(earlier, _)| *earlier <= number) {
                    if earlier == number {
                        let sql = observed.sql.clone();
                        let event = TraceEvent::new(TraceEventKind::Statement, tests, Some(client.peer.id), sql, since);
                        run.journal.lock().trace.add(event);
                    }
                }
                let Ok(rows) = rows else { return };
                let is_own = |read: &Read| !read.relation.is_system();
                let is_open = (rows > 1 && analysis.open_order.is_some()) || (rows > 0 && analysis.may_be_reissued);
                let mut model = model.lock();
                if is_open && analysis.reads.iter().all(is_own) {
                    model.with_open_order.extend(names(tests).map(String::from));
                }
                model.database(&client.database).record(analysis, &observed.arguments, copied, rows, tests);
            }
            Event::Goodbye => connections.lock().closed(client.peer.id, true, &*run.tracker),
            Event::Closed => {
                // A client that hangs up on a statement is giving that up, and has not forgotten the connection.
                connections.lock().closed(client.peer.id, !asked.is_empty(), &*run.tracker);
                run.journal.lock().trace.connected(-1);
            }
            _ => {}
        }
    }
}

/// Learns in a quiet run who uses what, and how.
struct Habits {
    connection: Connection,
    pending: Pending,
    transaction: OpenTransaction,
    writers: Writers,
    is_in_transaction: bool,
}

impl Habits {
    fn answered(&mut self, Answer { observed, rows, is_suspended, .. }: Answer<'_>) {
        let Connection { recorder, client } = &self.connection;
        let (run, analysis) = (&recorder.run, &observed.analysis);
        // Counts of writes have to be exact, and a reply that was cut short has no count.
        let count = if is_suspended { Some(0) } else { rows.ok() };
        recorder.log.lock().record(&mut self.pending, observed, &run.actor(&client.peer, &observed.tests), count);
        let mut model = recorder.model.lock();
        // A test may expect its statement to fail, and a later run must be allowed to send it too.
        model.database(&client.database).acts.record(observed);
        let Ok(rows) = rows else { return };
        self.transaction.record(observed, rows);
        model.database(&client.database).record_constants(analysis, &observed.arguments, &observed.tests);
        self.writers.record(analysis, &observed.arguments, &observed.tests);
        model.scratch.record(observed, run);
        model.leads.record(observed, self.is_in_transaction, run);
        self.is_in_transaction |= analysis.begins;
        if analysis.looks_at_sessions() && model.looks_at_sessions.len() < MOST_LOOKS_AT_SESSIONS {
            model.looks_at_sessions.insert(hash(&(&observed.sql, &observed.arguments)));
        }
        recorder.contention.lock().record(observed, &*run.tracker);
    }

    fn end_transaction(&mut self) {
        let Connection { recorder, client } = &self.connection;
        self.is_in_transaction = false;
        let transaction = std::mem::take(&mut self.transaction);
        if !self.writers.is_empty() {
            recorder.model.lock().database(&client.database).record_commit(std::mem::take(&mut self.writers));
        }
        if !transaction.rows.is_empty() {
            recorder.model.lock().database(&client.database).record_updates_beside(&transaction);
        }
        if transaction.is_replayable() {
            recorder.model.lock().database(&client.database).record_transaction(transaction.rows);
        }
    }
}

impl Observer for Habits {
    fn event(&mut self, event: Event<'_>) {
        let Connection { recorder, client } = &self.connection;
        match event {
            Event::Answered(answer) => self.answered(answer),
            Event::Ready(Transaction::Idle) => {
                recorder.log.lock().settle(&client.database, std::mem::take(&mut self.pending));
                self.end_transaction();
            }
            Event::Unread => recorder.log.lock().lose_count(&client.database),
            Event::Closed => self.end_transaction(),
            _ => {}
        }
    }
}

/// Learns in a quiet run what each test commits, leaves, wipes and rolls back.
struct TableUses(Connection, OpenUses);

impl Observer for TableUses {
    fn event(&mut self, event: Event<'_>) {
        let Self(Connection { recorder, client }, open) = self;
        let has_committed = match event {
            Event::Answered(Answer { observed, rows, is_suspended, .. }) => {
                if let Some(database) = &observed.analysis.creates_database {
                    recorder.uses.lock().asked_to_create(database, &observed.tests);
                }
                open.record(observed, if is_suspended { Some(1) } else { rows.ok() }, &recorder.run)
            }
            Event::Ready(Transaction::Idle) => Some(open.commits_when_idle()),
            Event::Goodbye | Event::Closed => Some(false),
            _ => None,
        };
        if let Some(has_committed) = has_committed
            && let ended = open.end()
            && !ended.is_empty()
        {
            recorder.uses.lock().settle(&client.database, ended, has_committed, &recorder.run);
        }
    }
}

/// Passes the events on to the guard and the scenarios, which all connections share.
struct Scenarios(Connection);

impl Observer for Scenarios {
    fn event(&mut self, event: Event<'_>) {
        let Connection { recorder, client } = &self.0;
        if let Event::Answered(Answer { observed, rows: Ok(_), .. }) = event {
            recorder.guard.succeeded(observed);
        }
        for scenario in &recorder.scenarios {
            match event {
                Event::Answered(Answer { observed, rows, .. }) => {
                    match rows {
                        Ok(rows) => scenario.succeeded(observed, rows),
                        Err(sqlstate) => scenario.failed(observed, sqlstate),
                    }
                    scenario.finished(client);
                }
                Event::Ready(Transaction::Idle) => {
                    scenario.ready(client);
                    scenario.idle(client);
                }
                Event::Closed => {
                    scenario.idle(client);
                    scenario.closed(client);
                }
                _ => {}
            }
        }
    }
}
