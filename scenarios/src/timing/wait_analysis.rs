//! Whether a test that failed under a stall had slept or had waited.
//!
//! That a delay breaks a test proves nothing, since every wait has a budget. What tells is that a
//! sleeper goes on when it always does, whether or not the thing has happened.

use std::time::Duration;

use crate::pass::schedule::Schedule;
use crate::pass::stalled::Stalled;
use crate::pass::timeline::{Gate, Kind, Moment, Step, Timeline, Track};
use crate::pass::{Held, Resource};

/// A test with less slack than this was not sleeping in the rehearsal.
const SHORTEST_SLEEP: Duration = Duration::from_millis(15);

#[derive(Clone, Debug)]
pub struct WaitAnalysis {
    pub conduct: WaitBehaviour,
    pub gate: Gate,
    pub resource: Resource,
    /// From the start of the stall to the test's look, or to its giving up.
    pub after: Duration,
    /// The same in the rehearsal.
    pub slack: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitBehaviour {
    LookedOnce,
    /// It showed no read on the wire, and failed as soon as it usually passes.
    KeptItsSchedule,
    /// It published before its subscriber was in place.
    WentAhead,
    KeptLooking,
    /// It held on for longer than it takes to pass.
    HeldOn,
}

impl WaitBehaviour {
    pub fn is_sleep(self) -> bool {
        matches!(self, Self::LookedOnce | Self::KeptItsSchedule | Self::WentAhead)
    }
}

impl Timeline {
    /// For a test that failed. Where tests are not told apart, it is the whole run that is read.
    pub fn read(&self, test: &str) -> Option<WaitAnalysis> {
        let track = self.tests.get(test).or_else(|| self.tests.get(""))?;
        let by_miss = track.stalls.iter().rev().filter_map(|stall| read_miss(track, stall));
        // A miss that the test went on to make good is not why it failed.
        by_miss.clone().find(|reading| reading.conduct.is_sleep()).or_else(|| {
            let last = track.stalls.last()?;
            read_miss(track, last).or_else(|| read_end(track, last))
        })
    }

    /// The tests with a poll that ended before the write that it waited for in the rehearsal, each
    /// with the tables of that write.
    pub fn polls_cut_short<'a>(&'a self, schedule: &'a Schedule) -> impl Iterator<Item = (&'a str, &'a [String])> {
        schedule.polls().filter_map(|poll| {
            let (moments, Kind::Commit(tables)) = (&self.tests.get(&poll.gate.test)?.moments, &poll.gate.kind) else {
                return None;
            };
            let last_look = moments
                .iter()
                .rposition(|moment| matches!(&moment.step, Step::Look { shape, .. } if poll.looks.contains(shape)))?;
            let was_written = moments[..last_look]
                .iter()
                .any(|moment| matches!(&moment.step, Step::Passed { gate, .. } if *gate == poll.gate));
            (!was_written).then_some((&*poll.gate.test, &tables[..]))
        })
    }
}

fn reading(stall: &Stalled, conduct: WaitBehaviour, after: Duration) -> WaitAnalysis {
    WaitAnalysis {
        conduct,
        gate: stall.wait.gate.clone(),
        resource: stall.resource.clone(),
        after,
        slack: stall.wait.slack,
    }
}

fn read_miss(track: &Track, stall: &Stalled) -> Option<WaitAnalysis> {
    let is_during = |moment: &Moment| moment.at >= stall.since && stall.until.is_none_or(|until| moment.at <= until);
    let at = track.moments.iter().position(|moment| is_during(moment) && stall.is_missed_by(moment))?;
    let (miss, slack) = (&track.moments[at], stall.wait.slack);
    let after = miss.at - stall.since;
    let Step::Look { shape, values, .. } = &miss.step else {
        // A consumer that starts from the earliest offset loses nothing by joining late.
        let was_made_good = stall.wait.gate.kind != Kind::Listen
            && track.moments[at..].iter().any(|moment| matches!(moment.step, Step::Delivered { .. }));
        return Some(reading(
            stall,
            if was_made_good { WaitBehaviour::HeldOn } else { WaitBehaviour::WentAhead },
            after,
        ));
    };
    let is_same = |moment: &&Moment| matches!(&moment.step, Step::Look { shape: other, values: others, .. } if other == shape && others == values);
    // One earlier look may be a check that the thing is not there yet.
    let (before, again) =
        (track.moments[..at].iter().filter(is_same).count(), track.moments[at + 1..].iter().filter(is_same).count());
    let conduct = if before > 1 || again > 0 {
        WaitBehaviour::KeptLooking
    } else if after <= slack + slack / 4 + Duration::from_millis(100) {
        WaitBehaviour::LookedOnce
    } else {
        WaitBehaviour::HeldOn
    };
    Some(reading(stall, conduct, after))
}

fn read_end(track: &Track, stall: &Stalled) -> Option<WaitAnalysis> {
    let (after, slack) = (track.ended?.saturating_duration_since(stall.since), stall.wait.slack);
    let is_on_schedule = slack >= SHORTEST_SLEEP && after.abs_diff(slack) <= slack / 8 + Duration::from_millis(60);
    // A test that reads on the wire when it passes, and now did not, never got that far.
    let is_in_memory = stall.wait.looks.is_empty() && stall.wait.gate.held() == Held::Deliveries;
    Some(reading(
        stall,
        if is_on_schedule && is_in_memory { WaitBehaviour::KeptItsSchedule } else { WaitBehaviour::HeldOn },
        after,
    ))
}
