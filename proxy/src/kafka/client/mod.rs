//! A connection to one broker, and the few requests that cotenant makes for itself.

pub(super) mod groups;
pub(super) mod layout;
pub(super) mod login;

use std::io;

use bytes::Bytes;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, DeleteTopicsRequest, DescribeConfigsRequest, FetchRequest, ListOffsetsRequest,
    MetadataRequest, MetadataResponse, ProduceRequest, RequestHeader, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::footprint::StoredBatch;
use super::wire::batch::Batch;
use super::wire::versions::METADATA_WITH_IDS;
use super::wire::{Frame, LONGEST_REPLY, WireError};
use super::{Partition, Real, Record};
use crate::net::Upstream;
use crate::socket::{CONNECT_TIMEOUT, Reader, Socket, Writer, send};

pub(super) const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const FETCH_WITH_ZSTD: i16 = 10;
const TOPIC_RESOURCE: i8 = 2;
const ALL_REPLICAS: i16 = -1;

/// Its own requests use versions that every broker from 2.1 to 4.x takes, or that the broker has offered.
pub struct Connection {
    reader: BufReader<Reader>,
    writer: Writer,
}

impl Connection {
    pub async fn open(Upstream { endpoint, tls }: &Upstream) -> Result<Self, WireError> {
        let mut socket = endpoint.connect().await?;
        if let Some((tls, host)) = tls.as_ref().zip(endpoint.host()) {
            socket =
                tokio::time::timeout(CONNECT_TIMEOUT, tls.connect(socket, host)).await.map_err(io::Error::from)??;
        }
        Ok(Self::over(socket))
    }

    pub(super) fn over(socket: Socket) -> Self {
        Self { reader: BufReader::new(socket.reader), writer: socket.writer }
    }

    pub(super) async fn send(&mut self, request: &Frame) -> Result<(), WireError> {
        Ok(send(&mut self.writer, &request.0).await?)
    }

    pub(super) async fn exchange(&mut self, request: &Frame) -> Result<Frame, WireError> {
        self.send(request).await?;
        self.receive().await
    }

    pub(super) async fn receive(&mut self) -> Result<Frame, WireError> {
        Frame::read(&mut self.reader, LONGEST_REPLY).await
    }

    /// Returns when the broker sends something, or closes the connection.
    pub(super) async fn readable(&mut self) {
        let _ = self.reader.fill_buf().await;
    }

    pub(super) async fn ask<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response, WireError> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some("cotenant".into()));
        Ok(self.exchange(&Frame::of(&header, request, version)?).await?.reply::<R>(version)?.1)
    }

    /// Proves that a broker is there, with the one request that it answers before any login.
    /// Returns its release, as far as that can be told.
    pub async fn greet(&mut self) -> Result<&'static str, WireError> {
        let reply = self.ask(0, &ApiVersionsRequest::default()).await?;
        checked(reply.error_code, crate::kafka::wire::versions::release(&reply))
    }

    async fn offers(&mut self, api: ApiKey, version: i16) -> Result<bool, WireError> {
        let offered = self.ask(0, &ApiVersionsRequest::default()).await?.api_keys;
        Ok(offered.iter().any(|it| it.api_key == api as i16 && it.max_version >= version))
    }

    /// The ports of the cluster's brokers, or none if it takes a login to ask. `None` if this is only a controller.
    pub async fn broker_ports(&mut self) -> Result<Option<Vec<i32>>, WireError> {
        let offered = self.ask(0, &ApiVersionsRequest::default()).await?.api_keys;
        if offered.iter().all(|api| api.api_key != ApiKey::FindCoordinator as i16) {
            return Ok(None);
        }
        let brokers = self.metadata(4, &[], false).await.map(|reply| reply.brokers).unwrap_or_default();
        Ok(Some(brokers.iter().map(|broker| broker.port).collect()))
    }

    pub async fn delete_topic(&mut self, topic: &str) -> Result<(), WireError> {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![name(topic)]).with_timeout_ms(10_000);
        checked(only(self.ask(1, &request).await?.responses.iter())?.error_code, ())
    }

    pub(super) async fn metadata(
        &mut self,
        version: i16,
        topics: &[&str],
        may_create: bool,
    ) -> Result<MetadataResponse, WireError> {
        let topics = topics.iter().map(|topic| MetadataRequestTopic::default().with_name(Some(name(topic)))).collect();
        self.ask(
            version,
            &MetadataRequest::default().with_topics(Some(topics)).with_allow_auto_topic_creation(may_create),
        )
        .await
    }

    /// Requests a topic's metadata with auto-creation on. Returns whether the topic can be used yet.
    pub async fn want_topic(&mut self, topic: &str) -> Result<bool, WireError> {
        self.metadata(4, &[topic], true).await?;
        Ok(self.end_offset(&Partition { topic: topic.into(), index: 0 }).await.is_ok())
    }

    pub async fn end_offset(&mut self, partition: &Partition) -> Result<Real, WireError> {
        self.offset_at(partition, LATEST).await
    }

    pub async fn start_offset(&mut self, partition: &Partition) -> Result<Real, WireError> {
        self.offset_at(partition, EARLIEST).await
    }

    async fn offset_at(&mut self, partition: &Partition, timestamp: i64) -> Result<Real, WireError> {
        let asked = ListOffsetsPartition::default().with_partition_index(partition.index).with_timestamp(timestamp);
        let topic = ListOffsetsTopic::default().with_name(name(&partition.topic)).with_partitions(vec![asked]);
        let reply =
            self.ask(1, &ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])).await?;
        let answer = only(reply.topics.iter().flat_map(|topic| &topic.partitions))?;
        checked(answer.error_code, Real(answer.offset))
    }

    /// Whether the topic is compacted. It is also false if this login may not read the topic's settings.
    pub(super) async fn is_compacted(&mut self, topic: &str) -> Result<bool, WireError> {
        let resource =
            DescribeConfigsResource::default().with_resource_type(TOPIC_RESOURCE).with_resource_name(name(topic).0);
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![resource.with_configuration_keys(Some(vec!["cleanup.policy".into()]))]);
        let reply = self.ask(1, &request).await?;
        Ok(reply
            .results
            .iter()
            .flat_map(|result| &result.configs)
            .filter_map(|config| config.value.as_ref())
            .any(|policy| policy.contains("compact")))
    }

    pub async fn produce(&mut self, partition: &Partition, record: &Record) -> Result<Real, WireError> {
        let data = PartitionProduceData::default()
            .with_index(partition.index)
            .with_records(Some(Batch::of(record).bytes().clone()));
        let topic = TopicProduceData::default().with_name(name(&partition.topic)).with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_transactional_id(None)
            .with_acks(ALL_REPLICAS)
            .with_timeout_ms(10_000)
            .with_topic_data(vec![topic]);
        let reply = self.ask(3, &request).await?;
        let answer = only(reply.responses.iter().flat_map(|topic| &topic.partition_responses))?;
        checked(answer.error_code, Real(answer.base_offset))
    }

    /// Fetches the records of the whole batches from `position` on, and moves `position` past them.
    pub async fn fetch(
        &mut self,
        partition: &Partition,
        position: &mut Real,
        max_wait_ms: i32,
    ) -> Result<Vec<Record>, WireError> {
        let batches = self.batches(4, partition, *position, max_wait_ms).await?;
        *position = batches.last().map_or(*position, Batch::end);
        Ok(batches.iter().filter_map(Batch::records).flatten().collect())
    }

    /// Some of the batches from `position` on.
    pub async fn stored(&mut self, partition: &Partition, position: Real) -> Result<Vec<StoredBatch>, WireError> {
        let batches = self.batches(FETCH_WITH_ZSTD, partition, position, 0).await?;
        let stored = |it: &Batch| StoredBatch {
            offsets: it.base()..it.end(),
            checksum: it.checksum(),
            is_control: it.is_control(),
        };
        Ok(batches.iter().map(stored).collect())
    }

    async fn batches(
        &mut self,
        version: i16,
        partition: &Partition,
        position: Real,
        max_wait_ms: i32,
    ) -> Result<Vec<Batch>, WireError> {
        let wanted = FetchPartition::default()
            .with_partition(partition.index)
            .with_fetch_offset(position.0)
            .with_partition_max_bytes(1 << 20);
        let topic = FetchTopic::default().with_topic(name(&partition.topic)).with_partitions(vec![wanted]);
        let reply = self
            .ask(
                version,
                &FetchRequest::default().with_max_wait_ms(max_wait_ms).with_min_bytes(1).with_topics(vec![topic]),
            )
            .await?;
        let answer = only(reply.responses.iter().flat_map(|topic| &topic.partitions))?;
        checked(answer.error_code, Batch::split(answer.records.as_ref().unwrap_or(&Bytes::new())).collect())
    }
}

fn name(topic: &str) -> TopicName {
    TopicName(StrBytes::from_string(topic.into()))
}

fn only<T>(mut answers: impl Iterator<Item = T>) -> Result<T, WireError> {
    answers.next().ok_or_else(|| WireError::Malformed("a reply leaves out what was asked about".into()))
}

fn checked<T>(error_code: i16, value: T) -> Result<T, WireError> {
    if error_code == 0 { Ok(value) } else { Err(WireError::Refused(error_code)) }
}
