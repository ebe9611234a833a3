//! The rules that every method shares. A verdict depends on nothing but the test's history and the arguments here.

use super::history::{History, Records, Ruling};
use crate::report::Verdict;

pub const TRIALS: u32 = 3;

pub const HINDERED: Ruling = unstable("cotenant got in its way, as a note says");
pub const CUT_SHORT: Ruling = unstable("the check was cut short before its failure was confirmed");
pub const ERRATIC: Ruling = unstable("its result changes from run to run, by chance or with the tests before it");
pub const CONFIRMED: Ruling = Ruling { verdict: Verdict::Caught, rule: "it failed every trial and passed its control" };
pub const ACCEPTED: Ruling = Ruling { verdict: Verdict::Caught, rule: "it failed as its accepted finding says" };

pub const fn unstable(rule: &'static str) -> Ruling {
    Ruling { verdict: Verdict::Unstable, rule }
}

pub const fn survived(rule: &'static str) -> Ruling {
    Ruling { verdict: Verdict::Survived, rule }
}

/// The ruling on a test that has no failure of its own to answer for. `None` if it has one.
pub fn unless_at_fault<M: Records>(history: &History<M>) -> Option<Ruling> {
    if history.failures() == 0 && history.injections() > 0 {
        Some(survived("it passed with something injected"))
    } else if history.failures() == 0 {
        Some(Ruling { verdict: Verdict::NotExercised, rule: "nothing was injected into it" })
    } else if let Some(excuse) = history.excuse() {
        Some(excuse)
    } else if history.has_failed_only_placebo() {
        Some(unstable("it fails over the neighbour's connection or delays, even when nothing is added"))
    } else {
        history.was_hindered().then_some(HINDERED)
    }
}

/// The first rule that applies decides. `others_left_data` says that cotenant, or a test that it made fail, may be the
/// reason why a quiet run failed.
pub fn of_failures<M: Records>(history: &History<M>, others_left_data: bool) -> Ruling {
    let fails_quietly = history.quiet_failure().is_some();
    if history.is_beyond_luck() && history.cause().is_some() {
        CONFIRMED
    } else if is_erratic(history) || history.has_erratic_controls() {
        ERRATIC
    } else if !failed_every_trial(history) {
        unstable("its failure could not be repeated in a run that would show the cause")
    } else if history.has_passed_control() && history.cause().is_some() {
        CONFIRMED
    } else if bypasses_the_proxy(history) {
        unstable("it fails beside the neighbour, though none of its own traffic goes through the proxy")
    } else if fails_quietly && !others_left_data {
        Ruling { verdict: Verdict::Caught, rule: "it fails a second quiet run" }
    } else if fails_quietly {
        unstable("it fails a quiet run too, maybe over what cotenant or another failing test left")
    } else {
        unstable("it fails beside the neighbour, though nothing was injected into it")
    }
}

fn failed_every_trial<M: Records>(history: &History<M>) -> bool {
    history.trials() >= TRIALS && history.failures() == history.trials()
}

/// Whether the test both failed and passed its trials, and no experiment explains that.
pub fn is_erratic<M: Records>(history: &History<M>) -> bool {
    (1..history.trials()).contains(&history.failures()) && history.excuse().is_none()
}

/// Whether the test met foreign data every time, and can only have reached that by some other route.
pub fn bypasses_the_proxy<M: Records>(history: &History<M>) -> bool {
    failed_every_trial(history) && history.has_passed_control() && !history.has_traffic() && history.cause().is_none()
}
