//! Ties traffic to the tests that caused it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::Peer;
use serde::{Deserialize, Serialize};

use super::{Site, SleepEvent};

/// The tests that may have caused an event: one where that is known, several where they run side by side, and none
/// between tests or where the runner does not report them.
pub type Tests = Arc<[String]>;

/// Where events are filed by test, the name for those that belong to none. It is stored in rehearsals and reports.
pub const NO_TEST: &str = "";

/// The names to file an event under.
pub(crate) fn names(tests: &[String]) -> impl Iterator<Item = &str> {
    tests.iter().map(String::as_str).chain(tests.is_empty().then_some(NO_TEST))
}

/// Ties traffic to tests.
pub trait TestTracker: Send + Sync {
    /// The tests that are running, at this moment, in the process behind `peer`.
    fn tests(&self, peer: &Peer) -> Tests;

    fn progress(&self, test: &str) -> Progress;

    /// Whether it is under way, and neither paused nor waiting for a subtest.
    fn is_running(&self, test: &str) -> bool;

    /// The name of the process behind `peer`, if it is known to be no part of any test.
    fn stranger(&self, peer: &Peer) -> Option<Arc<str>>;

    /// What the runner's hook has reported of the test's sleeps, without the first `skipped` events.
    fn sleep_events(&self, _test: &str, _skipped: usize) -> Vec<SleepEvent> {
        vec![]
    }

    /// How often the test has begun or ended a sleep so far. `None` if its runner's hook does not tell.
    fn waits(&self, _test: &str) -> Option<usize> {
        None
    }

    fn activity(&self, _test: &str) -> Activity {
        Activity::default()
    }

    /// How many threads its process has, or 0 if that is not known.
    fn threads(&self, _test: &str) -> usize {
        0
    }

    /// Whether its runner says that it has yet to begin its own code.
    fn is_setting_up(&self, _test: &str) -> bool {
        false
    }

    /// Whether a fixture that several tests share is being set up or torn down in its name.
    fn is_in_shared_fixture(&self, _test: &str) -> bool {
        false
    }

    /// Asks the test's hook where its process is, if the hook can tell. The result is for [`Self::site`].
    fn ask_for_site(&self, _test: &str, _peer: &Peer) -> Option<u64> {
        None
    }

    /// The answer, once it has come.
    fn site(&self, _question: u64) -> Option<Site> {
        None
    }
}

/// What a test's process is doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    /// One of its threads is running, or waiting for a core.
    pub is_running: bool,
    /// In all, so far.
    pub cpu: Duration,
}

/// For traffic that no runner accounts for.
pub struct NoTracker;

impl TestTracker for NoTracker {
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
    #[serde(with = "crate::run::epoch::optional")]
    pub started: Option<Instant>,
    /// Its set-up is over, where the runner tells set-up apart.
    pub in_body: bool,
    /// When it came to its result, which may be before its teardown.
    #[serde(with = "crate::run::epoch::optional")]
    pub ended: Option<Instant>,
}
