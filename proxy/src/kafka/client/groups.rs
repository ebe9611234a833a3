//! cotenant's own requests about groups. All but the listing go to the group's coordinator.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Connection, checked, name, only};
use crate::kafka::wire::guard;
use crate::kafka::{Commit, Partition, Real, WireError};

/// The epoch with which a member leaves, and the generation of a commit from outside the group.
const NOT_A_MEMBER: i32 = -1;

pub struct Member {
    pub id: String,
    /// Whether its group is a classic one, and not one of KIP-848.
    pub is_classic: bool,
    /// The topics of the partitions that are assigned to it.
    pub topics: Vec<String>,
}

impl Connection {
    /// Those that this broker coordinates, of either protocol.
    pub async fn groups(&mut self) -> Result<Vec<String>, WireError> {
        let reply = self.ask(0, &ListGroupsRequest::default()).await?;
        checked(reply.error_code, reply.groups.iter().map(|group| group.group_id.to_string()).collect())
    }

    /// It is an error if this broker is not the group's coordinator.
    pub(in crate::kafka) async fn has_group(&mut self, group: &str) -> Result<bool, WireError> {
        Ok(self.classic_members(group).await?.is_some() || self.groups().await?.iter().any(|it| it == group))
    }

    /// `None` if there is no such group, or if it is not a classic one.
    async fn classic_members(&mut self, group: &str) -> Result<Option<Vec<Member>>, WireError> {
        let reply = self.ask(0, &DescribeGroupsRequest::default().with_groups(vec![id(group)])).await?;
        let group = only(reply.groups.iter())?;
        let members = group.members.iter().map(|it| Member {
            id: it.member_id.to_string(),
            is_classic: true,
            topics: assigned_topics(&it.member_assignment),
        });
        checked(group.error_code, (&*group.group_state != "Dead").then(|| members.collect()))
    }

    pub async fn members(&mut self, group: &str) -> Result<Vec<Member>, WireError> {
        if let Some(members) = self.classic_members(group).await? {
            return Ok(members);
        }
        if !self.offers(ApiKey::ConsumerGroupDescribe, 0).await? {
            return Ok(vec![]);
        }
        let reply = self.ask(0, &ConsumerGroupDescribeRequest::default().with_group_ids(vec![id(group)])).await?;
        let group = only(reply.groups.iter())?;
        let members = group.members.iter().map(|it| Member {
            id: it.member_id.to_string(),
            is_classic: false,
            topics: it.target_assignment.topic_partitions.iter().map(|it| it.topic_name.to_string()).collect(),
        });
        unless_gone(group.error_code).map(|()| members.collect())
    }

    /// Leaves the group in the member's name.
    pub async fn remove_member(&mut self, group: &str, member: &Member) -> Result<(), WireError> {
        let member_id = StrBytes::from_string(member.id.clone());
        unless_gone(if member.is_classic {
            let request = LeaveGroupRequest::default().with_group_id(id(group)).with_member_id(member_id);
            self.ask(0, &request).await?.error_code
        } else {
            let request = ConsumerGroupHeartbeatRequest::default().with_group_id(id(group)).with_member_id(member_id);
            self.ask(0, &request.with_member_epoch(NOT_A_MEMBER)).await?.error_code
        })
    }

    /// The broker refuses this while the group has a member.
    pub async fn delete_group(&mut self, group: &str) -> Result<(), WireError> {
        let reply = self.ask(0, &DeleteGroupsRequest::default().with_groups_names(vec![id(group)])).await?;
        unless_gone(only(reply.results.iter())?.error_code)
    }

    pub async fn commits(&mut self, group: &str) -> Result<Vec<Commit>, WireError> {
        let reply = self.ask(2, &OffsetFetchRequest::default().with_group_id(id(group)).with_topics(None)).await?;
        let mut commits = vec![];
        for topic in &reply.topics {
            for answer in &topic.partitions {
                let commit = Commit {
                    partition: Partition { topic: topic.name.as_str().into(), index: answer.partition_index },
                    offset: Real(answer.committed_offset),
                    metadata: answer.metadata.as_ref().map(ToString::to_string),
                };
                commits.extend(checked(answer.error_code, (answer.committed_offset >= 0).then_some(commit))?);
            }
        }
        unless_gone(reply.error_code).map(|()| commits)
    }

    /// The broker refuses this while the group has a member.
    pub async fn commit(&mut self, group: &str, commit: &Commit) -> Result<(), WireError> {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(commit.partition.index)
            .with_committed_offset(commit.offset.0)
            .with_committed_metadata(commit.metadata.clone().map(StrBytes::from_string));
        let topic = OffsetCommitRequestTopic::default().with_name(name(&commit.partition.topic));
        let request = OffsetCommitRequest::default()
            .with_group_id(id(group))
            .with_generation_id_or_member_epoch(NOT_A_MEMBER)
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        let reply = self.ask(2, &request).await?;
        checked(only(reply.topics.iter().flat_map(|topic| &topic.partitions))?.error_code, ())
    }
}

/// An assignment starts with its version, and every version begins as the first does. A member that is no consumer, such
/// as a Connect worker, has another format and no topics.
fn assigned_topics(assignment: &Bytes) -> Vec<String> {
    let mut body = assignment.slice(assignment.len().min(size_of::<i16>())..);
    let assignment: ConsumerProtocolAssignment = guard::decode(&mut body, 0).unwrap_or_default();
    assignment.assigned_partitions.iter().map(|it| it.topic.to_string()).collect()
}

fn id(group: &str) -> GroupId {
    GroupId(StrBytes::from_string(group.into()))
}

/// A member or a group may expire at any time.
fn unless_gone(code: i16) -> Result<(), WireError> {
    let is_gone = [ResponseError::UnknownMemberId.code(), ResponseError::GroupIdNotFound.code()].contains(&code);
    if is_gone { Ok(()) } else { checked(code, ()) }
}
