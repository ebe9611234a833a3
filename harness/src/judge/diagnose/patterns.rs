//! Finds what a suite's failures have in common. Each pattern also requires that the passing tests lack it, so that no
//! cause is a guess.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::heuristics::diagnosis;
use cotenant_scenarios::heuristics::diagnosis::{
    explains_nearly_all, has_grown, is_enough_for_a_pattern, is_much_slower,
};

use super::observation::{Observation, median, quantile};
use crate::report::{Cause, Explanation, Rate};

const MOST_RECORDS: usize = 5;

#[derive(Default)]
pub struct Evidence {
    /// Each quiet run of the whole suite.
    pub suite: Vec<Vec<Observation>>,
    pub alone: Vec<Observation>,
}

type Failures<'a> = [&'a Observation];
/// The failures that a pattern explains, and why.
type Found<'a> = Option<(Vec<&'a Observation>, String)>;
/// A measurement's name, a function that reads it, and the smallest increase that matters.
type Measure = (&'static str, fn(&Observation) -> f64, f64);

const CEILINGS: [Measure; 3] = [
    ("the share of time that the cgroup was throttled", |seen| seen.throttled, diagnosis::THROTTLED_SHARE),
    (
        "the number of times that the cgroup hit its memory limit",
        |seen| seen.memory_events,
        diagnosis::MEMORY_LIMIT_HITS,
    ),
    ("the share of time that tasks waited for CPU, memory or a disk", |seen| seen.pressure, diagnosis::STALLED_SHARE),
];
const LOADS: [Measure; 3] = [
    ("The number of open connections", |seen| seen.connections, diagnosis::MORE_CONNECTIONS),
    ("The command's memory, in MB,", |seen| seen.memory_mb, diagnosis::MORE_MEGABYTES),
    ("The median statement, in ms,", |seen| seen.latency_ms, diagnosis::MORE_MILLISECONDS),
];

impl Evidence {
    fn all(&self) -> impl Iterator<Item = &Observation> + Clone {
        self.suite.iter().flatten()
    }

    fn of<'a>(&'a self, test: &'a str) -> impl Iterator<Item = &'a Observation> + Clone {
        self.all().filter(move |seen| seen.test == test)
    }

    fn alone<'a>(&'a self, test: &'a str) -> impl Iterator<Item = &'a Observation> + Clone {
        self.alone.iter().filter(move |seen| seen.test == test)
    }

    /// The failure rate of each test that failed at least once.
    pub fn rates(&self) -> BTreeMap<String, Rate> {
        let failing: BTreeSet<_> = self.all().filter(|seen| seen.has_failed).map(|seen| &seen.test).collect();
        failing
            .into_iter()
            .map(|test| {
                (test.clone(), Rate::of(self.of(test).filter(|seen| seen.has_failed).count(), self.of(test).count()))
            })
            .collect()
    }

    /// If a run's first test failed, a later test that never does. Running that one alone shows whether being first is
    /// the cause.
    pub fn successor_of_a_failing_first(&self) -> Option<String> {
        let run = self.suite.iter().find(|run| run.first().is_some_and(|first| first.has_failed))?;
        run.iter()
            .find(|seen| self.of(&seen.test).all(|seen| !seen.has_failed) && !seen.statements.is_empty())
            .map(|seen| seen.test.clone())
    }

    pub fn fails_only_after_others(&self, test: &str) -> bool {
        self.of(test).all(|seen| seen.has_failed && seen.position > 0)
            && self.alone(test).next().is_some()
            && self.alone(test).all(|seen| !seen.has_failed)
    }

    /// A sentence on each of the first few `tests`: how often it failed in the suite, and alone.
    pub fn records_of(&self, tests: &[String]) -> Vec<String> {
        let rates = self.rates();
        let record = |test: &String| {
            let alone = match self.alone(test).count() {
                0 => "It was not run alone.".into(),
                runs => {
                    format!("Alone it failed {} of {runs}.", self.alone(test).filter(|seen| seen.has_failed).count())
                }
            };
            Some(format!("{test} {}. {alone}", rates.get(test)?))
        };
        tests.iter().take(MOST_RECORDS).filter_map(record).collect()
    }

    /// The causes that need no neighbour. A test is explained once all its failures are.
    pub fn explain(&self) -> Vec<Explanation> {
        type Pattern = for<'a> fn(&'a Evidence, &Failures<'a>) -> Found<'a>;
        let patterns: [(Cause, Pattern); 6] = [
            // A first test that always fails is a plain bug only if others do not fail in its place.
            (Cause::ColdStart, Self::slow_for_being_first),
            (Cause::Deterministic, Self::always),
            (Cause::ColdStart, Self::at_a_first_use),
            (Cause::HostCeiling, Self::at_a_ceiling),
            (Cause::Accumulation, Self::under_a_growing_load),
            (Cause::Positional, Self::at_one_place),
        ];
        let mut open: Vec<_> = self.all().filter(|seen| seen.has_failed).collect();
        let mut causes: Vec<Explanation> = vec![];
        for (cause, pattern) in patterns {
            let Some((explained, why)) = pattern(self, &open).filter(|(explained, _)| !explained.is_empty()) else {
                continue;
            };
            open.retain(|seen| !explained.iter().any(|it| std::ptr::eq(*it, *seen)));
            let tests = Vec::from_iter(explained.iter().map(|seen| seen.test.clone()).collect::<BTreeSet<_>>());
            tracing::debug!(?tests, rule = ?cause, "diagnosed");
            let evidence: Vec<_> = [why].into_iter().chain(self.records_of(&tests)).collect();
            match causes.iter_mut().find(|known| known.cause == cause) {
                Some(known) => {
                    known.tests.extend(tests);
                    known.evidence.extend(evidence);
                }
                None => causes.push(cause.explains(tests, evidence)),
            }
        }
        causes
    }

    fn always<'a>(&'a self, failures: &Failures<'a>) -> Found<'a> {
        let is_sure = |seen: &&Observation| {
            self.of(&seen.test).chain(self.alone(&seen.test)).all(|seen| seen.has_failed)
                && self.of(&seen.test).count() > 1
        };
        Some((failures.iter().copied().filter(is_sure).collect(), "It failed every run that it was in.".into()))
    }

    fn slow_for_being_first<'a>(&'a self, failures: &Failures<'a>) -> Found<'a> {
        let successor = self.successor_of_a_failing_first()?;
        let warm = median(self.of(&successor).map(|seen| seen.duration_ms));
        let cold = median(self.alone(&successor).map(|seen| seen.duration_ms));
        let fails_too = self.alone(&successor).any(|seen| seen.has_failed);
        let is_first = |seen: &&Observation| seen.position == 0 && is_much_slower(seen.duration_ms, warm);
        let why = format!(
            "It fails as the first test. {successor} takes {warm:.0} ms after it, but as the first it takes {cold:.0} ms and fails too."
        );
        (fails_too && is_much_slower(cold, warm)).then(|| (failures.iter().copied().filter(is_first).collect(), why))
    }

    fn at_a_first_use<'a>(&'a self, failures: &Failures<'a>) -> Found<'a> {
        let is_cold = |seen: &Observation, statement: &String| seen.statements.get(statement) == Some(&true);
        let cold_statement = |failure: &'a Observation| {
            let passes = self.of(&failure.test).filter(|seen| !seen.has_failed);
            let is_slow = is_much_slower(failure.duration_ms, median(passes.clone().map(|seen| seen.duration_ms)));
            let tells_apart = |statement: &&String| {
                is_cold(failure, statement)
                    && passes.clone().any(|seen| seen.statements.contains_key(*statement))
                    && !passes.clone().any(|seen| is_cold(seen, statement))
            };
            if is_slow { failure.statements.keys().find(tells_apart) } else { None }
        };
        let explained: Vec<_> = failures.iter().copied().filter(|failure| cold_statement(failure).is_some()).collect();
        if explained.len() < 2 {
            return None;
        }
        let statement = cold_statement(explained[0])?;
        Some((
            explained,
            format!("A test is slow and fails when it is the first to send  {statement}  and passes when it is not."),
        ))
    }

    fn at_a_ceiling<'a>(&'a self, failures: &Failures<'a>) -> Found<'a> {
        CEILINGS.iter().find_map(|(name, read, enough)| {
            let passes = || self.all().filter(|seen| !seen.has_failed);
            let usual = quantile(passes().map(read), 0.75);
            let explained: Vec<_> = failures.iter().copied().filter(|seen| read(seen) >= usual + enough).collect();
            // The same tests must seldom fail when the host is not at this ceiling.
            let others = failures.iter().filter(|seen| explained.iter().any(|it| it.test == seen.test)).count()
                - explained.len();
            let during = median(explained.iter().map(|seen| read(seen)));
            let why = format!(
                "During these failures {name} was {during:.2}, against at most {usual:.2} for three passes in four."
            );
            let is_pattern = is_enough_for_a_pattern(explained.len()) && explains_nearly_all(explained.len(), others);
            (is_pattern && passes().next().is_some()).then_some((explained, why))
        })
    }

    fn under_a_growing_load<'a>(&'a self, failures: &Failures<'a>) -> Found<'a> {
        LOADS.iter().find_map(|(name, read, enough)| {
            let passes = || self.all().filter(|seen| !seen.has_failed && read(seen) > 0.0 || seen.position == 0);
            let (early, usual) = (quantile(passes().map(read), 0.1), quantile(passes().map(read), 0.75));
            let is_loaded = |seen: &&Observation| {
                read(seen) > usual && has_grown(read(seen), early, *enough) && self.passes_alone(&seen.test)
            };
            let explained: Vec<_> = failures.iter().copied().filter(is_loaded).collect();
            let grows = self.suite.iter().filter(|run| grows_steadily(run, *read)).count() * 2 > self.suite.len();
            // Tests that run under as much load and pass show that it is not the load.
            let least = quantile(explained.iter().map(|seen| read(seen)), 0.0);
            let unharmed = self.all().filter(|seen| !seen.has_failed && read(seen) > least).count();
            let why = format!(
                "{name} grows steadily through a run, from {early:.0}, and tests fail once it reaches {least:.0}."
            );
            (grows
                && is_enough_for_a_pattern(explained.len())
                && unharmed <= explained.len()
                && self.fail_at_the_load(&explained))
            .then_some((explained, why))
        })
    }

    /// Whether several tests failed, or one that passes alone. Otherwise, a single test that fails late in a run may
    /// have a reason of its own.
    fn fail_at_the_load(&self, explained: &Failures<'_>) -> bool {
        explained.iter().any(|seen| seen.test != explained[0].test)
            || explained.first().is_some_and(|seen| self.fails_only_after_others(&seen.test))
    }

    fn at_one_place<'a>(&'a self, failures: &Failures<'a>) -> Found<'a> {
        let at = |position: usize| {
            failures.iter().copied().filter(move |seen| seen.position == position && self.passes_alone(&seen.test))
        };
        let position = failures.iter().map(|seen| seen.position).max_by_key(|position| at(*position).count())?;
        let explained: Vec<_> = at(position).collect();
        let tests = explained.iter().map(|seen| &seen.test).collect::<BTreeSet<_>>();
        let fails_elsewhere = failures.iter().any(|seen| tests.contains(&seen.test) && seen.position != position);
        let why = format!("{} different tests failed, each only as number {} of its run.", tests.len(), position + 1);
        (is_enough_for_a_pattern(explained.len()) && tests.len() > 1 && !fails_elsewhere).then_some((explained, why))
    }

    /// Also true of a test that could not be run alone.
    fn passes_alone(&self, test: &str) -> bool {
        self.alone(test).all(|seen| !seen.has_failed)
    }
}

fn grows_steadily(run: &[Observation], read: fn(&Observation) -> f64) -> bool {
    let readings: Vec<_> = run.iter().map(read).collect();
    let thirds = readings.chunks(readings.len().div_ceil(3).max(1));
    let medians: Vec<_> = thirds.map(|third| median(third.iter().copied())).collect();
    diagnosis::grows_steadily(&medians, &readings)
}
