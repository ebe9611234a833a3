//! `slow` and `late-join` on one Postgres connection: puts commits, reads, LISTENs and notifications on the timeline,
//! and holds those that the schedule names.

use std::collections::{BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cotenant_proxy::BoxFuture;
use cotenant_proxy::postgres::Transaction;

use super::sleeps::{Effect, Request};
use super::step::{Gate, Kind, NOTIFY, Step};
use super::values::Values;
use super::{SleepHold, Stall, TimingRun, limit};
use crate::postgres::Model;
use crate::postgres::hooks::{Answer, Event, ObservedStatement, Observer};
use crate::postgres::sql::{Analysis, Datum, Operand, Operator, WriteKind};
use crate::run::hold::Hold;
use crate::run::{Resource, Tests, hash};

const MOST_VALUES: usize = 64;

pub struct TimingTap {
    run: Arc<TimingRun>,
    rehearsed: Arc<Model>,
    connection: u64,
    in_transaction: bool,
    /// What has been written and not yet committed.
    tables: BTreeSet<String>,
    values: Vec<u64>,
    /// The shape of the latest read. It is cached because a client mostly repeats the same read.
    read_shape: Option<ReadShape>,
    /// By statement number, the commits that have been sent.
    commits: HashMap<u64, (Gate, Values)>,
    /// The tests for which the server is working on this connection.
    in_flight: Option<Tests>,
}

struct ReadShape {
    analysis: Arc<Analysis>,
    shape: u64,
    tables: Arc<[String]>,
}

impl TimingTap {
    pub fn new(run: Arc<TimingRun>, rehearsed: Arc<Model>, connection: u64) -> Self {
        Self {
            run,
            rehearsed,
            connection,
            in_transaction: false,
            tables: BTreeSet::new(),
            values: vec![],
            read_shape: None,
            commits: HashMap::new(),
            in_flight: None,
        }
    }

    /// What the statement has to wait for, if anything.
    pub fn gate(&mut self, observed: &ObservedStatement, number: u64) -> Option<BoxFuture<'static, ()>> {
        let around_sleep = self.hold_around_sleep(observed);
        let stall = self.stall(observed, number);
        let (run, tests, connection) = (self.run.clone(), observed.tests.clone(), self.connection);
        self.set_in_flight(&tests);
        let Some(hold) = around_sleep else { return stall.map(|stall| Box::pin(stall.wait()) as _) };
        SleepHold::set_in_flight(&run, &tests, connection, false);
        Some(Box::pin(async move {
            hold.wait().await;
            SleepHold::set_in_flight(&run, &tests, connection, true);
        }))
    }

    /// The server is working for `tests` until it is next ready.
    pub fn set_in_flight(&mut self, tests: &Tests) {
        SleepHold::set_in_flight(&self.run, tests, self.connection, true);
        self.in_flight = Some(tests.clone());
    }

    fn hold_around_sleep(&self, observed: &ObservedStatement) -> Option<Hold<SleepHold>> {
        let ObservedStatement { analysis, client, tests, sql, .. } = observed;
        let written = || analysis.writes.iter().map(|write| &write.relation.name);
        let committed = || self.tables.iter().filter(|table| analysis.commits && *table != NOTIFY);
        let read = analysis.reads.iter().filter(|read| !read.relation.is_system()).map(|read| &read.relation.name);
        let tables = written().chain(committed()).chain(read);
        // A routine may write, whatever its caller's text shows.
        let only_calls = analysis.reads.is_empty() && !analysis.calls.is_empty();
        let effect = match analysis.commits {
            true if !self.tables.is_empty() || written().next().is_some() => Effect::Commits,
            _ if written().next().is_none() && !only_calls => Effect::Reads,
            _ if self.in_transaction || analysis.begins => Effect::Pending,
            _ => Effect::Writes,
        };
        if effect == Effect::Reads && analysis.reads.is_empty() {
            return None;
        }
        let mut hasher = std::hash::DefaultHasher::new();
        (effect as u8, &analysis.calls).hash(&mut hasher);
        // A name with a digit in it may be new in each run.
        tables.clone().filter(|name| !name.contains(|c: char| c.is_ascii_digit())).for_each(|it| it.hash(&mut hasher));
        analysis.reads.iter().flat_map(|read| &read.conditions).for_each(|it| it.column.hash(&mut hasher));
        let values = if self.run.is_quiet() { 0 } else { values(observed).fold(hash(&**sql), u64::wrapping_add) };
        let describe = || {
            let table = tables.clone().next().map(|name| self.rehearsed.qualified(&client.database, name));
            (table.map_or_else(|| Resource::database(&client.database), |name| Resource::table(&name)), sql.to_string())
        };
        let request = Request { shape: hasher.finish(), effect, values };
        SleepHold::begin(&self.run, tests, request, limit(&Kind::Commit(vec![])), describe)
    }

    /// Starts a hold if the statement is a LISTEN or commits a write, and the schedule names it. In a transaction that
    /// is the COMMIT. The request is held and not the reply, so that the write stays invisible.
    fn stall(&mut self, observed: &ObservedStatement, number: u64) -> Option<Hold<Stall>> {
        let analysis = &observed.analysis;
        if let Some(channel) = &analysis.listens {
            let gate = self.run.join(&observed.tests, Kind::Listen, self.connection)?;
            return Stall::begin(
                &self.run,
                &gate,
                Resource::channel(channel),
                &observed.sql,
                self.connection,
                Values::default(),
            );
        }
        self.tables.extend(analysis.writes.iter().map(|write| write.relation.name.clone()));
        if analysis.notifies() {
            self.tables.insert(NOTIFY.into());
        }
        if !analysis.writes.is_empty() && self.values.len() < MOST_VALUES {
            self.values.extend(values(observed));
        }
        self.in_transaction = (self.in_transaction || analysis.begins) && !analysis.commits;
        if self.in_transaction || self.tables.is_empty() {
            return None;
        }
        let tables: Vec<_> = std::mem::take(&mut self.tables).into_iter().collect();
        let values: Values = self.values.drain(..).collect();
        let table = tables.iter().find(|table| *table != NOTIFY).cloned();
        let gate = self.run.gate(&observed.tests, Kind::Commit(tables))?;
        self.commits.insert(number, (gate.clone(), values.clone()));
        self.run.request.schedule.wait_at(&gate)?;
        let resource = Resource::table(&self.rehearsed.qualified(&observed.client.database, &table?));
        Stall::begin(&self.run, &gate, resource, &observed.sql, self.connection, values)
    }

    fn finished(&mut self, observed: &ObservedStatement, number: u64) {
        let analysis = &observed.analysis;
        if let Some((gate, values)) = self.commits.remove(&number) {
            self.run.mark(&observed.tests, self.connection, Step::Passed { gate, values });
        } else if analysis.writes.is_empty() && !analysis.reads.is_empty() {
            let read_shape = self
                .read_shape
                .take()
                .filter(|read_shape| Arc::ptr_eq(&read_shape.analysis, analysis))
                .unwrap_or_else(|| self.shape_of(observed));
            let step = Step::Look {
                shape: read_shape.shape,
                tables: read_shape.tables.clone(),
                values: values(observed).collect(),
            };
            self.run.mark(&observed.tests, self.connection, step);
            self.read_shape = Some(read_shape);
        }
    }

    fn shape_of(&self, ObservedStatement { analysis, client, .. }: &ObservedStatement) -> ReadShape {
        let reach = |name: &String| self.rehearsed.databases.get(&client.database)?.reach.get(name);
        let names = analysis.reads.iter().map(|read| &read.relation.name);
        let tables = names.clone().chain(names.filter_map(reach).flatten()).cloned().collect();
        let shape = analysis.reads.iter().map(|read| {
            (&read.relation.name, read.conditions.iter().map(|condition| &condition.column).collect::<Vec<_>>())
        });
        ReadShape { analysis: analysis.clone(), shape: hash(&shape.collect::<Vec<_>>()), tables }
    }

    fn ready(&mut self, transaction: Transaction) {
        if let Some(tests) = self.in_flight.take() {
            SleepHold::set_in_flight(&self.run, &tests, self.connection, false);
        }
        self.in_transaction = transaction != Transaction::Idle;
        if !self.in_transaction {
            self.tables.clear();
            self.values.clear();
        }
    }

    /// A delivery is held even when its send was awaited.
    pub fn notification(&self, tests: &Tests, channel: &str) -> Option<BoxFuture<'static, ()>> {
        let request = Request { shape: hash(NOTIFY), effect: Effect::Pending, values: 0 };
        let describe = || (Resource::channel(channel), format!("a notification on {channel}"));
        let around_sleep = SleepHold::begin(&self.run, tests, request, limit(&Kind::Notification), describe);
        let stall = self.stall_notification(tests, channel).map(|stall| Box::pin(stall.wait()) as _);
        around_sleep.map(|hold| Box::pin(hold.wait()) as _).or(stall)
    }

    fn stall_notification(&self, tests: &Tests, channel: &str) -> Option<Hold<Stall>> {
        let gate = self.run.gate(tests, Kind::Notification)?;
        self.run.mark(tests, self.connection, Step::Passed { gate: gate.clone(), values: Values::default() });
        Stall::begin(
            &self.run,
            &gate,
            Resource::channel(channel),
            &format!("a notification on {channel}"),
            self.connection,
            Values::default(),
        )
    }
}

impl Observer for TimingTap {
    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Answered(Answer { observed, number, rows: Ok(_), .. }) => self.finished(observed, number),
            Event::Answered(Answer { number, .. }) => drop(self.commits.remove(&number)),
            Event::Ready(transaction) => self.ready(transaction),
            _ => {}
        }
    }
}

/// Hashes of the values that a statement writes or selects by.
fn values(observed: &ObservedStatement) -> impl Iterator<Item = u64> {
    let conditions = observed
        .analysis
        .reads
        .iter()
        .flat_map(|read| &read.conditions)
        .filter(|condition| condition.test == Operator::OneOf);
    let written = observed.analysis.writes.iter().flat_map(|write| match &write.kind {
        WriteKind::Insert { rows, .. } => rows.iter().flatten().collect(),
        WriteKind::Update { sets } => sets.iter().map(|(_, value)| value).collect(),
        WriteKind::Copy { .. } | WriteKind::Other => vec![],
    });
    let operands = conditions.flat_map(|condition| &condition.operands).chain(written).take(MOST_VALUES);
    Operand::bind_all(operands, &observed.arguments).into_iter().filter_map(|datum| match datum {
        Datum::Text(text) => Some(hash(text.as_bytes())),
        Datum::Binary { bytes, .. } => Some(hash(&bytes[..])),
        _ => None,
    })
}
