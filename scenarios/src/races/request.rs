//! What one run asks of the rivals.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cotenant_proxy::Peer;
use serde::{Deserialize, Serialize};

use super::{RaceRun, Suspect};
use crate::heuristics::test_names::supports_tests;
use crate::run::Site;

/// A hook that takes longer to say where a statement comes from is not waited for.
const LONGEST_QUESTION: Duration = Duration::from_secs(1);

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
        let (Some(question), asked) = (self.tracker.ask_for_site(test, peer), Instant::now()) else {
            return Site::default();
        };
        while asked.elapsed() < LONGEST_QUESTION {
            tokio::time::sleep(Duration::from_millis(1)).await;
            if let Some(mut site) = self.tracker.site(question) {
                site.is_tests_own |= site.place.as_ref().is_some_and(|place| supports_tests(place, test));
                return site;
            }
        }
        Site::default()
    }
}
