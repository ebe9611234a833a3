//! The events of one Postgres connection: its start, its statements and their replies, notifications, and its close.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cotenant_proxy::BoxFuture;
use cotenant_proxy::postgres::{Client, Reply, Transaction};

use super::TimingRun;
use super::event::{Event, Kind, NOTIFY, Position, Values};
use super::sleep_hold::SleepHold;
use super::tap::{Tap, Until};
use super::ticket::{Details, Ticket};
use crate::postgres::Model;
use crate::postgres::hooks::{self, Answer, ObservedStatement, Observer};
use crate::postgres::sql::{Analysis, Datum, Operand, Operator, WriteKind};
use crate::run::hold::Hold;
use crate::run::{Resource, Tests};

const MOST_VALUES: usize = 64;
const LONGEST_HOLD: Duration = Duration::from_secs(120);

pub struct TimingTap {
    tap: Tap,
    rehearsed: Arc<Model>,
    client: Arc<Client>,
    in_transaction: bool,
    /// What has been written and not yet committed.
    names: BTreeSet<String>,
    values: Values,
    first_write: Option<Arc<str>>,
    /// The latest statement's event without its values, since a client mostly repeats the same statement.
    latest: Option<(Arc<Analysis>, Event)>,
    /// By statement number, those that have no answer yet. The start of the connection has 0.
    unanswered: HashMap<u64, Ticket>,
    last_answered: Option<Ticket>,
    /// The write that the server has answered since it was last ready, and how to describe it.
    written: Option<(Ticket, (Resource, String))>,
    /// The tests for which the server is working on this connection.
    in_flight: Option<Tests>,
}

impl TimingTap {
    pub fn new(run: Arc<TimingRun>, rehearsed: Arc<Model>, client: Arc<Client>) -> Self {
        Self {
            tap: Tap { run, peer: client.peer },
            rehearsed,
            client,
            in_transaction: false,
            names: BTreeSet::new(),
            values: Values::default(),
            first_write: None,
            latest: None,
            unanswered: HashMap::new(),
            last_answered: None,
            written: None,
            in_flight: None,
        }
    }

    /// What the start of the connection has to wait for, if anything.
    pub fn opening(&mut self, tests: &Tests) -> Option<BoxFuture<'static, ()>> {
        let database = Resource::database(&self.client.database);
        let describe = || (database.clone(), "the start of a connection".into());
        let (ticket, hold) = self.tap.arrive(tests, Event::new(Kind::Connect, [].into(), ()), details(&describe));
        self.send(tests, (0, &Arc::default()), ticket, hold)
    }

    /// The same for a statement. In a transaction it is the COMMIT that keeps a write invisible.
    pub fn gate(&mut self, observed: &ObservedStatement, number: u64) -> Option<BoxFuture<'static, ()>> {
        let statement = (number, &observed.sql);
        let Some(event) = self.event_of(observed) else { return self.send(&observed.tests, statement, None, None) };
        let names = event.names.clone();
        if event.kind == Kind::Pending {
            self.first_write.get_or_insert_with(|| observed.sql.clone());
        }
        let committed = self.first_write.take_if(|_| event.kind == Kind::Write);
        let text = || committed.as_ref().map_or(observed.sql.to_string(), |sql| format!("the commit of {sql}"));
        let describe = || (self.resource(&observed.analysis, &names), text());
        let (ticket, hold) = self.tap.arrive(&observed.tests, event, details(&describe));
        if let Some(ticket) = ticket.as_ref().filter(|it| it.position.kind == Kind::Write && !self.tap.run.is_quiet()) {
            self.written = Some((ticket.clone(), describe()));
        }
        self.send(&observed.tests, statement, ticket, hold)
    }

    /// The server works for `tests` from the end of the hold until it is next ready.
    fn send(
        &mut self,
        tests: &Tests,
        (number, sql): (u64, &Arc<str>),
        ticket: Option<Ticket>,
        hold: Option<Hold<Until>>,
    ) -> Option<BoxFuture<'static, ()>> {
        let (run, connection) = (&self.tap.run, self.tap.peer.id);
        let wait = ticket.as_ref().zip(hold).map(|(ticket, hold)| self.tap.wait(ticket, sql.clone(), hold));
        self.unanswered.extend(ticket.map(|ticket| (number, ticket)));
        SleepHold::set_in_flight(run, tests, connection, wait.is_none());
        self.in_flight = Some(tests.clone());
        let (wait, run, tests) = (wait?, run.clone(), tests.clone());
        Some(Box::pin(async move {
            wait.await;
            SleepHold::set_in_flight(&run, &tests, connection, true);
        }))
    }

    /// The same for something that the server sends.
    pub fn reply(&mut self, reply: Reply<'_>) -> Option<BoxFuture<'static, ()>> {
        let (resource, text, names) = match reply {
            Reply::Notification { channel } => {
                (Resource::channel(channel), format!("a notification on {channel}"), vec![NOTIFY.into()])
            }
            Reply::Fatal => (Resource::database(&self.client.database), "the close of a connection".into(), vec![]),
            Reply::Ready => {
                let (ticket, (resource, sql)) = self.written.take()?;
                let ticket = Ticket { position: Position { kind: Kind::Reply, ..ticket.position }, ..ticket };
                let hold = self.tap.hold(&ticket, &details(&|| (resource.clone(), format!("the answer to {sql}"))));
                return hold.map(|hold| Box::pin(hold.wait()) as _);
            }
        };
        let (tests, event) = (self.tap.run.tracker.tests(&self.tap.peer), Event::new(Kind::Delivery, names.into(), ()));
        let (_, hold) = self.tap.arrive(&tests, event, details(&|| (resource.clone(), text.clone())));
        hold.map(|hold| Box::pin(hold.wait()) as _)
    }

    fn event_of(&mut self, observed: &ObservedStatement) -> Option<Event> {
        let analysis = &observed.analysis;
        // A routine may write, whatever its caller's text shows.
        let writes = !analysis.writes.is_empty() || (analysis.reads.is_empty() && !analysis.calls.is_empty());
        self.in_transaction = (self.in_transaction || analysis.begins) && !analysis.commits;
        let kind = match (writes, self.in_transaction) {
            _ if analysis.listens.is_some() => Kind::Join,
            _ if analysis.commits && !self.names.is_empty() => Kind::Write,
            (true, true) => Kind::Pending,
            (true, false) => Kind::Write,
            (false, _) if analysis.reads.is_empty() => return None,
            (false, _) => Kind::Read,
        };
        let is_same = |(latest, event): &(Arc<Analysis>, Event)| Arc::ptr_eq(latest, analysis) && event.kind == kind;
        let latest = self.latest.take().filter(is_same).unwrap_or_else(|| (analysis.clone(), shape_of(analysis, kind)));
        let event = Event { values: values(observed), ..self.latest.insert(latest).1.clone() };
        if kind == Kind::Pending || (kind == Kind::Write && !self.names.is_empty()) {
            self.names.extend(event.names.iter().cloned());
            self.values = self.values.with(&event.values, MOST_VALUES);
        }
        if kind != Kind::Write || self.names.is_empty() {
            return Some(event);
        }
        let commit = Event::new(kind, std::mem::take(&mut self.names).into_iter().collect(), "commit");
        Some(Event { values: std::mem::take(&mut self.values), ..commit })
    }

    fn resource(&self, analysis: &Analysis, names: &[String]) -> Resource {
        let database = &self.client.database;
        let reach =
            |name: &String| self.rehearsed.databases.get(database)?.reach.get(name.strip_suffix("()")?)?.first();
        let table = names.iter().find(|name| !name.ends_with(')')).or_else(|| names.iter().find_map(reach));
        match (&analysis.listens, table) {
            (Some(channel), _) => Resource::channel(channel),
            (None, Some(table)) => Resource::table(&self.rehearsed.qualified(database, table)),
            (None, None) => Resource::database(database),
        }
    }

    fn answered(&mut self, number: u64, changed_nothing: bool) {
        if let Some(ticket) = self.unanswered.remove(&number) {
            self.tap.answered(&ticket, changed_nothing);
            self.last_answered = Some(ticket);
        }
    }
}

impl Observer for TimingTap {
    fn event(&mut self, event: hooks::Event<'_>) {
        match event {
            hooks::Event::Answered(Answer { number, rows, observed, .. }) => {
                self.answered(number, rows == Ok(0) && !observed.analysis.writes.is_empty())
            }
            hooks::Event::Ready(transaction) => {
                self.answered(0, false);
                if let Some(tests) = self.in_flight.take() {
                    SleepHold::set_in_flight(&self.tap.run, &tests, self.tap.peer.id, false);
                }
                self.in_transaction = transaction != Transaction::Idle;
                if !self.in_transaction {
                    (self.names, self.values, self.first_write) = Default::default();
                }
            }
            hooks::Event::Goodbye | hooks::Event::Closed => {
                self.last_answered.take().iter().for_each(|it| self.tap.closed(it))
            }
            _ => {}
        }
    }
}

fn details<'a>(describe: &'a dyn Fn() -> (Resource, String)) -> Details<'a> {
    Details { describe, limit: LONGEST_HOLD, position: None }
}

/// The written tables come first among its names. A routine's name has `()` after it.
fn shape_of(analysis: &Analysis, kind: Kind) -> Event {
    let written = analysis.writes.iter().map(|write| &write.relation);
    let read = analysis.reads.iter().map(|read| &read.relation).filter(|it| !it.is_system());
    let tables = written.chain(read).map(|it| it.name.clone());
    let calls = analysis.calls.iter().map(|name| format!("{name}()"));
    let notify = (analysis.notifies() || kind == Kind::Join).then(|| NOTIFY.into());
    let columns = Vec::from_iter(analysis.reads.iter().flat_map(|read| &read.conditions).map(|it| &it.column));
    let writes = Vec::from_iter(analysis.writes.iter().map(|write| std::mem::discriminant(&write.kind)));
    Event::new(kind, tables.chain(calls).chain(notify).collect(), (columns, writes))
}

/// Those that a statement writes or selects by.
fn values(ObservedStatement { analysis, arguments, .. }: &ObservedStatement) -> Values {
    let conditions = analysis.reads.iter().flat_map(|read| &read.conditions).filter(|it| it.test == Operator::OneOf);
    let written = analysis.writes.iter().flat_map(|write| match &write.kind {
        WriteKind::Insert { rows, .. } => rows.iter().flatten().collect(),
        WriteKind::Update { sets } => sets.iter().map(|(_, value)| value).collect(),
        WriteKind::Copy { .. } | WriteKind::Other => vec![],
    });
    let operands = conditions.flat_map(|condition| &condition.operands).chain(written).take(MOST_VALUES);
    Values::of(Operand::bind_all(operands, arguments).iter().filter_map(|datum| match datum {
        Datum::Text(text) => Some(text.as_bytes()),
        Datum::Binary { bytes, .. } => Some(&bytes[..]),
        _ => None,
    }))
}
