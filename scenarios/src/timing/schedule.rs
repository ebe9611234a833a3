//! What the tests wait for, as the rehearsal's timeline shows it.
//!
//! The wire does not show whether a test awaits a write. But holding an awaited write only slows the test down, so it
//! is enough to pick the few writes that a test may be waiting for.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::sleeps;
use super::sleeps::RehearsedSleep;
use super::step::{Gate, Kind, Moment, NOTIFY, Step};
use super::timeline::{Timeline, Track};
use super::wait::Wait;
use crate::heuristics::timing::{may_be_a_sleep, may_be_a_sleep_after_delivery, may_be_a_worker};
use crate::run::{Held, NO_TEST};

/// Each hold takes time, so only the joins with the longest silence after them are held.
const MOST_JOINS_PER_TEST: usize = 3;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Schedule {
    #[serde(with = "as_list")]
    waits: HashMap<Gate, Wait>,
    /// By test.
    sleeps: HashMap<String, Vec<RehearsedSleep>>,
    /// By test, the last gate of each kind in its set-up.
    set_ups: HashMap<String, Vec<Gate>>,
}

impl Schedule {
    pub fn of(rehearsal: &Timeline) -> Self {
        let of_track = |track: &Track| {
            let writes = writes(&track.moments);
            let deliveries = deliveries(&track.moments, track.ended, &writes);
            writes
                .into_iter()
                .map(|(_, _, wait)| wait)
                .chain(deliveries)
                .chain(joins(&track.moments))
                .chain(sends(&track.moments))
                .collect::<Vec<_>>()
        };
        let sleeps = rehearsal.tests.iter().map(|(test, it)| (test.clone(), sleeps::to_hold(&it.sleeps, &it.requests)));
        Self {
            waits: rehearsal.tests.values().flat_map(of_track).map(|wait| (wait.gate.clone(), wait)).collect(),
            set_ups: rehearsal.set_ups(),
            sleeps: sleeps.filter(|(_, sleeps)| !sleeps.is_empty()).collect(),
        }
    }

    /// Adds what `other` has for the tests that `is_wanted`, in place of what this has for them.
    pub fn with(&self, other: Self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let (mut waits, mut sleeps) = (self.waits.clone(), self.sleeps.clone());
        waits.retain(|gate, _| !is_wanted(&gate.test));
        waits.extend(other.waits.into_iter().filter(|(gate, _)| is_wanted(&gate.test)));
        sleeps.retain(|test, _| !is_wanted(test));
        sleeps.extend(other.sleeps.into_iter().filter(|(test, _)| is_wanted(test)));
        Self { waits, sleeps, set_ups: self.set_ups.clone().into_iter().chain(other.set_ups).collect() }
    }

    pub fn has_waits_for(&self, held: Held) -> bool {
        self.waits.keys().any(|gate| gate.kind.held() == held) || (held == Held::Deliveries && !self.sleeps.is_empty())
    }

    /// The tests whose traffic shows something to hold. An empty name stands for what belongs to no test.
    pub fn waiting_tests(&self, held: Held) -> BTreeSet<&str> {
        self.waits.keys().filter(|gate| gate.kind.held() == held).map(|gate| &*gate.test).collect()
    }

    /// The tests with a reported sleep that has requests around it.
    pub fn sleeping_tests(&self) -> BTreeSet<&str> {
        self.sleeps.keys().map(String::as_str).collect()
    }

    /// Whether a transaction commits around one of the test's sleeps.
    pub fn sleeps_over_a_transaction(&self, test: &str) -> bool {
        self.sleeps_of(test).iter().any(|sleep| sleep.has_transaction)
    }

    pub(crate) fn sleeps_of(&self, test: &str) -> &[RehearsedSleep] {
        self.sleeps.get(test).map_or(&[], Vec::as_slice)
    }

    /// The gate of the rehearsal that `gate` stands for, as the `nth` of its kind in the whole test. A worker's write may
    /// fall in the set-up of one run and in the body of the next.
    pub(crate) fn rehearsed(&self, gate: Gate, nth: u32) -> Gate {
        let in_set_up = self.set_ups.get(&gate.test).into_iter().flatten().find(|last| last.kind == gate.kind);
        let ordinal = nth.saturating_sub(in_set_up.map_or(0, |last| last.ordinal));
        if self.waits.is_empty() || self.waits.contains_key(&gate) {
            return gate;
        }
        let moved =
            [Gate { in_body: true, ordinal, ..gate.clone() }, Gate { in_body: false, ordinal: nth, ..gate.clone() }];
        moved.into_iter().find(|moved| self.waits.contains_key(moved)).unwrap_or(gate)
    }

    pub(crate) fn wait_at(&self, gate: &Gate) -> Option<&Wait> {
        self.waits.get(gate)
    }

    pub(crate) fn polls(&self) -> impl Iterator<Item = &Wait> {
        self.waits.values().filter(|wait| wait.is_polled)
    }
}

/// For each read, the last write by another connection that it could be checking for. Each item is the time of the
/// write, the time of its first read, and the wait.
fn writes(moments: &[Moment]) -> Vec<(Instant, Instant, Wait)> {
    // How many commits back to search for the write that a read checks for.
    const REACH: usize = 64;
    let mut commits: Vec<&Moment> = vec![];
    let mut waits: Vec<(&Moment, &Moment, Wait)> = vec![];
    let mut repeats = HashMap::new();
    for moment in moments {
        let Step::Look { shape, tables, values } = &moment.step else {
            if matches!(&moment.step, Step::Passed { gate: Gate { kind: Kind::Commit(_), .. }, .. }) {
                commits.push(moment);
            }
            continue;
        };
        *repeats.entry((shape, values)).or_insert(0) += 1;
        let candidates = commits.iter().rev().take(REACH).filter_map(|commit| match &commit.step {
            Step::Passed { gate: gate @ Gate { kind: Kind::Commit(written), .. }, values: own }
                if written.iter().any(|table| tables.contains(table)) =>
            {
                Some((*commit, gate, !own.is_disjoint(values)))
            }
            _ => None,
        });
        let Some((commit, gate, is_keyed)) =
            candidates.clone().find(|(_, _, is_keyed)| *is_keyed).or(candidates.clone().next())
        else {
            continue;
        };
        let wait = Wait { looks: vec![*shape], is_keyed, ..Wait::new(gate, moment.at - commit.at) };
        match waits.iter_mut().rev().take(REACH).find(|(_, _, known)| known.gate == *gate) {
            _ if commit.connection == moment.connection => {}
            Some(known) if is_keyed && !known.2.is_keyed => *known = (commit, moment, wait),
            Some(_) => {}
            None => waits.push((commit, moment, wait)),
        }
    }
    // A test that waits on an in-process signal leaves no pause after the write. Of such writes only the last is held,
    // and only if its connection acts like a worker.
    let is_worker = |connection| {
        let own = || moments.iter().filter(|moment| moment.connection == connection);
        may_be_a_worker(own().count()) && !own().any(|moment| matches!(moment.step, Step::Look { .. }))
    };
    let last = waits.len().saturating_sub(1);
    let worth_holding = waits.into_iter().enumerate().filter(|(at, (commit, _, wait))| {
        let is_held = may_be_a_sleep(wait.slack) || (*at == last && is_worker(commit.connection));
        let rule = "may_be_a_sleep, or may_be_a_worker for the last write";
        tracing::debug!(test = wait.gate.test, is_held, rule, "whether to hold a write that the test reads back");
        is_held
    });
    worth_holding
        .map(|(_, (commit, read, wait))| {
            let is_polled = match &read.step {
                Step::Look { shape, values, .. } => repeats.get(&(shape, values)).is_some_and(|count| *count > 1),
                _ => false,
            };
            (commit.at, read.at, Wait { is_polled, ..wait })
        })
        .collect()
}

/// A record or notification is held if the test goes quiet after it, or if it is the test's last.
fn deliveries(moments: &[Moment], ended: Option<Instant>, writes: &[(Instant, Instant, Wait)]) -> Vec<Wait> {
    let is_traffic = |moment: &&Moment| {
        matches!(
            &moment.step,
            Step::Produced { .. }
                | Step::Delivered { .. }
                | Step::Passed { gate: Gate { kind: Kind::Notification, .. }, .. }
        )
    };
    let traffic: Vec<_> = moments.iter().filter(is_traffic).collect();
    // By topic, the first gate of the burst under way. Holding that one holds those behind it.
    let mut bursts = HashMap::new();
    let mut waits = vec![];
    for (at, moment) in traffic.iter().enumerate() {
        let topic = match &moment.step {
            Step::Produced { gate, topic } => {
                bursts.entry(&**topic).or_insert(gate);
                continue;
            }
            Step::Passed { gate, .. } => {
                bursts.entry(NOTIFY).or_insert(gate);
                NOTIFY
            }
            Step::Delivered { topic } => topic,
            _ => continue,
        };
        let next = traffic.get(at + 1).map(|next| next.at);
        let until = next.or(ended).unwrap_or(moment.at).max(moment.at);
        if (next.is_none() || may_be_a_sleep_after_delivery(until - moment.at))
            && let Some(gate) = bursts.remove(topic)
        {
            // If the delivery leads to a write, the reads that check for that write also check for the delivery.
            waits.push(match writes.iter().find(|(written, ..)| (moment.at..until).contains(written)) {
                Some((_, read_at, write)) => {
                    Wait { looks: write.looks.clone(), ..Wait::new(gate, *read_at - moment.at) }
                }
                None => {
                    Wait { is_last_record: next.is_none() && topic != NOTIFY, ..Wait::new(gate, until - moment.at) }
                }
            });
        }
    }
    waits
}

/// The last produce before a consumer looked up the end of the log. If the test did not flush it, it may land after.
fn sends(moments: &[Moment]) -> Option<Wait> {
    let is_send = |moment: &&Moment| matches!(&moment.step, Step::Passed { gate, .. } if gate.kind == Kind::Send);
    let first_send = moments.iter().position(|moment| is_send(&moment))?;
    let read_at = first_send + moments[first_send..].iter().position(|moment| matches!(moment.step, Step::EndRead))?;
    let sent = moments[..read_at].iter().rfind(is_send)?;
    let Step::Passed { gate, .. } = &sent.step else { return None };
    Some(Wait::new(gate, moments[read_at].at - sent.at))
}

/// The joins after which the test publishes something.
fn joins(moments: &[Moment]) -> Vec<Wait> {
    let kinds = || {
        moments
            .iter()
            .filter_map(|moment| if let Step::Passed { gate, .. } = &moment.step { Some(&gate.kind) } else { None })
    };
    let is_notified_by_name =
        kinds().any(|kind| matches!(kind, Kind::Commit(tables) if tables.iter().any(|table| table == NOTIFY)));
    let is_notified = kinds().any(|kind| *kind == Kind::Notification);
    let wait = |(at, moment): (usize, &Moment)| {
        let Step::Passed { gate, .. } = &moment.step else { return None };
        let wait = Wait { is_notified_by_name, ..Wait::new(gate, Duration::ZERO) };
        let is_join = gate.kind.held() == Held::Joins && (gate.kind != Kind::Listen || is_notified);
        if !is_join {
            return None;
        }
        let published = moments[at..].iter().find(|later| wait.is_overtaken_by(&later.step))?;
        Some(Wait { slack: published.at - moment.at, ..wait })
    };
    let mut waits: Vec<_> = moments.iter().enumerate().filter_map(wait).collect();
    waits.sort_by_key(|wait| std::cmp::Reverse(wait.slack));
    if waits.first().is_some_and(|wait| wait.gate.test != NO_TEST) {
        waits.truncate(MOST_JOINS_PER_TEST);
    }
    waits
}

/// Serializes the map as a list, since JSON has only strings for keys.
mod as_list {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(waits: &HashMap<Gate, Wait>, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(waits.values())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HashMap<Gate, Wait>, D::Error> {
        Ok(Vec::<Wait>::deserialize(deserializer)?.into_iter().map(|wait| (wait.gate.clone(), wait)).collect())
    }
}
