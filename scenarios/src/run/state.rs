//! The part of a run that belongs to no method.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::Peer;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Actor, Faults, Journal, NO_TEST, Rate, Resource, Rules, ScenarioId, Site, TestTracker, Tests};

/// A hook that takes longer to say where a statement comes from is not waited for.
const LONGEST_QUESTION: Duration = Duration::from_secs(1);
/// A request that a hook has told of reaches the proxy within this.
const ON_ITS_WAY: Duration = Duration::from_millis(4);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CommonSpec {
    pub seed: u64,
    /// Empty in a quiet run.
    pub scenarios: Vec<ScenarioId>,
    pub rules: Arc<Rules>,
    /// If given, only these resources are injected into.
    pub focus: Option<BTreeSet<Resource>>,
    /// If given, the scenarios bring about these faults, and nothing else.
    pub faults: Option<Faults>,
    /// If given, the run's model begins as the rehearsal's, without what these tests did there.
    pub forgotten: Option<Vec<String>>,
    /// Whether tables are counted before and after, which shows leaks and outside writers.
    pub counts_rows: bool,
    /// Whether the tests' hooks are asked which line sends each statement.
    pub finds_places: bool,
}

pub struct Run {
    pub spec: CommonSpec,
    pub tracker: Arc<dyn TestTracker>,
    pub journal: Mutex<Journal>,
}

impl Deref for Run {
    type Target = CommonSpec;

    fn deref(&self) -> &CommonSpec {
        &self.spec
    }
}

impl Run {
    pub fn is_quiet(&self) -> bool {
        self.scenarios.is_empty()
    }

    pub fn faults(&self) -> Option<&Faults> {
        self.faults.as_ref()
    }

    /// Whether the user has asked for foreign data in the resource, which settles that it is shared.
    pub(crate) fn is_crowded_on_demand(&self, resource: &Resource) -> bool {
        self.faults().is_some_and(|faults| faults.crowds(resource))
    }

    pub(crate) fn rate_of(&self, resource: &Resource) -> Option<Rate> {
        self.faults()?.rate_of(resource)
    }

    /// The scenario that puts rows in. A run has at most one.
    pub(crate) fn row_scenario(&self) -> Option<ScenarioId> {
        self.scenarios.iter().copied().find(|scenario| scenario.adds_rows.is_some())
    }

    pub(crate) fn adds_records(&self) -> bool {
        self.scenarios.iter().any(|scenario| scenario.adds_records.is_some())
    }

    /// Whether foreign records are really produced.
    pub(crate) fn writes_through(&self) -> bool {
        self.rules.writes_through && self.scenarios.iter().any(|scenario| scenario.may_write_through())
    }

    pub(crate) fn is_in_focus(&self, resource: &Resource) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.contains(resource))
            && self.faults().is_none_or(|faults| faults.crowds(resource))
    }

    pub(crate) fn actor(&self, peer: &Peer, tests: &Tests) -> Actor {
        Actor {
            tests: tests.clone(),
            stranger: if self.rules.claims.is_empty() { None } else { self.tracker.stranger(peer) },
        }
    }

    /// Whether the test is past its set-up, and has not come to its result.
    pub(crate) fn is_in_body(&self, test: &str) -> bool {
        !self.tracker.is_setting_up(test) && self.tracker.progress(test).ended.is_none()
    }

    /// False in a teardown that cannot change any result.
    pub(crate) fn is_before_result(&self, tests: &[String]) -> bool {
        tests.is_empty() || tests.iter().any(|test| self.tracker.progress(test).ended.is_none())
    }

    /// The one test on whose behalf the application is at work.
    pub(crate) fn test_in_body<'a>(&self, tests: &'a [String]) -> Option<&'a str> {
        match tests {
            [] => Some(NO_TEST),
            [test] => self.is_in_body(test).then_some(test),
            _ => None,
        }
    }

    /// Asks the test's hook where the statement that is being held comes from.
    pub(crate) async fn site_of_held(&self, test: &str, peer: &Peer) -> Site {
        let (question, asked) = (self.tracker.ask_for_site(test, peer), Instant::now());
        while let Some(question) = question.filter(|_| asked.elapsed() < LONGEST_QUESTION) {
            tokio::time::sleep(Duration::from_millis(1)).await;
            if let Some(site) = self.tracker.site(question) {
                return site;
            }
        }
        Site::default()
    }

    /// The same, with no place if that may be another statement's.
    pub(crate) async fn sure_site_of_held(&self, test: &str, peer: &Peer, sql: &str) -> Site {
        let traffic = self.journal.lock().traffic;
        let site = self.site_of_held(test, peer).await;
        let is_sure = match &site.digest {
            Some(told) => told[..] == Sha256::digest(sql)[..],
            None if site.is_of_latest => {
                tokio::time::sleep(ON_ITS_WAY).await;
                self.journal.lock().traffic == traffic
            }
            None => true,
        };
        Site { place: site.place.filter(|_| is_sure), ..site }
    }

    /// A generator that depends on the seed and `purpose` alone, so that a choice comes out the
    /// same whichever other tests run, and in whatever order.
    pub(crate) fn rng(&self, purpose: &str) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(
            Sha256::new().chain_update(self.seed.to_be_bytes()).chain_update(purpose).finalize().into(),
        )
    }
}
