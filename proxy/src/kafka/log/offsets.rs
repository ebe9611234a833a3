//! The map between one partition's real offsets and those that clients see.
//!
//! A foreign record has an anchor: the real offset that it comes just before. Anchors are only ever
//! added at the end of what clients have been shown, so no offset changes once it has been seen.
//! Negative offsets are sentinels, and pass through unchanged.

use crate::kafka::wire::batch::Batch;
use crate::kafka::{Real, Virtual};

pub(crate) struct Foreign {
    pub anchor: Real,
    pub offset: Virtual,
    /// `None` once it is retired, and only its offset is left.
    pub batch: Option<Batch>,
}

#[derive(Default)]
pub(crate) struct OffsetMap {
    /// Sorted, and fixed for the map's life.
    hidden: Vec<Real>,
    foreign: Vec<Foreign>,
    /// The highest end of the log seen, which is always between batches.
    end: Option<Real>,
    /// The highest offset shown to a client. It may be inside a batch.
    revealed: Real,
    /// The stretches of offsets that clients have been given, both ends included.
    handed_out: Vec<(Real, Real)>,
    deleted_before: Virtual,
}

impl OffsetMap {
    pub fn hiding(hidden: Vec<Real>) -> Self {
        Self { hidden, ..Self::default() }
    }

    pub fn is_identity(&self) -> bool {
        self.hidden.is_empty() && self.foreign.is_empty()
    }

    /// The virtual offset of `real`, after any foreign records just before it. For records, watermarks and the ends of
    /// epochs.
    pub fn up(&self, real: Real) -> Virtual {
        let visible = self.next_visible(real);
        self.shift(real, |anchor| anchor <= visible)
    }

    /// Like [`Self::up`], but before those foreign records. For commits that were not made through this map.
    pub fn lo(&self, real: Real) -> Virtual {
        self.shift(real, |anchor| anchor < real)
    }

    /// The start of the log. Foreign records that a client has deleted are not in it.
    pub fn start(&self, real: Real) -> Virtual {
        self.deleted_before.clamp(self.lo(real), self.up(real))
    }

    /// Returns the real offset to delete before. -1 stands for the end of the log.
    pub fn delete_before(&mut self, offset: Virtual) -> Real {
        self.deleted_before = self.deleted_before.max(if offset.0 < 0 { self.up(self.revealed) } else { offset });
        self.down(offset)
    }

    fn shift(&self, real: Real, is_before: impl Fn(Real) -> bool) -> Virtual {
        if real.0 < 0 {
            return Virtual(real.0);
        }
        let foreign = self.foreign.partition_point(|foreign| is_before(foreign.anchor));
        Virtual((real.0 - self.hidden.partition_point(|hidden| *hidden < real) as i64).saturating_add(foreign as i64))
    }

    /// The first real record, not hidden, at or after `offset`. For fetches, commits and deletions.
    pub fn down(&self, offset: Virtual) -> Real {
        if offset.0 < 0 {
            return Real(offset.0);
        }
        let visible_before = offset.0 - self.foreign.partition_point(|foreign| foreign.offset < offset) as i64;
        let skipped =
            self.hidden.iter().zip(0..).take_while(|(hidden, earlier)| hidden.0 - earlier <= visible_before).count();
        Real(visible_before).plus(skipped as i64)
    }

    fn next_visible(&self, mut real: Real) -> Real {
        while self.hidden.binary_search(&real).is_ok() {
            real = real.plus(1);
        }
        real
    }

    pub fn hidden_within(&self, start: Real, end: Real) -> &[Real] {
        let [from, to] = [start, end].map(|bound| self.hidden.partition_point(|hidden| *hidden < bound));
        self.hidden.get(from..to).unwrap_or_default()
    }

    pub fn foreign_from(&self, offset: Virtual) -> &[Foreign] {
        &self.foreign[self.foreign.partition_point(|foreign| foreign.offset < offset)..]
    }

    /// The offset and time of the first foreign record that is no older than `timestamp`.
    pub fn first_foreign_since(&self, timestamp: i64) -> Option<(Virtual, i64)> {
        let timed = |foreign: &Foreign| Some((foreign.offset, foreign.batch.as_ref()?.timestamp()));
        self.foreign_from(self.deleted_before).iter().filter_map(timed).find(|(_, time)| *time >= timestamp)
    }

    /// Whether the next record from `offset` on is a foreign one.
    pub fn is_foreign(&self, offset: Virtual) -> bool {
        let due = self.foreign_from(offset);
        // The retired ones come first.
        let retired = due.partition_point(|foreign| foreign.batch.is_none());
        due.get(retired).is_some_and(|foreign| foreign.offset.0 - offset.0 == retired as i64)
    }

    /// Notes that a client is about to be shown `real`.
    pub fn reveal(&mut self, real: Real) {
        self.reveal_range(real, real);
    }

    pub fn reveal_range(&mut self, first: Real, last: Real) {
        self.revealed = self.revealed.max(last);
        let last = self.next_visible(last);
        match self.handed_out.iter_mut().rfind(|(start, end)| *start <= last && first <= *end) {
            Some((start, end)) => (*start, *end) = (first.min(*start), last.max(*end)),
            None => self.handed_out.push((first, last)),
        }
    }

    /// Whether a client can have learnt `offset` through this map.
    pub fn was_revealed(&self, offset: Virtual) -> bool {
        offset.0 <= 0 || self.handed_out.iter().rev().any(|(first, last)| (*first..=*last).contains(&self.down(offset)))
    }

    pub fn saw_end(&mut self, end: Real) {
        if end.0 >= 0 {
            self.end = self.end.max(Some(self.next_visible(end)));
            self.reveal(end);
        }
    }

    /// Where a new foreign record would go. `None` if the end of the log has to be looked up first.
    pub fn anchor(&self) -> Option<Real> {
        self.end.filter(|end| *end >= self.revealed)
    }

    pub fn append(&mut self, batch: Batch) -> Option<Virtual> {
        let anchor = self.anchor()?;
        let offset = self.up(anchor);
        self.foreign.push(Foreign { anchor, offset, batch: Some(batch) });
        Some(offset)
    }

    pub fn retire(&mut self) {
        self.foreign
            .iter_mut()
            .rev()
            .take_while(|foreign| foreign.batch.is_some())
            .for_each(|foreign| foreign.batch = None);
    }

    /// Checks `batch` for signs that the log was truncated and written again, which an anchor inside it shows. The
    /// foreign records past that point are then dropped, as the real ones were.
    pub fn check_for_truncation(&mut self, batch: &Batch) {
        let kept = self.foreign.partition_point(|foreign| foreign.anchor <= self.next_visible(batch.base()));
        if self.foreign.get(kept).is_some_and(|foreign| foreign.anchor < batch.end()) {
            self.foreign.truncate(kept);
            self.end = Some(batch.end());
            self.revealed = batch.end();
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz_support::seeded;
    use crate::kafka::wire::batch::tests::record;

    #[derive(Clone, Debug)]
    pub struct History {
        /// The size of each real batch, and how many foreign records were added ahead of it.
        pub steps: Vec<(i64, usize)>,
        pub hidden: Vec<i64>,
    }

    pub fn histories() -> impl Strategy<Value = History> {
        (prop::collection::vec((1..5i64, 0..3usize), 1..10), prop::collection::btree_set(0..30i64, 0..8)).prop_map(
            |(steps, hidden)| {
                let end: i64 = steps.iter().map(|(size, _)| size).sum();
                History { steps, hidden: hidden.into_iter().filter(|offset| *offset < end).collect() }
            },
        )
    }

    impl History {
        /// The map, and the virtual log spelled out: each slot's real offset, or `None` if foreign.
        pub fn play(&self) -> (OffsetMap, Vec<Option<i64>>) {
            let (mut map, mut log, mut end) =
                (OffsetMap::hiding(self.hidden.iter().copied().map(Real).collect()), vec![], 0);
            for (size, foreign) in &self.steps {
                map.saw_end(Real(end));
                for _ in 0..*foreign {
                    assert_eq!(map.append(Batch::of(&record("foreign"))), Some(Virtual(log.len() as i64)));
                    log.push(None);
                }
                log.extend((end..end + size).filter(|offset| !self.hidden.contains(offset)).map(Some));
                end += size;
            }
            map.saw_end(Real(end));
            (map, log)
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_real_record_keeps_its_order_and_comes_back(history in histories()) {
            let (map, log) = history.play();
            for (offset, real) in (0..).map(Virtual).zip(&log).filter_map(|(offset, real)| Some((offset, Real((*real)?)))) {
                prop_assert_eq!(map.up(real), offset);
                prop_assert_eq!(map.down(offset), real);
                prop_assert_eq!(map.down(map.lo(real)), real);
            }
            prop_assert_eq!(map.up(map.anchor().unwrap()), Virtual(log.len() as i64));
        }

        #[test]
        fn deleting_or_committing_up_to_an_offset_covers_exactly_the_real_records_before_it(history in histories()) {
            let (map, log) = history.play();
            for asked in 0..=log.len() {
                let reach = map.down(Virtual(asked as i64)).0;
                prop_assert!(log[..asked].iter().flatten().all(|real| *real < reach));
                prop_assert!(log[asked..].iter().flatten().all(|real| *real >= reach));
                prop_assert!(Real(reach) <= map.anchor().unwrap());
            }
        }

        #[test]
        fn sentinels_pass_through(history in histories(), sentinel in -6..0i64) {
            let (map, _) = history.play();
            prop_assert_eq!([map.up(Real(sentinel)).0, map.lo(Real(sentinel)).0, map.down(Virtual(sentinel)).0], [sentinel; 3]);
        }
    }

    #[test]
    fn an_offset_below_an_acknowledged_one_was_not_thereby_revealed() {
        let mut map = OffsetMap::default();
        map.reveal_range(Real(10), Real(12));
        assert_eq!(
            [0, 9, 10, 12, 13].map(|offset| map.was_revealed(Virtual(offset))),
            [true, false, true, true, false]
        );
    }

    #[test]
    fn deleted_foreign_records_leave_the_log() {
        let (mut map, _) = History { steps: vec![(2, 0), (1, 2)], hidden: vec![] }.play();
        assert_eq!(map.start(Real(2)), Virtual(2));
        assert_eq!(map.delete_before(Virtual(3)), Real(2));
        assert_eq!(map.start(Real(2)), Virtual(3));
    }

    #[test]
    fn nothing_is_inserted_below_an_offset_that_a_client_has_seen() {
        let mut map = OffsetMap::default();
        assert_eq!(map.anchor(), None);
        map.saw_end(Real(5));
        map.reveal(Real(7));
        assert_eq!(map.anchor(), None);
        map.saw_end(Real(9));
        assert_eq!(map.anchor(), Some(Real(9)));
    }
}
