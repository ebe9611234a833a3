//! Decodes messages without trusting their counts.
//!
//! The codec reserves room for as many elements as an array claims, so four bytes can abort the
//! process. A message is therefore decoded first from a buffer that replaces every large number with
//! a ceiling. If the number was a plain field, no harm is done. If it was a length, the buffer
//! corrects for it. If it was a count, decoding fails, because no array can have that many
//! elements. Only a message that passes is decoded as it really is.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::varint::{put_varint, take_varint};

/// More than a real message has, and the most elements that are ever reserved for.
const MOST_FIELDS: usize = 1 << 21;

/// Takes a message off the front of `bytes`.
pub(crate) fn decode<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, String> {
    let mut probe = Probe { bytes: bytes.clone(), fields: 0, excess: 0, varint: vec![], has_replaced: false };
    let message = T::decode(&mut probe, version).map_err(|error| error.to_string())?;
    if probe.has_replaced {
        return T::decode(bytes, version).map_err(|error| error.to_string());
    }
    *bytes = probe.bytes;
    Ok(message)
}

struct Probe {
    bytes: Bytes,
    fields: usize,
    /// What was taken off the number just read.
    excess: usize,
    /// The rest of a varint, last byte first.
    varint: Vec<u8>,
    has_replaced: bool,
}

impl Probe {
    fn capped(&mut self, number: usize) -> usize {
        // A compact count is stored plus one.
        let ceiling = self.bytes.len().min(MOST_FIELDS) + 2;
        self.excess = number.saturating_sub(ceiling);
        self.has_replaced |= self.excess > 0;
        number.min(ceiling)
    }

    fn exhausted(&self) -> TryGetError {
        TryGetError { requested: 1, available: 0 }
    }
}

impl Buf for Probe {
    fn remaining(&self) -> usize {
        if self.fields < MOST_FIELDS { self.bytes.len() } else { 0 }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.fields += 1;
        self.excess = 0;
        self.bytes.advance(count);
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.try_get_u32()?.cast_signed();
        Ok(usize::try_from(number).map_or(number, |number| self.capped(number) as i32))
    }

    /// The codec reads varints, and booleans, a byte at a time.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        if self.varint.is_empty() {
            let mut rest = &self.bytes[..self.remaining()];
            let number = take_varint(&mut rest).ok_or_else(|| self.exhausted())?;
            let length = self.bytes.len() - rest.len();
            // The codec stops after five bytes, and must see the same number as this does.
            let number = u32::try_from(number).ok().filter(|_| length <= 5).ok_or_else(|| self.exhausted())?;
            self.advance(length);
            if length == 1 {
                return Ok(number as u8);
            }
            let capped = self.capped(number as usize);
            put_varint(&mut self.varint, capped as u64);
            self.varint.reverse();
        }
        self.varint.pop().ok_or_else(|| self.exhausted())
    }
}

impl ByteBuf for Probe {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.try_get_bytes(size).unwrap_or_default()
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        let size = size + std::mem::take(&mut self.excess);
        self.bytes.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
    use kafka_protocol::messages::{FetchRequest, FetchResponse, MetadataRequest, OffsetCommitRequest, ProduceRequest};
    use kafka_protocol::protocol::Encodable;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_count_that_lies_is_an_error() {
        assert!(decode::<MetadataRequest>(&mut Bytes::from_static(b"\x7f\xff\xff\xff"), 1).is_err());
        assert!(decode::<MetadataRequest>(&mut Bytes::from_static(b"\xff\xff\xff\xff\x07"), 12).is_err());
    }

    #[test]
    fn a_count_that_lies_is_an_error_however_many_elements_follow() {
        let empty_names = vec![0; 2 * (MOST_FIELDS + 2)];
        assert!(decode::<MetadataRequest>(&mut [b"\x7f\xff\xff\xff", &empty_names[..]].concat().into(), 1).is_err());
    }

    #[test]
    fn large_fields_and_lengths_come_through() {
        let partition = PartitionProduceData::default().with_records(Some(vec![7; 3 * MOST_FIELDS].into()));
        let topic = TopicProduceData::default().with_partition_data(vec![partition]);
        let request = ProduceRequest::default().with_timeout_ms(i32::MAX).with_topic_data(vec![topic]);
        for version in [3, 12] {
            let mut encoded = vec![];
            request.encode(&mut encoded, version).unwrap();
            assert!(decode::<ProduceRequest>(&mut encoded.into(), version).unwrap() == request);
        }
    }

    proptest! {
        #[test]
        fn noise_decodes_as_the_codec_would_or_not_at_all(
            bytes in prop::collection::vec(prop::sample::select(&[0, 0, 0, 0, 1, 1, 2, 0x7f, 0x80, 0xff][..]), 0..120),
            version in 4..=17i16,
        ) {
            fn check<T: Decodable + PartialEq>(bytes: &[u8], version: i16) -> bool {
                let guarded = decode::<T>(&mut Bytes::copy_from_slice(bytes), version).ok();
                guarded.is_none() || guarded == T::decode(&mut Bytes::copy_from_slice(bytes), version).ok()
            }
            prop_assert!(check::<FetchRequest>(&bytes, version) && check::<FetchResponse>(&bytes, version));
            prop_assert!(check::<ProduceRequest>(&bytes, version) && check::<OffsetCommitRequest>(&bytes, version));
        }
    }
}
