//! The APIs by which groups and topics are joined, created and deleted.

use bytes::Bytes;
use kafka_protocol::messages::*;

use super::Relay;
use super::translate::Translate;
use crate::kafka::wire::WireError;
use crate::kafka::{Event, Name};

const TOPIC_ALREADY_EXISTS: i16 = 36;
/// A consumer's assignment in version 0, with no topics and no user data.
const NO_PARTITIONS: [u8; 10] = [0; 10];

impl Relay {
    pub fn topic_created(&mut self, topic: &str) {
        self.note(|footprint| footprint.topic(topic).created());
        self.tap.event(Event::TopicCreated { topic });
    }

    pub fn topic_deleted(&mut self, topic: &str) {
        self.brokers.log.lock().delete(topic);
        self.note(|footprint| footprint.topic(topic).deleted());
        self.tap.event(Event::TopicDeleted { topic });
    }
}

impl Translate for JoinGroupRequest {
    fn membership(&self) -> Option<(&str, &str)> {
        Some((&self.group_id, &self.member_id))
    }

    fn gate(&self) -> Option<crate::kafka::Request<'_>> {
        Some(crate::kafka::Request::Join { group: &self.group_id, is_classic: true })
    }

    fn reply(&self, reply: &mut JoinGroupResponse, relay: &mut Relay) -> Result<(), WireError> {
        relay.note_member(&self.group_id, &reply.member_id);
        Ok(())
    }
}

impl Translate for ConsumerGroupHeartbeatRequest {
    fn membership(&self) -> Option<(&str, &str)> {
        Some((&self.group_id, &self.member_id))
    }

    fn gate(&self) -> Option<crate::kafka::Request<'_>> {
        (self.member_epoch == 0).then(|| crate::kafka::Request::Join { group: &self.group_id, is_classic: false })
    }

    fn reply(&self, reply: &mut ConsumerGroupHeartbeatResponse, relay: &mut Relay) -> Result<(), WireError> {
        relay.note_member(&self.group_id, reply.member_id.as_deref().unwrap_or_default());
        if let Some(assignment) = reply.assignment.as_mut().filter(|it| !it.topic_partitions.is_empty())
            && relay.tap.is_taken(Name::Group(&self.group_id))
        {
            assignment.topic_partitions.clear();
        }
        Ok(())
    }
}

impl Translate for SyncGroupRequest {
    fn reply(&self, reply: &mut SyncGroupResponse, relay: &mut Relay) -> Result<(), WireError> {
        let is_consumer = self.protocol_type.as_ref().is_none_or(|protocol| protocol.as_str() == "consumer");
        if reply.error_code == 0 && is_consumer && relay.tap.is_taken(Name::Group(&self.group_id)) {
            reply.assignment = Bytes::from_static(&NO_PARTITIONS);
        }
        Ok(())
    }
}

impl Translate for DeleteGroupsRequest {
    fn reply(&self, reply: &mut DeleteGroupsResponse, relay: &mut Relay) -> Result<(), WireError> {
        for result in reply.results.iter().filter(|result| result.error_code == 0) {
            relay.note(|footprint| *footprint.group(&result.group_id) = Default::default());
            relay.tap.event(Event::GroupDeleted { group: &result.group_id });
        }
        Ok(())
    }
}

impl Translate for CreateTopicsRequest {
    fn reply(&self, reply: &mut CreateTopicsResponse, relay: &mut Relay) -> Result<(), WireError> {
        for topic in reply.topics.iter_mut().filter(|topic| topic.error_code == 0 && !self.validate_only) {
            relay.topic_created(&topic.name);
            if relay.tap.is_taken(Name::Topic(&topic.name)) {
                topic.error_code = TOPIC_ALREADY_EXISTS;
                topic.error_message = Some(format!("Topic '{}' already exists.", topic.name.as_str()).into());
            }
        }
        Ok(())
    }
}

impl Translate for DeleteTopicsRequest {
    fn reply(&self, reply: &mut DeleteTopicsResponse, relay: &mut Relay) -> Result<(), WireError> {
        for topic in
            reply.responses.iter().filter(|topic| topic.error_code == 0).filter_map(|topic| topic.name.as_ref())
        {
            relay.topic_deleted(topic);
        }
        Ok(())
    }
}
