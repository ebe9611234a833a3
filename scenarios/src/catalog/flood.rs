//! `flood`: foreign records appear on a shared topic, ahead of each produce and whenever a consumer
//! would go idle.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::kafka::{Event, Idle, Partition, Produced, Record, SessionTap, SideChannel, WireError};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::ScenarioSpec;
use crate::kafka::records::builder::{RecordBuilder, describe};
use crate::kafka::{KafkaScenario, Model, TopicUsage};
use crate::pass::{
    ActivePass, Experiment, FindingId, Injection, Minted, RecordDelivery, Relevance, Resource, ScenarioFacts,
    ScenarioId, ServerKind, Tests,
};

/// The gap between records for an idle consumer. In each gap the consumer is told once that it has caught up. Otherwise
/// a test that reads to the end of the topic would never finish.
const PACE: Duration = Duration::from_millis(100);
const MOST_RECORDS_PER_TOPIC: u64 = 10_000;
/// Derived records are real, and stay on the broker.
pub(crate) const MOST_DERIVED_PER_PASS: u64 = 1_000;
const OWN_RECORDS_KEPT: usize = 16;
const FOREIGN_HEADER: &str = "cotenant-foreign";

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "flood",
    finds: FindingId::OWNS_TOPIC,
    warns_of: None,
    is_default: true,
    is_tenancy: true,
    needs: Some(ServerKind::Kafka),
    adds_rows: None,
    adds_records: Some(RecordDelivery::SplicedOrWritten),
    creates_topics: false,
    holds: None,
    idle_when: "the suite uses no topic that outlives a run",
    traced_as: "a foreign record on",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| rehearsed.uses_a_standing_topic(),
    on_postgres: None,
    on_kafka: Some(|start| Arc::new(Flood::new(start.pass, start.rehearsed))),
};

pub struct Flood {
    pass: Arc<ActivePass>,
    rehearsed: Arc<Model>,
    topics: Mutex<HashMap<Arc<str>, Topic>>,
}

#[derive(Default)]
struct Topic {
    is_compacted: Option<bool>,
    /// Nothing more will be added in this pass.
    is_closed: bool,
    own: Vec<Record>,
    minted: Minted,
    made: HashMap<Tests, u64>,
    latest: HashMap<i32, Instant>,
}

struct Session {
    flood: Arc<Flood>,
    peer: Peer,
    /// The consumer has had records since it was last told that it had caught up, so it is due an empty reply.
    is_due_empty_reply: bool,
    /// The tests that sent the current request. A long poll can outlast them.
    asked_by: Tests,
    not_before: Instant,
}

impl Flood {
    pub fn new(pass: Arc<ActivePass>, rehearsed: Arc<Model>) -> Self {
        Self { pass, rehearsed, topics: Mutex::default() }
    }

    /// The topic's usage in the rehearsal if it is shared, or else the reason why it is spared.
    fn shared(&self, topic: &str, tests: &Tests) -> Result<&TopicUsage, &'static str> {
        static UNUSED: TopicUsage =
            TopicUsage { templates: vec![], is_read: true, is_deleted: false, has_stored_offsets: false, latest: None };
        let rules = &self.pass.rules;
        let usage = self.rehearsed.topics.get(topic);
        let writes_through = self.pass.writes_through();
        match (rules.topic(topic).shared, usage) {
            _ if rules.claim(&Resource::topic(topic), tests).is_some() => Err("it is claimed"),
            (Some(false), _) => Err("cotenant.toml says that it is not shared"),
            (_, Some(usage)) if usage.has_stored_offsets && !writes_through => Err(
                "a consumer keeps its offsets outside Kafka, where they cannot be translated; --write-through avoids that for `flood`",
            ),
            (Some(true), _) => Ok(usage.unwrap_or(&UNUSED)),
            _ if crate::heuristics::names::is_internal_topic(topic) => Err("it is internal"),
            (None, Some(usage)) if !usage.is_deleted && !usage.is_read && !writes_through => {
                Err("nothing reads it through the proxy")
            }
            (None, Some(usage)) if !usage.is_deleted => Ok(usage),
            (None, Some(_)) => Err("the suite deletes it"),
            (None, None) => Err("its name is new in each run"),
        }
    }

    pub(crate) fn is_open(&self, topic: &str, tests: &Tests) -> bool {
        let resource = Resource::topic(topic);
        if let Err(reason) = self.shared(topic, tests) {
            self.pass.journal.lock().spare(resource, reason);
            return false;
        }
        self.pass.is_in_focus(&resource) && !self.topics.lock().get(topic).is_some_and(|topic| topic.is_closed)
    }

    /// Makes one foreign record. If the topic can have none, the reason goes in the journal.
    pub(crate) async fn make(
        &self,
        side_channel: &mut SideChannel<'_>,
        partition: &Partition,
        tests: &Tests,
    ) -> Option<Record> {
        let name = &partition.topic;
        let resource = Resource::topic(&partition.topic);
        let known = self.topics.lock().entry(name.clone()).or_default().is_compacted;
        let is_compacted = match known {
            Some(known) => known,
            None => side_channel.is_compacted(name).await.ok()?,
        };

        let mut topics = self.topics.lock();
        let topic = topics.entry(name.clone()).or_default();
        topic.is_compacted = Some(is_compacted);
        if is_compacted && self.pass.rules.topic(name).shared.is_none() {
            topic.is_closed = true;
            self.pass.journal.lock().spare(resource, "it is compacted");
            return None;
        }
        if self.pass.is_placebo() {
            return None;
        }
        match self.build(topic, partition, side_channel.partition_count(name).unwrap_or(1), tests) {
            Ok(record) => record,
            Err(reason) => {
                topic.is_closed = true;
                self.pass.journal.lock().skipped(resource, reason);
                None
            }
        }
    }

    /// Adds one foreign record and returns it.
    async fn add(&self, mut side_channel: SideChannel<'_>, partition: &Partition, tests: &Tests) -> Option<Record> {
        let mut record = self.make(&mut side_channel, partition, tests).await?;
        let resource = Resource::topic(&partition.topic);
        let writes_through = self.pass.writes_through();
        let added = if writes_through {
            record.headers.push((FOREIGN_HEADER.into(), Some(self.pass.seed.to_string().into())));
            side_channel.write(partition, &record).await
        } else {
            side_channel.splice(partition, std::slice::from_ref(&record), 1).await
        };
        let mut journal = self.pass.journal.lock();
        match &added {
            Ok(()) if writes_through => {
                journal.records.written += 1;
                journal.changed_topics.insert(resource);
            }
            Ok(()) => journal.records.spliced += 1,
            // Not worth reporting: the client's own request is about to fail on the same connection.
            Err(WireError::Io(_)) => {}
            Err(error) => journal.skipped(resource, error.to_string()),
        }
        added.ok().map(|()| record)
    }

    fn build(
        &self,
        topic: &mut Topic,
        partition: &Partition,
        partition_count: usize,
        tests: &Tests,
    ) -> Result<Option<Record>, String> {
        if topic.made.values().sum::<u64>() >= MOST_RECORDS_PER_TOPIC {
            return Err(format!("it had reached the limit of {MOST_RECORDS_PER_TOPIC} foreign records in a pass"));
        }
        if self.pass.journal.lock().records.derived >= MOST_DERIVED_PER_PASS {
            return Err(format!(
                "the application had republished {MOST_DERIVED_PER_PASS} foreign records, which is the limit for a pass"
            ));
        }
        let made = topic.made.entry(tests.clone()).or_default();
        *made += 1;
        let mut rng = self.pass.rng(&format!("{} {tests:?} {made}", partition.topic));
        let rehearsed = self.shared(&partition.topic, tests)?;
        let rule = self.pass.rules.topic(&partition.topic);
        let build =
            RecordBuilder { rehearsed, own: &topic.own, rule, tests, partition: partition.index, partition_count };
        let Some(reminted) = build.make(&mut rng)? else { return Ok(None) };
        for identity in reminted.identities {
            topic.minted.add(identity.clone());
            self.pass.journal.lock().minted.add(identity);
        }
        topic.latest.insert(partition.index, Instant::now());
        Ok(Some(reminted.record))
    }

    /// Marks the derived records, which carry a foreign identity, and returns how many others there are. A derived
    /// record is never a template and gets no foreign record ahead of it, so they cannot multiply.
    pub(crate) fn mark_derived(&self, produced: &mut Produced) -> u64 {
        // Hiding a record shifts offsets, as splicing does, which would mislead a consumer that stores its own.
        let may_hide =
            !self.rehearsed.topics.get(&*produced.partition.topic).is_some_and(|topic| topic.has_stored_offsets);
        let mut own = 0;
        for (position, record) in produced.records().into_iter().enumerate() {
            if carries(&record, &self.pass.journal.lock().minted) {
                self.note_derived(&record, &produced.partition.topic);
                if may_hide {
                    produced.hide_later.push(position);
                }
                continue;
            }
            own += 1;
            let mut topics = self.topics.lock();
            let kept = &mut topics.entry(produced.partition.topic.clone()).or_default().own;
            if kept.len() < OWN_RECORDS_KEPT && record.value.is_some() {
                kept.push(record);
            }
        }
        own
    }

    fn note_derived(&self, record: &Record, topic: &str) {
        let is_source = |(name, source): &(&Arc<str>, &Topic)| &***name != topic && carries(record, &source.minted);
        let sources: Vec<_> =
            self.topics.lock().iter().filter(is_source).map(|(name, _)| Resource::topic(name)).collect();
        let mut journal = self.pass.journal.lock();
        journal.records.derived += 1;
        journal.changed_topics.insert(Resource::topic(topic));
        journal.fed_from.entry(Resource::topic(topic)).or_default().extend(sources);
    }

    /// Whether a record added now would queue ahead of one that the test has yet to produce. A faithful run adds none
    /// such while the consumer is idle, because the wire does not show how fast the application gets through them.
    fn would_build_a_backlog(&self, topic: &str, tests: &Tests) -> bool {
        let Experiment::Faithful { control, .. } = &self.pass.experiment else { return false };
        let topic = Resource::topic(topic);
        let log = &mut self.pass.journal.lock().neighbour_log;
        // Without test names, the suite's last record is not known to be this test's last.
        let is_ahead = !tests.is_empty() && (1..control.produced(&topic, tests)).contains(&log.produced(&topic, tests));
        log.was_paced |= is_ahead;
        is_ahead
    }

    fn note(&self, tests: &Tests, topic: &str, injections: Injection) {
        self.pass.journal.lock().inject(tests, Resource::topic(topic), injections);
    }
}

fn carries(record: &Record, minted: &Minted) -> bool {
    let headers = record.headers.iter().map(|(_, value)| value);
    [&record.key, &record.value].into_iter().chain(headers).flatten().any(|part| minted.occurs_in(part))
}

impl KafkaScenario for Flood {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session {
            flood: self,
            peer,
            is_due_empty_reply: false,
            asked_by: Tests::default(),
            not_before: Instant::now(),
        })
    }
}

impl Session {
    fn tests(&self) -> Tests {
        self.flood.pass.witness.tests(&self.peer)
    }

    /// For each topic among `partitions` that can be flooded, when its next record is due and the
    /// partition that has waited longest.
    fn due<'a>(&self, partitions: &'a [Partition], tests: &Tests) -> Vec<(Instant, &'a Partition)> {
        let of_topic = |partitions: &'a [Partition]| {
            let name = &partitions.first().filter(|first| self.flood.is_open(&first.topic, tests))?.topic;
            if self.flood.would_build_a_backlog(name, tests) {
                return None;
            }
            let topics = self.flood.topics.lock();
            let latest =
                |partition: &Partition| topics.get(name).and_then(|topic| topic.latest.get(&partition.index).copied());
            let due = partitions
                .iter()
                .filter_map(latest)
                .max()
                .map_or(self.not_before, |latest| self.not_before.max(latest + PACE));
            Some((due, partitions.iter().min_by_key(|partition| latest(partition))?))
        };
        partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(of_topic).collect()
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Request => self.asked_by = self.tests(),
            Event::Delivered { partition, foreign } => {
                self.is_due_empty_reply = true;
                if let Some(first) = foreign {
                    let delivery = Injection::one(ID, &describe(first), Relevance::UnkeyedRead);
                    self.flood.note(&self.asked_by, &partition.topic, Injection { count: 0, ..delivery });
                }
            }
            Event::UnrevealedOffset { topic }
                if self.flood.topics.lock().get(topic).is_some_and(|topic| !topic.latest.is_empty()) =>
            {
                let warning = format!(
                    "A consumer of {topic} started at an offset from outside the proxy, and may have skipped or repeated records. --write-through avoids that."
                );
                self.flood.pass.journal.lock().note(warning);
            }
            _ => {}
        }
    }

    fn before_produce<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        batches: &'a mut [Produced],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let tests = self.tests();
            for produced in batches {
                let own_records = self.flood.mark_derived(produced);
                let topic = Resource::topic(&produced.partition.topic);
                self.flood.pass.journal.lock().neighbour_log.add_produced(&topic, &tests, own_records);
                if own_records > 0
                    && self.flood.is_open(&produced.partition.topic, &tests)
                    && let Some(record) = self.flood.add(side_channel.reborrow(), &produced.partition, &tests).await
                {
                    let injection = Injection::one(ID, &describe(&record), Relevance::UnkeyedWrite);
                    self.flood.note(&tests, &produced.partition.topic, Injection { own_records, ..injection });
                }
            }
        })
    }

    fn patience(&mut self, partitions: &[Partition]) -> Duration {
        match self.due(partitions, &self.tests()).into_iter().map(|(due, _)| due).min() {
            None => Duration::MAX,
            Some(_) if self.is_due_empty_reply => Duration::ZERO,
            Some(due) => due.saturating_duration_since(Instant::now()),
        }
    }

    fn idle<'a>(&'a mut self, mut side_channel: SideChannel<'a>, partitions: &'a [Partition]) -> BoxFuture<'a, Idle> {
        Box::pin(async move {
            if std::mem::take(&mut self.is_due_empty_reply) {
                return Idle::Reply;
            }
            let tests = self.tests();
            let mut outcome = Idle::Wait;
            let due = self.due(partitions, &tests);
            for (_, partition) in due.iter().filter(|(due, _)| *due <= Instant::now()) {
                self.not_before = Instant::now() + PACE;
                if let Some(record) = self.flood.add(side_channel.reborrow(), partition, &tests).await {
                    let injection = Injection::one(ID, &describe(&record), Relevance::UnkeyedWrite);
                    self.flood.note(&self.asked_by, &partition.topic, Injection { while_idle: 1, ..injection });
                    outcome = Idle::Retry;
                }
            }
            // Nothing can be added yet, as behind an open transaction. That must not become a busy loop.
            if due.is_empty() {
                self.not_before = Instant::now() + PACE;
            }
            outcome
        })
    }
}
