//! The relay between two streams in memory, for fuzzers and property tests.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::relay::{Shared, relay};
use super::session::Session;
use super::{Action, Event, Row, SessionTap, Statement};
use crate::BoxFuture;
use crate::fuzz_support::{block_on, pieces, socket_pair};
use crate::net::Upstream;
use crate::socket::Endpoint;

/// Looks at everything, and changes nothing.
struct PassiveTap;

impl SessionTap for PassiveTap {
    fn decide(&mut self, statement: &Statement) -> Action {
        statement.parameters();
        Action::Forward
    }

    fn before_reply(&mut self, _: super::Reply<'_>) -> Option<BoxFuture<'static, ()>> {
        Some(Box::pin(async {}))
    }

    fn may_reorder(&self) -> bool {
        true
    }

    fn reorders(&mut self, statement: &Statement) -> bool {
        statement.number.is_multiple_of(2)
    }

    fn reorder(&mut self, _: &Statement, columns: &[String], rows: &mut [Row<'_>]) {
        std::hint::black_box(rows.iter().filter_map(|row| row.field(columns.len())).count());
    }

    fn event(&mut self, _: Event<'_>) {}
}

/// Whatever the two sides send, in whatever pieces, must come out as it went in.
pub fn postgres_wire(input: &[u8]) {
    block_on(async {
        let ((client, near), (server, far)) = (socket_pair(), socket_pair());
        let shared = Shared {
            server: Upstream { endpoint: Endpoint::loopback(), tls: None },
            acceptor: None,
            cancels: Default::default(),
        };
        tokio::spawn(relay(client, server, Session::new(Box::new(PassiveTap)), Arc::new(shared)));
        let mut ends = [near, far];
        let mut sent = [vec![], vec![]];
        for (side, piece) in pieces(input) {
            sent[side].extend(piece);
            assert!(ends[side].write_all(piece).await.is_ok());
            tokio::task::yield_now().await;
        }
        for side in [0, 1] {
            let mut arrived = vec![];
            assert!(ends[side].shutdown().await.is_ok() && ends[1 - side].read_to_end(&mut arrived).await.is_ok());
            assert_eq!(arrived, sent[side]);
        }
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::fuzz_support::{script, seeded};
    use crate::postgres::frames::message;

    fn stream(tags: &'static [u8]) -> impl Strategy<Value = Vec<u8>> {
        let body = prop::collection::vec(prop::sample::select(b"\0\0\0\x01SIa".as_slice()), 0..24);
        let messages = prop::collection::vec((prop::sample::select(tags), body), 0..30);
        messages.prop_map(|all| all.iter().flat_map(|(tag, body)| message(*tag, body)).collect())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_split_comes_out_identical(requests in stream(b"QQPBEDCSHdcfX"), replies in stream(b"123TDDDCZEAGKtns"), cuts: Vec<u8>) {
            super::postgres_wire(&script([&requests, &replies], &cuts));
        }
    }
}
