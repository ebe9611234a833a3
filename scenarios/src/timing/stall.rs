//! One hold. It lasts until the test goes on without the held thing, the test ends, or a time limit is reached.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::heuristics::timing::{PAST_A_SHORT_POLL, longest_hold};
use crate::pass::stalled::Stalled;
use crate::pass::timeline::{Gate, Kind, OFFSETS};
use crate::pass::values::Values;
use crate::pass::{ActivePass, Held, Injection, Relevance, Resource, TraceEvent, TraceEventKind};

pub(super) const TICK: Duration = Duration::from_millis(2);

/// A hold in progress. Dropping it records the release.
pub struct Stall {
    pass: Arc<ActivePass>,
    record: Stalled,
    /// Its place among its test's stalls.
    index: usize,
    /// How many of its test's moments it has been compared with.
    moments_checked: usize,
    cap: Duration,
}

impl Stall {
    /// Starts to hold what has reached `gate`, if this pass is meant to hold it. `what` names it in a finding.
    pub fn begin(
        pass: &Arc<ActivePass>,
        gate: &Gate,
        resource: Resource,
        what: &str,
        connection: u64,
        values: Values,
    ) -> Option<Self> {
        let follows_sleeps = gate.held() == Held::Deliveries && pass.follows_sleeps_of(&gate.test);
        let scenario = pass.holder_of(gate.held()).filter(|_| !follows_sleeps)?;
        if !pass.is_in_focus(&resource) || pass.only_gate.as_ref().is_some_and(|only| only != gate) {
            return None;
        }
        let wait = pass.schedule.wait_at(gate)?.clone();
        let least = if wait.is_last_record { PAST_A_SHORT_POLL } else { Duration::ZERO };
        let cap = pass.delay.unwrap_or(longest_hold(wait.slack).max(least)).min(limit(&gate.kind));
        tracing::debug!(test = gate.test, %resource, slack = ?wait.slack, at_most = ?cap, rule = "longest_hold", "holding {}", gate.kind.name());
        let record =
            Stalled { wait, resource: resource.clone(), connection, values, since: Instant::now(), until: None };

        let mut journal = pass.journal.lock();
        let track = journal.timeline.tests.entry(gate.test.clone()).or_default();
        let index = track.stalls.len();
        let moments_checked = track.moments.len();
        track.stalls.push(record.clone());
        journal.add_injection(&gate.tests(), resource, Injection::one(scenario, what, Relevance::UnkeyedRead));
        Some(Self { pass: pass.clone(), record, index, moments_checked, cap })
    }

    pub fn is_for_last_record(&self) -> bool {
        self.record.wait.is_last_record
    }

    pub fn has_test_ended(&self) -> bool {
        self.pass.witness.progress(&self.record.wait.gate.test).ended.is_some()
    }

    pub fn is_over(&mut self) -> bool {
        let test = &self.record.wait.gate.test;
        if self.record.since.elapsed() >= self.cap || self.has_test_ended() {
            return true;
        }
        let mut journal = self.pass.journal.lock();
        journal.count_as_held(self.record.since);
        let fresh = journal
            .timeline
            .tests
            .get(test)
            .and_then(|track| track.moments.get(self.moments_checked..))
            .unwrap_or_default();
        self.moments_checked += fresh.len();
        self.pass.delay.is_none() && fresh.iter().any(|moment| self.record.is_missed_by(moment))
    }

    pub async fn run(mut self) {
        while !self.is_over() {
            tokio::time::sleep(TICK).await;
        }
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        let mut journal = self.pass.journal.lock();
        journal.count_as_held(self.record.since);
        let Stalled { wait, resource, since, .. } = &self.record;
        journal.trace.add(TraceEvent::new(
            TraceEventKind::Hold,
            &wait.gate.tests(),
            None,
            format!("held {resource}").into(),
            *since,
        ));
        if let Some(record) = journal
            .timeline
            .tests
            .get_mut(&self.record.wait.gate.test)
            .and_then(|track| track.stalls.get_mut(self.index))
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
