//! How a run used Kafka: who used which topic and group and left it there, who drained a topic
//! until it was idle, and whether a topic grew by more than the suite produced.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::kafka::{Event, Partition, Produced};

use super::Model;
use crate::heuristics::names;
use crate::heuristics::records::waited_for_silence;
use crate::run::usage_report::{Accesses, Actor, Symptom, UsageReport};
use crate::run::{FindingId, Origin, Resource, Run, Tests, Use, Uses, Wipe};

#[derive(Default)]
pub struct UsageLog {
    accesses: BTreeMap<Resource, Accesses>,
    deleted_groups: BTreeSet<String>,
    /// By topic.
    uses: BTreeMap<Resource, (BTreeMap<Tests, Use>, Vec<Wipe>)>,
    partitions: HashMap<Partition, Growth>,
    /// By test and topic.
    consumers: BTreeMap<(Tests, Arc<str>), Consumer>,
}

#[derive(Default)]
struct Growth {
    /// The first end of the log that was seen, and the highest.
    ends: Option<(i64, i64)>,
    produced: i64,
    /// A transaction wrote to the partition. Its markers take up offsets too, so the growth cannot be accounted for.
    has_markers: bool,
}

struct Consumer {
    last_record: Instant,
    since: SinceLastRecord,
}

#[derive(Clone, Copy)]
enum SinceLastRecord {
    Nothing,
    Asked,
    FoundNothing(Instant),
    AskedAgain,
}

impl Consumer {
    fn asks(&mut self) {
        self.since = match self.since {
            SinceLastRecord::Nothing | SinceLastRecord::Asked => SinceLastRecord::Asked,
            _ => SinceLastRecord::AskedAgain,
        };
    }

    fn finds_nothing(&mut self) {
        if matches!(self.since, SinceLastRecord::Asked) {
            self.since = SinceLastRecord::FoundNothing(Instant::now());
        }
    }

    /// Some clients fetch ahead, and cannot close until that one fetch has been answered. That is no wait of the test's.
    fn waited_until(&self, ended: Instant) -> Duration {
        match self.since {
            SinceLastRecord::Nothing => Duration::ZERO,
            SinceLastRecord::FoundNothing(answered) if answered <= ended => Duration::ZERO,
            _ => ended.saturating_duration_since(self.last_record),
        }
    }
}

impl UsageLog {
    pub fn joined(&mut self, group: &str, actor: &Actor) {
        self.deleted_groups.remove(group);
        self.used(Resource::group(group), actor);
    }

    fn used(&mut self, resource: Resource, actor: &Actor) {
        self.accesses.entry(resource).or_default().add(actor);
    }

    fn use_of(&mut self, topic: &str, Actor { tests, .. }: &Actor) -> &mut Use {
        let (uses, _) = self.uses.entry(Resource::topic(topic)).or_default();
        let own = uses.entry(tests.clone()).or_insert_with(|| Use::new(tests, Instant::now()));
        own.span.end = Instant::now();
        own
    }

    pub fn produced(&mut self, produced: &Produced, actor: &Actor) {
        self.used(Resource::topic(&produced.partition.topic), actor);
        let own = self.use_of(&produced.partition.topic, actor);
        own.leaves = true;
        own.first_commit.get_or_insert_with(|| format!("a produce to {}", produced.partition.topic).into());
        let growth = self.partitions.entry(produced.partition.clone()).or_default();
        growth.produced += produced.span();
        growth.has_markers |= produced.is_transactional();
    }

    pub fn event(&mut self, event: &Event<'_>, actor: &Actor, run: &Run) {
        match *event {
            Event::Read { topic } => {
                self.used(Resource::topic(topic), actor);
                self.use_of(topic, actor).is_unkeyed = true;
                self.consumers.entry((actor.tests.clone(), topic.into())).and_modify(Consumer::asks);
            }
            Event::Delivered { partition, .. } => {
                let consumer = Consumer { last_record: Instant::now(), since: SinceLastRecord::Nothing };
                self.consumers.insert((actor.tests.clone(), partition.topic.clone()), consumer);
            }
            Event::TopicCreated { topic } => self.used(Resource::topic(topic), actor),
            Event::TopicDeleted { topic } => {
                let (uses, wipes) = self.uses.entry(Resource::topic(topic)).or_default();
                uses.get_mut(&actor.tests).into_iter().for_each(|own| own.leaves = false);
                let (tests, is_in_body) = (actor.tests.clone(), run.test_in_body(&actor.tests).is_some());
                wipes.push(Wipe { tests, at: Instant::now(), statement: "DeleteTopics".into(), shape: 0, is_in_body });
            }
            Event::GroupDeleted { group } => drop(self.deleted_groups.insert(group.into())),
            Event::End { partition, offset } if offset.0 >= 0 => {
                self.consumers
                    .entry((actor.tests.clone(), partition.topic.clone()))
                    .and_modify(Consumer::finds_nothing);
                let ends = &mut self.partitions.entry(partition.clone()).or_default().ends;
                *ends = Some(ends.map_or((offset.0, offset.0), |(first, highest)| (first, highest.max(offset.0))));
            }
            _ => {}
        }
    }

    pub fn add_to_report(self, run: &Run, model: &Model, rehearsed: &Model, usage_report: &mut UsageReport) {
        let is_standing = |topic: &str| {
            !names::is_brokers_own_topic(topic) && model.topics.get(topic).is_some_and(|topic| !topic.is_deleted)
        };
        for (topic, (uses, wipes)) in self.uses.into_iter().filter(|(it, _)| !names::is_brokers_own_topic(it.name())) {
            let origin = if model.may_shift_offsets(topic.name(), &run.rules) { Origin::Broker } else { Origin::Other };
            let uses = Uses { origin, ..Uses::new(uses.into_values().collect(), wipes, false) };
            usage_report.uses.entry(topic).or_default().push(uses);
        }
        for (resource, accesses) in &self.accesses {
            usage_report.add_accesses(resource.clone(), accesses, |_| true);
            let name = resource.name();
            let tests: Vec<_> = accesses.0.keys().flat_map(|actor| actor.tests.to_vec()).collect();
            let (is_left, was_rehearsed) = match resource.is_topic() {
                true => (is_standing(name), rehearsed.topics.contains_key(name)),
                false => (!self.deleted_groups.contains(name), rehearsed.groups.contains(name)),
            };
            // Only a name that the rehearsal did not use is known to be new.
            if is_left && !was_rehearsed {
                usage_report.left(resource, !rehearsed.topics.is_empty(), &tests);
            }
        }
        for (Partition { topic, .. }, Growth { ends, produced, has_markers }) in self.partitions {
            let unexplained = ends.map_or(0, |(first, highest)| highest - first - produced);
            if unexplained > 0 && !has_markers && is_standing(&topic) {
                *usage_report.outside.entry(Resource::topic(&topic)).or_default() += unexplained.unsigned_abs();
            }
        }
        for ((tests, topic), consumer) in self.consumers.into_iter().filter(|((_, topic), _)| is_standing(topic)) {
            let [test] = &*tests else { continue };
            let waited = run.tracker.progress(test).ended.map_or(Duration::ZERO, |ended| consumer.waited_until(ended));
            if waited_for_silence(waited) {
                tracing::debug!(test, %topic, ?waited, rule = "waited_for_silence", "the test drains a topic");
                let trigger = format!(
                    "Its consumer kept asking for {} ms after the last record, and then the test ended.",
                    waited.as_millis()
                );
                usage_report.symptoms.push(Symptom {
                    kind: FindingId::DRAIN,
                    tests,
                    resource: Resource::topic(&topic),
                    trigger,
                });
            }
        }
    }
}
