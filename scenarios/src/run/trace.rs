//! The latest events of a pass, for drawing a finding, and how long all of them took.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Tests;

const MOST_EVENTS: usize = 20_000;
const LONGEST_TEXT: usize = 400;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Trace {
    events: VecDeque<TraceEvent>,
    /// How many events were dropped to make room for later ones.
    pub dropped: u64,
    pub latencies: Latencies,
    /// How many of the suite's connections are open, each time that changes.
    #[serde(with = "crate::run::epoch::series")]
    pub connections: Vec<(Instant, u32)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceEvent {
    pub kind: TraceEventKind,
    pub tests: Tests,
    /// `None` for the neighbour.
    pub connection: Option<u64>,
    pub text: Arc<str>,
    #[serde(with = "crate::run::epoch")]
    pub start: Instant,
    pub duration: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "BeatKind")]
pub enum TraceEventKind {
    Statement,
    Produce,
    Delivery,
    Injection,
    Hold,
    Failure,
}

/// In microseconds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Counts", into = "Counts")]
pub struct Latencies(pub BTreeMap<TraceEventKind, Histogram<u64>>);

/// How often each latency occurred.
type Counts = Vec<(TraceEventKind, u64, u64)>;

impl TraceEvent {
    /// Something that began at `start` and has just ended.
    pub(crate) fn new(
        kind: TraceEventKind,
        tests: &Tests,
        connection: Option<u64>,
        text: Arc<str>,
        start: Instant,
    ) -> Self {
        // Cut between words, so that no password is cut in two and escapes its mask.
        let start_of = |text: &str| {
            text[..text.floor_char_boundary(LONGEST_TEXT)].rsplit_once(' ').map(|(words, _)| format!("{words} …"))
        };
        let text = if text.len() > LONGEST_TEXT { without_select_list(&text).map_or(text, Arc::from) } else { text };
        let text = if text.len() > LONGEST_TEXT { start_of(&text).unwrap_or_default().into() } else { text };
        Self { kind, tests: tests.clone(), connection, text, start, duration: start.elapsed() }
    }
}

/// An ORM's list of columns may be all that would fit. This is on every statement's path, so it parses nothing.
fn without_select_list(sql: &str) -> Option<String> {
    let (list, rest) = sql.strip_prefix("SELECT ")?.split_once(" FROM ")?;
    // Cutting into a literal, a comment or a quoted name would leave values unmasked.
    (!list.contains(['\'', '$', '/', '-']) && list.matches('"').count() % 2 == 0)
        .then(|| format!("SELECT … FROM {}", &rest[..rest.floor_char_boundary(LONGEST_TEXT)]))
}

impl Trace {
    pub(crate) fn add(&mut self, event: TraceEvent) {
        if let Some(histogram) = self.latencies.of(event.kind) {
            let _ = histogram.record(event.duration.as_micros() as u64);
        }
        self.mark(event);
    }

    /// Adds an event without recording a latency, for things that take no time.
    pub(crate) fn mark(&mut self, event: TraceEvent) {
        if self.events.len() == MOST_EVENTS {
            self.events.pop_front();
            self.dropped += 1;
        }
        self.events.push_back(event);
    }

    pub(crate) fn connected(&mut self, change: i32) {
        let open = self.connections.last().map_or(0, |(_, open)| *open).saturating_add_signed(change);
        if self.connections.len() == MOST_EVENTS {
            self.connections = self.connections.iter().copied().step_by(2).collect();
        }
        self.connections.push((Instant::now(), open));
    }

    pub fn events(&self) -> impl DoubleEndedIterator<Item = &TraceEvent> {
        self.events.iter()
    }
}

impl Latencies {
    fn of(&mut self, kind: TraceEventKind) -> Option<&mut Histogram<u64>> {
        if let std::collections::btree_map::Entry::Vacant(entry) = self.0.entry(kind) {
            entry.insert(Histogram::new(2).ok()?);
        }
        self.0.get_mut(&kind)
    }

    pub fn merge(&mut self, other: &Self) {
        for (kind, histogram) in &other.0 {
            self.of(*kind).map(|own| own.add(histogram));
        }
    }
}

impl From<Latencies> for Counts {
    fn from(latencies: Latencies) -> Self {
        let steps =
            latencies.0.iter().flat_map(|(kind, histogram)| histogram.iter_recorded().map(move |step| (kind, step)));
        steps.map(|(kind, step)| (*kind, step.value_iterated_to(), step.count_at_value())).collect()
    }
}

impl From<Counts> for Latencies {
    fn from(counts: Counts) -> Self {
        let mut latencies = Self::default();
        for (kind, value, count) in counts {
            latencies.of(kind).map(|histogram| histogram.record_n(value, count));
        }
        latencies
    }
}
