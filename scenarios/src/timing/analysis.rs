//! How a test behaved that failed while something was late.
//!
//! A failure under a delay proves nothing, since every wait has a timeout. So this is a first reading of one run, which
//! the judge's controls then bear out or overturn.

use std::time::Duration;

use super::event::{Gate, Kind, Point};
use super::records::{Delayed, Lagged, Places};
use super::schedule::Schedule;
use super::timeline::{Timeline, Track};
use crate::heuristics::timing::{LONGEST_LAG, RETRY_IF_BUSY, ended_on_schedule, is_polling};
use crate::postgres::without_values;
use crate::run::{NO_TEST, Resource, ResourceKind, SleepSite};

#[derive(Clone, Debug)]
pub struct WaitAnalysis {
    pub behaviour: WaitBehaviour,
    pub gate: Gate,
    pub resource: Resource,
    /// The time from the start of the hold to the overtaker, or to the test's giving up.
    pub after: Duration,
    /// The same in the rehearsal.
    pub slack: Duration,
    /// How long the hold lasted.
    pub held: Duration,
    /// The words for what was late, and for what overtook it. They have no values.
    pub late: String,
    pub overtaker: Option<String>,
    /// The overtaker was a write, or the test's teardown was.
    pub is_no_look: bool,
    /// How long before the late event came one that leads up to it, if one does.
    pub lead: Option<Duration>,
    /// The longest reported sleep that ended meanwhile.
    pub sleep: Option<SleepSite>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitBehaviour {
    /// It sent the overtaker, without waiting for what was late.
    WentAhead,
    /// Nothing on the wire overtook, and it failed after about as long as it takes to pass.
    KeptItsSchedule,
    KeptLooking,
    /// It waited for longer than it takes to pass.
    HeldOn,
}

impl WaitBehaviour {
    pub fn is_sleep(self) -> bool {
        matches!(self, Self::WentAhead | Self::KeptItsSchedule)
    }
}

impl WaitAnalysis {
    pub(super) fn new(behaviour: WaitBehaviour, gate: Gate, resource: Resource, [after, slack]: [Duration; 2]) -> Self {
        let (late, held) = (String::new(), after);
        Self {
            behaviour,
            gate,
            resource,
            after,
            slack,
            held,
            late,
            overtaker: None,
            is_no_look: false,
            lead: None,
            sleep: None,
        }
    }
}

impl Timeline {
    /// For a test that failed, each thing that was late, the likeliest cause first. If tests are not told apart, those of
    /// the whole run.
    pub fn read(&self, test: &str) -> Vec<WaitAnalysis> {
        if let Some(latest) = self.read_sleeps(test).pop() {
            return vec![latest.wait];
        }
        let has_holds = |(_, track): &(&String, &Track)| !track.delays.is_empty() || track.lagged.is_some();
        let own = self.tests.get_key_value(test).filter(|it| has_holds(it) || !it.1.moments.is_empty());
        let Some((test, track)) = own.or_else(|| self.tests.get_key_value(NO_TEST)) else { return vec![] };
        let lagged = track.lagged.iter().map(|it| read_lag(test, track, it));
        let mut all = Vec::from_iter(track.delays.iter().rev().filter_map(|it| read(test, track, it)).chain(lagged));
        // A poll that went on to its result is not why the test failed.
        all.sort_by_key(|it| !it.behaviour.is_sleep());
        all.dedup_by(|next, first| next.gate == first.gate);
        all
    }

    /// For a run that held only `gate`: the time from its event to the test's result.
    pub fn after(&self, gate: &Gate) -> Option<Duration> {
        let track = self.tests.get(&gate.test)?;
        Some(track.ended? - track.delays.last()?.since)
    }

    /// For a run that held only `gate`, and kept the order.
    pub fn places(&self, gate: &Gate) -> Places {
        self.tests.get(&gate.test).map(|track| track.places.clone()).unwrap_or_default()
    }

    /// The tests with a poll that ended before the write that it waited for in the rehearsal, each with the tables of
    /// that write.
    pub fn polls_cut_short<'a>(&'a self, schedule: &'a Schedule) -> impl Iterator<Item = (&'a str, &'a [String])> {
        self.tests.iter().flat_map(|(test, Track { moments, .. })| {
            schedule.candidates_of(test).iter().filter(|it| it.position.kind == Kind::Write).filter_map(move |write| {
                let poll = write.overtaker.filter(|it| it.repeats > 0)?;
                let last_read = moments.iter().rfind(|it| it.event.shape == poll.shape)?;
                let was_written =
                    moments.iter().any(|it| it.position.matches(&write.position) && it.at < last_read.end());
                (!was_written).then_some((&**test, &write.names[..]))
            })
        })
    }
}

impl Track {
    fn longest_sleep_ending(&self, times: std::ops::RangeInclusive<std::time::Instant>) -> Option<SleepSite> {
        let sleeps = self.sleeps.iter().filter(|it| times.contains(&it.end));
        sleeps.max_by_key(|it| it.site.length()).map(|it| it.site.clone())
    }
}

fn read(test: &str, track: &Track, delayed: &Delayed) -> Option<WaitAnalysis> {
    let (Delayed { candidate, overtakers, since, .. }, ended) = (delayed, track.ended?);
    let first = overtakers.first().map(|at| &track.moments[*at]);
    let (went_on, until) = (first.map_or(ended, |it| it.at), delayed.until.unwrap_or(ended));
    let (after, is_join) = (went_on - *since, candidate.position.kind == Kind::Join);
    let behaviour = match first.zip(candidate.overtaker) {
        // A consumer that starts from the earliest offset loses nothing by joining late.
        Some(_) if is_join && track.moments.iter().any(|it| it.event.kind == Kind::Delivery && it.at > until) => {
            WaitBehaviour::HeldOn
        }
        Some((_, it)) if !it.writes && is_polling(it.repeats, overtakers.len() - 1) => WaitBehaviour::KeptLooking,
        Some(_) => WaitBehaviour::WentAhead,
        None if !is_join && ended <= until && ended_on_schedule(after, candidate.slack) => {
            WaitBehaviour::KeptItsSchedule
        }
        None => WaitBehaviour::HeldOn,
    };
    tracing::debug!(test, resource = %delayed.resource, ?after, slack = ?candidate.slack, "under a delay, the test {behaviour:?}");
    let gate = Gate { test: test.into(), kind: Point::Event(candidate.position) };
    let overtaken_by = delayed.overtaken_by.as_ref();
    // A group's name says less than the topic on which it missed a record.
    let missed = overtaken_by.map(|(resource, _)| resource).filter(|it| is_join && it.is_topic());
    Some(WaitAnalysis {
        held: until - *since,
        late: told(&delayed.resource, &delayed.text),
        overtaker: overtaken_by.map(|(resource, text)| told(resource, text)),
        is_no_look: *since >= ended || (!is_join && candidate.overtaker.is_some_and(|it| it.writes)),
        lead: candidate.earlier.map(|(_, lead)| lead),
        sleep: track.longest_sleep_ending(*since..=went_on),
        ..WaitAnalysis::new(behaviour, gate, missed.unwrap_or(&delayed.resource).clone(), [after, candidate.slack])
    })
}

/// Only SQL has values in it. A topic's name may look like one.
fn told(resource: &Resource, text: &str) -> String {
    if resource.is_topic() || resource.is(ResourceKind::Group) { text.into() } else { without_values(text) }
}

fn read_lag(test: &str, track: &Track, lagged: &Lagged) -> WaitAnalysis {
    let (gate, ended) = (Gate { test: test.into(), kind: Point::Lag }, track.ended.unwrap_or(lagged.first_look));
    let behaviour = if lagged.answers > 1 { WaitBehaviour::KeptLooking } else { WaitBehaviour::WentAhead };
    WaitAnalysis {
        held: (ended - lagged.first_look).min(LONGEST_LAG.max(lagged.last_look - lagged.first_look + RETRY_IF_BUSY)),
        late: lagged.text.clone(),
        sleep: track.longest_sleep_ending(lagged.since..=lagged.first_look),
        ..WaitAnalysis::new(behaviour, gate, lagged.resource.clone(), [lagged.first_look - lagged.since; 2])
    }
}
