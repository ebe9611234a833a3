//! What a run shows about a suite's use of Kafka.
//!
//! A topic is shared if the rehearsal did not delete it and a later run uses the same name. This rule needs no listing
//! of the cluster's topics, so cotenant needs no login of its own.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use cotenant_proxy::kafka::{Produced, Record};
use serde::{Deserialize, Serialize};

use crate::pass::Tests;
use crate::pass::tracker::names;

const TEMPLATES_PER_TEST: usize = 4;
const TEMPLATES: usize = 32;
const LARGEST_TEMPLATE: usize = 256 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Model {
    pub(crate) topics: BTreeMap<String, TopicUsage>,
    pub(crate) groups: BTreeSet<String>,
    /// The tests that produced to several partitions of one topic, or `NO_TEST`.
    spreaders: BTreeSet<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct TopicUsage {
    pub templates: Vec<Template>,
    /// It was fetched from, or its offsets were looked up.
    pub is_read: bool,
    pub is_deleted: bool,
    /// A consumer started at an offset that it had kept outside Kafka.
    pub has_stored_offsets: bool,
    /// The tests that last produced to it, and the partition.
    #[serde(skip)]
    pub latest: Option<(Tests, i32)>,
}

/// A record that the suite produced.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Template {
    pub tests: Tests,
    pub partition: i32,
    key: Option<Hex>,
    value: Hex,
    headers: Vec<(Hex, Option<Hex>)>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Hex(#[serde(with = "hex")] Vec<u8>);

impl Model {
    pub(crate) fn topic(&mut self, name: &str) -> &mut TopicUsage {
        self.topics.entry(name.into()).or_default()
    }

    pub(crate) fn record(&mut self, produced: &Produced, tests: &Tests) {
        let topic = self.topic(&produced.partition.topic);
        let index = produced.partition.index;
        topic.record(produced, tests);
        if topic.latest.replace((tests.clone(), index)).is_some_and(|latest| latest.0 == *tests && latest.1 != index) {
            self.spreaders.extend(names(tests).map(String::from));
        }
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

    pub fn uses_a_standing_topic(&self) -> bool {
        self.topics.values().any(|topic| !topic.is_deleted)
    }
}

impl TopicUsage {
    pub fn record(&mut self, produced: &Produced, tests: &Tests) {
        self.is_deleted = false;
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
