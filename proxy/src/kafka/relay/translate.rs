//! The offsets, addresses and gate points in each API other than Produce, Fetch and Metadata.

use std::collections::HashMap;

use kafka_protocol::messages::offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use super::{Relay, cut, edited};
use crate::kafka::client::LATEST;
use crate::kafka::log::Log;
use crate::kafka::wire::{Frame, WireError};
use crate::kafka::{Action, Event, Partition, Real, SideChannel, Virtual};

const NO_OFFSET: Real = Real(-1);
const EARLIEST: [i64; 2] = [-2, -4];

pub(crate) trait Translate: Request<Response: Clone + PartialEq> + Clone + PartialEq {
    fn gate(&self) -> Option<crate::kafka::Request<'_>> {
        None
    }

    /// The group that it creates if there is none yet, and the member that sends it, which may be empty.
    fn membership(&self) -> Option<(&str, &str)> {
        None
    }

    /// The partitions whose offsets it reveals.
    fn partitions(&self, _log: &Log) -> Vec<Partition> {
        vec![]
    }

    fn request(&mut self, _log: &mut Log) {}

    /// The reply with which a broker would refuse it. `None` if a tap cannot have it fail.
    fn refusal(&self, _code: i16) -> Option<Self::Response> {
        None
    }

    fn reply(&self, _reply: &mut Self::Response, _relay: &mut Relay) -> Result<(), WireError> {
        Ok(())
    }
}

impl Relay {
    pub async fn translated<R: Translate>(&mut self, frame: &Frame) -> Result<Frame, WireError> {
        let (header, original) = frame.request::<R>()?;
        let mut request = original.clone();
        let version = header.request_api_version;
        let (mut refusal, mut is_cut) = (None, false);
        match original.gate().map(|request| self.tap.decide(request)).unwrap_or_default() {
            Action::Forward | Action::FailTopics { .. } => {}
            Action::Hold(hold) => hold.await,
            Action::Cut { is_applied: true } => is_cut = true,
            Action::Cut { is_applied: false } => return Err(cut()),
            Action::Fail { code, is_applied } => {
                let header = ResponseHeader::default().with_correlation_id(header.correlation_id);
                refusal = original.refusal(code).map(|reply| Frame::of(&header, &reply, version));
                if let Some(refusal) = refusal.take_if(|_| !is_applied) {
                    return refusal;
                }
            }
        }
        let partitions = original.partitions(&self.brokers.log.lock());
        self.tap.before_read(SideChannel { broker: &mut self.broker, log: &self.brokers.log }, &partitions).await;
        if let Some((group, member)) = original.membership() {
            self.note_group(group).await;
            self.note_member(group, member);
        }
        request.request(&mut self.brokers.log.lock());
        let outgoing = if request == original { frame.clone() } else { Frame::of(&header, &request, version)? };
        let reply = self.broker.exchange(&outgoing).await?;
        if is_cut {
            return Err(cut());
        }
        refusal.unwrap_or_else(|| edited::<R>(reply, version, |reply| request.reply(reply, self)))
    }
}

impl Translate for ListOffsetsRequest {
    fn partitions(&self, log: &Log) -> Vec<Partition> {
        let asked = self.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |asked| (topic, asked)));
        asked.map(|(topic, asked)| log.partition(&topic.name, Default::default(), asked.partition_index)).collect()
    }

    fn gate(&self) -> Option<crate::kafka::Request<'_>> {
        let topic = self.topics.iter().find(|topic| topic.partitions.iter().any(|asked| asked.timestamp == LATEST))?;
        Some(crate::kafka::Request::LatestOffset { topic: &topic.name })
    }

    fn reply(&self, reply: &mut ListOffsetsResponse, relay: &mut Relay) -> Result<(), WireError> {
        for topic in &mut reply.topics {
            relay.tap.event(Event::Read { topic: &topic.name });
            for answer in topic.partitions.iter_mut().filter(|answer| answer.error_code == 0) {
                let mut questions =
                    self.topics.iter().filter(|asked| asked.name == topic.name).flat_map(|asked| &asked.partitions);
                let timestamp = questions
                    .find(|asked| asked.partition_index == answer.partition_index)
                    .map_or(0, |asked| asked.timestamp);
                let partition = Partition { topic: topic.name.as_str().into(), index: answer.partition_index };
                if timestamp == LATEST
                    && let Some((stable, end)) = relay.ends_without_marker(&partition)
                {
                    answer.offset = answer.offset.min(if self.isolation_level == 0 { end } else { stable }.0);
                }
                if timestamp != LATEST && !EARLIEST.contains(&timestamp) {
                    relay.tap.event(Event::Unread { request: topic.name.as_bytes() });
                }
                let mut log = relay.brokers.log.lock();
                let map = log.map(&topic.name, answer.partition_index);
                let real = Real(answer.offset);
                if timestamp == LATEST {
                    map.saw_end(real)
                } else {
                    map.reveal(real)
                }
                answer.offset = if EARLIEST.contains(&timestamp) { map.start(real) } else { map.up(real) }.0;
                // The broker answers -1 if it has no record since that time.
                if timestamp >= 0
                    && let Some((Virtual(offset), time)) = map.first_foreign_since(timestamp)
                    && (answer.offset < 0 || offset < answer.offset)
                {
                    (answer.offset, answer.timestamp) = (offset, time);
                }
            }
        }
        Ok(())
    }
}

impl Translate for OffsetCommitRequest {
    fn membership(&self) -> Option<(&str, &str)> {
        Some((&self.group_id, &self.member_id))
    }

    fn gate(&self) -> Option<crate::kafka::Request<'_>> {
        Some(crate::kafka::Request::Commit { group: &self.group_id })
    }

    fn refusal(&self, code: i16) -> Option<OffsetCommitResponse> {
        let topics = self.topics.iter().map(|topic| {
            let refused =
                |index| OffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code);
            OffsetCommitResponseTopic::default()
                .with_name(topic.name.clone())
                .with_topic_id(topic.topic_id)
                .with_partitions(topic.partitions.iter().map(|commit| refused(commit.partition_index)).collect())
        });
        Some(OffsetCommitResponse::default().with_topics(topics.collect()))
    }

    fn request(&mut self, log: &mut Log) {
        log.forget_earlier_offsets(|group| group == self.group_id.as_str());
        for topic in &mut self.topics {
            for commit in &mut topic.partitions {
                commit.committed_offset =
                    log.commit(&self.group_id, &topic.name, commit.partition_index, Virtual(commit.committed_offset)).0;
            }
        }
    }
}

impl Translate for TxnOffsetCommitRequest {
    fn membership(&self) -> Option<(&str, &str)> {
        Some((&self.group_id, &self.member_id))
    }

    fn gate(&self) -> Option<crate::kafka::Request<'_>> {
        Some(crate::kafka::Request::CommitInTransaction { group: &self.group_id })
    }

    fn refusal(&self, code: i16) -> Option<TxnOffsetCommitResponse> {
        let refused =
            |index| TxnOffsetCommitResponsePartition::default().with_partition_index(index).with_error_code(code);
        let topics = self.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|commit| refused(commit.partition_index));
            TxnOffsetCommitResponseTopic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        Some(TxnOffsetCommitResponse::default().with_topics(topics.collect()))
    }

    fn request(&mut self, log: &mut Log) {
        for topic in &mut self.topics {
            for commit in &mut topic.partitions {
                commit.committed_offset =
                    log.commit(&self.group_id, &topic.name, commit.partition_index, Virtual(commit.committed_offset)).0;
            }
        }
    }
}

impl Translate for OffsetFetchRequest {
    fn gate(&self) -> Option<crate::kafka::Request<'_>> {
        Some(crate::kafka::Request::Committed { group: self.groups.first().map_or(&self.group_id, |it| &it.group_id) })
    }

    fn reply(&self, reply: &mut OffsetFetchResponse, relay: &mut Relay) -> Result<(), WireError> {
        let groups = self.groups.iter().map(|it| (&it.group_id, it.topics.is_none()));
        let groups = [(&self.group_id, self.topics.is_none())].into_iter().chain(groups);
        let earlier = HashMap::<_, _>::from_iter(groups.map(|(group, asks_for_all)| {
            (group.as_str(), relay.offsets_without_marker(group, self.require_stable || asks_for_all))
        }));
        let mut log = relay.brokers.log.lock();
        let mut translate = |group: &str, topic: &str, index, offset: &mut i64| {
            let earlier = earlier.get(group).and_then(|it| it.get(&Partition { topic: topic.into(), index }));
            let real = earlier.map_or(Real(*offset), |earlier| earlier.unwrap_or(NO_OFFSET));
            *offset = log.committed(group, topic, index, real).0
        };
        for topic in &mut reply.topics {
            topic.partitions.iter_mut().for_each(|commit| {
                translate(&self.group_id, &topic.name, commit.partition_index, &mut commit.committed_offset)
            });
        }
        for group in &mut reply.groups {
            for topic in &mut group.topics {
                topic.partitions.iter_mut().for_each(|commit| {
                    translate(&group.group_id, &topic.name, commit.partition_index, &mut commit.committed_offset)
                });
            }
        }
        Ok(())
    }
}

impl Translate for OffsetForLeaderEpochRequest {
    fn reply(&self, reply: &mut OffsetForLeaderEpochResponse, relay: &mut Relay) -> Result<(), WireError> {
        let mut log = relay.brokers.log.lock();
        for topic in &mut reply.topics {
            for epoch in &mut topic.partitions {
                let map = log.map(&topic.topic, epoch.partition);
                map.saw_end(Real(epoch.end_offset));
                epoch.end_offset = map.up(Real(epoch.end_offset)).0;
            }
        }
        Ok(())
    }
}

/// Untranslated, it would destroy real records that the client meant to keep.
impl Translate for DeleteRecordsRequest {
    fn request(&mut self, log: &mut Log) {
        for topic in &mut self.topics {
            for partition in &mut topic.partitions {
                partition.offset =
                    log.map(&topic.name, partition.partition_index).delete_before(Virtual(partition.offset)).0;
            }
        }
    }

    fn reply(&self, reply: &mut DeleteRecordsResponse, relay: &mut Relay) -> Result<(), WireError> {
        let mut log = relay.brokers.log.lock();
        for topic in &mut reply.topics {
            for partition in &mut topic.partitions {
                let map = log.map(&topic.name, partition.partition_index);
                map.reveal(Real(partition.low_watermark));
                partition.low_watermark = map.start(Real(partition.low_watermark)).0;
            }
        }
        Ok(())
    }
}

impl Translate for DescribeProducersRequest {
    fn reply(&self, reply: &mut DescribeProducersResponse, relay: &mut Relay) -> Result<(), WireError> {
        let mut log = relay.brokers.log.lock();
        for topic in &mut reply.topics {
            for partition in &mut topic.partitions {
                let map = log.map(&topic.name, partition.partition_index);
                for start in
                    partition.active_producers.iter_mut().map(|producer| &mut producer.current_txn_start_offset)
                {
                    map.reveal(Real(*start));
                    *start = map.up(Real(*start)).0;
                }
            }
        }
        Ok(())
    }
}

impl Translate for FindCoordinatorRequest {
    fn reply(&self, reply: &mut FindCoordinatorResponse, relay: &mut Relay) -> Result<(), WireError> {
        relay.rewriter.rewrite(&mut reply.host, &mut reply.port)?;
        reply.coordinators.iter_mut().try_for_each(|broker| relay.rewriter.rewrite(&mut broker.host, &mut broker.port))
    }
}

impl Translate for DescribeClusterRequest {
    fn reply(&self, reply: &mut DescribeClusterResponse, relay: &mut Relay) -> Result<(), WireError> {
        reply.brokers.iter_mut().try_for_each(|broker| relay.rewriter.rewrite(&mut broker.host, &mut broker.port))
    }
}

impl Translate for DescribeConfigsRequest {
    fn reply(&self, reply: &mut DescribeConfigsResponse, relay: &mut Relay) -> Result<(), WireError> {
        for config in reply
            .results
            .iter_mut()
            .flat_map(|result| &mut result.configs)
            .filter(|config| config.name.ends_with("listeners"))
        {
            let values =
                config.value.iter_mut().chain(config.synonyms.iter_mut().filter_map(|synonym| synonym.value.as_mut()));
            values.for_each(|value| relay.rewriter.rewrite_listeners(value));
        }
        Ok(())
    }
}
