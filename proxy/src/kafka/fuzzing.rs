//! The relay between two streams in memory, for fuzzers and property tests.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::relay::Relay;
use super::relay::addresses::{AddressRewriter, BrokerListener, Brokers, ListenerKind};
use super::wire::batch::Batch;
use super::{Connection, Event, Idle, Partition, Produced, Real, SessionTap, SideChannel};
use crate::BoxFuture;
use crate::fuzz_support::{block_on, pieces, socket_pair};
use crate::net::{ListenConfig, Upstream};
use crate::socket::Endpoint;

/// Looks at everything, and changes nothing.
struct PassiveTap;

impl SessionTap for PassiveTap {
    fn event(&mut self, _: Event<'_>) {}

    fn before_produce<'a>(&'a mut self, _: SideChannel<'a>, batches: &'a mut [Produced]) -> BoxFuture<'a, ()> {
        std::hint::black_box(batches.iter().map(|batch| (batch.records(), batch.span())).collect::<Vec<_>>());
        Box::pin(async {})
    }

    fn patience(&mut self, _: &[Partition]) -> Duration {
        Duration::MAX
    }

    fn idle<'a>(&'a mut self, _: SideChannel<'a>, _: &'a [Partition]) -> BoxFuture<'a, Idle> {
        Box::pin(async { Idle::Reply })
    }
}

/// Sends the pieces from the client's side and the broker's, and returns what came out for each.
fn relay_pieces<'a>(pieces: impl Iterator<Item = (usize, &'a [u8])>) -> [Vec<u8>; 2] {
    block_on(async {
        let ((client, near), (broker, far)) = (socket_pair(), socket_pair());
        let brokers = Brokers::new(ListenConfig::default(), None, None);
        let broker_listener = BrokerListener {
            brokers: brokers.clone(),
            broker: Upstream { endpoint: Endpoint::loopback(), tls: None },
            acceptor: None,
            kind: ListenerKind::Advertised,
            was_reached: true.into(),
        };
        let mut relay = Relay::new(
            client.reader,
            Connection::over(broker),
            AddressRewriter { broker_listener: broker_listener.into(), reached_at: None },
            Box::new(PassiveTap),
        );
        tokio::spawn(async move { relay.run(client.writer).await });
        let mut ends = [near, far];
        let mut arrived = [vec![], vec![]];
        for (side, piece) in pieces {
            let _ = ends[side].write_all(piece).await;
            tokio::task::yield_now().await;
        }
        for end in &mut ends {
            let _ = end.shutdown().await;
        }
        for (end, arrived) in ends.iter_mut().zip(&mut arrived) {
            let _ = end.read_to_end(arrived).await;
        }
        brokers.stop_listening();
        arrived
    })
}

/// Each piece is made a frame, since few inputs would get past the length otherwise.
pub fn kafka_wire(input: &[u8]) {
    let frames: Vec<_> =
        pieces(input).map(|(side, body)| (side, [&(body.len() as u32).to_be_bytes(), body].concat())).collect();
    relay_pieces(frames.iter().map(|(side, frame)| (*side, &frame[..])));
    relay_pieces(pieces(input));
    for batch in Batch::split(&input.to_vec().into()) {
        std::hint::black_box((batch.records(), batch.without(&[Real(0)])));
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{ProduceRequest, ProduceResponse, RequestHeader, ResponseHeader};
    use proptest::prelude::*;

    use crate::fuzz_support::seeded;
    use crate::kafka::wire::Frame;

    fn exchange(records: Vec<u8>) -> [Frame; 2] {
        let data = PartitionProduceData::default().with_records(Some(records.into()));
        let request = ProduceRequest::default()
            .with_acks(1)
            .with_topic_data(vec![TopicProduceData::default().with_partition_data(vec![data])]);
        let header = RequestHeader::default().with_request_api_version(9);
        [Frame::of(&header, &request, 9), Frame::of(&ResponseHeader::default(), &ProduceResponse::default(), 9)]
            .map(Result::unwrap)
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_split_comes_out_identical(all in prop::collection::vec((any::<Vec<u8>>(), 1..40usize), 0..6)) {
            let exchanges: Vec<_> = all.into_iter().map(|(records, size)| (exchange(records), size)).collect();
            let pieces = exchanges.iter().flat_map(|(frames, size)| (0..2).flat_map(move |side| frames[side].0.chunks(*size).map(move |piece| (side, piece))));
            let sent = [1, 0].map(|side| exchanges.iter().flat_map(|(frames, _)| frames[side].0.to_vec()).collect::<Vec<_>>());
            prop_assert_eq!(super::relay_pieces(pieces), sent);
        }

        #[test]
        fn noise_from_the_broker_never_reaches_the_client_as_more_than_it_was(noise: Vec<u8>) {
            let [request, _] = exchange(vec![]);
            let [to_client, _] = super::relay_pieces([(0, &request.0[..]), (1, &noise[..])].into_iter());
            prop_assert!(noise.starts_with(&to_client));
        }
    }
}
