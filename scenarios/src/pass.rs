//! What every scenario knows about the run it is part of.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::Peer;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

use serde::{Deserialize, Serialize};

use crate::timing::{Gate, Kind, Schedule, Step, Values};
use crate::{Journal, Resource, Rules, Scenario, User};

const OVERFLOW: &str = "There was more traffic than a timeline holds, and the timing scenarios passed over the rest.";

/// The tests that may have caused an event: one where that is known, several where they run side
/// by side, and none between tests or where the runner does not tell.
pub type Tests = Arc<[String]>;

/// The names to file an event under, with `""` for what belongs to no test.
pub(crate) fn names(tests: &[String]) -> impl Iterator<Item = &str> {
    tests.iter().map(String::as_str).chain(tests.is_empty().then_some(""))
}

/// Ties traffic to tests.
pub trait Witness: Send + Sync {
    /// The tests that are running, at this moment, in the process behind `peer`.
    fn tests(&self, peer: &Peer) -> Tests;

    fn progress(&self, test: &str) -> Progress;

    /// Whether it is under way, and neither paused nor waiting for a subtest.
    fn is_running(&self, test: &str) -> bool;

    /// The name of the process behind `peer`, if it is known to be no part of any test.
    fn stranger(&self, peer: &Peer) -> Option<Arc<str>>;
}

/// For traffic that no runner accounts for.
pub struct Nobody;

impl Nobody {
    pub fn witness() -> Arc<dyn Witness> {
        Arc::new(Self)
    }
}

impl Witness for Nobody {
    fn tests(&self, _: &Peer) -> Tests {
        Tests::default()
    }

    fn progress(&self, _: &str) -> Progress {
        Progress::default()
    }

    fn is_running(&self, _: &str) -> bool {
        false
    }

    fn stranger(&self, _: &Peer) -> Option<Arc<str>> {
        None
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// When it began, or last resumed.
    #[serde(with = "crate::epoch::optional")]
    pub started: Option<Instant>,
    /// Its set-up is over, where the runner tells set-up apart.
    pub in_body: bool,
    /// When it came to its result, which may be before its teardown.
    #[serde(with = "crate::epoch::optional")]
    pub ended: Option<Instant>,
}

/// One run of the suite.
#[derive(Serialize, Deserialize)]
pub struct Pass {
    pub seed: u64,
    /// Empty in a quiet run.
    pub scenarios: Vec<Scenario>,
    /// If given, nothing else is injected into.
    pub focus: Option<BTreeSet<Resource>>,
    /// If given, rows go ahead of no other statement. It is without its values.
    pub only_statement: Option<String>,
    /// If given, nothing else is held.
    pub only_gate: Option<Gate>,
    /// If given, a hold lasts this long whatever the test does.
    pub delay: Option<Duration>,
    /// Whether tables are counted before and after, which shows leaks and outside writers.
    pub counts_rows: bool,
    pub schedule: Arc<Schedule>,
    pub rules: Arc<Rules>,
    #[serde(skip, default = "Nobody::witness")]
    pub witness: Arc<dyn Witness>,
    #[serde(skip)]
    pub journal: Mutex<Journal>,
}

impl Pass {
    pub(crate) fn plays(&self, scenario: Scenario) -> bool {
        self.scenarios.contains(&scenario)
    }

    /// The scenario that puts rows in, of which a pass has at most one.
    pub(crate) fn row_scenario(&self) -> Option<Scenario> {
        self.scenarios.iter().copied().find(|scenario| scenario.adds_rows())
    }

    pub(crate) fn adds_records(&self) -> bool {
        self.scenarios.iter().any(|scenario| scenario.adds_records())
    }

    pub(crate) fn is_in_focus(&self, resource: &Resource) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.contains(resource))
    }

    pub(crate) fn user(&self, peer: &Peer, tests: &Tests) -> User {
        User {
            tests: tests.clone(),
            stranger: if self.rules.claims.is_empty() { None } else { self.witness.stranger(peer) },
        }
    }

    /// The test whose timeline an event belongs on, and whether it is past its set-up. Tests that
    /// run side by side have none, and a teardown is not part of one.
    fn track<'a>(&self, tests: &'a Tests) -> Option<(&'a str, bool)> {
        let test = match &tests[..] {
            [] => "",
            [test] => test,
            _ if self.scenarios.iter().any(|scenario| scenario.is_timing()) => {
                self.journal.lock().note(
                    "Nothing was held for tests that ran side by side in one process; run them one at a time.".into(),
                );
                return None;
            }
            _ => return None,
        };
        let progress = self.witness.progress(test);
        progress.ended.is_none().then_some((test, progress.in_body))
    }

    /// Counts one more thing of this kind.
    pub(crate) fn gate(&self, tests: &Tests, kind: Kind) -> Option<Gate> {
        let (test, in_body) = self.track(tests)?;
        Some(self.journal.lock().timeline.gate(test, in_body, kind))
    }

    /// A join goes on the timeline when it is asked for.
    pub(crate) fn join(&self, tests: &Tests, kind: Kind, connection: u64) -> Option<Gate> {
        let gate = self.gate(tests, kind)?;
        self.mark(tests, connection, Step::Passed { gate: gate.clone(), values: Values::default() });
        Some(gate)
    }

    pub(crate) fn mark(&self, tests: &Tests, connection: u64, step: Step) {
        let Some((test, _)) = self.track(tests) else { return };
        let mut journal = self.journal.lock();
        if journal.timeline.has_room(test) {
            journal.timeline.add(test, connection, step, Instant::now());
        } else if !journal.notes.contains(OVERFLOW) {
            journal.note(OVERFLOW.into());
        }
    }

    /// A generator that depends on the seed and `purpose` alone, so that a choice comes out the
    /// same whichever other tests run, and in whatever order.
    pub(crate) fn rng(&self, purpose: &str) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(
            Sha256::new().chain_update(self.seed.to_be_bytes()).chain_update(purpose).finalize().into(),
        )
    }
}
