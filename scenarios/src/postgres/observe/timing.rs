//! A connection's part in `slow` and `late-join`: it puts commits, looks, LISTENs and notifications
//! on the timeline, and stalls those that the schedule names.

use std::collections::{BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cotenant_proxy::postgres::Transaction;

use crate::pass::timeline::{Gate, Kind, NOTIFY, Step};
use crate::pass::values::Values;
use crate::pass::{ActivePass, Resource, Tests};
use crate::postgres::Model;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::{Analysis, Datum, Operand, Operator, WriteKind};
use crate::timing::Stall;

const MOST_VALUES: usize = 64;

pub struct TimingTap {
    pass: Arc<ActivePass>,
    rehearsed: Arc<Model>,
    connection: u64,
    in_transaction: bool,
    /// What has been written and not yet committed.
    tables: BTreeSet<String>,
    values: Vec<u64>,
    /// The latest kind of read, since a client mostly repeats it.
    look: Option<Look>,
    /// By statement number, the commits that have been sent.
    commits: HashMap<u64, (Gate, Values)>,
}

struct Look {
    analysis: Arc<Analysis>,
    shape: u64,
    tables: Arc<[String]>,
}

impl TimingTap {
    pub fn new(pass: Arc<ActivePass>, rehearsed: Arc<Model>, connection: u64) -> Self {
        Self {
            pass,
            rehearsed,
            connection,
            in_transaction: false,
            tables: BTreeSet::new(),
            values: vec![],
            look: None,
            commits: HashMap::new(),
        }
    }

    /// Within a transaction it is the COMMIT that is held: the request, so that nothing is visible.
    pub fn gate(&mut self, seen: &ObservedStatement, number: u64) -> Option<Stall> {
        let analysis = &seen.analysis;
        if let Some(channel) = &analysis.listens {
            let gate = self.pass.join(&seen.tests, Kind::Listen, self.connection)?;
            return Stall::begin(
                &self.pass,
                &gate,
                Resource::channel(channel),
                &seen.sql,
                self.connection,
                Values::default(),
            );
        }
        self.tables.extend(
            analysis
                .writes
                .iter()
                .map(|write| write.relation.name.clone())
                .chain(analysis.notifies().then(|| NOTIFY.into())),
        );
        if !analysis.writes.is_empty() && self.values.len() < MOST_VALUES {
            self.values.extend(values(seen));
        }
        self.in_transaction = (self.in_transaction || analysis.begins) && !analysis.commits;
        if self.in_transaction || self.tables.is_empty() {
            return None;
        }
        let (tables, values): (Vec<_>, Values) =
            (std::mem::take(&mut self.tables).into_iter().collect(), self.values.drain(..).collect());
        let table = tables.iter().find(|table| *table != NOTIFY).cloned();
        let gate = self.pass.gate(&seen.tests, Kind::Commit(tables))?;
        self.commits.insert(number, (gate.clone(), values.clone()));
        self.pass.schedule.wait_at(&gate)?;
        let resource = Resource::table(&self.rehearsed.qualified(&seen.client.database, &table?));
        Stall::begin(&self.pass, &gate, resource, &seen.sql, self.connection, values)
    }

    pub fn finished(&mut self, seen: &ObservedStatement, number: u64) {
        let analysis = &seen.analysis;
        if let Some((gate, values)) = self.commits.remove(&number) {
            self.pass.mark(&seen.tests, self.connection, Step::Passed { gate, values });
        } else if analysis.writes.is_empty() && !analysis.reads.is_empty() {
            let look = self
                .look
                .take()
                .filter(|look| Arc::ptr_eq(&look.analysis, analysis))
                .unwrap_or_else(|| self.look_of(seen));
            let step = Step::Look { shape: look.shape, tables: look.tables.clone(), values: values(seen).collect() };
            self.pass.mark(&seen.tests, self.connection, step);
            self.look = Some(look);
        }
    }

    fn look_of(&self, ObservedStatement { analysis, client, .. }: &ObservedStatement) -> Look {
        let reach = |name: &String| self.rehearsed.databases.get(&client.database)?.reach.get(name);
        let names = analysis.reads.iter().map(|read| &read.relation.name);
        let tables = names.clone().chain(names.filter_map(reach).flatten()).cloned().collect();
        let shape = analysis.reads.iter().map(|read| {
            (&read.relation.name, read.conditions.iter().map(|condition| &condition.column).collect::<Vec<_>>())
        });
        Look { analysis: analysis.clone(), shape: hash(&shape.collect::<Vec<_>>()), tables }
    }

    pub fn failed(&mut self, number: u64) {
        self.commits.remove(&number);
    }

    pub fn ready(&mut self, transaction: Transaction) {
        self.in_transaction = transaction != Transaction::Idle;
        if !self.in_transaction {
            self.tables.clear();
            self.values.clear();
        }
    }

    /// A delivery is held even when its send was awaited.
    pub fn notification(&self, tests: &Tests, channel: &str) -> Option<Stall> {
        let gate = self.pass.gate(tests, Kind::Notification)?;
        self.pass.mark(tests, self.connection, Step::Passed { gate: gate.clone(), values: Values::default() });
        Stall::begin(
            &self.pass,
            &gate,
            Resource::channel(channel),
            &format!("a notification on {channel}"),
            self.connection,
            Values::default(),
        )
    }
}

/// What a statement writes, and what it selects by.
fn values(seen: &ObservedStatement) -> impl Iterator<Item = u64> {
    let conditions = seen
        .analysis
        .reads
        .iter()
        .flat_map(|read| &read.conditions)
        .filter(|condition| condition.test == Operator::OneOf);
    let written = seen.analysis.writes.iter().flat_map(|write| match &write.kind {
        WriteKind::Insert { rows, .. } => rows.iter().flatten().collect(),
        WriteKind::Update { sets } => sets.iter().map(|(_, value)| value).collect(),
        WriteKind::Copy { .. } | WriteKind::Other => vec![],
    });
    let operands = conditions.flat_map(|condition| &condition.operands).chain(written).take(MOST_VALUES);
    Operand::bind_all(operands, &seen.arguments).into_iter().filter_map(|datum| match datum {
        Datum::Text(text) => Some(hash(text.as_bytes())),
        Datum::Binary { bytes, .. } => Some(hash(&bytes[..])),
        _ => None,
    })
}

/// The same in every process of one build. After an upgrade, a saved rehearsal is not used.
pub fn hash(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
