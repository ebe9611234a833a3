//! What clients have made on a cluster through the proxy. It is the evidence by which cotenant tells their topics,
//! groups and records from anyone else's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use uuid::Uuid;

use super::wire::batch::Batch;
use super::{Commit, Partition, Produced, Real};

#[derive(Default)]
pub struct Footprint {
    pub topics: BTreeMap<String, TopicFootprint>,
    pub groups: BTreeMap<String, GroupFootprint>,
}

#[derive(Default)]
pub struct TopicFootprint {
    /// `None` if no client made it.
    pub creation: Option<Creation>,
    id: Option<Uuid>,
    /// That of an earlier topic of this name, which a broker that lags may still give.
    former_id: Option<Uuid>,
    /// A client has asked for it to be auto-created since its id was last seen.
    is_wanted: bool,
    partitions: BTreeMap<i32, Appended>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Creation {
    /// By a CreateTopics that succeeded.
    Requested,
    /// It was unknown when a client allowed auto-creation. That made it only if the brokers allow that too.
    Automatic,
}

#[derive(Default)]
pub struct GroupFootprint {
    /// Whether it was absent when a client first used it. `None` until its coordinator has said.
    pub is_new: Option<bool>,
    /// What it had committed by then.
    pub earlier_commits: Vec<Commit>,
    pub members: BTreeSet<String>,
    /// Each offset that a client asked to commit, with its topic and partition.
    pub(super) commits: BTreeSet<(String, i32, Real)>,
}

/// The clients' batches on one partition.
#[derive(Default)]
pub struct Appended {
    /// From the first offset of each stretch to its end. No two touch.
    stretches: BTreeMap<Real, Real>,
    /// The checksums of the batches whose offsets are unknown: sent with `acks=0`, or cut off before the answer.
    unanswered: BTreeSet<u32>,
}

/// A batch of records as a broker holds it.
pub struct StoredBatch {
    pub offsets: Range<Real>,
    pub checksum: u32,
    /// It marks the end of a transaction, and holds no record.
    pub is_control: bool,
}

impl Footprint {
    pub fn topic(&mut self, name: &str) -> &mut TopicFootprint {
        self.topics.entry(name.into()).or_default()
    }

    pub fn group(&mut self, name: &str) -> &mut GroupFootprint {
        self.groups.entry(name.into()).or_default()
    }

    pub fn appended(&self, Partition { topic, index }: &Partition) -> &Appended {
        self.topics.get(&**topic).and_then(|topic| topic.partitions.get(index)).unwrap_or(Appended::NONE)
    }

    pub(super) fn appended_mut(&mut self, Partition { topic, index }: &Partition) -> &mut Appended {
        self.topic(topic).partitions.entry(*index).or_default()
    }

    pub(super) fn sent(&mut self, produced: &Produced) {
        self.appended_mut(&produced.partition).unanswered.extend(checksums(produced));
    }

    pub(super) fn acknowledged(&mut self, produced: &Produced, offsets: Range<Real>) {
        let appended = self.appended_mut(&produced.partition);
        for checksum in checksums(produced) {
            appended.unanswered.remove(&checksum);
        }
        appended.add(offsets);
    }
}

fn checksums(produced: &Produced) -> impl Iterator<Item = u32> {
    Batch::split(&produced.batches).map(|batch| batch.checksum())
}

impl TopicFootprint {
    pub(super) fn created(&mut self) {
        self.deleted();
        self.creation = Some(Creation::Requested);
    }

    pub(super) fn deleted(&mut self) {
        *self = Self { former_id: self.id.or(self.former_id), ..Self::default() };
    }

    /// A broker that lags calls a new topic unknown too, so this forgets nothing.
    pub(super) fn wanted(&mut self) {
        self.is_wanted = true;
        if self.id.is_none() {
            self.creation.get_or_insert(Creation::Automatic);
        }
    }

    /// A broker has given the topic's id. Another id than before means another topic of the same name.
    pub fn identified(&mut self, id: Uuid) {
        if id.is_nil() || self.former_id == Some(id) {
            return;
        }
        let is_wanted = std::mem::take(&mut self.is_wanted);
        if self.id.is_some_and(|known| known != id) {
            self.deleted();
            self.creation = is_wanted.then_some(Creation::Automatic);
        }
        self.id = Some(id);
    }
}

impl GroupFootprint {
    pub fn has_committed_on(&self, topic: &str) -> bool {
        self.commits.iter().any(|(it, ..)| it == topic)
    }

    pub fn has_made(&self, Commit { partition, offset, .. }: &Commit) -> bool {
        self.commits.contains(&(partition.topic.to_string(), partition.index, *offset))
    }
}

impl Appended {
    pub const NONE: &Self = &Self { stretches: BTreeMap::new(), unanswered: BTreeSet::new() };

    pub(super) fn add(&mut self, Range { mut start, mut end }: Range<Real>) {
        while let Some((&first, &last)) = self.stretches.range(..=end).next_back().filter(|(_, last)| **last >= start) {
            self.stretches.remove(&first);
            (start, end) = (start.min(first), end.max(last));
        }
        self.stretches.insert(start, end);
    }

    /// The first offset from `offset` on that no client is known to have been given.
    pub fn skip(&self, offset: Real) -> Real {
        self.stretches.range(..=offset).next_back().map_or(offset, |(_, end)| offset.max(*end))
    }

    pub fn is_empty(&self) -> bool {
        self.stretches.is_empty() && self.unanswered.is_empty()
    }

    /// Whether a client was given `offset` or a later one.
    pub fn reaches(&self, offset: Real) -> bool {
        self.stretches.last_key_value().is_some_and(|(_, end)| *end > offset)
    }

    pub fn includes(&self, batch: &StoredBatch) -> bool {
        self.skip(batch.offsets.start) >= batch.offsets.end || self.unanswered.contains(&batch.checksum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kafka::wire::batch::tests::record;

    #[test]
    fn stretches_join_in_any_order_and_leave_the_gaps() {
        let mut appended = Appended::default();
        for (start, end) in [(4, 6), (0, 2), (8, 9), (2, 4), (4, 6)] {
            appended.add(Real(start)..Real(end));
        }
        assert_eq!([0, 5, 6, 7, 8, 9].map(|offset| appended.skip(Real(offset)).0), [6, 6, 6, 7, 9, 9]);
        assert!(appended.reaches(Real(8)) && !appended.reaches(Real(9)));
    }

    #[test]
    fn a_batch_is_known_by_its_checksum_until_its_offsets_are() {
        let (partition, batch) = (Partition { topic: "t".into(), index: 0 }, Batch::of(&record("mine")));
        let produced = Produced { partition: partition.clone(), hide_later: vec![], batches: batch.bytes().clone() };
        let at = |start| StoredBatch {
            offsets: Real(start)..Real(start + 1),
            checksum: batch.checksum(),
            is_control: false,
        };
        let mut footprint = Footprint::default();
        assert!(!footprint.appended(&partition).includes(&at(3)));
        footprint.sent(&produced);
        assert!(footprint.appended(&partition).includes(&at(3)));
        footprint.acknowledged(&produced, Real(3)..Real(4));
        assert_eq!([3, 4].map(|start| footprint.appended(&partition).includes(&at(start))), [true, false]);
    }

    #[test]
    fn a_topic_that_someone_else_made_anew_is_no_longer_the_clients() {
        let mut topic = TopicFootprint::default();
        topic.created();
        topic.wanted();
        topic.identified(Uuid::from_u128(1));
        assert_eq!(topic.creation, Some(Creation::Requested));
        topic.identified(Uuid::from_u128(2));
        assert_eq!(topic.creation, None);
        topic.wanted();
        topic.identified(Uuid::from_u128(3));
        assert_eq!(topic.creation, Some(Creation::Automatic));
    }

    #[test]
    fn a_known_topic_that_a_lagging_broker_calls_unknown_is_not_the_clients() {
        let mut topic = TopicFootprint::default();
        topic.identified(Uuid::from_u128(1));
        topic.wanted();
        topic.identified(Uuid::from_u128(1));
        assert_eq!(topic.creation, None);
    }

    #[test]
    fn the_id_of_a_deleted_topic_is_not_taken_for_its_successors() {
        let mut topic = TopicFootprint::default();
        topic.identified(Uuid::from_u128(1));
        topic.deleted();
        topic.created();
        [1, 2].into_iter().for_each(|id| topic.identified(Uuid::from_u128(id)));
        assert_eq!(topic.creation, Some(Creation::Requested));
    }
}
