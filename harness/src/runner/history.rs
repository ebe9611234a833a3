//! What the test processes of one run have reported so far.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use cotenant_scenarios::{Progress, Span};

use super::message::Message;
use super::names::KnownNames;
use super::{Fixture, Results};

#[derive(Default)]
pub struct History {
    pub names: KnownNames,
    pub results: Results,
    pub progress: HashMap<String, Progress>,
    /// By test, in the order in which they ended.
    pub fixtures: BTreeMap<String, Vec<(Fixture, Span)>>,
    open_fixtures: HashMap<String, Vec<(Fixture, Instant)>>,
}

impl History {
    /// Notes when `message` came, and gives its tests the names that they had in the rehearsal.
    pub fn note(&mut self, message: &mut Message) {
        message.names().for_each(|name| self.names.resolve(name));
        let now = Instant::now();
        match &*message {
            Message::Start { test, .. } | Message::Resume { test } => {
                self.progress.insert(test.clone(), Progress { started: Some(now), ..Progress::default() });
            }
            Message::Body { test } => self.progress.entry(test.clone()).or_default().in_body = true,
            Message::Teardown { test, ago_ms } => {
                let ended = now.checked_sub(Duration::from_millis((*ago_ms).into()));
                self.progress.entry(test.clone()).or_default().ended = ended;
            }
            Message::Finish { test, .. } => {
                self.progress.entry(test.clone()).or_default().ended.get_or_insert(now);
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
            Message::Failure { .. } | Message::Pause { .. } => {}
        }
    }
}
