//! Whether a test that failed under a hold had slept or had waited.
//!
//! A failure under a delay proves nothing, since every wait has a timeout. The difference is that a test that sleeps
//! goes on at its usual time, whether or not the held thing has happened.

use std::time::Duration;

use super::schedule::Schedule;
use super::stalled::Stalled;
use super::step::{Gate, Kind, Moment, Step};
use super::timeline::{Timeline, Track};
use crate::heuristics::timing::{ended_on_schedule, is_polling, looked_on_schedule};
use crate::run::{Held, NO_TEST, Resource};

#[derive(Clone, Debug)]
pub struct WaitAnalysis {
    pub behaviour: WaitBehaviour,
    pub gate: Gate,
    pub resource: Resource,
    /// The time from the start of the hold to the test's read, or to its giving up.
    pub after: Duration,
    /// The same in the rehearsal.
    pub slack: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitBehaviour {
    LookedOnce,
    /// It made no read on the wire, and failed after about as long as it usually takes to pass.
    KeptItsSchedule,
    /// It published before its subscriber was in place, or subscribed before its record had landed.
    WentAhead,
    KeptLooking,
    /// It waited for longer than it takes to pass.
    HeldOn,
}

impl WaitBehaviour {
    pub fn is_sleep(self) -> bool {
        matches!(self, Self::LookedOnce | Self::KeptItsSchedule | Self::WentAhead)
    }
}

impl Timeline {
    /// Analyses a test that failed. If tests are not told apart, it analyses the whole run.
    pub fn read(&self, test: &str) -> Option<WaitAnalysis> {
        if let Some(latest) = self.read_sleeps(test).pop() {
            return Some(latest.wait);
        }
        let track = self.tests.get(test).filter(|track| !track.moments.is_empty() || !track.stalls.is_empty());
        let track = track.or_else(|| self.tests.get(NO_TEST))?;
        let by_miss = track.stalls.iter().rev().filter_map(|stall| read_miss(track, stall));
        // A miss that the test recovered from is not why it failed, so look for a sleep first.
        by_miss.clone().find(|result| result.behaviour.is_sleep()).or_else(|| {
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
            let last_read = moments
                .iter()
                .rposition(|moment| matches!(&moment.step, Step::Look { shape, .. } if poll.looks.contains(shape)))?;
            let was_written = moments[..last_read]
                .iter()
                .any(|moment| matches!(&moment.step, Step::Passed { gate, .. } if *gate == poll.gate));
            (!was_written).then_some((&*poll.gate.test, &tables[..]))
        })
    }
}

/// Builds the result. `rule` names, for the debug log, the heuristic that decided how the test waited.
fn analysis(stall: &Stalled, behaviour: WaitBehaviour, after: Duration, rule: &str) -> WaitAnalysis {
    let test = &stall.wait.gate.test;
    let slack = stall.wait.slack;
    tracing::debug!(test, resource = %stall.resource, ?after, ?slack, rule, "under a hold, the test {behaviour:?}");
    WaitAnalysis {
        behaviour,
        gate: stall.wait.gate.clone(),
        resource: stall.resource.clone(),
        after,
        slack: stall.wait.slack,
    }
}

fn read_miss(track: &Track, stall: &Stalled) -> Option<WaitAnalysis> {
    let is_during = |moment: &Moment| moment.at >= stall.since && stall.until.is_none_or(|until| moment.at <= until);
    let at = track.moments.iter().position(|moment| is_during(moment) && stall.is_missed_by(moment))?;
    let miss = &track.moments[at];
    let slack = stall.wait.slack;
    let after = miss.at - stall.since;
    let Step::Look { shape, values, .. } = &miss.step else {
        // A consumer that starts from the earliest offset loses nothing by joining late.
        let has_recovered = matches!(stall.wait.gate.kind, Kind::GroupJoin | Kind::OffsetLookUp)
            && track.moments[at..].iter().any(|moment| matches!(moment.step, Step::Delivered { .. }));
        let behaviour = if has_recovered { WaitBehaviour::HeldOn } else { WaitBehaviour::WentAhead };
        return Some(analysis(stall, behaviour, after, "whether a record still came after the late join"));
    };
    let is_same_read = |moment: &&Moment| match &moment.step {
        Step::Look { shape: other_shape, values: other_values, .. } => other_shape == shape && other_values == values,
        _ => false,
    };
    let reads_before = track.moments[..at].iter().filter(is_same_read).count();
    let reads_after = track.moments[at + 1..].iter().filter(is_same_read).count();
    if is_polling(reads_before, reads_after) {
        return Some(analysis(stall, WaitBehaviour::KeptLooking, after, "is_polling"));
    }
    let behaviour = if looked_on_schedule(after, slack) { WaitBehaviour::LookedOnce } else { WaitBehaviour::HeldOn };
    Some(analysis(stall, behaviour, after, "looked_on_schedule"))
}

fn read_end(track: &Track, stall: &Stalled) -> Option<WaitAnalysis> {
    let after = track.ended?.saturating_duration_since(stall.since);
    // A test that reads on the wire when it passes, and did not this time, failed before it got to that read.
    let is_in_memory =
        stall.wait.looks.is_empty() && stall.wait.gate.held() == Held::Deliveries && stall.wait.gate.kind != Kind::Send;
    let is_sleep = is_in_memory && ended_on_schedule(after, stall.wait.slack);
    let behaviour = if is_sleep { WaitBehaviour::KeptItsSchedule } else { WaitBehaviour::HeldOn };
    Some(analysis(stall, behaviour, after, "ended_on_schedule"))
}
