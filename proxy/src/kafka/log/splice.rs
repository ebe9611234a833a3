//! Turns one partition's share of a Fetch reply from the real log into the virtual one.

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;

use super::offsets::{Foreign, OffsetMap};
use crate::kafka::Record;
use crate::kafka::wire::batch::Batch;
use crate::kafka::{Real, Virtual};

/// A backlog is served in pieces of about this size.
const MOST_FOREIGN_BYTES: usize = 256 << 10;

/// What the client asked of the partition.
#[derive(Clone, Copy)]
pub(crate) struct Asked {
    pub offset: Virtual,
    pub leader_epoch: i32,
    pub reads_committed: bool,
}

#[derive(Default)]
pub(crate) struct Spliced {
    /// It carries batches, even if only the markers of transactions.
    pub has_batches: bool,
    pub has_records: bool,
    pub foreign: Option<Record>,
    /// A record added now would be the next one that the client gets.
    pub is_at_end: bool,
}

pub(crate) fn splice(map: &mut OffsetMap, asked: Asked, data: &mut PartitionData) -> Spliced {
    let batches: Vec<_> = data.records.iter().flat_map(Batch::split).collect();
    for batch in &batches {
        map.check_for_truncation(batch);
        map.reveal_range(batch.base(), batch.end());
    }
    map.reveal(Real(data.log_start_offset));
    map.saw_end(Real(data.high_watermark));
    let limit = Real(if asked.reads_committed && data.last_stable_offset >= 0 {
        data.last_stable_offset
    } else {
        data.high_watermark
    });

    let mut spliced = Spliced {
        has_batches: !batches.is_empty(),
        has_records: batches.iter().any(|batch| !batch.is_control()),
        ..Spliced::default()
    };
    if data.error_code == 0 && !map.is_identity() {
        let (records, foreign) = merge(map, asked, &batches, limit);
        let first = foreign.iter().find_map(|foreign| foreign.batch.as_ref());
        spliced.foreign = first.and_then(|batch| batch.records()?.pop());
        spliced.has_batches = !records.is_empty();
        spliced.has_records |= first.is_some();
        data.records = Some(records);
    }
    spliced.is_at_end = data.error_code == 0
        && !spliced.has_batches
        && map.anchor().is_some_and(|end| end == limit && end == map.down(asked.offset));

    let aborted = data.aborted_transactions.iter_mut().flatten().map(|aborted| &mut aborted.first_offset);
    for offset in [&mut data.high_watermark, &mut data.last_stable_offset, &mut data.diverging_epoch.end_offset]
        .into_iter()
        .chain(aborted)
    {
        *offset = map.up(Real(*offset)).0;
    }
    data.log_start_offset = map.start(Real(data.log_start_offset)).0;
    spliced
}

/// Interleaves the real batches with the foreign ones. A foreign batch takes the leader epoch of a real one beside it,
/// or clients would think that the log was truncated.
fn merge<'a>(map: &'a OffsetMap, asked: Asked, batches: &[Batch], limit: Real) -> (Bytes, &'a [Foreign]) {
    let foreign = map.foreign_from(asked.offset);
    let mut served = 0;
    let mut out = vec![];
    let mut room = MOST_FOREIGN_BYTES;
    // Returns false if some had to be left for the next reply, and with them all that comes after.
    let mut serve_before = |out: &mut Vec<u8>, offset: Virtual, leader_epoch| {
        let due = &foreign[served..foreign.partition_point(|foreign| foreign.offset < offset).max(served)];
        for run in due.chunk_by(|a, b| a.batch.is_none() && b.batch.is_none() && a.anchor == b.anchor) {
            if room == 0 {
                return false;
            }
            let batch = run[0].batch.clone().unwrap_or_else(|| Batch::gap(run.len()));
            batch.write(out, run[0].offset, leader_epoch);
            room = room.saturating_sub(batch.bytes().len());
            served += run.len();
        }
        true
    };
    for batch in batches {
        let base = map.up(batch.base());
        let hidden = map.hidden_within(batch.base(), batch.end());
        if (hidden.len() as i64) < batch.span() {
            if !serve_before(&mut out, base, batch.leader_epoch()) {
                break;
            }
            let thinned = if hidden.is_empty() { None } else { batch.without(hidden) };
            thinned.as_ref().unwrap_or(batch).write(&mut out, base, batch.leader_epoch());
        }
    }
    let (reached, leader_epoch) =
        batches.last().map_or((map.down(asked.offset), asked.leader_epoch), |last| (last.end(), last.leader_epoch()));
    serve_before(&mut out, map.up(reached.min(limit)), leader_epoch);
    // Some clients crash on a reply with nothing but a gap, or go back. The gap can wait for the next record.
    let out = Bytes::from(out);
    let is_only_a_gap = served > 0 && Batch::split(&out).all(|batch| batch.is_gap());
    (if is_only_a_gap { Bytes::new() } else { out }, &foreign[..served])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz_support::seeded;
    use crate::kafka::log::offsets::tests::{History, histories};
    use crate::kafka::wire::batch::tests::{read, real_batch, record};

    fn asked(offset: i64, reads_committed: bool) -> Asked {
        Asked { offset: Virtual(offset), leader_epoch: 0, reads_committed }
    }

    proptest! {
        #![proptest_config(seeded())]

        /// The broker sends a few batches at a time, and the start of the next.
        #[test]
        fn a_consumer_reads_the_virtual_log_once_and_in_order_from_anywhere(history in histories(), start in 0..40usize, per_reply in 1..4usize) {
            let (mut map, log) = history.play();
            let batches: Vec<_> = history.steps.iter().scan(0, |base, (size, _)| Some(real_batch(std::mem::replace(base, *base + size), *size))).collect();
            let start = start.min(log.len());
            let (mut position, mut seen) = (start as i64, vec![]);
            loop {
                let due: Vec<_> = batches.iter().filter(|batch| batch.end() > map.down(Virtual(position))).map(|batch| &batch.bytes()[..]).collect();
                let sent = [due.iter().take(per_reply).copied().collect(), due.get(per_reply).map(|next| vec![&next[..40]]).unwrap_or_default()].concat().concat();
                let mut data = PartitionData::default().with_high_watermark(batches.last().unwrap().end().0).with_records(Some(sent.into()));
                let spliced = splice(&mut map, asked(position, false), &mut data);
                prop_assert_eq!(data.high_watermark, log.len() as i64);
                if spliced.is_at_end {
                    break;
                }
                let whole: Vec<u8> = Batch::split(&data.records.unwrap()).flat_map(|batch| batch.bytes().clone()).collect();
                let fresh: Vec<_> = read(&whole).into_iter().filter(|(offset, _)| *offset >= position).collect();
                position = fresh.last().expect("no progress").0 + 1;
                seen.extend(fresh);
            }
            let expected = (0..).zip(&log).skip(start).map(|(offset, real)| (offset, real.map_or("foreign".into(), |real| real.to_string())));
            prop_assert_eq!(seen, expected.collect::<Vec<_>>());
        }
    }

    #[test]
    fn retired_records_leave_one_gap_and_the_offsets_as_they_were() {
        let (mut map, _) = History { steps: vec![(2, 0), (1, 3)], hidden: vec![] }.play();
        map.retire();
        let mut data =
            PartitionData::default().with_high_watermark(3).with_records(Some(real_batch(2, 1).bytes().clone()));
        assert!(splice(&mut map, asked(2, false), &mut data).foreign.is_none());
        let records = data.records.unwrap();
        assert_eq!(Batch::split(&records).map(|batch| batch.end().0).collect::<Vec<_>>(), [5, 6]);
        assert_eq!(read(&records), [(5, "2".into())]);
    }

    #[test]
    fn a_gap_is_never_sent_alone() {
        let (mut map, _) = History { steps: vec![(2, 3)], hidden: vec![] }.play();
        map.saw_end(Real(2));
        map.append(Batch::of(&record("foreign")));
        map.retire();
        let mut data = PartitionData::default().with_high_watermark(2);
        assert!(splice(&mut map, asked(5, false), &mut data).is_at_end);
        assert!(data.records.unwrap().is_empty() && !map.is_foreign(Virtual(5)));
    }

    #[test]
    fn nothing_is_served_past_an_open_transaction() {
        let mut map = OffsetMap::default();
        map.saw_end(Real(3));
        map.append(Batch::of(&record("foreign")));
        let mut data = PartitionData::default()
            .with_high_watermark(3)
            .with_last_stable_offset(2)
            .with_records(Some(real_batch(0, 2).bytes().clone()));
        assert!(splice(&mut map, asked(0, true), &mut data).foreign.is_none());
        assert_eq!((data.last_stable_offset, data.high_watermark), (2, 4));
    }

    #[test]
    fn foreign_records_go_with_a_truncated_log() {
        let mut map = OffsetMap::default();
        map.saw_end(Real(3));
        map.append(Batch::of(&record("foreign")));
        let mut data =
            PartitionData::default().with_high_watermark(5).with_records(Some(real_batch(0, 5).bytes().clone()));
        assert!(splice(&mut map, asked(0, false), &mut data).foreign.is_none());
        assert_eq!(data.high_watermark, 5);
    }
}
