//! The virtual log of a whole cluster, shared by all connections.

pub(super) mod offsets;
pub(super) mod splice;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use uuid::Uuid;

use super::footprint::Footprint;
use super::{Partition, Real, Record, Virtual};
use offsets::OffsetMap;

/// A topic that has had more is not hidden at all, since each hidden offset costs memory and time.
const MOST_PRODUCED_TO_HIDE: i64 = 100_000;
const MOST_DELETED_KEPT: usize = 16;

#[derive(Default)]
pub(super) struct Log {
    topics: HashMap<Arc<str>, Topic>,
    names: HashMap<Uuid, Arc<str>>,
    /// Whether the brokers are new enough to give topics ids.
    pub has_topic_ids: bool,
    /// Nothing may be spliced in.
    pub is_between_runs: bool,
    /// A client has used a request whose offsets cannot be translated, so the log has to stay as it is.
    pub has_old_client: bool,
    /// `None` unless one is being taken.
    pub footprint: Option<Footprint>,
    /// How the topics that this run has deleted most recently were last listed.
    pub deleted: VecDeque<(Arc<str>, MetadataResponseTopic)>,
    /// By transactional id, the offsets that its open transaction has on each partition.
    transactions: HashMap<String, HashMap<Partition, Range<Real>>>,
    /// The same for the last transaction to end on each partition, until something else is produced there.
    pub unmarked: HashMap<Partition, Range<Real>>,
    /// By transactional id, the groups whose offsets its open transaction commits.
    pub commits_in_transactions: HashMap<String, HashMap<String, EarlierOffsets>>,
    /// By group, the same for the last transaction to commit, until a client has seen or replaced its offsets.
    pub unmarked_commits: HashMap<String, EarlierOffsets>,
}

/// What a group had committed before a transaction, on each partition for which that commits another offset.
pub type EarlierOffsets = HashMap<Partition, Option<Real>>;

#[derive(Default)]
struct Topic {
    id: Option<Uuid>,
    /// By partition, the real offsets to hide once the next run begins.
    to_hide: HashMap<i32, BTreeSet<Real>>,
    /// The latest of them and its partition. Without an id, only this tells the topic from a later one of its name.
    sample: Option<(i32, Real, Record)>,
    /// What clients have produced, run after run. It is kept only with an id, which tells that the topic is the same.
    produced: Vec<(i32, Range<Real>)>,
    /// How many of those the next run is not to see, if any are to be hidden.
    produced_to_hide: Option<usize>,
    run: Run,
}

/// What starts afresh with each run.
#[derive(Default)]
struct Run {
    /// The topic's id has been seen in this run, so it has not been deleted and made again unseen.
    is_identified: bool,
    partition_count: Option<usize>,
    listed: Option<MetadataResponseTopic>,
    maps: HashMap<i32, OffsetMap>,
    /// By group and partition. Many virtual offsets share a real one, so only this tells which was meant.
    commits: HashMap<(String, i32), (Real, Virtual)>,
}

impl Log {
    pub fn begin_run(&mut self) {
        (self.deleted, self.transactions, self.unmarked) = Default::default();
        (self.commits_in_transactions, self.unmarked_commits) = Default::default();
        self.topics.retain(|_, topic| !topic.to_hide.is_empty() || !topic.produced.is_empty());
        for topic in self.topics.values_mut() {
            let mut hidden = topic.to_hide.clone();
            for (index, offsets) in &topic.produced[..topic.produced_to_hide.unwrap_or(0)] {
                hidden.entry(*index).or_default().extend((offsets.start.0..offsets.end.0).map(Real));
            }
            let maps = hidden.into_iter().map(|(index, it)| (index, OffsetMap::hiding(it.into_iter().collect())));
            topic.run = Run { maps: maps.collect(), ..Run::default() };
        }
    }

    pub fn acknowledged(&mut self, partition: &Partition, offsets: Range<Real>, transaction: Option<&str>) {
        self.unmarked.remove(partition);
        if let Some(id) = transaction {
            let open = self.transactions.entry(id.into()).or_default();
            open.entry(partition.clone()).or_insert(offsets.clone()).end = offsets.end;
        }
        let topic = self.topic(&partition.topic);
        if topic.id.is_some() && topic.produced.len() as i64 <= MOST_PRODUCED_TO_HIDE {
            topic.produced.push((partition.index, offsets));
        }
    }

    /// Once a group's offsets have changed in another way, no broker would answer with those from before a transaction.
    pub fn forget_earlier_offsets(&mut self, is_meant: impl Fn(&str) -> bool) {
        for by_group in self.commits_in_transactions.values_mut().chain([&mut self.unmarked_commits]) {
            by_group.retain(|group, _| !is_meant(group));
        }
    }

    pub fn hide_produced(&mut self, is_wanted: impl Fn(&str) -> bool) {
        for (name, topic) in &mut self.topics {
            // Tests in another order may leave records unread, which no plain run would.
            for (index, offsets) in topic.produced.drain(topic.produced_to_hide.unwrap_or(topic.produced.len())..) {
                topic.to_hide.entry(index).or_default().extend((offsets.start.0..offsets.end.0).map(Real));
            }
            let count: i64 = topic.produced.iter().map(|(_, offsets)| offsets.end.0 - offsets.start.0).sum();
            let hides = count <= MOST_PRODUCED_TO_HIDE && !self.has_old_client && is_wanted(name);
            topic.produced_to_hide = hides.then_some(topic.produced.len());
        }
    }

    /// Ends a run under `serve`, whose clients stay connected. Foreign records are removed, but no offset changes.
    pub fn retire(&mut self) {
        self.is_between_runs = true;
        (self.deleted, self.unmarked, self.unmarked_commits) = Default::default();
        for topic in self.topics.values_mut() {
            topic.to_hide.clear();
            (topic.produced, topic.produced_to_hide) = (vec![], None);
            topic.run.is_identified = false;
            topic.run.maps.values_mut().for_each(OffsetMap::retire);
        }
    }

    pub fn resume(&mut self) {
        self.is_between_runs = false;
    }

    pub fn note(&mut self, note: impl FnOnce(&mut Footprint)) {
        self.footprint.as_mut().map(note);
    }

    fn topic(&mut self, name: &str) -> &mut Topic {
        let name = self.topics.get_key_value(name).map_or_else(|| name.into(), |(known, _)| known.clone());
        self.topics.entry(name).or_default()
    }

    /// Newer requests name a topic by its id alone. A client can only have that from a Metadata reply.
    pub fn partition(&self, name: &str, id: Uuid, index: i32) -> Partition {
        let unknown = || if name.is_empty() { id.to_string().into() } else { name.into() };
        Partition { topic: self.names.get(&id).cloned().unwrap_or_else(unknown), index }
    }

    pub fn map(&mut self, topic: &str, index: i32) -> &mut OffsetMap {
        self.topic(topic).run.maps.entry(index).or_default()
    }

    pub fn learn(&mut self, name: &str, id: Uuid, partition_count: usize) {
        if !id.is_nil() {
            if self.topic(name).id.is_some_and(|known| known != id) {
                self.forget(name);
            }
            self.names.insert(id, name.into());
            self.note(|footprint| footprint.topic(name).identified(id));
            let topic = self.topic(name);
            topic.id = Some(id);
            topic.run.is_identified = true;
        }
        self.topic(name).run.partition_count = Some(partition_count);
    }

    pub fn is_identified(&mut self, topic: &str) -> bool {
        self.topic(topic).run.is_identified
    }

    pub fn partition_count(&mut self, topic: &str) -> Option<usize> {
        self.topic(topic).run.partition_count
    }

    pub fn listed(&mut self, topic: &MetadataResponseTopic) {
        if let Some(name) = &topic.name {
            // The rest is not in every version.
            let listed = MetadataResponseTopic::default().with_name(topic.name.clone()).with_topic_id(topic.topic_id);
            self.topic(name).run.listed = Some(listed.with_partitions(topic.partitions.clone()));
        }
    }

    pub fn delete(&mut self, topic: &str) {
        let listed = self.topics.remove_entry(topic).and_then(|(name, topic)| Some((name, topic.run.listed?)));
        self.deleted.retain(|(name, _)| **name != *topic);
        self.deleted.extend(listed);
        self.deleted.drain(..self.deleted.len().saturating_sub(MOST_DELETED_KEPT));
    }

    /// Returns the topics that it wrote to.
    pub fn end_transaction(&mut self, id: &str) -> BTreeSet<Arc<str>> {
        let mut ended = self.transactions.remove(id).unwrap_or_default();
        // Where someone else has written since, the ends that a broker had in between are not known.
        ended.retain(|it, offsets| self.map(&it.topic, it.index).anchor() == Some(offsets.end));
        let topics = BTreeSet::from_iter(ended.keys().map(|partition| partition.topic.clone()));
        // A client may have seen the markers of earlier ones.
        self.unmarked.retain(|partition, _| !topics.contains(&partition.topic));
        self.unmarked.extend(ended);
        topics
    }

    pub fn forget(&mut self, topic: &str) {
        self.topics.remove(topic);
    }

    pub fn hide_later(&mut self, partition: &Partition, offset: Real, record: &Record) {
        let topic = self.topic(&partition.topic);
        topic.to_hide.entry(partition.index).or_default().insert(offset);
        topic.sample = Some((partition.index, offset, record.clone()));
        topic.run.is_identified = true;
    }

    /// A hidden record and its place, if nothing has shown in this run that the topic is still the same one.
    pub fn unconfirmed_sample(&self, topic: &str) -> Option<(Partition, Real, Record)> {
        let known = self.topics.get(topic).filter(|it| !it.run.is_identified && !it.to_hide.is_empty())?;
        let (index, offset, record) = known.sample.clone()?;
        Some((Partition { topic: topic.into(), index }, offset, record))
    }

    pub fn confirm(&mut self, topic: &str, is_the_same: bool) {
        if !is_the_same && self.unconfirmed_sample(topic).is_some() {
            let partition_count = self.partition_count(topic);
            *self.topic(topic) = Topic { run: Run { partition_count, ..Run::default() }, ..Topic::default() };
        }
        self.topic(topic).run.is_identified = true;
    }

    /// Whether clients see every offset as it is.
    pub fn is_identity(&self) -> bool {
        self.topics.values().flat_map(|topic| topic.run.maps.values()).all(OffsetMap::is_identity)
    }

    pub fn commit(&mut self, group: &str, topic: &str, index: i32, offset: Virtual) -> Real {
        let real = self.map(topic, index).down(offset);
        self.note(|footprint| _ = footprint.group(group).commits.insert((topic.into(), index, real)));
        self.topic(topic).run.commits.insert((group.into(), index), (real, offset));
        real
    }

    pub fn committed(&mut self, group: &str, topic: &str, index: i32, real: Real) -> Virtual {
        let remembered = self.topic(topic).run.commits.get(&(group.into(), index)).copied();
        let map = self.map(topic, index);
        map.reveal(real);
        remembered.filter(|(stored, _)| *stored == real).map_or_else(|| map.lo(real), |(_, offset)| offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::wire::batch::Batch;
    use crate::kafka::wire::batch::tests::record;

    #[test]
    fn a_commit_among_foreign_records_comes_back_as_it_was_made() {
        let mut log = Log::default();
        log.map("t", 0).saw_end(Real(5));
        for _ in 0..3 {
            log.map("t", 0).append(Batch::of(&record("foreign")));
        }
        assert_eq!(log.commit("g", "t", 0, Virtual(7)), Real(5));
        assert_eq!(log.committed("g", "t", 0, Real(5)), Virtual(7));
        assert_eq!(log.committed("other", "t", 0, Real(5)), Virtual(5));
        assert_eq!(log.committed("g", "t", 0, Real(4)), Virtual(4));
    }

    #[test]
    fn earlier_records_are_hidden_on_request_and_what_came_meanwhile_is_hidden_afterwards() {
        let (mut log, partition) = (Log::default(), Partition { topic: "t".into(), index: 0 });
        log.learn("t", Uuid::from_u128(1), 1);
        log.acknowledged(&partition, Real(1)..Real(3), None);
        log.hide_produced(|_| true);
        log.acknowledged(&partition, Real(3)..Real(4), None);
        log.begin_run();
        assert_eq!(log.map("t", 0).up(Real(4)), Virtual(2));
        log.hide_produced(|_| false);
        log.begin_run();
        assert_eq!(log.map("t", 0).hidden_within(Real(0), Real(9)), [Real(3)]);
    }

    #[test]
    fn hiding_starts_with_the_next_run_and_ends_when_the_topic_is_made_again() {
        let mut log = Log::default();
        log.learn("t", Uuid::from_u128(1), 1);
        log.hide_later(&Partition { topic: "t".into(), index: 0 }, Real(0), &record("foreign"));
        assert_eq!(log.map("t", 0).up(Real(3)), Virtual(3));
        log.begin_run();
        assert_eq!(log.map("t", 0).up(Real(3)), Virtual(2));
        log.learn("t", Uuid::from_u128(2), 1);
        assert_eq!(log.map("t", 0).up(Real(3)), Virtual(3));
    }
}
