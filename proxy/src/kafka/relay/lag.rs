//! The answers of a broker that has acknowledged something, and has yet to do it.

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::*;

use super::Relay;
use crate::kafka::log::EarlierOffsets;
use crate::kafka::wire::batch::Batch;
use crate::kafka::wire::{Frame, WireError};
use crate::kafka::{Change, Event, Partition, Real};

const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;

impl Relay {
    fn lags(&mut self, topic: &str, change: Change) -> bool {
        let lags = self.tap.lags(topic, change);
        if lags && self.stale.iter().all(|it| it != topic) {
            self.stale.push(topic.into());
        }
        lags
    }

    pub(super) async fn before_stale_answer(&mut self) {
        for topic in std::mem::take(&mut self.stale) {
            if let Some(hold) = self.tap.before_stale_answer(&topic) {
                hold.await;
            }
        }
    }

    /// A broker leaves an unknown topic out of a full list, and gives an error for one that is asked for by name.
    pub(super) fn lag_in_metadata(&mut self, asked: &MetadataRequest, version: i16, reply: &mut MetadataResponse) {
        let names = asked.topics.as_ref().filter(|topics| version > 0 || !topics.is_empty());
        let is_named =
            |name: &str| names.is_some_and(|all| all.iter().flat_map(|it| &it.name).any(|it| it.as_str() == name));
        let is_covered = |name: &str| names.is_none() || is_named(name);
        reply.topics.retain_mut(|topic| {
            let Some(name) = topic.name.clone().filter(|name| topic.error_code == 0 && is_covered(name)) else {
                return true;
            };
            if !self.lags(&name, Change::Creation) {
                return true;
            }
            *topic = MetadataResponseTopic::default().with_name(Some(name)).with_error_code(UNKNOWN_TOPIC_OR_PARTITION);
            names.is_some()
        });
        let deleted =
            Vec::from_iter(self.brokers.log.lock().deleted.iter().filter(|(name, _)| is_covered(name)).cloned());
        for (name, listed) in deleted.into_iter().rev() {
            let is_it = |topic: &MetadataResponseTopic| topic.name == listed.name;
            if !reply.topics.iter().any(|it| is_it(it) && it.error_code == 0) && self.lags(&name, Change::Deletion) {
                reply.topics.retain(|it| !is_it(it));
                reply.topics.push(listed);
            }
        }
    }

    /// The markers may be written before the answer comes, so the lag starts with the request.
    pub(super) async fn end_transaction(&mut self, frame: &Frame) -> Result<Frame, WireError> {
        let (_, request) = frame.request::<EndTxnRequest>()?;
        let topics = self.brokers.log.lock().end_transaction(&request.transactional_id);
        let transactional_id = request.transactional_id.as_str();
        topics.iter().for_each(|topic| self.tap.event(Event::TransactionEnded { topic, transactional_id }));
        let commits = self.brokers.log.lock().commits_in_transactions.remove(transactional_id);
        for (group, earlier) in commits.into_iter().flatten().filter(|_| request.committed) {
            self.tap.event(Event::OffsetsCommitted { group: &group, transactional_id });
            self.brokers.log.lock().unmarked_commits.insert(group, earlier);
        }
        let answer = self.broker.exchange(frame).await?;
        // A producer that was fenced has ended nothing.
        if answer.reply::<EndTxnRequest>(frame.api()?.1)?.1.error_code != 0 {
            self.tap.event(Event::EndRefused { transactional_id });
        }
        Ok(answer)
    }

    pub(super) async fn commit_in_transaction(&mut self, frame: &Frame) -> Result<Frame, WireError> {
        let (_, request) = frame.request::<TxnOffsetCommitRequest>()?;
        // This broker is the group's coordinator.
        let known = if self.tap.only_watches() { Ok(vec![]) } else { self.broker.commits(&request.group_id).await };
        // A client may wait for the metadata, and the earlier metadata is not known here.
        let mut metadata = request.topics.iter().flat_map(|it| &it.partitions).flat_map(|it| &it.committed_metadata);
        if let Some(known) = known.ok().filter(|_| metadata.all(|it| it.is_empty())) {
            let log = &mut self.brokers.log.lock();
            let of_transaction = log.commits_in_transactions.entry(request.transactional_id.to_string()).or_default();
            let earlier = of_transaction.entry(request.group_id.to_string()).or_default();
            for (topic, commit) in
                request.topics.iter().flat_map(|it| it.partitions.iter().map(move |commit| (it, commit)))
            {
                let partition = Partition { topic: topic.name.as_str().into(), index: commit.partition_index };
                let offset = known.iter().find(|it| it.partition == partition).map(|it| it.offset);
                earlier.insert(partition, offset);
            }
        }
        self.translated::<TxnOffsetCommitRequest>(frame).await
    }

    /// The offsets to answer with in place of a transaction's. A client that asks for stable ones is made to wait for the
    /// marker, and a list of all would lack some partitions. Both get the true answer, which ends the lag.
    pub(super) fn offsets_without_marker(&mut self, group: &str, needs_truth: bool) -> EarlierOffsets {
        let earlier = self.brokers.log.lock().unmarked_commits.remove(group);
        let Some(earlier) = earlier.filter(|_| !needs_truth && self.lags(group, Change::Offsets)) else {
            return EarlierOffsets::new();
        };
        self.brokers.log.lock().unmarked_commits.insert(group.into(), earlier.clone());
        earlier
    }

    /// If the partition's last transaction is to have no marker yet, its last stable offset and its high watermark.
    pub(super) fn ends_without_marker(&mut self, partition: &Partition) -> Option<(Real, Real)> {
        let offsets = self.brokers.log.lock().unmarked.get(partition).cloned()?;
        self.lags(&partition.topic, Change::Marker).then_some((offsets.start, offsets.end))
    }
}

/// Takes out what a broker with these ends would not send. Returns whether there was any.
pub(super) fn cut_at((stable, end): (Real, Real), reads_committed: bool, data: &mut PartitionData) -> bool {
    data.last_stable_offset = data.last_stable_offset.min(stable.0);
    data.high_watermark = data.high_watermark.min(end.0);
    data.aborted_transactions.iter_mut().for_each(|all| all.retain(|it| it.first_offset < stable.0));
    let Some(records) = &mut data.records else { return false };
    let limit = if reads_committed { stable } else { end };
    let kept = Batch::split(records).take_while(|batch| batch.base() < limit).map(|batch| batch.bytes().len()).sum();
    let is_cut = kept < records.len();
    records.truncate(kept);
    is_cut
}
