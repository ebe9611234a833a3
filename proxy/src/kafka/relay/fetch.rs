//! Fetch. The proxy runs the long poll itself, as a series of short waits at the broker. Between them, the tap may add
//! a record or end the wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::{Relay, edited};
use crate::kafka::log::splice::{Asked, splice};
use crate::kafka::wire::batch::Batch;
use crate::kafka::wire::{Frame, WireError};
use crate::kafka::{Event, Idle, Partition, Real, SideChannel, Virtual};

const READ_COMMITTED: i8 = 1;
/// Asks for a full fetch, and for no session. A session's replies leave out unchanged partitions,
/// which are the very ones to add records to.
const NO_SESSION: (i32, i32) = (0, -1);

const RECHECK: Duration = Duration::from_millis(4);

enum Found {
    /// Something that the client should get now, such as records or an error.
    News,
    /// Only records that the tap is keeping back.
    Withheld,
    /// These partitions are at their end.
    Nothing(Vec<Partition>),
}

impl Relay {
    pub async fn fetch(&mut self, frame: &Frame) -> Result<Frame, WireError> {
        let (header, mut request) = frame.request::<FetchRequest>()?;
        // In an embedded cluster, a broker's connections are captured too. A replica must get the real log.
        if request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0 {
            return self.broker.exchange(frame).await;
        }
        let version = header.request_api_version;
        let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0));
        let (partitions, asked) = self.translate_request(&mut request);
        self.tap.before_read(SideChannel { broker: &mut self.broker, log: &self.brokers.log }, &partitions).await;
        let mut is_last_look = false;
        loop {
            let is_waiting = |(partition, asked): (&Partition, &Asked)| {
                self.brokers.log.lock().map(&partition.topic, partition.index).is_foreign(asked.offset)
            };
            let patience = if is_last_look || asked.iter().any(is_waiting) {
                Duration::ZERO
            } else {
                self.tap.patience(&partitions)
            };
            let left = deadline.saturating_duration_since(Instant::now());
            request.max_wait_ms = i32::try_from(left.min(patience).as_micros().div_ceil(1000)).unwrap_or(i32::MAX);

            let sent = Instant::now();
            let reply = self.broker.exchange(&Frame::of(&header, &request, version)?).await?;
            let mut found = Found::News;
            self.stale.clear();
            let reply = edited::<FetchRequest>(reply, version, |reply| {
                self.translate_reply(reply, &asked).map(|what| found = what)
            })?;
            let at_end = match found {
                Found::Nothing(at_end) if !is_last_look => at_end,
                // An empty reply is held for the full wait, as the broker would hold it.
                Found::Withheld if !left.is_zero() => {
                    tokio::time::sleep(RECHECK.min(left)).await;
                    continue;
                }
                _ => return Ok(reply),
            };
            if self.has_client_left().await {
                return Ok(reply);
            }
            match self.tap.idle(SideChannel { broker: &mut self.broker, log: &self.brokers.log }, &at_end).await {
                Idle::Retry => is_last_look = true,
                // A broker that does not wait, as for `min_bytes` 0, is not asked again and again.
                Idle::Wait if patience < left && !patience.is_zero() && sent.elapsed() * 2 >= patience => {}
                Idle::Wait | Idle::Reply => return Ok(reply),
            }
        }
    }

    fn translate_request(&mut self, request: &mut FetchRequest) -> (Vec<Partition>, HashMap<Partition, Asked>) {
        (request.session_id, request.session_epoch) = NO_SESSION;
        request.forgotten_topics_data.clear();
        let mut partitions = vec![];
        let mut asked = HashMap::new();
        let reads_committed = request.isolation_level == READ_COMMITTED;
        for topic in &mut request.topics {
            for wanted in &mut topic.partitions {
                let offset = Virtual(wanted.fetch_offset);
                let mut log = self.brokers.log.lock();
                let partition = log.partition(&topic.topic, topic.topic_id, wanted.partition);
                let map = log.map(&partition.topic, partition.index);
                wanted.fetch_offset = map.down(offset).0;
                self.tap.event(Event::Read { topic: &partition.topic });
                if !map.was_revealed(offset) {
                    self.tap.event(Event::UnrevealedOffset { topic: &partition.topic });
                }
                asked.insert(
                    partition.clone(),
                    Asked { offset, leader_epoch: wanted.current_leader_epoch, reads_committed },
                );
                partitions.push(partition);
            }
        }
        (partitions, asked)
    }

    fn translate_reply(
        &mut self,
        reply: &mut FetchResponse,
        asked: &HashMap<Partition, Asked>,
    ) -> Result<Found, WireError> {
        let mut at_end = vec![];
        let mut has_news = reply.error_code != 0 || reply.throttle_time_ms > 0;
        let mut is_withheld = false;
        for topic in &mut reply.responses {
            for data in &mut topic.partitions {
                let partition = self.brokers.log.lock().partition(&topic.topic, topic.topic_id, data.partition_index);
                let Some(asked) = asked.get(&partition) else { continue };
                if let Some(ends) = self.ends_without_marker(&partition).filter(|_| data.error_code == 0) {
                    is_withheld |= super::lag::cut_at(ends, asked.reads_committed, data);
                }
                let mut log = self.brokers.log.lock();
                self.tap.event(Event::End { partition: &partition, offset: Real(data.high_watermark) });
                let mut batches = data.records.iter().flat_map(Batch::split);
                let start = log.map(&partition.topic, partition.index).down(asked.offset);
                if let Some(first) = batches.next() {
                    let is_alone = batches.next().is_none();
                    let can_be_split = !is_alone || (first.span() > 1 && first.base() == start);
                    if can_be_split && self.tap.splits(&partition) {
                        let part = if is_alone { first.first_record().unwrap_or(first) } else { first };
                        data.records = Some(part.bytes().clone());
                    }
                }
                let has_real = data.records.iter().flat_map(Batch::split).any(|batch| !batch.is_control());
                let spliced = splice(log.map(&partition.topic, partition.index), *asked, data);
                if spliced.has_records && self.tap.withholds(&partition) {
                    data.records = Some(Default::default());
                    data.aborted_transactions = None;
                    is_withheld = true;
                    continue;
                }
                has_news |= spliced.has_batches || data.error_code != 0 || data.preferred_read_replica.0 >= 0;
                if has_real {
                    self.tap.delivers_real_records(&partition);
                }
                if spliced.has_records {
                    self.tap.event(Event::Delivered { partition: &partition, foreign: spliced.foreign.as_ref() });
                }
                if spliced.is_at_end {
                    at_end.push(partition);
                }
            }
        }
        reply
            .node_endpoints
            .iter_mut()
            .try_for_each(|broker| self.rewriter.rewrite(&mut broker.host, &mut broker.port))?;
        Ok(match (has_news, is_withheld) {
            (true, _) => Found::News,
            (_, true) => Found::Withheld,
            _ => Found::Nothing(at_end),
        })
    }
}
