//! A pass together with the scenarios that are switched on in it. This is what a scenario knows about its run.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Instant;

use cotenant_proxy::Peer;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::timeline::{Gate, Kind, Step};
use super::values::Values;
use super::{Actor, Experiment, Faults, Held, NO_TEST, Pass, Rate, Resource, ScenarioId, Tests};

const OVERFLOW: &str = "There was more traffic than a timeline holds, and the timing scenarios passed over the rest.";

#[derive(Serialize, Deserialize)]
pub struct ActivePass {
    pub pass: Arc<Pass>,
    /// The scenarios that are switched on. Empty in a quiet run.
    pub enabled: Vec<ScenarioId>,
    pub experiment: Experiment,
    pub reach: Reach,
}

/// Narrows what a pass injects into. Holds are not affected.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reach {
    /// If given, the only resources that have a neighbour.
    pub shared_today: Option<BTreeSet<Resource>>,
    /// If given, the only tests that are injected into. Foreign rows are then taken out between tests.
    pub aims: Option<Aims>,
}

/// By test, the one resource to inject into, or `None` for all.
pub type Aims = BTreeMap<String, Option<Resource>>;

impl Deref for ActivePass {
    type Target = Pass;

    fn deref(&self) -> &Pass {
        &self.pass
    }
}

impl ActivePass {
    pub fn new(pass: Arc<Pass>, enabled: Vec<ScenarioId>) -> Arc<Self> {
        Arc::new(Self { pass, enabled, experiment: Experiment::Usual, reach: Reach::default() })
    }

    pub fn is_placebo(&self) -> bool {
        matches!(self.experiment, Experiment::Placebo(_))
    }

    /// The tests to forget, if the run's model is to begin as the rehearsal's.
    pub(crate) fn extends(&self) -> Option<&[String]> {
        if let Experiment::Extension { forgotten } = &self.experiment { Some(forgotten) } else { None }
    }

    pub fn faults(&self) -> Option<&Faults> {
        if let Experiment::OnDemand(faults) = &self.experiment { Some(faults) } else { None }
    }

    /// Whether the user has asked for foreign data there, which settles that it is shared.
    pub(crate) fn is_crowded_on_demand(&self, resource: &Resource) -> bool {
        self.faults().is_some_and(|faults| faults.crowds(resource))
    }

    pub(crate) fn rate_of(&self, resource: &Resource) -> Option<Rate> {
        self.faults()?.rate_of(resource)
    }

    pub fn is_quiet(&self) -> bool {
        self.enabled.is_empty()
    }

    /// The scenario that puts rows in, of which a pass has at most one.
    pub(crate) fn row_scenario(&self) -> Option<ScenarioId> {
        self.enabled.iter().copied().find(|scenario| scenario.adds_rows.is_some())
    }

    pub(crate) fn adds_records(&self) -> bool {
        self.enabled.iter().any(|scenario| scenario.adds_records.is_some())
    }

    /// Whether foreign records are really produced.
    pub(crate) fn writes_through(&self) -> bool {
        self.rules.writes_through && self.enabled.iter().any(|scenario| scenario.may_write_through())
    }

    pub(crate) fn holder_of(&self, held: Held) -> Option<ScenarioId> {
        self.enabled.iter().copied().find(|scenario| scenario.holds == Some(held))
    }

    /// Whether the test's requests are held around its reported sleeps.
    pub(crate) fn follows_sleeps_of(&self, test: &str) -> bool {
        match &self.only_gate {
            Some(gate) => gate.sleep().is_some() && gate.test == test,
            None => matches!(self.experiment, Experiment::Sleeps { .. }) && !self.schedule.sleeps_of(test).is_empty(),
        }
    }

    pub(crate) fn is_in_focus(&self, resource: &Resource) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.contains(resource))
            && self.faults().is_none_or(|faults| faults.crowds(resource))
    }

    pub(crate) fn is_aimed_at(&self, resource: &Resource, tests: &[String]) -> bool {
        let is_aim = |aims: &Aims| {
            tests.iter().filter_map(|test| aims.get(test)).any(|aim| aim.as_ref().is_none_or(|aim| aim == resource))
        };
        self.is_in_focus(resource) && self.reach.aims.as_ref().is_none_or(is_aim)
    }

    /// Whether a neighbour may use the resource. If only the lack of a real one forbids that, the journal says so.
    pub(crate) fn may_crowd(&self, resource: &Resource, tests: &[String]) -> bool {
        let is_shared =
            self.faults().is_some() || self.reach.shared_today.as_ref().is_none_or(|shared| shared.contains(resource));
        if !is_shared {
            self.journal.lock().spare(resource.clone(), "nobody in this suite shares it");
        }
        is_shared && self.is_aimed_at(resource, tests)
    }

    pub(crate) fn actor(&self, peer: &Peer, tests: &Tests) -> Actor {
        Actor {
            tests: tests.clone(),
            stranger: if self.rules.claims.is_empty() { None } else { self.witness.stranger(peer) },
        }
    }

    /// The test whose timeline an event belongs on, and whether that test is past its set-up. `None` if several tests
    /// are running side by side, or if the test is in its teardown.
    fn track<'a>(&self, tests: &'a Tests) -> Option<(&'a str, bool)> {
        let test = match &tests[..] {
            [] => NO_TEST,
            [test] => test,
            _ => {
                let side_by_side = &mut self.journal.lock().side_by_side;
                side_by_side
                    .extend(tests.iter().filter(|test| !side_by_side.contains(*test)).cloned().collect::<Vec<_>>());
                return None;
            }
        };
        let progress = self.witness.progress(test);
        progress.ended.is_none().then_some((test, progress.in_body))
    }

    /// Counts one more event of this kind for the test, and returns the gate that names it.
    pub(crate) fn gate(&self, tests: &Tests, kind: Kind) -> Option<Gate> {
        let (test, in_body) = self.track(tests)?;
        let timeline = &mut self.journal.lock().timeline;
        let gate = timeline.gate(test, in_body, kind);
        if self.is_quiet() {
            return Some(gate);
        }
        let nth = timeline.count_like(&gate);
        Some(self.schedule.rehearsed(gate, nth))
    }

    /// Like [`Self::gate`], for a join. It goes on the timeline at once, when it is requested.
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
