//! What a run shows about a suite's use of Kafka.
//!
//! A topic is shared if the rehearsal and a later run both use its name. This rule needs no listing of the cluster's
//! topics, so cotenant needs no login of its own.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use cotenant_proxy::kafka::{Produced, Record};
use serde::{Deserialize, Serialize};

use super::constants::{Constants, Part};
use super::restarts::Restarts;
use crate::heuristics::names::looks_generated;
use crate::heuristics::test_names::is_made_from;
use crate::run::tracker::names;
use crate::run::users::Forgotten;
use crate::run::{Resource, Rules, Tests};

const TEMPLATES_PER_TEST: usize = 4;
const SAMPLED_PER_TEST: usize = 8;
const TEMPLATES: usize = 32;
const LARGEST_TEMPLATE: usize = 256 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Model {
    pub(crate) topics: BTreeMap<String, TopicUsage>,
    pub(crate) groups: BTreeSet<String>,
    /// The tests that produced to several partitions of one topic, or `NO_TEST`.
    pub spreaders: BTreeSet<String>,
    /// Who produced each short value, to any topic.
    pub(crate) values: Constants,
    pub(crate) restarts: Restarts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct TopicUsage {
    pub templates: Vec<Template>,
    /// The tests whose templates went when the model was saved without values.
    pub earlier_producers: BTreeSet<String>,
    /// It was fetched from, or its offsets were looked up.
    pub is_read: bool,
    pub is_deleted: bool,
    pub is_named_after_a_test: bool,
    /// How many offsets the run added to it.
    pub produced: u64,
    /// Who produced each key, value of a header and field.
    pub parts: Constants,
    /// The tests that last used it, and how many of their records have been looked at.
    #[serde(skip)]
    pub sampled: (Tests, usize),
    /// A consumer started at an offset that it had kept outside Kafka.
    pub has_stored_offsets: bool,
    /// The tests that last produced to it, and the partition.
    #[serde(skip)]
    pub latest: Option<(Tests, i32)>,
}

/// A record that the suite produced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Template {
    pub tests: Tests,
    pub partition: i32,
    key: Option<Hex>,
    value: Hex,
    headers: Vec<(Hex, Option<Hex>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Hex(#[serde(with = "hex")] Vec<u8>);

impl Model {
    pub(crate) fn topic(&mut self, name: &str) -> &mut TopicUsage {
        self.topics.entry(name.into()).or_default()
    }

    pub(crate) fn record(&mut self, produced: &Produced, tests: &Tests) {
        let topic = self.used(&produced.partition.topic, tests);
        let index = produced.partition.index;
        topic.record(produced, tests);
        let sample = topic.sample(produced, tests);
        if topic.latest.replace((tests.clone(), index)).is_some_and(|latest| latest.0 == *tests && latest.1 != index) {
            self.spreaders.extend(names(tests).map(String::from));
        }
        sample.iter().filter_map(|record| record.value.as_ref()).for_each(|value| self.values.add(value, tests));
    }

    /// A copy without what `tests` did, which have changed or gone.
    pub(crate) fn without(&self, tests: &[String]) -> Self {
        let (mut model, forgotten) = (self.clone(), Forgotten::new(tests));
        model.values.forget(&forgotten);
        model.restarts.forget(&forgotten);
        model.spreaders.retain(|test| !forgotten.has(test));
        for topic in model.topics.values_mut() {
            topic.parts.forget(&forgotten);
            topic.earlier_producers.retain(|test| !forgotten.has(test));
            topic.templates.retain(|template| !template.tests.iter().any(|test| forgotten.has(test)));
        }
        model
    }

    /// For the saved rehearsal that CI caches. It is built field by field, so that a new field does not compile until it
    /// is decided on here. Names, counts and hashes may stay.
    pub fn without_values(&self) -> Self {
        Self {
            topics: self.topics.iter().map(|(name, topic)| (name.clone(), topic.without_values())).collect(),
            groups: self.groups.clone(),
            spreaders: self.spreaders.clone(),
            values: self.values.clone(),
            restarts: self.restarts.clone(),
        }
    }

    /// If the topic is read and has no template, a test that would give it one.
    pub fn test_with_missing_template(&self, topic: &str) -> Option<&String> {
        self.topics.get(topic).filter(|topic| topic.is_read && topic.templates.is_empty())?.earlier_producers.first()
    }

    pub(crate) fn used(&mut self, name: &str, tests: &Tests) -> &mut TopicUsage {
        let topic = self.topic(name);
        if topic.sampled.0 != *tests {
            topic.sampled = (tests.clone(), 0);
            topic.is_named_after_a_test |= is_made_from(name, tests);
        }
        topic
    }

    /// Not if a consumer keeps the topic's offsets outside Kafka, or the user has said to leave it alone.
    pub fn may_shift_offsets(&self, topic: &str, rules: &Rules) -> bool {
        self.topics.get(topic).is_some_and(|it| !it.has_stored_offsets) && !rules.reserves(&Resource::topic(topic), &[])
    }

    /// How many records one run adds to the topic.
    pub fn records_per_run(&self, topic: &str) -> u64 {
        self.topics.get(topic).map_or(0, |topic| topic.produced)
    }

    /// Only a second run tells whether a name is constant. One that looks generated and is deleted is not worth that.
    pub(crate) fn may_use_a_shared_topic(&self, rules: &Rules) -> bool {
        self.topics.iter().any(|(name, topic)| rules.topic(name).shared == Some(true) || topic.may_be_shared(name))
    }

    pub(crate) fn spreads(&self, tests: &Tests) -> bool {
        names(tests).any(|test| self.spreaders.contains(test))
    }

    /// Whether the suite uses names that a twin could take: it joins a group, or creates a topic that it also deletes.
    pub fn takes_names(&self) -> bool {
        !self.groups.is_empty() || self.topics.values().any(|topic| topic.is_deleted)
    }

    pub fn uses_several_partitions(&self) -> bool {
        !self.spreaders.is_empty()
    }

    pub fn has_left_records(&self) -> bool {
        self.topics.values().any(|topic| topic.produced > 0 && !topic.is_deleted)
    }

    pub fn uses_a_standing_topic(&self) -> bool {
        self.topics.values().any(|topic| !topic.is_deleted)
    }
}

impl TopicUsage {
    fn without_values(&self) -> Self {
        let producers = self.templates.iter().flat_map(|template| template.tests.iter());
        Self {
            templates: vec![],
            earlier_producers: producers.chain(&self.earlier_producers).cloned().collect(),
            is_read: self.is_read,
            is_deleted: self.is_deleted,
            is_named_after_a_test: self.is_named_after_a_test,
            produced: self.produced,
            parts: self.parts.clone(),
            sampled: Default::default(),
            has_stored_offsets: self.has_stored_offsets,
            latest: None,
        }
    }

    pub fn may_be_shared(&self, name: &str) -> bool {
        !self.is_deleted || !looks_generated(name)
    }

    /// Notes the parts of a test's first few records, and returns those records.
    fn sample(&mut self, produced: &Produced, tests: &Tests) -> Vec<Record> {
        let room = SAMPLED_PER_TEST - self.sampled.1;
        let mut records = if room > 0 && !tests.is_empty() { produced.records() } else { vec![] };
        records.truncate(room);
        self.sampled.1 += records.len();
        records.iter().flat_map(Part::all_of).for_each(|part| self.parts.add(&part.bytes(), tests));
        records
    }

    pub fn record(&mut self, produced: &Produced, tests: &Tests) {
        self.is_deleted = false;
        self.produced += produced.span().unsigned_abs();
        let of_test = self.templates.iter().filter(|template| !tests.is_empty() && template.tests == *tests).count();
        let room = (TEMPLATES - self.templates.len()).min(TEMPLATES_PER_TEST.saturating_sub(of_test));
        if room > 0 {
            let templates = produced
                .records()
                .into_iter()
                .filter_map(|record| Template::of(&record, produced.partition.index, tests));
            self.templates.extend(templates.take(room));
        }
    }
}

impl Template {
    /// `None` for a record that is too large, and for a tombstone, a copy of which would only delete.
    pub fn of(record: &Record, partition: i32, tests: &Tests) -> Option<Self> {
        let hex = |bytes: &Bytes| Hex(bytes.to_vec());
        let headers = record.headers.iter().map(|(name, value)| (hex(name), value.as_ref().map(hex))).collect();
        let value = record.value.as_ref().filter(|value| value.len() <= LARGEST_TEMPLATE)?;
        Some(Self { tests: tests.clone(), partition, key: record.key.as_ref().map(hex), value: hex(value), headers })
    }

    pub fn record(&self) -> Record {
        let bytes = |hex: &Hex| Bytes::copy_from_slice(&hex.0);
        let headers = self.headers.iter().map(|(name, value)| (bytes(name), value.as_ref().map(bytes))).collect();
        Record { key: self.key.as_ref().map(bytes), value: Some(bytes(&self.value)), headers }
    }
}
