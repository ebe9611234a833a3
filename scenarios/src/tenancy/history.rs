//! `history` on Kafka: the first time that a run touches a shared partition, it finds a backlog there, such as many
//! earlier runs would have left. On Postgres, `writer` adds the backlog as a batch of foreign rows.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use cotenant_proxy::kafka::{Event, Partition, Produced, SessionTap, SideChannel};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::flood::{Flood, MOST_DERIVED_PER_PASS};
use super::writer::Writer;
use super::{Experiment, ScenarioSpec, TenancyRun};
use crate::heuristics::names::looks_generated;
use crate::kafka::records::builder::describe;
use crate::kafka::{KafkaScenario, Model};
use crate::run::{
    FindingId, Injection, RecordDelivery, Relevance, Resource, RowTrigger, ScenarioFacts, ScenarioId, Tests,
};

/// A backlog repeats this many distinct records, so that a large one is cheap to make.
const DISTINCT_RECORDS: usize = 32;
/// The topics get equal shares of it.
const MOST_RECORDS_PER_PASS: usize = 5_000_000;
const TOPICS_ALLOWED_FOR: usize = 20;

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "history",
    finds: FindingId::LEFTOVERS,
    warns_of: Some(FindingId::GROWTH),
    is_default: false,
    fails_under_all: true,
    shares_a_pass: false,
    needs: None,
    adds_rows: Some(RowTrigger::FirstUse),
    adds_records: Some(RecordDelivery::Spliced),
    creates_topics: false,
    fails_requests: false,
    holds: None,
    idle_when: "the suite uses no table or topic that outlives a run",
    traced_as: "a backlog on",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| {
        rehearsed.uses_a_standing_table() || rehearsed.kafka.iter().any(|model| model.uses_a_standing_topic())
    },
    surveys: None,
    on_postgres: Some(|start| Writer::boxed(start.shared.as_ref()).into_iter().collect()),
    on_kafka: Some(|start| Some(Arc::new(History::new(start.run, start.rehearsed)))),
};

pub struct History {
    run: Arc<TenancyRun>,
    /// Decides which topics are shared, and makes the records.
    flood: Flood,
    rehearsed: Arc<Model>,
    /// How many records each topic gets.
    backlog: usize,
    filled: Mutex<HashSet<Partition>>,
    reported: Mutex<HashSet<(Tests, Arc<str>)>>,
}

struct Session {
    history: Arc<History>,
    peer: Peer,
}

impl History {
    pub fn new(run: Arc<TenancyRun>, rehearsed: Arc<Model>) -> Self {
        let read = || rehearsed.topics.iter().filter(|(_, topic)| topic.is_read && !topic.is_deleted);
        // A name that looks generated is unlikely to come again, so no number of those makes a share small.
        let likely = read().filter(|(name, _)| !looks_generated(name)).count().max(TOPICS_ALLOWED_FOR);
        let topics = run.focus.as_ref().map_or(read().count().min(likely), BTreeSet::len);
        let wanted = if run.request.experiment == Experiment::LargestBacklog { usize::MAX } else { run.rules.backlog };
        let backlog = wanted.min(MOST_RECORDS_PER_PASS / topics.max(1));
        Self {
            flood: Flood::new(run.clone(), rehearsed.clone()),
            rehearsed,
            backlog,
            run,
            filled: Mutex::default(),
            reported: Mutex::default(),
        }
    }

    async fn fill(&self, side_channel: &mut SideChannel<'_>, partition: &Partition, tests: &Tests) {
        let topic = &partition.topic;
        let resource = Resource::topic(topic);
        if self.rehearsed.topics.get(&**topic).is_some_and(|topic| topic.is_deleted) {
            return self.run.journal.lock().spare(resource, "the suite deletes it, so it has no history");
        }
        if !self.flood.is_open(topic, tests) {
            return;
        }
        let is_filled = self.filled.lock().contains(partition);
        if !is_filled && !self.splice(side_channel, partition, tests).await {
            return;
        }
        if self.reported.lock().insert((tests.clone(), topic.clone())) {
            let backlog = self.backlog;
            let injection = Injection::one(ID, &format!("a backlog of {backlog} records"), Relevance::Keyed);
            self.run.journal.lock().inject(tests, resource, Injection { count: backlog as u64, ..injection });
        }
    }

    async fn splice(&self, side_channel: &mut SideChannel<'_>, partition: &Partition, tests: &Tests) -> bool {
        let count = (self.backlog / side_channel.partition_count(&partition.topic).unwrap_or(1).max(1)).max(1);
        if self.run.journal.lock().records.spliced + count as u64 > MOST_RECORDS_PER_PASS as u64 {
            let limit = format!("the pass had reached its limit of {MOST_RECORDS_PER_PASS} foreign records");
            self.run.journal.lock().skipped(Resource::topic(&partition.topic), limit);
            return false;
        }
        let mut records = vec![];
        while records.len() < DISTINCT_RECORDS.min(count) {
            let Some(record) = self.flood.make(side_channel, partition, tests, &[]).await else { return false };
            records.push(record);
        }
        // Another connection may have filled the partition meanwhile. If the splice fails, as it does while the
        // partition has no leader, the next request tries again.
        if self.filled.lock().insert(partition.clone()) {
            if side_channel.splice(partition, &records, count).await.is_err() {
                self.filled.lock().remove(partition);
                return false;
            }
            self.run.journal.lock().records.spliced += count as u64;
        }
        true
    }
}

impl KafkaScenario for History {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session { history: self, peer })
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        if let Event::Delivered { partition, foreign: Some(record) } = event {
            let run = &self.history.run;
            let delivery = Injection { count: 0, ..Injection::one(ID, &describe(record), Relevance::UnkeyedRead) };
            let tests = run.tracker.tests(&self.peer);
            run.journal.lock().inject(&tests, Resource::topic(&partition.topic), delivery);
        }
    }

    fn before_read<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        partitions: &'a [Partition],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            for partition in partitions {
                self.history.fill(&mut side_channel, partition, &self.history.run.tracker.tests(&self.peer)).await;
            }
        })
    }

    fn before_produce<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        batches: &'a mut [Produced],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let History { run, flood, .. } = &*self.history;
            for produced in batches {
                let derived = run.journal.lock().records.derived;
                flood.mark_derived(produced);
                // A backlog cannot be withdrawn once consumers have seen it. So the only way to keep to the limit on
                // derived records is to block this produce for ever.
                let now = run.journal.lock().records.derived;
                if now > derived.max(MOST_DERIVED_PER_PASS) {
                    run.journal.lock().records.derived = derived;
                    run.journal.lock().stopped_a_client = true;
                    run.journal.lock().note(format!("The application was kept from republishing more than {MOST_DERIVED_PER_PASS} records of a backlog."));
                    std::future::pending::<()>().await;
                }
                self.history.fill(&mut side_channel, &produced.partition, &run.tracker.tests(&self.peer)).await;
            }
        })
    }
}
