//! The sleeps that a runner's hook reports, and which of them a later run holds requests for.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::event::Moment;
use crate::heuristics::sleeps::{MOST_SLEEPS_PER_TEST, REQUESTS_BEFORE_A_SLEEP, may_stand_for_a_wait};
use crate::run::{SleepEvent, SleepSite};

/// A sleep of the test's own that ran to its end.
#[derive(Clone, Debug)]
pub(crate) struct Sleep {
    pub site: SleepSite,
    /// Counts from 1 among those with the same stack.
    pub nth: u32,
    pub start: Instant,
    pub end: Instant,
}

/// An event, as the holds around a sleep see it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub shape: u64,
    pub is_read: bool,
    /// Tells reads of one shape apart.
    pub values: u64,
}

/// A sleep of the rehearsal during which later runs hold requests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RehearsedSleep {
    pub site: SleepSite,
    pub nth: u32,
    /// The shapes of the requests just before it and during it. Each has the test's count of that shape at the first.
    pub shapes: BTreeMap<u64, u32>,
}

/// Pairs each start with its end, in the order of the starts.
pub(crate) fn completed(events: &[SleepEvent]) -> Vec<Sleep> {
    let ends = events.iter().filter(|event| event.site.is_none() && event.is_own);
    let ends: HashMap<_, _> = ends.map(|event| (event.id, event.at)).collect();
    let mut counts: HashMap<&str, u32> = HashMap::new();
    let mut sleeps = vec![];
    for (event, site) in events.iter().filter_map(|event| Some((event, event.site.as_ref()?))) {
        let nth = counts.entry(&site.stack).or_default();
        *nth += 1;
        sleeps.extend(ends.get(&event.id).map(|&end| Sleep { site: site.clone(), nth: *nth, start: event.at, end }));
    }
    sleeps
}

/// The sleeps of one test to hold requests for. Of a loop that is its last turn, so that a poll is hardly slowed.
pub(crate) fn to_hold(sleeps: &[Sleep], moments: &[Moment]) -> Vec<RehearsedSleep> {
    let is_held = |it: &&Moment| !sleeps.is_empty() && it.event.kind.is_held_around_sleeps();
    let requests = Vec::from_iter(moments.iter().filter(is_held).map(|it| (it.at, it.event.shape)));
    let last_turns: HashMap<_, _> = sleeps.iter().map(|sleep| (&sleep.site.stack, sleep.nth)).collect();
    let is_wanted =
        |it: &&Sleep| last_turns[&it.site.stack] == it.nth && may_stand_for_a_wait(it.site.length(), it.nth);
    let wanted: Vec<_> = sleeps.iter().filter(is_wanted).collect();
    let mut counts = HashMap::new();
    let count = |(_, shape): &(Instant, u64)| *counts.entry(*shape).and_modify(|n| *n += 1).or_insert(1);
    let ordinals: Vec<u32> = requests.iter().map(count).collect();

    let mut earliest = 0;
    let mut rehearsed = vec![];
    for sleep in &wanted[wanted.len().saturating_sub(MOST_SLEEPS_PER_TEST)..] {
        let [start, end] = [sleep.start, sleep.end].map(|time| requests.partition_point(|(at, _)| *at < time));
        let first = start.saturating_sub(REQUESTS_BEFORE_A_SLEEP).max(earliest.min(start));
        let near = first..end.min(start + REQUESTS_BEFORE_A_SLEEP);
        rehearsed.push(RehearsedSleep {
            site: sleep.site.clone(),
            nth: sleep.nth,
            shapes: near.rev().map(|at| (requests[at].1, ordinals[at])).collect(),
        });
        earliest = end;
    }
    if rehearsed.iter().all(|sleep| sleep.shapes.is_empty()) { vec![] } else { rehearsed }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::timing::event::{Kind, Position};

    #[test]
    fn only_the_end_of_a_bulk_set_up_and_the_last_turn_of_a_loop_are_held() {
        let start = Instant::now();
        let at = |ms: u64| start + Duration::from_millis(ms);
        let position = Position { kind: Kind::Read, shape: 0, in_body: true, ordinal: 1, nth: 1 };
        let moment = |ms| Moment {
            event: Default::default(),
            position,
            connection: 1,
            at: at(ms),
            answered: None,
            changed_nothing: false,
            threads: 0,
        };
        let moments = Vec::from_iter((0..100).map(moment));
        let site = SleepSite { stack: "a.py:1".into(), wrappers: 0, ms: 100.0 };
        let turn = |nth, ms| Sleep { site: site.clone(), nth, start: at(ms), end: at(ms + 100) };
        let held = to_hold(&[turn(1, 200), turn(2, 300)], &moments);
        assert_eq!(held.iter().map(|it| (it.nth, it.shapes[&0])).collect::<Vec<_>>(), [(2, 93)]);
        assert!(to_hold(&[turn(1, 200)], &[]).is_empty());
    }
}
