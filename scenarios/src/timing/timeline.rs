//! What each test did on the wire, and when.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::event::{Event, Moment, Position};
use super::records::{Delayed, Lagged, Places};
use super::sleep_holds::SleepHolds;
use super::sleeps;
use super::sleeps::Sleep;
use crate::run::maps::entry;
use crate::run::{NO_TEST, SleepEvent};

/// A test with more events is not waiting for any one of them. A command that counts as one test has only the overall
/// limit.
const MOST_MOMENTS_PER_TEST: usize = 20_000;
const MOST_MOMENTS: usize = 200_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub(crate) tests: BTreeMap<String, Track>,
    moments: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Track {
    pub moments: Vec<Moment>,
    pub delays: Vec<Delayed>,
    pub places: Places,
    /// The latest thing that a broker was made to lag over.
    pub lagged: Option<Lagged>,
    /// When it came to its result. Its teardown follows.
    #[serde(with = "crate::run::epoch::optional")]
    pub ended: Option<Instant>,
    /// By connection, how many moments there were when it closed.
    pub closed: HashMap<u64, usize>,
    /// By shape, how many events there were in the set-up and in the body.
    #[serde(skip)]
    counts: HashMap<u64, [u32; 2]>,
    #[serde(skip)]
    pub sleeps: Vec<Sleep>,
    #[serde(skip)]
    pub sleep_holds: Option<SleepHolds>,
}

impl Timeline {
    /// Returns the moment's index in its track, or `None` if there is no room. It is counted unless `position` is given.
    pub(crate) fn add(
        &mut self,
        (test, in_body): (&str, bool),
        connection: u64,
        event: Event,
        position: Option<Position>,
        at: Instant,
    ) -> Option<usize> {
        let track = entry(&mut self.tests, test);
        if self.moments >= MOST_MOMENTS || (test != NO_TEST && track.moments.len() >= MOST_MOMENTS_PER_TEST) {
            return None;
        }
        let position = position.unwrap_or_else(|| {
            let counts = track.counts.entry(event.shape).or_default();
            counts[usize::from(in_body)] += 1;
            let (ordinal, nth) = (counts[usize::from(in_body)], counts[0] + counts[1]);
            Position { kind: event.kind, shape: event.shape, in_body, ordinal, nth }
        });
        self.moments += 1;
        track.moments.push(Moment {
            event,
            position,
            connection,
            at,
            answered: None,
            changed_nothing: false,
            threads: 0,
        });
        Some(track.moments.len() - 1)
    }

    pub(crate) fn track(&mut self, test: &str) -> &mut Track {
        entry(&mut self.tests, test)
    }

    /// Adds what a test's hook reported, up to the test's result.
    pub fn add_sleeps(&mut self, test: &str, events: &[SleepEvent]) {
        let track = self.track(test);
        track.sleeps = sleeps::completed(events);
        if let Some(holds) = &mut track.sleep_holds {
            events.iter().skip(holds.events_read).for_each(|event| holds.note(event));
        }
    }

    /// Notes when each test ended.
    pub fn close(&mut self, ended: impl Fn(&str) -> Instant) {
        self.tests.iter_mut().for_each(|(test, track)| track.ended = Some(ended(test)));
    }
}
