//! What was measured of one test in one run, and of the host at that time.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::postgres::without_values;
use cotenant_scenarios::{Span, TraceEventKind};

use crate::runner::Outcome;
use crate::support::host_sampler::Counters;
use crate::trial::Trial;

#[derive(Clone, Debug, Default)]
pub struct Observation {
    pub test: String,
    pub has_failed: bool,
    /// Its position in the run, from 0.
    pub position: usize,
    pub duration_ms: f64,
    /// The shares of its time for which the cgroup was throttled, and for which some task had to wait.
    pub throttled: f64,
    pub pressure: f64,
    pub memory_events: f64,
    /// The number of open connections when it began.
    pub connections: f64,
    pub memory_mb: f64,
    /// The median latency of its statements.
    pub latency_ms: f64,
    /// The statements that it sent, each with whether it was the first in the run to do so.
    pub statements: BTreeMap<String, bool>,
}

impl Observation {
    /// One for each test, in the order in which they ran.
    pub fn all_of(trial: &Trial) -> Vec<Self> {
        let mut used = BTreeSet::new();
        let mut statements = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut latencies = BTreeMap::<_, Vec<_>>::new();
        for event in trial
            .journal
            .trace
            .events()
            .filter(|event| matches!(event.kind, TraceEventKind::Statement | TraceEventKind::Produce))
        {
            let text = without_values(&event.text);
            let is_first = used.insert(text.clone());
            if let [test] = &*event.tests {
                statements.entry(test).or_default().entry(text).or_insert(is_first);
                latencies.entry(test).or_default().push(event.duration.as_secs_f64() * 1000.0);
            }
        }
        let mut tests: Vec<_> = trial.tests(Outcome::Passed).chain(trial.tests(Outcome::Failed)).collect();
        tests.sort_by_key(|test| (!trial.followed.contains(*test), trial.results[*test].position));
        let observe = |(position, test): (usize, &String)| {
            let result = &trial.results[test];
            let own = Self {
                test: test.clone(),
                has_failed: result.has_failed(),
                position,
                duration_ms: result.duration.as_secs_f64() * 1000.0,
                latency_ms: median(latencies.remove(test).unwrap_or_default()),
                statements: statements.remove(test).unwrap_or_default(),
                ..Self::default()
            };
            trial.span_of(test).map_or(own.clone(), |span| own.surrounded(trial, *span))
        };
        tests.into_iter().enumerate().map(observe).collect()
    }

    fn surrounded(self, trial: &Trial, span: Span) -> Self {
        let connections =
            trial.journal.trace.connections.iter().rfind(|(at, _)| *at < span.start).map_or(0, |(_, open)| *open);
        let before = trial.samples.iter().rfind(|sample| sample.at <= span.start).or(trial.samples.first());
        let after = trial.samples.iter().find(|sample| sample.at >= span.end).or(trial.samples.last());
        let Some((before, after)) = before.zip(after) else { return self };
        let micros = after.at.saturating_duration_since(before.at).as_micros().max(1) as f64;
        let growth = |of: fn(&Counters) -> u64| of(&after.host).saturating_sub(of(&before.host)) as f64;
        Self {
            throttled: (growth(|host| host.throttled_us) / micros).min(1.0),
            pressure: (growth(|host| host.pressure_us) / micros).min(1.0),
            memory_events: growth(|host| host.memory_events),
            connections: connections.into(),
            memory_mb: before.memory_mb,
            ..self
        }
    }
}

/// 0 if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}

pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get((values.len().saturating_sub(1) as f64 * share) as usize).copied().unwrap_or(0.0)
}
