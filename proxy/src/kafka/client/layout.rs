//! cotenant's own requests about a cluster: which brokers and topics it has, and which broker does what.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{ApiKey, DescribeConfigsRequest, FindCoordinatorRequest, MetadataRequest};
use uuid::Uuid;

use super::{Connection, METADATA_WITH_IDS, checked, only};
use crate::kafka::WireError;
use crate::socket::Endpoint;

const BROKER_RESOURCE: i8 = 4;

/// A broker is given by its node id.
#[derive(Default)]
pub struct Layout {
    pub brokers: BTreeMap<i32, Endpoint>,
    pub controller: i32,
    /// Without Kafka's own.
    pub topics: BTreeMap<String, TopicLayout>,
}

pub struct TopicLayout {
    /// Nil on a broker that has no ids.
    pub id: Uuid,
    /// By partition.
    pub leaders: BTreeMap<i32, i32>,
}

impl Connection {
    pub async fn layout(&mut self) -> Result<Layout, WireError> {
        let version = if self.offers(ApiKey::Metadata, METADATA_WITH_IDS).await? { METADATA_WITH_IDS } else { 4 };
        let everything = MetadataRequest::default().with_topics(None).with_allow_auto_topic_creation(false);
        let reply = self.ask(version, &everything).await?;
        let brokers = reply.brokers.iter().filter_map(|broker| {
            let endpoint = Endpoint::Tcp { host: broker.host.to_string(), port: broker.port.try_into().ok()? };
            Some((broker.node_id.0, endpoint))
        });
        let topics = reply.topics.iter().filter(|topic| !topic.is_internal).filter_map(|topic| {
            let leaders = topic.partitions.iter().map(|it| (it.partition_index, it.leader_id.0)).collect();
            Some((topic.name.as_ref()?.to_string(), TopicLayout { id: topic.topic_id, leaders }))
        });
        Ok(Layout { brokers: brokers.collect(), controller: reply.controller_id.0, topics: topics.collect() })
    }

    pub async fn coordinator(&mut self, group: &str) -> Result<i32, WireError> {
        let reply = self.ask(1, &FindCoordinatorRequest::default().with_key(group.to_string().into())).await?;
        checked(reply.error_code, reply.node_id.0)
    }

    /// Whether this broker, whose id is `node`, creates a topic that a client asks about.
    pub async fn creates_topics(&mut self, node: i32) -> Result<bool, WireError> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(BROKER_RESOURCE)
            .with_resource_name(node.to_string().into())
            .with_configuration_keys(Some(vec!["auto.create.topics.enable".into()]));
        let reply = self.ask(1, &DescribeConfigsRequest::default().with_resources(vec![resource])).await?;
        let answer = only(reply.results.iter())?;
        checked(answer.error_code, answer.configs.iter().any(|config| config.value.as_deref() == Some("true")))
    }
}
