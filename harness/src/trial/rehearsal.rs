//! What is kept of the quiet run: the model that guides the neighbour, and the times that set the
//! timeouts. It is saved, so that `run` need not rehearse again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cotenant_scenarios::internal::{Rehearsed, ScenarioId, timing};
use cotenant_scenarios::timing::Schedule;
use cotenant_scenarios::{Resource, Rules};
use serde::{Deserialize, Serialize};

use super::Trial;
use super::company::Company;
use crate::runner::Outcome;
use crate::servers::Models;
use crate::servers::isolation::Copyable;

const VERSION: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
pub struct Rehearsal {
    version: u32,
    /// `None` if it must not be used again: the suite failed or sent no traffic, or its server was a throwaway one.
    subject: Option<Subject>,
    duration: Option<Duration>,
    tests: BTreeMap<String, Duration>,
    /// Shared set-up falls on whichever test runs first, so any test may need this much more.
    longest_test: Duration,
    passed: BTreeSet<String>,
    /// The tests that the runner named, in the order in which they finished.
    #[serde(default)]
    pub order: Vec<String>,
    /// By server.
    pub copyable: BTreeMap<String, Copyable>,
    pub models: Models,
    /// What tests or outside writers were seen to share.
    pub shared_today: BTreeSet<Resource>,
    pub schedule: Arc<Schedule>,
    /// Some tests ran side by side, and the schedule has them from a run in which they took turns.
    #[serde(default)]
    pub is_timed_one_at_a_time: bool,
}

/// What was rehearsed.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Subject {
    /// cotenant's own version.
    pub release: String,
    pub command: Vec<String>,
    pub reset: Option<String>,
    pub directory: PathBuf,
    pub servers: Vec<String>,
}

impl Rehearsal {
    pub fn of(trial: &Trial, subject: Option<Subject>) -> Self {
        let tests: BTreeMap<_, _> =
            trial.followed.iter().filter_map(|test| Some((test.clone(), trial.results.get(test)?.duration))).collect();
        let mut order: Vec<_> = tests.keys().cloned().collect();
        order.sort_by_key(|test| trial.results[test].position);
        Self {
            order,
            version: VERSION,
            subject: if trial.succeeded && trial.journal.traffic > 0 { subject } else { None },
            duration: Some(trial.duration),
            longest_test: tests.values().max().copied().unwrap_or_default(),
            tests,
            passed: trial.results.keys().filter(|test| trial.outcome(test) == Some(Outcome::Passed)).cloned().collect(),
            copyable: BTreeMap::new(),
            schedule: Arc::new(Schedule::of(&trial.journal.timeline)),
            models: trial.models.clone(),
            shared_today: Company::of(trial).shared_today(),
            is_timed_one_at_a_time: false,
        }
    }

    /// Adds the schedule of a quiet run in which the tests took turns.
    pub fn add_turns(&mut self, trial: &Trial) {
        let has_passed = |test: &str| trial.outcome(test) == Some(Outcome::Passed);
        self.schedule = Arc::new(self.schedule.with(Schedule::of(&trial.journal.timeline), has_passed));
        self.duration = self.duration.max(Some(trial.duration));
        self.is_timed_one_at_a_time = true;
    }

    /// How long the tests would take one after another.
    pub fn in_turns(&self) -> Duration {
        self.tests.values().sum()
    }

    pub fn is_of(&self, subject: &Subject) -> bool {
        self.version == VERSION && self.subject.as_ref() == Some(subject)
    }

    pub fn has_passed(&self, test: &str) -> bool {
        self.passed.contains(test)
    }

    /// How long `test` took. It is known only for the tests that the runner can run alone.
    pub fn duration_of(&self, test: &str) -> Option<Duration> {
        self.tests.get(test).copied()
    }

    /// Whether a pass of the scenario would have something to inject.
    pub fn has_work_for(&self, scenario: ScenarioId, rules: &Rules) -> bool {
        scenario.has_work(&Rehearsed {
            postgres: self.models.postgres.values().map(Arc::as_ref).collect(),
            kafka: self.models.kafka.values().map(Arc::as_ref).collect(),
            schedule: &self.schedule,
            rules,
        })
    }

    /// The scenarios of each pass that would have something to inject.
    pub fn passes(&self, scenarios: &[ScenarioId], rules: &Rules) -> Vec<Vec<ScenarioId>> {
        let (mut sharing, others): (Vec<_>, Vec<_>) = scenarios.iter().partition(|scenario| scenario.shares_a_pass);
        let has_work = |scenario: &ScenarioId| self.has_work_for(*scenario, rules);
        // Foreign data on one server can lead the suite to use the other.
        sharing.retain(|scenario: &ScenarioId| scenario.adds_data() || has_work(scenario));
        [sharing]
            .into_iter()
            .chain(others.into_iter().map(|scenario| vec![scenario]))
            .filter(|pass| pass.iter().any(has_work))
            .collect()
    }

    pub fn run_timeout(&self) -> Option<Duration> {
        self.duration.map(timing::run_timeout)
    }

    pub fn test_timeout(&self, test: &str) -> Option<Duration> {
        Some(timing::test_timeout(*self.tests.get(test)?, self.longest_test))
    }
}
