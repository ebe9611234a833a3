//! Decides which of one test's requests are held around its sleeps, and until when. It reads no clock.
//!
//! ```text
//! before a sleep           during it      after it
//! held tentatively   ──▶   held firmly ──▶ released once the test waits or ends
//! ```
//!
//! The wire does not show whether the test awaits a request. So before a sleep, one that leaves the test idle is
//! released. What is still held when the sleep starts was sent by something else.
//!
//! Delaying one event does not replace this. The search passes over a worker that polls, since that looks like a heartbeat
//! and the poll that finds the job differs from run to run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::event::SleepPlan;
use super::sleeps::{RehearsedSleep, Request};
use crate::heuristics::sleeps::*;
use crate::run::tracker::Activity;
use crate::run::{Resource, ResourceKind, SleepEvent, SleepSite};

/// A busy machine can keep the proxy itself from running, and that time shows nothing about the test.
const LONGEST_TICK: Duration = Duration::from_millis(10);

/// What happened from the start of one sleep.
#[derive(Clone, Debug)]
pub(crate) struct Episode {
    pub site: SleepSite,
    /// When the first request was held firmly, and what it was for.
    pub first_held: Option<(Instant, Resource)>,
    /// The end of the last sleep that its holds lasted through, and the length of all those sleeps.
    pub woke: Option<Instant>,
    pub slept: Duration,
    pub released: Option<Instant>,
}

#[derive(Debug)]
struct Hold {
    ticket: u64,
    request: Request,
    resource: Resource,
    since: Instant,
    is_firm: bool,
    until: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct SleepHolds {
    pub plan: SleepPlan,
    sleeps: Vec<RehearsedSleep>,
    /// Set to try one sleep alone. Holds then start at that one only.
    only: Option<usize>,
    /// If given, holds last this long whatever the test does.
    delay: Option<Duration>,
    pub events_read: usize,
    turns: HashMap<Arc<str>, u32>,
    requests: HashMap<u64, u32>,
    /// The position of the sleep that is expected next.
    next: usize,
    /// By id, the sleeps under way that requests are held for, and when each is due to end.
    asleep: HashMap<u64, Instant>,
    /// The ids of all such sleeps so far.
    followed: HashSet<u64>,
    holds: Vec<Hold>,
    tickets: u64,
    /// By shape, how often a tentative hold has been released since the last sleep.
    awaited: HashMap<u64, u32>,
    /// It had to choose among several tentative holds.
    pub has_guessed: bool,
    /// The requests that the server is working on, and since when.
    in_flight: HashMap<u64, Instant>,
    /// Since the last release, or the end of the last sleep.
    idle: Duration,
    cpu_at_waking: Option<Duration>,
    reads_since_waking: HashMap<(u64, u64), u32>,
    pub last_tick: Option<Instant>,
    pub episodes: Vec<Episode>,
}

impl SleepHolds {
    pub fn new(sleeps: &[RehearsedSleep], plan: SleepPlan, only: Option<usize>, delay: Option<Duration>) -> Self {
        Self { plan, sleeps: sleeps.into(), only, delay, ..Self::default() }
    }

    pub fn note(&mut self, event: &SleepEvent) {
        self.events_read += 1;
        let Some(site) = &event.site else { return self.ended(event) };
        let nth = *self.turns.entry(site.stack.clone()).and_modify(|nth| *nth += 1).or_insert(1);
        let rehearsed = self.sleeps.iter().position(|sleep| sleep.site.stack == site.stack);
        match rehearsed.filter(|at| self.sleeps[*at].nth == nth) {
            Some(position) => self.began(position, event),
            None if event.is_own || rehearsed.is_some() => self.test_waits(event.at),
            None => {}
        }
    }

    fn began(&mut self, position: usize, event: &SleepEvent) {
        self.next = position + 1;
        self.awaited.clear();
        if self.only.is_some_and(|only| only != position) && self.open_episodes().next().is_none() {
            return;
        }
        let RehearsedSleep { site, .. } = self.sleeps[position].clone();
        let length = site.length();
        self.episodes.push(Episode { site, first_held: None, woke: None, slept: Duration::ZERO, released: None });
        self.asleep.insert(event.id, event.at.checked_add(length).unwrap_or(event.at));
        self.followed.insert(event.id);
        self.holds.iter_mut().for_each(|hold| hold.is_firm = true);
        let first = self.holds.iter().min_by_key(|hold| hold.request.is_read);
        let first = first.map(|hold| (event.at, hold.resource.clone()));
        for episode in self.open_episodes() {
            episode.woke = None;
            episode.slept += length;
            episode.first_held = episode.first_held.take().or(first.clone());
        }
    }

    fn ended(&mut self, event: &SleepEvent) {
        if self.asleep.remove(&event.id).is_none() {
            if event.is_own && !self.followed.contains(&event.id) {
                self.test_waits(event.at);
            }
        } else if self.asleep.is_empty() {
            (self.idle, self.cpu_at_waking) = (Duration::ZERO, None);
            self.reads_since_waking.clear();
            self.open_episodes().for_each(|episode| episode.woke = Some(event.at));
            if self.holds.is_empty() {
                self.release_firm(event.at);
            }
        }
    }

    fn open_episodes(&mut self) -> impl Iterator<Item = &mut Episode> {
        self.episodes.iter_mut().filter(|episode| episode.released.is_none())
    }

    fn test_waits(&mut self, now: Instant) {
        if self.asleep.is_empty() {
            self.holds.retain(|hold| hold.is_firm);
            if self.delay.is_none() {
                self.release_firm(now + if self.plan.releases_late { LATE_RELEASE } else { Duration::ZERO });
            }
        }
    }

    fn release_firm(&mut self, at: Instant) {
        self.holds.iter_mut().filter(|hold| hold.is_firm).for_each(|hold| hold.until = hold.until.or(Some(at)));
        self.open_episodes().for_each(|episode| episode.released = Some(at));
        self.asleep.clear();
    }

    /// Returns a ticket if the request is to be held.
    pub fn request(&mut self, request: Request, resource: &Resource, now: Instant) -> Option<u64> {
        let nth = *self.requests.entry(request.shape).and_modify(|nth| *nth += 1).or_insert(1);
        if request.is_read && !self.holds.is_empty() {
            *self.reads_since_waking.entry((request.shape, request.values)).or_default() += 1;
        }
        let is_firm = !self.asleep.is_empty();
        if !(is_firm || self.is_near_a_sleep(request, nth)) {
            return None;
        }
        for episode in self.open_episodes().filter(|_| is_firm) {
            let (_, blamed) = episode.first_held.get_or_insert((now, resource.clone()));
            // A request that names no table says least about what the test waits for.
            if blamed.is(ResourceKind::Database) {
                blamed.clone_from(resource);
            }
        }
        if self.holds.is_empty() {
            (self.idle, self.last_tick) = (Duration::ZERO, Some(now));
        }
        self.tickets += 1;
        let resource = resource.clone();
        self.holds.push(Hold { ticket: self.tickets, request, resource, since: now, is_firm, until: None });
        Some(self.tickets)
    }

    fn is_near_a_sleep(&self, request: Request, nth: u32) -> bool {
        let is_next = self.only.is_none_or(|only| only == self.next) || self.holds.iter().any(|hold| hold.is_firm);
        let first = self.sleeps.get(self.next).and_then(|sleep| sleep.shapes.get(&request.shape));
        is_next
            && first.is_some_and(|first| nth >= *first)
            && self.awaited.values().sum::<u32>() < MOST_AWAITED_PER_SLEEP
    }

    /// The server has begun or finished work for a connection.
    pub fn set_in_flight(&mut self, connection: u64, since: Option<Instant>) {
        match since {
            Some(since) => self.in_flight.insert(connection, since),
            None => self.in_flight.remove(&connection),
        };
    }

    /// Lets time pass. `activity` is that of the test's process.
    pub fn tick(&mut self, now: Instant, activity: Activity) {
        let elapsed = self.last_tick.replace(now).map_or(Duration::ZERO, |last| now - last).min(LONGEST_TICK);
        let first_held = self.open_episodes().find_map(|episode| episode.first_held.as_ref().map(|(at, _)| *at));
        if self.delay.zip(first_held).is_some_and(|(delay, since)| now >= since + delay) {
            self.release_firm(now);
        }
        if let Some(due) = self.asleep.values().max() {
            // A timer that was cancelled reports no end.
            if now.saturating_duration_since(*due) > LONGEST_AFTER_WAKING {
                self.release_firm(now);
            }
            return;
        }
        if !activity.is_running && self.in_flight.values().all(|since| now - *since > LONGEST_REQUEST) {
            self.idle += elapsed;
        }
        let oldest_tentative = self.holds.iter().find(|hold| !hold.is_firm).map(|hold| hold.since);
        if oldest_tentative.is_some_and(|since| self.idle >= IDLE_IF_AWAITING || now - since > LONGEST_AFTER_WAKING) {
            self.release_awaited();
        }
        let Some(woke) = self.open_episodes().find_map(|episode| episode.woke) else { return };
        let cpu = activity.cpu.saturating_sub(*self.cpu_at_waking.get_or_insert(activity.cpu));
        let same_reads = self.reads_since_waking.values().max().copied().unwrap_or(0);
        if is_waiting(self.idle, cpu, same_reads) || now.saturating_duration_since(woke) > LONGEST_AFTER_WAKING {
            tracing::debug!(idle = ?self.idle, ?cpu, same_reads, rule = "is_waiting", "the test waits, so its holds end");
            self.test_waits(now);
        }
    }

    /// Releases the tentative hold that the test most likely awaits. A read does least harm if that guess is wrong. A
    /// shape that keeps coming back is a poller's.
    fn release_awaited(&mut self) {
        let tentative = || self.holds.iter().enumerate().filter(|(_, hold)| !hold.is_firm);
        let rank = |(at, hold): &(usize, &Hold)| {
            let age = if self.plan.oldest_first { *at } else { self.holds.len() - at };
            let is_spared = !hold.request.is_read && !self.plan.oldest_first;
            (self.awaited.get(&hold.request.shape).copied(), is_spared, age)
        };
        let Some((at, _)) = tentative().min_by_key(rank) else { return };
        self.has_guessed |= tentative().count() > 1;
        *self.awaited.entry(self.holds.remove(at).request.shape).or_default() += 1;
        self.idle = Duration::ZERO;
    }

    pub fn is_held(&self, ticket: u64, now: Instant) -> bool {
        self.holds.iter().any(|hold| hold.ticket == ticket && hold.until.is_none_or(|until| now < until))
    }

    /// The request has been sent on, or given up. A test that cancels its worker gives it up, and has still not seen it
    /// take effect.
    pub fn forget(&mut self, ticket: u64, now: Instant) {
        self.holds.retain(|hold| hold.ticket != ticket);
        if self.holds.iter().all(|hold| !hold.is_firm) && self.asleep.is_empty() {
            self.release_firm(now + AFTER_GIVING_UP);
        }
    }
}

#[cfg(test)]
mod tests;
