//! What the test processes of one run have reported so far.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use cotenant_scenarios::{Progress, Site, SleepEvent, Span};

use super::message::Message;
use super::names::KnownNames;
use super::{Fixture, Functions, Results};

/// A test with more is polling.
const MOST_SLEEP_EVENTS_PER_TEST: usize = 20_000;

#[derive(Default)]
pub struct History {
    pub names: KnownNames,
    pub results: Results,
    pub progress: HashMap<String, Progress>,
    /// By test, in the order in which they ended.
    pub fixtures: BTreeMap<String, Vec<(Fixture, Span)>>,
    /// By test, up to its result.
    pub sleeps: HashMap<String, Vec<SleepEvent>>,
    /// How many timers were too short to be reported as sleeps.
    pub ticks: usize,
    /// By the number of their question.
    pub sites: HashMap<u64, Site>,
    pub functions: Functions,
    setting_up: HashSet<String>,
    failed_at: HashMap<String, Instant>,
    open_fixtures: HashMap<String, Vec<(Fixture, Instant)>>,
}

impl History {
    pub fn is_in_set_up(&self, test: &str) -> bool {
        self.setting_up.contains(test) || self.open_fixtures.get(test).is_some_and(|open| !open.is_empty())
    }

    pub fn is_in_shared_fixture(&self, test: &str) -> bool {
        self.open_fixtures.get(test).is_some_and(|open| open.iter().any(|(fixture, _)| fixture.is_shared))
    }

    /// Notes when `message` came, and gives its tests the names that they had in the rehearsal. `active` are the
    /// tests that its process is running.
    pub fn note(&mut self, message: &mut Message, active: &[String]) {
        message.names().for_each(|name| self.names.resolve(name));
        let now = Instant::now();
        match &*message {
            Message::Start { test, .. } | Message::Resume { test } => {
                self.progress.insert(test.clone(), Progress { started: Some(now), ..Progress::default() });
            }
            Message::Body { test } => self.progress.entry(test.clone()).or_default().in_body = true,
            Message::Setup { test, is_under_way: true } => drop(self.setting_up.insert(test.clone())),
            Message::Setup { test, is_under_way: false } => drop(self.setting_up.remove(test)),
            Message::Teardown { test, ago_ms } => {
                let ended = now.checked_sub(Duration::from_millis((*ago_ms).into()));
                self.progress.entry(test.clone()).or_default().ended = ended;
            }
            Message::Failure { test, .. } => drop(self.failed_at.insert(test.clone(), now)),
            Message::Finish { test, result } => {
                // Its clean-up may have taken long since.
                let failed_at = self.failed_at.remove(test).filter(|_| result.has_failed());
                self.progress.entry(test.clone()).or_default().ended.get_or_insert(failed_at.unwrap_or(now));
                self.open_fixtures.remove(test);
            }
            Message::Fixture { test, fixture: Some(fixture) } => {
                self.open_fixtures.entry(test.clone()).or_default().push((fixture.clone(), now));
            }
            Message::Fixture { test, fixture: None } => {
                if let Some((fixture, start)) = self.open_fixtures.get_mut(test).and_then(Vec::pop) {
                    self.fixtures.entry(test.clone()).or_default().push((fixture, Span { start, end: now }));
                }
            }
            Message::Sleep { id, site, is_own, .. } if let [test] = active => {
                let events = self.sleeps.entry(test.clone()).or_default();
                let has_ended = self.progress.get(test).is_some_and(|progress| progress.ended.is_some());
                if !has_ended && events.len() < MOST_SLEEP_EVENTS_PER_TEST {
                    events.push(SleepEvent { id: *id, at: now, site: site.clone(), is_own: *is_own });
                }
            }
            Message::Site { id, site } => drop(self.sites.insert(*id, site.clone())),
            Message::Ran { functions } => {
                let is_shared = active.iter().any(|test| self.is_in_shared_fixture(test));
                self.functions.add(if is_shared { &[] } else { active }, functions);
            }
            Message::Tick {} => self.ticks += 1,
            Message::Pause { .. } | Message::Sleep { .. } | Message::Sending(_) => {}
        }
    }
}
