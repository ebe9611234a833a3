//! What every scenario knows about the run it is part of.

pub mod epoch;
mod foreign;
mod injection;
mod journal;
pub(crate) mod maps;
mod minted;
mod resource;
mod rules;
mod scenario;
pub(crate) mod schedule;
pub(crate) mod stalled;
pub(crate) mod timeline;
pub(crate) mod trace;
pub(crate) mod tracker;
pub(crate) mod usage_report;
pub(crate) mod values;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::Peer;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use schedule::Schedule;
use timeline::{Gate, Kind, Step};
use values::Values;

pub use foreign::{Records, RowCleanup};
pub use injection::{Injections, Relevance};
pub use journal::{Guess, Journal, Skip};
pub use minted::Minted;
pub use resource::Resource;
pub use rules::{Claim, ColumnRule, Rules, TableRule, TopicRule};
pub use scenario::{FindingKind, Scenario};
pub use trace::{Latencies, TraceEvent, TraceEventKind};
pub use tracker::{NoTracker, Progress, TestTracker, Tests};
pub use usage_report::{Actor, Leak, Span, Symptom, UsageReport};

const OVERFLOW: &str = "There was more traffic than a timeline holds, and the timing scenarios passed over the rest.";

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
    #[serde(skip, default = "NoTracker::witness")]
    pub witness: Arc<dyn TestTracker>,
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

    pub(crate) fn user(&self, peer: &Peer, tests: &Tests) -> Actor {
        Actor {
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
