//! Margins for the holds that follow a test's reported sleeps.

use std::time::Duration;

pub const MOST_SLEEPS_PER_TEST: usize = 16;
/// Background work may get ahead of the sleep that waits for it by this many requests.
pub const REQUESTS_BEFORE_A_SLEEP: usize = 8;
/// Each request that the test turns out to await costs it [`IDLE_IF_AWAITING`], so only this many are tried.
pub const MOST_AWAITED_PER_SLEEP: u32 = 12;
/// A test that is idle for this long before its sleep is awaiting one of the held requests.
pub const IDLE_IF_AWAITING: Duration = Duration::from_millis(30);
/// A request that takes longer is blocked, most likely by a lock of a held transaction, and no longer counts as work.
pub const LONGEST_REQUEST: Duration = Duration::from_millis(200);
/// No hold outlasts the test's sleep by more, so a wait with a budget of a second always sees it end.
pub const LONGEST_AFTER_WAKING: Duration = Duration::from_millis(800);
/// A test that fails this soon after a held request was cancelled has not waited for another.
pub const AFTER_GIVING_UP: Duration = Duration::from_millis(300);
/// How much later requests are released in the run that tells a sleep from a timeout.
pub const LATE_RELEASE: Duration = Duration::from_millis(500);
/// What a sleep is cut to, in the run that tells it from an expired lease. A request that races with the sleep's start
/// is still held.
pub const SHORT_SLEEP: Duration = Duration::from_millis(25);

/// Whether the `nth` turn of a sleep may be the test's way to wait. A short one that repeats is a poll's interval.
pub fn may_stand_for_a_wait(length: Duration, nth: u32) -> bool {
    length >= Duration::from_millis(if nth == 1 { 5 } else { 50 })
}

/// Whether a test that has woken is now waiting, by blocking, spinning or reading again. One that is not would have
/// come to its result.
pub fn is_waiting(idle: Duration, cpu: Duration, same_reads: u32) -> bool {
    idle >= Duration::from_millis(100) || cpu >= Duration::from_millis(250) || same_reads >= 3
}

/// Whether a failure came later because the release did. A timeout would have come at the same time.
pub fn moved_with_the_release(usual: Duration, late: Duration) -> bool {
    late.saturating_sub(usual) >= LATE_RELEASE * 2 / 3
}

/// The lengths to cut a sleep to, where the first request was held `first_held` after its start. The second lets a
/// worker get that far again, and is still within any lease that such a request renews.
pub fn short_sleeps(first_held: Duration, slept: Duration) -> [Duration; 2] {
    [SHORT_SLEEP, (first_held + first_held / 4 + SHORT_SLEEP).min(slept)]
}

/// Whether a sleep is long enough for a hold to let a lease or a heartbeat expire.
pub fn could_expire_something(slept: Duration) -> bool {
    slept > SHORT_SLEEP * 2
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    #[test]
    fn a_short_sleep_that_repeats_is_a_poll() {
        for (length, nth, may) in [(4, 1, false), (5, 1, true), (49, 2, false), (50, 2, true)] {
            assert_eq!(may_stand_for_a_wait(ms(length), nth), may, "turn {nth} of {length}");
        }
    }

    #[test]
    fn a_test_waits_if_it_idles_spins_or_reads_again() {
        for (idle, cpu, reads, waits) in [(99, 249, 2, false), (100, 0, 0, true), (0, 250, 0, true), (0, 0, 3, true)] {
            assert_eq!(is_waiting(ms(idle), ms(cpu), reads), waits, "{idle} {cpu} {reads}");
        }
    }

    #[test]
    fn a_timeout_does_not_move() {
        for (usual, late, moved) in [(1000, 1100, false), (1000, 900, false), (120, 610, true)] {
            assert_eq!(moved_with_the_release(ms(usual), ms(late)), moved, "{usual} and {late}");
        }
    }

    #[test]
    fn the_second_short_sleep_reaches_the_first_held_request() {
        assert_eq!([0, 100, 800].map(|first| short_sleeps(ms(first), ms(900))[1]), [25, 150, 900].map(ms));
    }

    #[test]
    fn nothing_expires_in_a_very_short_sleep() {
        assert_eq!([50, 51].map(ms).map(could_expire_something), [false, true]);
    }
}
