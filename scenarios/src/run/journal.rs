//! What happened on the wire during one run, whatever the method.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::trace::{Trace, TraceEvent, TraceEventKind};
use super::{Injection, Records, Resource, RowCleanup, ScenarioId, ServerKind, Tests};

/// The tests that were running, the resource and the scenario.
pub type Occasion = (Tests, Resource, ScenarioId);

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// Statements and requests that went through the proxy.
    pub traffic: u64,
    /// For each kind of server, the tests that were running when something was sent to it.
    pub reached: BTreeMap<ServerKind, BTreeSet<Tests>>,
    /// How many connections reached the proxy, whether or not they sent anything.
    pub connections: u64,
    /// The tests that were running when one did.
    pub connecting: BTreeSet<String>,
    pub injected: BTreeMap<Occasion, Injection>,
    /// The keys of `injected` by test, so that judging a test takes no longer in a large suite.
    occasions: BTreeMap<String, Vec<Occasion>>,
    pub skips: BTreeMap<Skip, u64>,
    /// What was deliberately left alone, and why.
    pub spared: BTreeMap<Resource, String>,
    /// Limits of cotenant that the suite met, and connections that it closed.
    pub notes: BTreeSet<String>,
    /// Failures of cotenant or of the servers, which make the pass's results worthless.
    pub faults: BTreeSet<String>,
    /// How long clients were kept waiting. It is not counted against a timeout.
    pub held: Duration,
    /// How far `held` has been counted.
    #[serde(skip)]
    held_until: Option<Instant>,
    /// The tests that sent something while another ran in the same process.
    pub side_by_side: BTreeSet<String>,
    /// A client was stopped for good, so a failure may be cotenant's doing.
    pub stopped_a_client: bool,
    /// The tests whose failure may be cotenant's doing: it refused a statement of theirs, or could not take its
    /// rows out of their way.
    pub hindered: BTreeSet<Tests>,
    /// The suite writes to a lasting Postgres on which cotenant cannot clean up.
    pub(crate) cannot_remove_derived_rows: bool,
    pub foreign_rows: RowCleanup,
    /// The lines of `foreign_rows.left_behind` that no later sweep will report again, since the ledger does not list their
    /// rows.
    pub left_for_good: Vec<String>,
    pub records: Records,
    /// The topics that have kept a foreign record, or one derived from it.
    pub changed_topics: BTreeSet<Resource>,
    /// The positions of the faults that have failed, cut or doubled a request.
    pub(crate) fired: BTreeSet<usize>,
    pub trace: Trace,
    /// By test and shape, the `file:line` that first sent a statement, where the test's hook could tell.
    pub places: BTreeMap<String, BTreeMap<String, Option<String>>>,
    injected_so_far: u64,
}

/// An injection that was due and did not happen.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skip {
    pub resource: Resource,
    pub reason: String,
}

/// The reason for a skip, up to the colon after which the server quotes a value that it rejects.
pub fn without_rejected_value(reason: &str) -> &str {
    reason.split_once(": \"").map_or(reason, |(start, _)| start)
}

impl Journal {
    pub(crate) fn note(&mut self, note: String) {
        const MOST_NOTES: usize = 100;
        if self.notes.len() < MOST_NOTES {
            self.notes.insert(note);
        }
    }

    /// Counts the time from `since` to now as held, once however many holds it was under.
    pub(crate) fn count_as_held(&mut self, since: Instant) {
        let now = Instant::now();
        self.held +=
            now.saturating_duration_since(self.held_until.replace(now).map_or(since, |until| until.max(since)));
    }

    /// Records an injection and adds it to the trace. One with a count of 0 only adds detail to earlier ones, and is
    /// not traced.
    pub(crate) fn inject(&mut self, tests: &Tests, resource: Resource, latest: Injection) {
        if latest.count > 0 {
            let text = format!("{} {}", latest.scenario.traced_as, resource.name());
            self.trace.mark(TraceEvent::new(TraceEventKind::Injection, tests, None, text.into(), Instant::now()));
        }
        self.add_injection(tests, resource, latest);
    }

    /// Records an injection without tracing it. This is for injections that take time, which the caller traces when
    /// they end.
    pub fn add_injection(&mut self, tests: &Tests, resource: Resource, latest: Injection) {
        if latest.count > 0 {
            let Injection { scenario, relevance, count, .. } = &latest;
            tracing::debug!(?tests, %resource, %scenario, count, ahead_of = ?relevance, "injected");
        }
        self.injected_so_far += latest.count;
        let key = (tests.clone(), resource, latest.scenario);
        for test in tests.iter().filter(|_| !self.injected.contains_key(&key)) {
            self.occasions.entry(test.clone()).or_default().push(key.clone());
        }
        let latest = Injection { moment: self.injected_so_far, ..latest };
        self.injected.entry(key).and_modify(|earlier| earlier.merge(&latest)).or_insert(latest);
    }

    /// Reports foreign rows that have to stay for ever, because nothing can prove which rows they are.
    pub(crate) fn leave_for_good(&mut self, line: String) {
        self.foreign_rows.left_behind.push(line.clone());
        self.left_for_good.push(line);
    }

    pub(crate) fn skipped(&mut self, resource: Resource, reason: String) {
        tracing::debug!(%resource, rule = without_rejected_value(&reason), "skipped");
        *self.skips.entry(Skip { resource, reason }).or_default() += 1;
    }

    pub(crate) fn spare(&mut self, resource: Resource, reason: &str) {
        tracing::debug!(%resource, rule = reason, "spared");
        // A suite that makes up new names for each test would grow the list without limit.
        const MOST_LISTED: usize = 1000;
        if self.spared.len() < MOST_LISTED {
            self.spared.insert(resource, reason.into());
        }
    }

    /// Counts a statement or request that reached a server.
    pub(crate) fn add_traffic(&mut self, server: ServerKind, tests: &Tests) {
        self.traffic += 1;
        let reached = self.reached.entry(server).or_default();
        if !reached.contains(tests) {
            reached.insert(tests.clone());
        }
    }

    /// Those on which something was injected while the test ran.
    pub fn occasions_of(&self, test: &str) -> &[Occasion] {
        self.occasions.get(test).map_or(&[], Vec::as_slice)
    }

    pub fn injection_count(&self) -> u64 {
        self.injected_so_far
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn held_time_counts_while_a_hold_lasts_and_once_for_holds_side_by_side() {
        let mut journal = Journal::default();
        let since = Instant::now() - Duration::from_secs(3);
        (0..3).for_each(|_| journal.count_as_held(since));
        assert!((Duration::from_secs(3)..=since.elapsed()).contains(&journal.held));
    }
}
