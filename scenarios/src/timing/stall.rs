//! Holds one thing until the test goes on without it, the test ends, or a time limit is reached.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::TimingRun;
use super::stalled::Stalled;
use super::step::{Gate, Kind, OFFSETS};
use super::values::Values;
use crate::heuristics::timing::{PAST_A_SHORT_POLL, longest_hold};
use crate::run::hold::{Hold, Reason, Release};
use crate::run::{Held, Injection, Relevance, Resource};

/// Dropping it notes the release on the timeline.
pub struct Stall {
    run: Arc<TimingRun>,
    record: Stalled,
    /// Its place among its test's stalls.
    index: usize,
    /// How many of its test's moments it has been compared with.
    moments_checked: usize,
}

impl Stall {
    /// Starts to hold what has reached `gate`, if this run is meant to hold it. `what` names it in a finding.
    pub fn begin(
        run: &Arc<TimingRun>,
        gate: &Gate,
        resource: Resource,
        what: &str,
        connection: u64,
        values: Values,
    ) -> Option<Hold<Self>> {
        let follows_sleeps = gate.held() == Held::Deliveries && run.follows_sleeps_of(&gate.test);
        let scenario = run.holder_of(gate.held())?;
        let is_other_gate = run.request.only_gate.as_ref().is_some_and(|only| only != gate);
        if follows_sleeps || is_other_gate || !run.is_in_focus(&resource) {
            return None;
        }
        let wait = run.request.schedule.wait_at(gate)?.clone();
        let least = if wait.is_last_record { PAST_A_SHORT_POLL } else { Duration::ZERO };
        let longest = run.request.delay.unwrap_or(longest_hold(wait.slack).max(least)).min(limit(&gate.kind));
        tracing::debug!(test = gate.test, %resource, slack = ?wait.slack, at_most = ?longest, rule = "longest_hold", "holding {}", gate.kind.name());
        let record =
            Stalled { wait, resource: resource.clone(), connection, values, since: Instant::now(), until: None };
        let injection = Injection::one(scenario, what, Relevance::UnkeyedRead);
        run.journal.lock().add_injection(&gate.tests(), resource.clone(), injection);

        let mut timeline = run.record.lock();
        let track = timeline.track(&gate.test);
        let stall = Self { run: run.clone(), index: track.stalls.len(), moments_checked: track.moments.len(), record };
        track.stalls.push(stall.record.clone());
        Some(Hold::begin(run, Reason::Timing { tests: gate.tests(), resource }, longest, stall))
    }

    pub fn is_for_last_record(&self) -> bool {
        self.record.wait.is_last_record
    }

    pub fn has_test_ended(&self) -> bool {
        self.run.tracker.progress(&self.record.wait.gate.test).ended.is_some()
    }
}

impl Release for Stall {
    fn is_due(&mut self) -> bool {
        if self.has_test_ended() {
            return true;
        }
        let mut timeline = self.run.record.lock();
        let fresh = timeline.track(&self.record.wait.gate.test).moments.get(self.moments_checked..).unwrap_or_default();
        self.moments_checked += fresh.len();
        self.run.request.delay.is_none() && fresh.iter().any(|moment| self.record.is_missed_by(moment))
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        let mut timeline = self.run.record.lock();
        if let Some(record) =
            timeline.tests.get_mut(&self.record.wait.gate.test).and_then(|it| it.stalls.get_mut(self.index))
        {
            record.until = Some(Instant::now());
        }
    }
}

/// The longest hold of each kind, which is below the default timeouts of the common clients.
pub fn limit(kind: &Kind) -> Duration {
    Duration::from_millis(match kind {
        // Heartbeats queue behind it, and a session may be as short as 6 s.
        Kind::Commit(tables) if tables == &[OFFSETS] => 2_500,
        Kind::OffsetLookUp => 8_000,
        Kind::GroupJoin | Kind::Send => 20_000,
        Kind::Commit(_) | Kind::Notification | Kind::Produce | Kind::Listen | Kind::Sleep { .. } => 120_000,
    })
}
