//! Serves one connection: each request is translated, sent on, and its reply translated back.

pub(super) mod addresses;
pub(super) mod fetch;
mod footprint;
mod lag;
pub(super) mod names;
mod old_versions;
pub(super) mod produce;
pub(super) mod translate;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::wire::versions::METADATA_WITH_IDS;
use super::wire::{Frame, LONGEST_REQUEST, WireError, versions};
use super::{Connection, Event, SessionTap, Tap};
use crate::net::listeners::{Accepted, MOST_CONNECTIONS};
use crate::socket::{Origin, Reader, Writer, send};
use crate::tls::TlsError;
use addresses::{AddressRewriter, BrokerListener, Brokers};
use produce::SentProduce;

/// As many as an idempotent producer may have.
const MOST_PRODUCES_UNDER_WAY: usize = 5;

pub(super) struct Relay {
    client: BufReader<Reader>,
    pub broker: Connection,
    pub brokers: Arc<Brokers>,
    pub rewriter: AddressRewriter,
    pub tap: Box<dyn SessionTap>,
    /// The produces that the broker has yet to answer, oldest first.
    produces: VecDeque<SentProduce>,
    /// After a version 0 SASL handshake, this many frames are tokens without a header.
    bare_tokens: u8,
    /// The topics about which the answer under way lags.
    stale: Vec<String>,
}

pub(super) async fn serve(
    Accepted { socket, peer, tap, is_one_too_many }: Accepted<dyn Tap>,
    broker_listener: Arc<BrokerListener>,
) {
    let upstream = broker_listener.broker.endpoint.clone();
    if is_one_too_many {
        return tap.closed(format!("The proxy refused a connection, having reached its limit of {MOST_CONNECTIONS}."));
    }
    let client = match socket.secured_if_asked(broker_listener.acceptor.as_ref()).await {
        Ok(client) => client,
        Err(error) if TlsError::is_cause_of(&error) => return tap.closed(error.to_string()),
        Err(_) => return,
    };
    let opened = Connection::open(&broker_listener.broker.on_behalf_of(&client)).await;
    if broker_listener.was_reached.swap(opened.is_ok(), Ordering::Relaxed) && opened.is_err() {
        tap.lost(&upstream);
    }
    let broker = match opened {
        Ok(broker) => broker,
        Err(error) => return tap.closed(format!("The proxy could not reach the broker at {upstream}: {error}.")),
    };
    let reached_at = if let Origin::Tcp { proxy, .. } = peer.origin { Some(proxy.ip()) } else { None };
    let mut relay = Relay::new(client.reader, broker, AddressRewriter { broker_listener, reached_at }, tap.open(peer));
    if let Err(WireError::Malformed(reason)) = relay.run(client.writer).await {
        tap.closed(format!("The proxy closed a connection to {upstream} because {reason}."));
    }
}

impl Relay {
    pub fn new(client: Reader, broker: Connection, rewriter: AddressRewriter, tap: Box<dyn SessionTap>) -> Self {
        Self {
            client: BufReader::new(client),
            broker,
            brokers: rewriter.broker_listener.brokers.clone(),
            rewriter,
            tap,
            produces: VecDeque::new(),
            bare_tokens: 0,
            stale: vec![],
        }
    }

    /// Whether the client has closed its connection. It does not wait.
    pub async fn has_client_left(&mut self) -> bool {
        tokio::select! {
            biased;
            waiting = self.client.fill_buf() => !waiting.is_ok_and(|bytes| !bytes.is_empty()),
            () = async {} => false,
        }
    }

    pub async fn run(&mut self, mut writer: Writer) -> Result<(), WireError> {
        loop {
            let has_room = self.produces.len() < MOST_PRODUCES_UNDER_WAY;
            tokio::select! {
                biased;
                waiting = self.client.fill_buf(), if has_room => if waiting?.is_empty() {
                    return self.answer_produces(&mut writer).await;
                },
                () = self.broker.readable() => {
                    // With no request outstanding, the broker can only be closing the connection.
                    if self.produces.is_empty() {
                        return Ok(());
                    }
                    self.answer_oldest_produce(&mut writer).await?;
                    continue;
                }
            }
            let request = Frame::read(&mut self.client, LONGEST_REQUEST).await?;
            let is_produce = request.api().is_ok_and(|(key, _)| key == ApiKey::Produce as i16);
            if !is_produce {
                self.answer_produces(&mut writer).await?;
            }
            if let Some(reply) = self.answer(&request).await? {
                self.before_stale_answer().await;
                self.tap.event(Event::Answered);
                send(&mut writer, &reply.0).await?;
            }
            if !self.tap.only_watches() {
                self.answer_produces(&mut writer).await?;
            }
        }
    }

    /// `None` for a produce, whose reply comes later if it has one.
    async fn answer(&mut self, request: &Frame) -> Result<Option<Frame>, WireError> {
        if self.bare_tokens > 0 {
            self.bare_tokens -= 1;
            return self.broker.exchange(request).await.map(Some);
        }
        let (key, version) = request.api()?;
        self.tap.event(Event::Request);
        // A coordinator is where it is, whatever it has yet to do.
        let followed = [ApiKey::Metadata, ApiKey::Fetch, ApiKey::ListOffsets, ApiKey::Produce, ApiKey::FindCoordinator];
        if !followed.map(|it| it as i16).contains(&key) {
            self.tap.event(Event::Unread { request: &request.body() });
        }
        if [ApiKey::DeleteGroups, ApiKey::OffsetDelete, ApiKey::DeleteTopics].map(|it| it as i16).contains(&key) {
            self.brokers.log.lock().forget_earlier_offsets(|_| true);
        }
        let is_offered = versions::highest(key).is_some_and(|highest| version <= highest);
        Ok(Some(match ApiKey::try_from(key) {
            Ok(ApiKey::ApiVersions) => self.api_versions(request, version, is_offered).await?,
            _ if !is_offered => {
                return Err(WireError::Malformed(format!(
                    "the client used API {key} v{version}, which it was not offered"
                )));
            }
            Ok(api) if versions::is_too_old(key, version) => return self.too_old(request, api, version).await,
            Ok(ApiKey::Produce) => return self.send_produce(request).await,
            Ok(ApiKey::Fetch) => self.fetch(request).await?,
            Ok(ApiKey::Metadata) => self.metadata(request).await?,
            Ok(ApiKey::SaslHandshake) if version == 0 => {
                let (_, handshake) = request.request::<SaslHandshakeRequest>()?;
                self.bare_tokens = match &*handshake.mechanism {
                    "GSSAPI" => 3,
                    scram if scram.starts_with("SCRAM") => 2,
                    _ => 1,
                };
                self.broker.exchange(request).await?
            }
            Ok(ApiKey::ConsumerGroupHeartbeat) => self.translated::<ConsumerGroupHeartbeatRequest>(request).await?,
            Ok(ApiKey::JoinGroup) => self.translated::<JoinGroupRequest>(request).await?,
            Ok(ApiKey::SyncGroup) => self.translated::<SyncGroupRequest>(request).await?,
            Ok(ApiKey::CreateTopics) => self.translated::<CreateTopicsRequest>(request).await?,
            Ok(ApiKey::DeleteGroups) => self.translated::<DeleteGroupsRequest>(request).await?,
            Ok(ApiKey::DeleteRecords) => self.translated::<DeleteRecordsRequest>(request).await?,
            Ok(ApiKey::DeleteTopics) => self.translated::<DeleteTopicsRequest>(request).await?,
            Ok(ApiKey::DescribeCluster) => self.translated::<DescribeClusterRequest>(request).await?,
            Ok(ApiKey::DescribeConfigs) => self.translated::<DescribeConfigsRequest>(request).await?,
            Ok(ApiKey::DescribeProducers) => self.translated::<DescribeProducersRequest>(request).await?,
            Ok(ApiKey::EndTxn) => self.end_transaction(request).await?,
            Ok(ApiKey::FindCoordinator) => self.translated::<FindCoordinatorRequest>(request).await?,
            Ok(ApiKey::ListOffsets) => self.translated::<ListOffsetsRequest>(request).await?,
            Ok(ApiKey::OffsetCommit) => self.translated::<OffsetCommitRequest>(request).await?,
            Ok(ApiKey::OffsetFetch) => self.translated::<OffsetFetchRequest>(request).await?,
            Ok(ApiKey::OffsetForLeaderEpoch) => self.translated::<OffsetForLeaderEpochRequest>(request).await?,
            Ok(ApiKey::TxnOffsetCommit) => self.commit_in_transaction(request).await?,
            _ => self.broker.exchange(request).await?,
        }))
    }

    async fn api_versions(&mut self, request: &Frame, version: i16, is_offered: bool) -> Result<Frame, WireError> {
        if !is_offered {
            let correlation =
                request.body().get(4..).and_then(<[u8]>::first_chunk).map_or(0, |id| i32::from_be_bytes(*id));
            return Frame::of(&ResponseHeader::default().with_correlation_id(correlation), &versions::try_older(), 0);
        }
        let reply = self.broker.exchange(request).await?;
        // An error comes in a version 0 body, whatever was asked.
        if reply.body().get(4..6) != Some(&[0, 0]) {
            return Ok(reply);
        }
        edited::<ApiVersionsRequest>(reply, version, |reply| {
            self.brokers.log.lock().has_topic_ids = versions::has_topic_ids(reply);
            versions::cap(reply);
            Ok(())
        })
    }

    async fn metadata(&mut self, request: &Frame) -> Result<Frame, WireError> {
        let (RequestHeader { request_api_version: version, .. }, asked) = request.request::<MetadataRequest>()?;
        let (header, mut reply) = self.broker.exchange(request).await?.reply::<MetadataRequest>(version)?;
        reply.brokers.iter_mut().try_for_each(|broker| self.rewriter.rewrite(&mut broker.host, &mut broker.port))?;
        self.note_auto_creation(&asked, &reply);
        reply.topics.iter().filter(|it| it.error_code == 0).for_each(|it| self.brokers.log.lock().listed(it));
        // Only its id tells a topic from an earlier one of the same name, and old clients do not ask for it.
        let unidentified = self.learn(&reply);
        if !unidentified.is_empty() {
            let identified = self.broker.metadata(METADATA_WITH_IDS, &unidentified, false).await?;
            self.learn(&identified);
        }
        for topic in reply.topics.iter().filter_map(|topic| topic.name.as_ref()) {
            self.confirm_by_sample(topic).await;
        }
        self.lag_in_metadata(&asked, version, &mut reply);
        Frame::of(&header, &reply, version)
    }

    /// Records stay hidden only if one of them is still in its place. Otherwise real ones could be hidden instead.
    async fn confirm_by_sample(&mut self, topic: &str) {
        let Some((partition, mut offset, sample)) = self.brokers.log.lock().unconfirmed_sample(topic) else { return };
        let there = self.broker.fetch(&partition, &mut offset, 0).await.unwrap_or_default();
        self.brokers.log.lock().confirm(topic, there.contains(&sample));
    }

    /// Returns the topics whose ids are still to be learnt.
    fn learn<'a>(&self, reply: &'a MetadataResponse) -> Vec<&'a str> {
        let mut log = self.brokers.log.lock();
        let mut unidentified = vec![];
        for (name, topic) in reply
            .topics
            .iter()
            .filter(|topic| topic.error_code == 0)
            .filter_map(|topic| Some((topic.name.as_ref()?, topic)))
        {
            log.learn(name, topic.topic_id, topic.partitions.len());
            if log.has_topic_ids && !log.is_identified(name) {
                unidentified.push(name.as_str());
            }
        }
        unidentified
    }
}

/// The error with which a tap's cut ends a connection.
fn cut() -> WireError {
    std::io::Error::from(std::io::ErrorKind::ConnectionAborted).into()
}

/// The reply after `edit`. If that changed nothing, it is the original bytes.
pub(super) fn edited<R: Request<Response: Clone + PartialEq>>(
    frame: Frame,
    version: i16,
    edit: impl FnOnce(&mut R::Response) -> Result<(), WireError>,
) -> Result<Frame, WireError> {
    let (header, original) = frame.reply::<R>(version)?;
    let mut reply = original.clone();
    edit(&mut reply)?;
    if reply == original { Ok(frame) } else { Frame::of(&header, &reply, version) }
}
