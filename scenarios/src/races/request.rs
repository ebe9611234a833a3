//! What one run asks of the rivals.

use std::collections::BTreeMap;

use cotenant_proxy::Peer;
use serde::{Deserialize, Serialize};

use super::{RaceRun, Suspect};
use crate::heuristics::test_names::supports_tests;
use crate::run::Site;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum RaceRequest {
    #[default]
    Nothing,
    /// The application's traffic is searched for suspects, and nothing is changed.
    Survey,
    Rivals(Rivals),
}

/// By test, the suspect to try, and how many rivals it has had.
pub type Rivals = BTreeMap<String, (Suspect, usize)>;

impl RaceRun {
    pub(crate) fn tries_the_application(&self) -> bool {
        self.request != RaceRequest::Nothing
    }

    pub(crate) fn is_survey(&self) -> bool {
        self.request == RaceRequest::Survey
    }

    pub(crate) fn rival_for(&self, test: &str) -> Option<&(Suspect, usize)> {
        if let RaceRequest::Rivals(rivals) = &self.request { rivals.get(test) } else { None }
    }

    /// Asks the test's hook about the statement that is being held.
    pub(crate) async fn site(&self, test: &str, peer: &Peer) -> Site {
        let mut site = self.site_of_held(test, peer).await;
        site.is_tests_own |= site.place.as_ref().is_some_and(|place| supports_tests(place, test));
        site
    }
}
