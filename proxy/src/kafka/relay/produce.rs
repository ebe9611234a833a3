//! Produce: the tap goes first, the request is sent on untouched, and its offsets are translated.

use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, ResponseHeader};

use super::{Relay, cut, edited};
use crate::kafka::wire::{Frame, WireError};
use crate::kafka::{Action, Event, Produced, Real, SideChannel};
use crate::socket::{Writer, send};

pub struct SentProduce {
    version: i16,
    produced: Vec<Produced>,
    transaction: Option<String>,
    /// The answers for the topics that the tap has had fail.
    refused: Vec<TopicProduceResponse>,
}

impl Relay {
    /// Returns a reply only if the tap has the produce fail.
    pub async fn send_produce(&mut self, frame: &Frame) -> Result<Option<Frame>, WireError> {
        let (header, mut request) = frame.request::<ProduceRequest>()?;
        let log = &self.brokers.log;
        let mut produced = vec![];
        for topic in &request.topic_data {
            produced.extend(topic.partition_data.iter().map(|data| Produced {
                partition: log.lock().partition(&topic.name, topic.topic_id, data.index),
                hide_later: vec![],
                batches: data.records.clone().unwrap_or_default(),
            }));
        }
        let action = self.tap.decide_produce(&produced);
        let (mut frame, mut refused) = (frame.clone(), vec![]);
        if let Action::FailTopics { code, topics } = &action {
            let fails = |topic: &str| topics.iter().any(|it| it == topic);
            produced.retain(|batches| !fails(&batches.partition.topic));
            let is_failed = |it: &mut TopicProduceData| fails(&log.lock().partition(&it.name, it.topic_id, 0).topic);
            refused.extend(request.topic_data.extract_if(.., is_failed).map(|topic| refusal(&topic, *code)));
            if request.topic_data.is_empty() {
                let reply_header = ResponseHeader::default().with_correlation_id(header.correlation_id);
                let reply = ProduceResponse::default().with_responses(refused);
                let reply = Frame::of(&reply_header, &reply, header.request_api_version)?;
                return Ok((request.acks != 0).then_some(reply));
            }
            frame = Frame::of(&header, &request, header.request_api_version)?;
        }
        let frame = &frame;
        self.note(|footprint| produced.iter().for_each(|batches| footprint.sent(batches)));
        if let Action::Cut { is_applied } = action {
            if is_applied {
                self.broker.send(frame).await?;
            }
            if is_applied && request.acks != 0 {
                self.broker.receive().await?;
            }
            return Err(cut());
        }
        // The tap goes first: once the produce is acknowledged, a consumer may have read the record, and nothing can be
        // put ahead of it.
        self.tap.before_produce(SideChannel { broker: &mut self.broker, log }, &mut produced).await;
        if request.acks == 0 {
            self.tap.event(Event::Acknowledged);
            self.broker.send(frame).await?;
            self.tap.after_produce(SideChannel { broker: &mut self.broker, log }, &[]).await;
            return Ok(None);
        }
        let transaction = request.transactional_id.as_ref().map(|id| id.to_string());
        self.produces.push_back(SentProduce { version: header.request_api_version, produced, transaction, refused });
        self.broker.send(frame).await.map(|()| None)
    }

    pub async fn answer_produces(&mut self, client: &mut Writer) -> Result<(), WireError> {
        while !self.produces.is_empty() {
            self.answer_oldest_produce(client).await?;
        }
        Ok(())
    }

    pub async fn answer_oldest_produce(&mut self, client: &mut Writer) -> Result<(), WireError> {
        let Some(SentProduce { version, produced, transaction, refused }) = self.produces.pop_front() else {
            return Ok(());
        };
        let log = &self.brokers.log;
        let reply = self.broker.receive().await?;
        self.tap.event(Event::Acknowledged);
        let mut appended = vec![];
        let reply = edited::<ProduceRequest>(reply, version, |reply| {
            for topic in &mut reply.responses {
                for answer in &mut topic.partition_responses {
                    let mut log = log.lock();
                    let partition = log.partition(&topic.name, topic.topic_id, answer.index);
                    let base = Real(answer.base_offset);
                    if base.0 >= 0
                        && let Some(sent) = produced.iter().find(|sent| sent.partition == partition)
                    {
                        let records = if sent.hide_later.is_empty() { vec![] } else { sent.records() };
                        for (at, record) in sent.hide_later.iter().filter_map(|at| Some((*at, records.get(*at)?))) {
                            log.hide_later(&partition, base.plus(at as i64), record);
                        }
                        let end = base.plus(sent.span());
                        log.note(|footprint| footprint.acknowledged(sent, base..end));
                        log.acknowledged(
                            &partition,
                            base..end,
                            transaction.as_deref().filter(|_| sent.is_transactional()),
                        );
                        [base, end]
                            .into_iter()
                            .for_each(|offset| self.tap.event(Event::End { partition: &partition, offset }));
                        let map = log.map(&partition.topic, partition.index);
                        map.reveal_range(base, end);
                        map.saw_end(end);
                        appended.push(partition.clone());
                    }
                    let map = log.map(&partition.topic, partition.index);
                    answer.base_offset = map.up(base).0;
                    answer.log_start_offset = map.start(Real(answer.log_start_offset)).0;
                }
            }
            reply.responses.extend(refused);
            reply
                .node_endpoints
                .iter_mut()
                .try_for_each(|broker| self.rewriter.rewrite(&mut broker.host, &mut broker.port))
        });
        self.tap.after_produce(SideChannel { broker: &mut self.broker, log }, &appended).await;
        Ok(send(client, &reply?.0).await?)
    }
}

fn refusal(topic: &TopicProduceData, code: i16) -> TopicProduceResponse {
    let refused =
        |index| PartitionProduceResponse::default().with_index(index).with_error_code(code).with_base_offset(-1);
    TopicProduceResponse::default()
        .with_name(topic.name.clone())
        .with_topic_id(topic.topic_id)
        .with_partition_responses(topic.partition_data.iter().map(|data| refused(data.index)).collect())
}
