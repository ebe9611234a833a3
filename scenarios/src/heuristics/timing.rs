//! Margins that tell a test that sleeps from one that waits.
//!
//! A test's *slack* is the time, in the rehearsal, between a write and the test's read of that write.

use std::time::Duration;

/// Whether a pause after a write is long enough to be a sleep. A shorter one is just the test's own work.
pub fn may_be_a_sleep(silence: Duration) -> bool {
    silence >= Duration::from_millis(15)
}

/// The same after a record or a notification, which the client needs a moment to hand to the test.
pub fn may_be_a_sleep_after_delivery(silence: Duration) -> bool {
    may_be_a_sleep(silence / 2)
}

/// Whether a test with no reported sleep went on without any pause. A hook misses some kinds of sleep, but few that are
/// short.
pub fn is_a_race(slack: Duration, knows_sleeps: bool) -> bool {
    !may_be_a_sleep(if knows_sleeps { slack / 6 } else { slack })
}

/// Whether a connection with this many events in one test may be a worker. A busier one is setting the test up.
pub fn may_be_a_worker(events: usize) -> bool {
    events <= 20
}

/// The longest hold. By then a test that sleeps has done its read, and one that really waits should not have timed out.
pub fn longest_hold(slack: Duration) -> Duration {
    slack.saturating_mul(2).saturating_add(Duration::from_millis(300))
}

/// A hold of this length outlasts one poll of 3 s. Joining a group can take that long on a busy broker.
pub const PAST_A_SHORT_POLL: Duration = Duration::from_millis(3200);

/// The gap between two fetches that a test's records are split over. A client's poll returns well within it.
pub const BETWEEN_FETCHES: Duration = Duration::from_millis(200);

/// Whether a read, `after` the start of a hold, came as soon as it did in the rehearsal. If it came later, the test
/// waited for something.
pub fn looked_on_schedule(after: Duration, slack: Duration) -> bool {
    after <= slack + slack / 4 + Duration::from_millis(100)
}

/// Whether a test with no read on the wire ended when it did in the rehearsal. This is weaker evidence than a read, so
/// the margin is narrower.
pub fn ended_on_schedule(after: Duration, slack: Duration) -> bool {
    may_be_a_sleep(slack) && after.abs_diff(slack) <= noise_in(slack)
}

/// Whether a test took longer to fail than it takes to pass, as it does when a wait times out.
pub fn outlasted_its_pass(failure: Duration, pass: Duration) -> bool {
    failure > pass + noise_in(pass)
}

/// Whether a test went on for so much longer than it takes to pass that no busy machine explains it.
pub fn plainly_waited(after: Duration, slack: Duration) -> bool {
    after > slack.saturating_mul(2).saturating_add(Duration::from_secs(2))
}

/// Whether repeats of one read make it a poll. One earlier read may be a check that the thing is not there yet.
pub fn is_polling(reads_before: usize, reads_after: usize) -> bool {
    reads_before > 1 || reads_after > 0
}

fn noise_in(duration: Duration) -> Duration {
    duration / 8 + Duration::from_millis(60)
}

/// How long a placebo holds a statement, where the injection that it stands for took `write`. It errs on the long side,
/// so that a client's timeout which only just expired in the trial expires in the control too.
pub fn placebo_hold(write: Duration) -> Duration {
    write.saturating_add(write / 2)
}

/// A timeout is this many times the rehearsed time, plus a margin for short runs and busy machines.
const SLOWDOWN: u32 = 5;

/// When a run that took `rehearsed` without a neighbour counts as hung.
pub fn run_timeout(rehearsed: Duration) -> Duration {
    rehearsed.saturating_mul(SLOWDOWN).saturating_add(Duration::from_secs(20))
}

/// The same for one test. Shared set-up falls on whichever test runs first, so any may need as long as the longest.
pub fn test_timeout(rehearsed: Duration, longest_test: Duration) -> Duration {
    rehearsed.saturating_mul(SLOWDOWN).saturating_add(longest_test).saturating_add(Duration::from_secs(10))
}

/// How long a runner may go on after its last result, given how long it was outside any test in the rehearsal.
pub fn exit_timeout(outside_tests: Duration) -> Duration {
    outside_tests * 2 + Duration::from_secs(2)
}

/// Whether a test reads a whole backlog, given the time that one added to it and the time that a far larger one did. A
/// client that only fetches ahead takes about as long with either.
pub fn reads_its_backlog(added: Duration, added_by_larger: Duration) -> bool {
    added_by_larger > added + Duration::from_secs(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_time_that_grows_with_the_backlog_counts() {
        let cases = [(300, 900), (300, 4000), (5000, 5000)];
        let grows =
            cases.map(|(small, large)| reads_its_backlog(Duration::from_millis(small), Duration::from_millis(large)));
        assert_eq!(grows, [false, true, false]);
    }

    #[test]
    fn timeouts_grow_with_the_rehearsal() {
        let seconds = Duration::from_secs;
        assert_eq!([0, 60].map(seconds).map(run_timeout), [20, 320].map(seconds));
        assert_eq!(test_timeout(seconds(1), seconds(30)), seconds(45));
    }

    #[test]
    fn only_a_wait_far_past_the_usual_time_is_plain() {
        let is_plain =
            [(3000, 10), (1500, 10), (6000, 5000)].map(|(after, slack)| plainly_waited(ms(after), ms(slack)));
        assert_eq!(is_plain, [true, false, false]);
    }

    fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    #[test]
    fn a_short_silence_is_no_sleep() {
        for (silence, after_write, after_delivery) in
            [(14, false, false), (15, true, false), (29, true, false), (30, true, true)]
        {
            assert_eq!(may_be_a_sleep(ms(silence)), after_write, "{silence}");
            assert_eq!(may_be_a_sleep_after_delivery(ms(silence)), after_delivery, "{silence}");
        }
    }

    #[test]
    fn a_short_silence_with_no_reported_sleep_is_a_race() {
        for (slack, knows_sleeps, is_race) in
            [(14, false, true), (15, false, false), (89, true, true), (90, true, false)]
        {
            assert_eq!(is_a_race(ms(slack), knows_sleeps), is_race, "{slack}");
        }
    }

    #[test]
    fn a_sleeper_keeps_its_schedule() {
        for (slack, after, looked, ended) in [
            (400, 400, true, true),
            (400, 510, true, true),
            (400, 511, true, false),
            (400, 600, true, false),
            (400, 601, false, false),
            // It failed early, so for some other reason.
            (400, 289, true, false),
            (5, 5, true, false),
        ] {
            assert_eq!(looked_on_schedule(ms(after), ms(slack)), looked, "{after} of {slack}");
            assert_eq!(ended_on_schedule(ms(after), ms(slack)), ended, "{after} of {slack}");
        }
    }

    #[test]
    fn a_hold_outlasts_every_look_that_is_on_schedule() {
        for slack in [0, 15, 50, 400, 30_000].map(ms) {
            assert!(!looked_on_schedule(longest_hold(slack), slack), "{slack:?}");
        }
    }

    #[test]
    fn a_failure_is_late_only_beyond_noise() {
        for (pass, failure, is_late) in [(0, 60, false), (0, 61, true), (800, 960, false), (800, 961, true)] {
            assert_eq!(outlasted_its_pass(ms(failure), ms(pass)), is_late, "{failure} against {pass}");
        }
    }

    #[test]
    fn a_poll_repeats_its_read() {
        for (before, after, is_poll) in [(0, 0, false), (1, 0, false), (2, 0, true), (0, 1, true)] {
            assert_eq!(is_polling(before, after), is_poll, "{before} before and {after} after");
        }
    }

    #[test]
    fn a_busy_connection_is_no_worker() {
        assert_eq!([1, 20, 21].map(may_be_a_worker), [true, true, false]);
    }
}
