//! Keeps one request, or the records of one fetch, waiting.
//!
//! Holds know nothing of each other. A request under several waits for each in turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Resource, Run, Tests, TraceEvent, TraceEventKind};

/// How often a hold asks whether it is over.
pub(crate) const TICK: Duration = Duration::from_millis(2);

#[derive(Clone, Debug)]
pub enum Reason {
    /// These tests may count on the resource being up to date. Their timelines show the hold, and its time does not count
    /// against their timeouts.
    Timing { tests: Tests, resource: Resource },
    /// A delay that the user has asked for, or the time that an injection took in another run.
    Delay,
}

/// What can end a hold ahead of its limit.
pub trait Release: Send {
    const IS_POLLED: bool = true;

    fn is_due(&mut self) -> bool;
}

/// Only the limit ends the hold.
pub struct AtLimit;

impl Release for AtLimit {
    const IS_POLLED: bool = false;

    fn is_due(&mut self) -> bool {
        false
    }
}

/// A hold in progress. Dropping it ends it.
pub struct Hold<R> {
    run: Arc<Run>,
    reason: Reason,
    since: Instant,
    limit: Duration,
    pub release: R,
}

impl<R: Release> Hold<R> {
    pub fn begin(run: &Arc<Run>, reason: Reason, limit: Duration, release: R) -> Self {
        Self { run: run.clone(), reason, since: Instant::now(), limit, release }
    }

    pub fn is_over(&mut self) -> bool {
        if let Reason::Timing { .. } = self.reason {
            self.run.journal.lock().count_as_held(self.since);
        }
        self.since.elapsed() >= self.limit || self.release.is_due()
    }

    pub async fn wait(mut self) {
        while !self.is_over() {
            tokio::time::sleep(if R::IS_POLLED { TICK } else { self.limit.saturating_sub(self.since.elapsed()) }).await;
        }
    }
}

impl<R> Drop for Hold<R> {
    fn drop(&mut self) {
        if let Reason::Timing { tests, resource } = &self.reason {
            let mut journal = self.run.journal.lock();
            journal.count_as_held(self.since);
            let text = format!("held {resource}").into();
            journal.trace.add(TraceEvent::new(TraceEventKind::Hold, tests, None, text, self.since));
        }
    }
}
