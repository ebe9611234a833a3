//! `flood`: foreign records appear on a shared topic, around each produce and whenever a consumer
//! would go idle.

mod session;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use cotenant_proxy::kafka::{Partition, Produced, Record, SideChannel, WireError};
use parking_lot::Mutex;

use super::{Experiment, Minted, ScenarioSpec, TenancyRun};
use crate::kafka::constants::Part;
use crate::kafka::records::builder::{RecordBuilder, describe};
use crate::kafka::{Model, TopicUsage};
use crate::run::{
    FindingId, Injection, RecordDelivery, Relevance, Resource, ScenarioFacts, ScenarioId, ServerKind, Tests,
};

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
    fails_under_all: true,
    shares_a_pass: true,
    needs: Some(ServerKind::Kafka),
    adds_rows: None,
    adds_records: Some(RecordDelivery::SplicedOrWritten),
    creates_topics: false,
    fails_requests: false,
    holds: None,
    idle_when: "the suite uses no topic with a constant name",
    traced_as: "a foreign record on",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| rehearsed.may_use_a_shared_topic(),
    surveys: None,
    on_postgres: None,
    on_kafka: Some(|start| Some(Arc::new(Flood::new(start.run, start.rehearsed)))),
};

pub struct Flood {
    run: Arc<TenancyRun>,
    rehearsed: Arc<Model>,
    began: Instant,
    topics: Mutex<HashMap<Arc<str>, Topic>>,
    /// By connection, the batches that are on their way to the broker and are to be followed by a foreign record, each
    /// with its shared parts.
    under_way: Mutex<HashMap<u64, UnderWay>>,
}

type UnderWay = Vec<(Partition, Vec<String>)>;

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

impl Flood {
    pub fn new(run: Arc<TenancyRun>, rehearsed: Arc<Model>) -> Self {
        Self { run, rehearsed, began: Instant::now(), topics: Mutex::default(), under_way: Mutex::default() }
    }

    /// The topic's usage in the rehearsal if it is shared, or else the reason why it is spared.
    fn shared(&self, topic: &str, tests: &Tests) -> Result<&TopicUsage, &'static str> {
        static UNUSED: LazyLock<TopicUsage> = LazyLock::new(|| TopicUsage { is_read: true, ..TopicUsage::default() });
        let rules = &self.run.rules;
        let usage = self.rehearsed.topics.get(topic);
        let writes_through = self.run.writes_through();
        match (self.declared_sharing(topic), usage) {
            _ if rules.claim(&Resource::topic(topic), tests).is_some() => Err("it is claimed"),
            _ if let Some(reason) = self.run.why_left_alone(&Resource::topic(topic), tests) => Err(reason),
            (Some(false), _) => Err("cotenant.toml says that it is not shared"),
            _ if self.run.journal.lock().cannot_remove_derived_rows => Err(
                "the suite writes through a foreign server, or starts a Postgres on older data, where rows derived from foreign records would stay",
            ),
            (_, Some(usage)) if usage.has_stored_offsets && !writes_through => Err(
                "a consumer keeps its offsets outside Kafka, where they cannot be translated; --write-through avoids that for `flood`",
            ),
            (Some(true), _) => Ok(usage.unwrap_or(&UNUSED)),
            _ if crate::heuristics::names::is_internal_topic(topic) => Err("it is internal"),
            (None, Some(usage)) if usage.is_named_after_a_test => Err("it is named after its test"),
            (None, Some(usage)) if !usage.is_read && !writes_through => Err("nothing reads it through the proxy"),
            (None, Some(usage)) => Ok(usage),
            (None, None) => Err("its name is new in each run"),
        }
    }

    /// Whether the user has said that the topic is shared, or that it is not.
    fn declared_sharing(&self, topic: &str) -> Option<bool> {
        let is_named = self.run.is_crowded_on_demand(&Resource::topic(topic));
        is_named.then_some(true).or(self.run.rules.topic(topic).shared)
    }

    /// How many foreign records to add at a point where one would be, if the user had not set a rate.
    fn records_due(&self, topic: &str) -> u64 {
        let Some(rate) = self.run.rate_of(&Resource::topic(topic)) else { return 1 };
        rate.due(self.began.elapsed(), self.topics.lock().get(topic).map_or(0, |topic| topic.made.values().sum()))
    }

    pub(crate) fn is_open(&self, topic: &str, tests: &Tests) -> bool {
        let resource = Resource::topic(topic);
        if let Err(reason) = self.shared(topic, tests) {
            self.run.journal.lock().spare(resource, reason);
            return false;
        }
        self.run.may_crowd(&resource, tests) && !self.topics.lock().get(topic).is_some_and(|topic| topic.is_closed)
    }

    /// Makes one foreign record, with the `shared` parts of a real one. If the topic can have none, the reason goes in
    /// the journal.
    pub(crate) async fn make(
        &self,
        side_channel: &mut SideChannel<'_>,
        partition: &Partition,
        tests: &Tests,
        shared: &[String],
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
        if is_compacted && self.declared_sharing(name).is_none() {
            topic.is_closed = true;
            self.run.journal.lock().spare(resource, "it is compacted");
            return None;
        }
        if self.run.is_placebo() {
            return None;
        }
        match self.build(topic, partition, side_channel.partition_count(name).unwrap_or(1), tests, shared) {
            Ok(record) => record,
            Err(reason) => {
                topic.is_closed = true;
                self.run.journal.lock().skipped(resource, reason);
                None
            }
        }
    }

    /// Adds the foreign records that are due, and returns them as an injection.
    async fn add_due(
        &self,
        side_channel: &mut SideChannel<'_>,
        partition: &Partition,
        tests: &Tests,
        shared: &[String],
    ) -> Option<Injection> {
        let mut injection = None;
        for count in 1..=self.records_due(&partition.topic) {
            let Some(record) = self.add(side_channel.reborrow(), partition, tests, shared).await else { break };
            injection = Some(Injection { count, ..Injection::one(ID, &describe(&record), Relevance::UnkeyedWrite) });
        }
        injection
    }

    /// Adds one foreign record and returns it.
    async fn add(
        &self,
        mut side_channel: SideChannel<'_>,
        partition: &Partition,
        tests: &Tests,
        shared: &[String],
    ) -> Option<Record> {
        let mut record = self.make(&mut side_channel, partition, tests, shared).await?;
        let resource = Resource::topic(&partition.topic);
        let writes_through = self.run.writes_through();
        let added = if writes_through {
            record.headers.push((FOREIGN_HEADER.into(), Some(self.run.seed.to_string().into())));
            side_channel.write(partition, &record).await
        } else {
            side_channel.splice(partition, std::slice::from_ref(&record), 1).await
        };
        let mut journal = self.run.journal.lock();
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
        shared: &[String],
    ) -> Result<Option<Record>, String> {
        if topic.made.values().sum::<u64>() >= MOST_RECORDS_PER_TOPIC {
            return Err(format!("it had reached the limit of {MOST_RECORDS_PER_TOPIC} foreign records in a pass"));
        }
        if self.run.journal.lock().records.derived >= MOST_DERIVED_PER_PASS {
            return Err(format!(
                "the application had republished {MOST_DERIVED_PER_PASS} foreign records, which is the limit for a pass"
            ));
        }
        let rehearsed = self.shared(&partition.topic, tests)?;
        let rule = self.run.rules.topic(&partition.topic);
        // With no rehearsal, the suite may yet produce a record to go by.
        if self.run.faults().is_some() && rehearsed.templates.is_empty() && topic.own.is_empty() && rule.value.is_none()
        {
            return Ok(None);
        }
        let made = topic.made.entry(tests.clone()).or_default();
        *made += 1;
        let mut rng = self.run.rng(&format!("{} {tests:?} {made}", partition.topic));
        let build = RecordBuilder {
            rehearsed,
            own: &topic.own,
            shared,
            values: &self.rehearsed.values,
            rule,
            tests,
            turn: *made as usize - 1,
            partition: partition.index,
            partition_count,
        };
        let Some(reminted) = build.make(&mut rng)? else { return Ok(None) };
        for identity in reminted.identities {
            topic.minted.add(identity.clone());
            self.run.record.lock().minted.add(identity);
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
            if carries(&record, &self.run.record.lock().minted) {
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

    /// The parts of a batch's first record that two tests produced in the rehearsal too.
    fn shared_parts(&self, produced: &Produced) -> Vec<String> {
        let Some(usage) = self.rehearsed.topics.get(&*produced.partition.topic) else { return vec![] };
        let parts = produced.records().first().map(Part::all_of).unwrap_or_default();
        parts.into_iter().filter(|part| usage.parts.is_shared(&part.bytes())).map(|part| part.text).collect()
    }

    fn note_derived(&self, record: &Record, topic: &str) {
        let is_source = |(name, source): &(&Arc<str>, &Topic)| &***name != topic && carries(record, &source.minted);
        let sources: Vec<_> =
            self.topics.lock().iter().filter(is_source).map(|(name, _)| Resource::topic(name)).collect();
        let mut journal = self.run.journal.lock();
        journal.records.derived += 1;
        journal.changed_topics.insert(Resource::topic(topic));
        self.run.record.lock().fed_from.entry(Resource::topic(topic)).or_default().extend(sources);
    }

    /// Whether a record added now would queue ahead of one that the test has yet to produce. A faithful run adds none
    /// such while the consumer is idle, because the wire does not show how fast the application gets through them.
    fn would_build_a_backlog(&self, topic: &str, tests: &Tests) -> bool {
        let Experiment::Faithful { control, .. } = &self.run.request.experiment else { return false };
        let topic = Resource::topic(topic);
        let log = &mut self.run.record.lock().neighbour_log;
        // Without test names, the suite's last record is not known to be this test's last.
        let is_ahead = !tests.is_empty() && (1..control.produced(&topic, tests)).contains(&log.produced(&topic, tests));
        log.was_paced |= is_ahead;
        is_ahead
    }

    fn note(&self, tests: &Tests, topic: &str, injections: Injection) {
        self.run.journal.lock().inject(tests, Resource::topic(topic), injections);
    }
}

fn carries(record: &Record, minted: &Minted) -> bool {
    let headers = record.headers.iter().map(|(_, value)| value);
    [&record.key, &record.value].into_iter().chain(headers).flatten().any(|part| minted.occurs_in(part))
}
