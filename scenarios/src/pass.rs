//! What every scenario knows about the run it is part of.

use std::collections::BTreeSet;
use std::sync::Arc;

use cotenant_proxy::Peer;
use parking_lot::Mutex;
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

use crate::{Journal, Resource, Rules, Scenario};

/// The tests that may have caused an event: one where that is known, several where they run side
/// by side, and none between tests or where the runner does not tell.
pub type Tests = Arc<[String]>;

/// Ties traffic to tests.
pub trait Witness: Send + Sync {
    /// The tests that are running, at this moment, in the process behind `peer`.
    fn tests(&self, peer: &Peer) -> Tests;
}

/// One run of the suite.
pub struct Pass {
    pub seed: u64,
    /// Empty in a quiet run.
    pub scenarios: Vec<Scenario>,
    /// If given, nothing else is injected into.
    pub focus: Option<BTreeSet<Resource>>,
    pub rules: Arc<Rules>,
    pub witness: Arc<dyn Witness>,
    pub journal: Mutex<Journal>,
}

impl Pass {
    pub(crate) fn plays(&self, scenario: Scenario) -> bool {
        self.scenarios.contains(&scenario)
    }

    pub(crate) fn is_in_focus(&self, resource: &Resource) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.contains(resource))
    }

    /// A generator that depends on the seed and `purpose` alone, so that a choice comes out the
    /// same whichever other tests run, and in whatever order.
    pub(crate) fn rng(&self, purpose: &str) -> ChaCha8Rng {
        ChaCha8Rng::from_seed(
            Sha256::new().chain_update(self.seed.to_be_bytes()).chain_update(purpose).finalize().into(),
        )
    }
}
