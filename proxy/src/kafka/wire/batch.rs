//! Record batches, read in place. The codec crate's batch type loses fields, and trusts the counts that it reads.

use std::time::SystemTime;

use bytes::{BufMut, Bytes};

use super::compression::decompress;
use super::varint::{put_zigzag, take_zigzag};
use crate::kafka::{Real, Virtual};

// Where each field of the header starts. The checksum covers everything from the attributes on.
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CHECKSUM: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const FIRST_TIMESTAMP: usize = 27;
const RECORD_COUNT: usize = 57;
const RECORDS: usize = 61;

const CODEC_BITS: i16 = 0b111;
const TRANSACTIONAL_BIT: i16 = 0b1_0000;
const CONTROL_BIT: i16 = 0b10_0000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<(Bytes, Option<Bytes>)>,
}

/// One whole batch in the current format.
#[derive(Clone)]
pub(crate) struct Batch(Bytes);

/// A record as its batch holds it.
struct Stored {
    /// Its attributes and timestamp.
    head: Bytes,
    offset_delta: i64,
    /// Its key, value and headers.
    contents: Bytes,
}

impl Batch {
    /// A broker may cut the last batch short. That one is left out, and will be fetched again.
    pub fn split(bytes: &Bytes) -> impl Iterator<Item = Self> + use<> {
        let mut rest = bytes.clone();
        std::iter::from_fn(move || {
            let length = u32::from_be_bytes(*rest.get(LENGTH..)?.first_chunk()?) as usize + LEADER_EPOCH;
            ((RECORDS..=rest.len()).contains(&length) && rest[MAGIC] == 2).then(|| Self(rest.split_to(length)))
        })
    }

    /// A batch of one record that belongs to no producer or transaction, with the current time.
    pub fn of(record: &Record) -> Self {
        let mut contents = vec![];
        put_bytes(&mut contents, record.key.as_deref());
        put_bytes(&mut contents, record.value.as_deref());
        put_zigzag(&mut contents, record.headers.len() as i64);
        for (name, value) in &record.headers {
            put_bytes(&mut contents, Some(name));
            put_bytes(&mut contents, value.as_deref());
        }
        Self::assemble(
            new_header(),
            &[Stored { head: Bytes::from_static(&[0, 0]), offset_delta: 0, contents: contents.into() }],
        )
    }

    /// No records, over `span` offsets. Compaction leaves such batches, and they move a consumer on.
    pub fn gap(span: usize) -> Self {
        let mut header = new_header();
        set(&mut header, LAST_OFFSET_DELTA, &(span as i32 - 1).to_be_bytes());
        Self::assemble(header, &[])
    }

    pub fn is_gap(&self) -> bool {
        self.0.len() == RECORDS
    }

    fn assemble(mut batch: Vec<u8>, records: &[Stored]) -> Self {
        for record in records {
            let mut body = record.head.to_vec();
            put_zigzag(&mut body, record.offset_delta);
            body.extend(&record.contents);
            put_bytes(&mut batch, Some(&body));
        }
        let length = (batch.len() - LEADER_EPOCH) as u32;
        set(&mut batch, LENGTH, &length.to_be_bytes());
        set(&mut batch, RECORD_COUNT, &(records.len() as u32).to_be_bytes());
        let checksum = crc32c::crc32c(&batch[ATTRIBUTES..]);
        set(&mut batch, CHECKSUM, &checksum.to_be_bytes());
        Self(batch.into())
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.field(ATTRIBUTES))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn checksum(&self) -> u32 {
        u32::from_be_bytes(self.field(CHECKSUM))
    }

    pub fn base(&self) -> Real {
        Real(i64::from_be_bytes(self.field(0)))
    }

    /// How many offsets it takes up.
    pub fn span(&self) -> i64 {
        i64::from(i32::from_be_bytes(self.field(LAST_OFFSET_DELTA))) + 1
    }

    pub fn end(&self) -> Real {
        self.base().plus(self.span())
    }

    /// The time of its first record, in milliseconds.
    pub fn timestamp(&self) -> i64 {
        i64::from_be_bytes(self.field(FIRST_TIMESTAMP))
    }

    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.field(LEADER_EPOCH))
    }

    /// It marks the end of a transaction, and holds nothing for the application.
    pub fn is_control(&self) -> bool {
        self.attributes() & CONTROL_BIT != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL_BIT != 0
    }

    /// Appends the batch with a new base offset and leader epoch. The checksum covers neither, so it stays valid.
    pub fn write(&self, out: &mut Vec<u8>, base: Virtual, leader_epoch: i32) {
        let start = out.len();
        out.extend_from_slice(&self.0);
        set(out, start, &base.0.to_be_bytes());
        set(out, start + LEADER_EPOCH, &leader_epoch.to_be_bytes());
    }

    fn stored(&self) -> Option<Vec<Stored>> {
        let plain = decompress(self.attributes() & CODEC_BITS, self.0.slice(RECORDS..))?;
        let mut rest = &plain[..];
        let mut records = vec![];
        while !rest.is_empty() {
            let whole = take_bytes(&mut rest)??;
            let mut body = whole.get(1..)?;
            take_zigzag(&mut body)?;
            let head = plain.slice_ref(&whole[..whole.len() - body.len()]);
            records.push(Stored { head, offset_delta: take_zigzag(&mut body)?, contents: plain.slice_ref(body) });
        }
        Some(records)
    }

    pub fn records(&self) -> Option<Vec<Record>> {
        self.stored()?.iter().map(|stored| decode_record(&stored.contents)).collect()
    }

    /// An uncompressed batch of only its first record, as its producer might have sent that.
    pub fn first_record(&self) -> Option<Self> {
        let records = self.stored().filter(|records| records.len() as i64 == self.span())?;
        self.without(&Vec::from_iter(records.iter().skip(1).map(|record| self.base().plus(record.offset_delta))))
    }

    /// An uncompressed copy without the records at the offsets in `hidden`, which must be sorted.
    /// The others move up to close the gaps.
    pub fn without(&self, hidden: &[Real]) -> Option<Self> {
        let mut records = self.stored()?;
        records.retain_mut(|record| match hidden.binary_search(&self.base().plus(record.offset_delta)) {
            Ok(_) => false,
            Err(hidden_before) => {
                record.offset_delta -= hidden_before as i64;
                true
            }
        });
        let mut header = self.0[..RECORDS].to_vec();
        set(&mut header, ATTRIBUTES, &(self.attributes() & !CODEC_BITS).to_be_bytes());
        set(&mut header, LAST_OFFSET_DELTA, &((self.span() - 1 - hidden.len() as i64) as i32).to_be_bytes());
        Some(Self::assemble(header, &records))
    }
}

fn new_header() -> Vec<u8> {
    let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64);
    let mut header = vec![0; FIRST_TIMESTAMP];
    header[LEADER_EPOCH..CHECKSUM].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 2]);
    header.put_i64(now);
    header.put_i64(now);
    header.resize(RECORDS, 0xff);
    header
}

fn decode_record(contents: &Bytes) -> Option<Record> {
    let mut rest = &contents[..];
    let next = |rest: &mut &[u8]| Some(take_bytes(rest)?.map(|bytes| contents.slice_ref(bytes)));
    let (key, value) = (next(&mut rest)?, next(&mut rest)?);
    let headers =
        (0..take_zigzag(&mut rest)?).map(|_| Some((next(&mut rest)??, next(&mut rest)?))).collect::<Option<_>>()?;
    Some(Record { key, value, headers })
}

/// The inner `None` is a null.
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(take_zigzag(rest)?) {
        Ok(length) => rest.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_zigzag(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend(bytes.unwrap_or_default());
}

fn set(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}

#[cfg(test)]
pub(crate) mod tests {
    use kafka_protocol::records::RecordBatchDecoder;
    use proptest::prelude::*;

    use super::*;

    pub fn record(value: &str) -> Record {
        Record { value: Some(value.to_string().into()), ..Record::default() }
    }

    /// A batch whose records hold their real offsets as text.
    pub fn real_batch(base: i64, count: i64) -> Batch {
        let stored = |delta| Stored {
            offset_delta: delta,
            ..Batch::of(&record(&(base + delta).to_string())).stored().unwrap().remove(0)
        };
        let mut header = Batch::of(&Record::default()).0[..RECORDS].to_vec();
        set(&mut header, 0, &base.to_be_bytes());
        set(&mut header, LAST_OFFSET_DELTA, &(count as i32 - 1).to_be_bytes());
        Batch::assemble(header, &(0..count).map(stored).collect::<Vec<_>>())
    }

    /// Offsets and values as an independent decoder reads them, checksums included.
    pub fn read(bytes: &[u8]) -> Vec<(i64, String)> {
        let records = RecordBatchDecoder::decode_all(&mut Bytes::copy_from_slice(bytes))
            .unwrap()
            .into_iter()
            .flat_map(|set| set.records);
        records.map(|record| (record.offset, String::from_utf8(record.value.unwrap().into()).unwrap())).collect()
    }

    #[test]
    fn a_record_survives_a_round_trip_with_repeated_headers() {
        let record = Record {
            key: Some("k".into()),
            value: None,
            headers: vec![("h".into(), None), ("h".into(), Some("".into()))],
        };
        assert_eq!(Batch::of(&record).records(), Some(vec![record]));
    }

    #[test]
    fn hiding_closes_the_gap() {
        let batch = real_batch(10, 4).without(&[Real(10), Real(12)]).unwrap();
        assert_eq!((read(batch.bytes()), batch.span()), (vec![(10, "11".into()), (11, "13".into())], 2));
    }

    proptest! {
        #[test]
        fn a_damaged_batch_yields_no_more_than_it_holds(at in 0..90usize, byte in any::<u8>(), codec in 0..5u8) {
            let mut bytes = real_batch(0, 4).0.to_vec();
            bytes[ATTRIBUTES + 1] = codec;
            bytes[at] = byte;
            let records: usize = Batch::split(&bytes.into()).filter_map(|batch| batch.records()).map(|records| records.len()).sum();
            prop_assert!(records <= 4);
        }
    }
}
