//! What a runner's hook reports from inside a test's process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

const BETWEEN_FRAMES: &str = " < ";

/// Where a sleep is in the project's source, and how long it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SleepSite {
    /// The project's frames as `file:line`, innermost first, with ` < ` between them. It names the sleep in every run.
    pub stack: Arc<str>,
    /// How many of the innermost frames only wrap a timer.
    #[serde(default)]
    pub wrappers: usize,
    pub ms: f64,
}

/// A sleep or a timed wait has begun or ended.
#[derive(Clone, Debug)]
pub struct SleepEvent {
    pub id: u64,
    pub at: Instant,
    /// `None` if it has ended.
    pub site: Option<SleepSite>,
    /// At the start: the test itself is known to be blocked. At the end: it was, and for the whole time.
    pub is_own: bool,
}

/// Where a statement comes from, as far as the runner's hook can tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Site {
    /// `file:line` of the project's innermost frame.
    pub place: Option<String>,
    /// That frame is the test's function, or its set-up.
    pub is_tests_own: bool,
    /// Where the test was. It is the same for all that one call into the application sends.
    pub call: Option<String>,
    /// The test has called a private function, and so has passed by whatever its callers do first.
    pub is_entered_privately: bool,
    /// An ORM sent it unasked, to see whether an object is new.
    pub is_implied: bool,
    /// The hook tells of its process's latest request, which may be another.
    pub is_of_latest: bool,
    /// The SHA-256 of that request's SQL, if the hook knows it.
    pub digest: Option<Vec<u8>>,
}

impl SleepSite {
    pub fn frames(&self) -> impl Iterator<Item = &str> {
        self.stack.split(BETWEEN_FRAMES)
    }

    /// The frame to show: the innermost in the test's own file, since a helper's line would say little.
    pub fn place(&self) -> &str {
        let file = |frame: &str| frame.rsplit_once(':').map(|(file, _)| file.to_string());
        let outermost = self.frames().last().unwrap_or_default();
        self.frames().skip(self.wrappers).find(|frame| file(frame) == file(outermost)).unwrap_or(outermost)
    }

    pub fn length(&self) -> Duration {
        Duration::try_from_secs_f64(self.ms / 1000.0).unwrap_or_default()
    }
}

impl Site {
    pub(crate) fn is_in_call_of(&self, other: &Self) -> bool {
        self.call.as_ref().zip(other.call.as_ref()).is_none_or(|(own, other)| own == other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(stack: &str, wrappers: usize) -> SleepSite {
        SleepSite { stack: stack.into(), wrappers, ms: 100.0 }
    }

    #[test]
    fn the_place_of_a_sleep_is_in_the_tests_own_file() {
        assert_eq!(site("util.py:3 < test_a.py:9 < test_a.py:20", 0).place(), "test_a.py:9");
        assert_eq!(site("a.js:1 < a.js:1 < a.js:7", 2).place(), "a.js:7");
        assert_eq!(site("a.js:7 < a.js:7", 2).place(), "a.js:7");
    }
}
