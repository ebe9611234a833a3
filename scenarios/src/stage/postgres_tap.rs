//! Reads each statement once, asks who wants to act on it, and turns what happens into events for the observers.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cotenant_proxy::BoxFuture;
use cotenant_proxy::postgres::{
    Action, Client, Event, Hold, Outcome, Reply, Route, Row, SessionTap, Source, Statement, Tap, Transaction,
};

use super::recorder::Recorder;
use crate::catalog::ActiveRun;
use crate::postgres::hooks::{self, Answer, ObservedStatement, Observer};
use crate::postgres::observe::namesakes::Meanings;
use crate::postgres::routed_session::RoutedSession;
use crate::postgres::sql::{Analysis, Datum, WriteKind};
use crate::run::ServerKind;
use crate::timing::postgres::TimingTap;

const QUERY_CANCELED: &str = "57014";
const COUNTED_EVERY: Duration = Duration::from_millis(100);

pub struct RecorderTap(pub Arc<Recorder>);

impl Tap for RecorderTap {
    fn route(&self, database: &str, is_replication: bool) -> Route {
        self.0.state.routing().route(database, is_replication)
    }

    fn open(&self, client: Client) -> Box<dyn SessionTap> {
        self.0.run.journal.lock().trace.connected(1);
        self.0.run.journal.lock().connections += 1;
        let client = Arc::new(client);
        Box::new(Session {
            observers: self.0.observers(&client),
            timing: TimingTap::new(self.0.run.timing.clone(), self.0.rehearsed.clone(), client.clone()),
            routed: RoutedSession::new(self.0.state.clone(), &client),
            meanings: self.0.namesakes.on_new_connection(&client.database),
            recorder: self.0.clone(),
            client,
            prepared: HashMap::new(),
            latest: None,
            stalled: None,
            copied: vec![],
        })
    }

    fn fault(&self, reason: String) {
        if !self.0.state.is_started {
            self.0.run.journal.lock().faults.insert(reason);
        }
    }

    fn note(&self, sentence: String) {
        self.0.run.journal.lock().note(sentence);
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
    observers: Vec<Box<dyn Observer>>,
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
            tests: self.recorder.run.tracker.tests(&self.client.peer),
            sql,
            analysis,
            arguments,
            are_parameters,
        }
    }

    fn tell(&mut self, event: hooks::Event<'_>) {
        self.observers.iter_mut().for_each(|observer| observer.event(event));
        self.timing.event(event);
    }

    fn refuse(&self, reason: String) -> Action {
        let run = &self.recorder.run;
        let tests = run.tracker.tests(&self.client.peer);
        let is_in_the_way = run.is_before_result(&tests);
        let mut journal = run.journal.lock();
        if is_in_the_way {
            journal.hindered.insert(tests);
        }
        journal.note(format!("In one run {reason}."));
        Action::Refuse(reason)
    }

    fn met_limit(&self, reason: &str) {
        self.recorder.run.journal.lock().note(format!("Nothing was injected ahead of a statement because {reason}."));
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
fn counted_as_held(hold: Hold, run: Arc<ActiveRun>) -> Hold {
    Box::new(move |side_channel| {
        Box::pin(async move {
            let (since, mut hold) = (Instant::now(), hold(side_channel));
            // A timeout may run out while the hold lasts.
            while tokio::time::timeout(COUNTED_EVERY, &mut hold).await.is_err() {
                run.journal.lock().count_as_held(since);
            }
            run.journal.lock().count_as_held(since);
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
        (Action::Hold(_), refusal @ Action::Refuse(_)) => refusal,
        (Action::Forward, only) | (only, _) => only,
    }
}

impl SessionTap for Session {
    fn decide(&mut self, statement: &Statement) -> Action {
        let observed = self.observe(statement);
        let run = &self.recorder.run;
        run.journal.lock().add_traffic(ServerKind::Postgres, &observed.tests);
        if let Some(reason) = self.routed.screen(&observed.sql, &observed.analysis, &observed.arguments) {
            return self.refuse(reason);
        }
        if statement.has_unread_parameters() {
            run.journal.lock().note("A statement's parameters came to over 8 MiB, and were forwarded unread.".into());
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
        self.tell(hooks::Event::Asked(statement.number));
        let run = &self.recorder.run;
        let counted = |action| match action {
            Action::Hold(hold) => Action::Hold(counted_as_held(hold, run.clone())),
            other => other,
        };
        let stall = stall.map_or(Action::Forward, |stall| Action::Hold(Box::new(|_| Box::pin(stall))));
        // What a scenario or the guard looks up must still hold when the statement runs, so they come last.
        [stall, counted(action), counted(guarding)].into_iter().fold(Action::Forward, one_after_another)
    }

    fn decide_unread(&mut self, sql: &[u8]) -> Action {
        let reason = self.routed.screen_unread(sql);
        let reason = reason.or_else(|| self.recorder.guard.screen_unread(&self.client.database, sql));
        reason.map_or(Action::Forward, |reason| self.refuse(reason))
    }

    fn opening(&mut self) -> Option<BoxFuture<'static, ()>> {
        let tests = self.recorder.run.tracker.tests(&self.client.peer);
        self.recorder.run.journal.lock().connecting.extend(tests.iter().cloned());
        self.timing.opening(&tests)
    }

    fn before_reply(&mut self, reply: Reply<'_>) -> Option<BoxFuture<'static, ()>> {
        self.timing.reply(reply)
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
            let mut journal = self.recorder.run.journal.lock();
            journal.hindered.insert(observed.tests.clone());
            journal.note("A hold outlasted the statement_timeout of the statement that it held.".into());
        }
    }

    fn only_watches(&self) -> bool {
        let Recorder { run, state, scenarios, .. } = &*self.recorder;
        run.is_quiet() && scenarios.is_empty() && !state.routing().is_guarded && self.meanings.are_all_plain()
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
                let rows = match outcome {
                    Outcome::Done { rows } => Ok(rows),
                    _ => Err(statement.sqlstate().unwrap_or_default()),
                };
                if rows.is_ok() {
                    self.prepared.extend(observed.analysis.prepares.iter().cloned());
                    self.routed.succeeded(&observed.analysis);
                }
                let (observed, copied) = (&observed, &std::mem::take(&mut self.copied));
                let (number, is_suspended) = (statement.number, statement.is_suspended());
                self.tell(hooks::Event::Answered(Answer { observed, number, rows, is_suspended, copied }));
            }
            Event::Goodbye => self.tell(hooks::Event::Goodbye),
            Event::CopyData(data) => self.copied.extend_from_slice(data),
            Event::Ready(transaction) => {
                self.routed.ready();
                if transaction == Transaction::Idle {
                    self.meanings.transaction_ended();
                }
                self.tell(hooks::Event::Ready(transaction));
            }
            Event::Unread { reason } => {
                self.tell(hooks::Event::Unread);
                self.met_limit(reason);
            }
            Event::TooLargeToReorder => {
                self.recorder.run.journal.lock().note("A result of over 8 MiB kept its order.".into())
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.tell(hooks::Event::Closed);
    }
}
