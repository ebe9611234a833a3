//! Margins that tell a test that sleeps from one that waits.
//!
//! An event's *slack* is the time, in the rehearsal, from it to the request that could overtake it.

use std::time::Duration;

/// After so long without an event, whatever was under way has come to rest.
pub const LONG_SILENCE: Duration = Duration::from_millis(100);
/// A test that is idle for so long past its schedule is waiting. No sound timeout runs out over that.
pub const MARGIN: Duration = Duration::from_millis(300);
/// The same for one that is running, or waiting for a core.
pub const MARGIN_IF_BUSY: Duration = Duration::from_millis(600);
/// Background work that is due later than this is not made to win. A test may count on a second.
pub const LONGEST_RACE: Duration = Duration::from_millis(450);

/// A broker lags for no more than so many answers, and for so long from the first look. Several clients give up after
/// five tries within a second.
pub const MOST_STALE_ANSWERS: u32 = 6;
pub const LONGEST_LAG: Duration = Duration::from_millis(1500);
/// A client that has once asked again this soon gets all those answers, as long as each follows within [`RETRY_IF_BUSY`].
/// A test's own poll at this pace would have had them all within the usual time.
pub const QUICK_RETRY: Duration = Duration::from_millis(300);
pub const RETRY_IF_BUSY: Duration = Duration::from_millis(480);
/// A lag that nobody has looked at ends after this.
pub const LONGEST_UNSEEN_LAG: Duration = Duration::from_secs(3);
/// A fetch that takes longer counts as more than one look.
pub const LONGEST_LOOK: Duration = Duration::from_millis(600);

/// Whether a pause after a write is long enough to be a sleep. A shorter one is just the test's own work.
pub fn may_be_a_sleep(silence: Duration) -> bool {
    silence >= Duration::from_millis(15)
}

/// Whether events of one shape are a heartbeat or a poll, given their median gap and how many gaps there are.
pub fn is_a_beat(gap: Duration, gaps: usize) -> bool {
    if gaps > 1 { may_be_a_sleep(gap) } else { gap >= LONG_SILENCE }
}

/// Whether a slack may be a sleep that no hook reports. If the test awaits the event, it is held up for all that time.
pub fn may_be_one_wait(slack: Duration, longest_pause: Duration) -> bool {
    slack <= Duration::from_secs(1) || (slack <= Duration::from_secs(6) && longest_pause >= slack / 2)
}

/// Whether a connection with this many events in one test may be a worker. A busier one is setting the test up.
pub fn may_be_a_worker(events: usize) -> bool {
    events <= 20
}

/// A hold of this length outlasts one poll of 3 s. Joining a group can take that long on a busy broker.
pub const PAST_A_SHORT_POLL: Duration = Duration::from_millis(3200);

/// The gap between two fetches that a test's records are split over. A client's poll returns well within it.
pub const BETWEEN_FETCHES: Duration = Duration::from_millis(200);

/// Whether a test with no overtaker on the wire ended when it did in the rehearsal.
pub fn ended_on_schedule(after: Duration, slack: Duration) -> bool {
    after.abs_diff(slack) <= noise_in(slack)
}

/// Whether a test that passed under a delay was held up by it, and so waits for what was delayed.
pub fn was_held_up(delay: Duration, lateness: Duration) -> bool {
    may_be_a_sleep(delay) && lateness > MARGIN.min(delay / 2)
}

/// Whether a test was late by just the length of a long delay, which no busy machine explains.
pub fn lost_the_whole_delay(delay: Duration, lateness: Duration) -> bool {
    delay >= Duration::from_secs(1) && lateness.abs_diff(delay) <= delay / 10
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

/// Whether a test that has made the same read so often during a delay is plainly polling. One may be a poll's last, and
/// another the assertion's.
pub fn is_a_poll(reads: usize) -> bool {
    reads >= 3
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
    fn only_a_long_delay_is_told_by_its_length() {
        let cases = [(9700, 9400), (9700, 400), (200, 200)];
        assert_eq!(cases.map(|(delay, lateness)| lost_the_whole_delay(ms(delay), ms(lateness))), [true, false, false]);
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
    fn a_beat_is_spaced_and_needs_a_longer_gap_if_it_has_only_one() {
        let is_beat = [(14, 5), (15, 5), (99, 1), (100, 1)].map(|(gap, gaps)| is_a_beat(ms(gap), gaps));
        assert_eq!(is_beat, [false, true, false, true]);
    }

    #[test]
    fn a_long_slack_has_to_be_mostly_one_pause() {
        let may = [(900, 10), (3000, 2000), (3000, 100), (9000, 9000)]
            .map(|(slack, pause)| may_be_one_wait(ms(slack), ms(pause)));
        assert_eq!(may, [true, true, false, false]);
    }

    #[test]
    fn a_sleeper_keeps_its_schedule() {
        assert_eq!([289, 400, 510, 511].map(|after| ended_on_schedule(ms(after), ms(400))), [false, true, true, false]);
    }

    #[test]
    fn a_wait_is_held_up_by_most_of_a_short_delay_or_by_the_margin_of_a_long_one() {
        let waits = [(150, 140), (150, 20), (2700, 700), (2700, 100), (5, 5)]
            .map(|(delay, late)| was_held_up(ms(delay), ms(late)));
        assert_eq!(waits, [true, false, true, false, false]);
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
