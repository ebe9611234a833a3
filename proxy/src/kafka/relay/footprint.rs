//! Notes in the footprint the topics and groups that a request may bring into being.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::Relay;
use crate::kafka::footprint::{Footprint, GroupFootprint};

impl Relay {
    pub fn note(&self, note: impl FnOnce(&mut Footprint)) {
        self.brokers.log.lock().note(note);
    }

    /// It is called before the request goes on, since afterwards the group exists whoever made it.
    pub async fn note_group(&mut self, group: &str) {
        let mut is_unknown = false;
        self.note(|footprint| is_unknown = footprint.group(group).is_new.is_none());
        if !is_unknown {
            return;
        }
        // Any failure is about to meet the client's own request too.
        let Ok(exists) = self.broker.has_group(group).await else { return };
        let commits = if exists { self.broker.commits(group).await.unwrap_or_default() } else { vec![] };
        self.note(|footprint| {
            // Another connection may have got its answer meanwhile, and made the group.
            if let group @ GroupFootprint { is_new: None, .. } = footprint.group(group) {
                (group.is_new, group.earlier_commits) = (Some(!exists), commits);
            }
        });
    }

    pub fn note_member(&self, group: &str, member: &str) {
        if !member.is_empty() {
            self.note(|footprint| _ = footprint.group(group).members.insert(member.into()));
        }
    }

    pub fn note_auto_creation(&self, request: &MetadataRequest, reply: &MetadataResponse) {
        // A request for all topics creates none.
        if !request.allow_auto_topic_creation || request.topics.as_ref().is_none_or(Vec::is_empty) {
            return;
        }
        // While it creates the topic, a broker answers with the first, or with the second if it has a ZooKeeper.
        let codes = [ResponseError::UnknownTopicOrPartition.code(), ResponseError::LeaderNotAvailable.code()];
        let unknown = reply.topics.iter().filter(|it| codes.contains(&it.error_code) && it.partitions.is_empty());
        for name in unknown.filter_map(|topic| topic.name.as_ref()) {
            self.note(|footprint| footprint.topic(name).wanted());
        }
    }
}
