//! Requests in versions that Kafka 4.0 dropped. Older clients send some of them whatever the broker offers.

use bytes::{Buf, BufMut};
use kafka_protocol::messages::{ApiKey, OffsetCommitRequest};

use super::Relay;
use crate::kafka::wire::{Frame, WireError};

/// The length, the API's key and version, and the correlation id.
const FIXED_HEADER: usize = 12;
/// The length and the correlation id.
const REPLY_HEADER: usize = 8;
const DEFAULT_RETENTION: i64 = -1;

impl Relay {
    /// `None` if the request gets no reply.
    pub async fn too_old(&mut self, request: &Frame, key: ApiKey, version: i16) -> Result<Option<Frame>, WireError> {
        use ApiKey::*;
        if let (OffsetCommit, 1, Some(newer)) = (key, version, as_commit_v2(&request.0)) {
            // The two versions have the same reply.
            return self.translated::<OffsetCommitRequest>(&newer).await.map(Some);
        }
        if matches!(key, Produce | Fetch | ListOffsets | OffsetCommit | OffsetFetch | OffsetForLeaderEpoch) {
            self.brokers.log.lock().has_old_client = true;
            if !self.brokers.log.lock().is_identity() {
                self.tap.refused_as_too_old();
                let reason = format!("the client used {key:?} v{version}, whose offsets cotenant cannot translate");
                return Err(WireError::Malformed(reason));
            }
        }
        let mut body = request.0.get(FIXED_HEADER..).unwrap_or_default();
        if key == Produce && take_string(&mut body).is_some() && body.try_get_i16() == Ok(0) {
            return self.broker.send(request).await.map(|()| None);
        }
        let reply = self.broker.exchange(request).await?;
        // Both replies begin with a list of names, each with its error, and from version 1 with a message.
        let mut results =
            reply.0.get(REPLY_HEADER..).filter(|_| matches!(key, CreateTopics | DeleteTopics)).unwrap_or_default();
        for _ in 0..results.try_get_i32().unwrap_or(0) {
            let (Some(name), Ok(error)) = (take_string(&mut results), results.try_get_i16()) else { break };
            let topic = &String::from_utf8_lossy(&name[2..]);
            match (key, error) {
                (CreateTopics, 0) => self.topic_created(topic),
                (DeleteTopics, 0) => self.topic_deleted(topic),
                _ => {}
            }
            if version > 0 {
                take_string(&mut results);
            }
        }
        Ok(Some(reply))
    }
}

/// Version 2 has one retention time in place of a timestamp for each partition.
fn as_commit_v2(frame: &[u8]) -> Option<Frame> {
    let (header, mut rest) = frame.split_at_checked(FIXED_HEADER)?;
    let mut newer = header.to_vec();
    newer[6..8].copy_from_slice(&2i16.to_be_bytes());
    // The client's id, the group, the generation and the member.
    for part in [take_string(&mut rest), take_string(&mut rest), rest.split_off(..4), take_string(&mut rest)] {
        newer.extend(part?);
    }
    newer.put_i64(DEFAULT_RETENTION);
    for _topic in 0..copy_count(&mut rest, &mut newer)? {
        newer.extend(take_string(&mut rest)?);
        for _partition in 0..copy_count(&mut rest, &mut newer)? {
            let (index_and_offset, _timestamp) = (rest.split_off(..12)?, rest.split_off(..8)?);
            newer.extend([index_and_offset, take_string(&mut rest)?].concat());
        }
    }
    let length = newer.len() as u32 - 4;
    newer[..4].copy_from_slice(&length.to_be_bytes());
    Some(Frame(newer.into()))
}

fn copy_count(rest: &mut &[u8], out: &mut Vec<u8>) -> Option<i32> {
    rest.try_get_i32().ok().inspect(|count| out.put_i32(*count))
}

/// With its length.
fn take_string<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(i16::from_be_bytes(*rest.first_chunk()?)).unwrap_or(0);
    rest.split_off(..2 + length)
}
