//! What is kept of the quiet run: the model that guides the neighbour, and the times that set the
//! timeouts. It is saved, so that `run` need not rehearse again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::heuristics::timing;
use cotenant_scenarios::timing::Schedule;
use cotenant_scenarios::{Rehearsed, Resource, Rules, ScenarioId, Span};
use serde::{Deserialize, Serialize};

use super::Trial;
use super::company::Company;
use super::isolated::SuiteIsolation;
use crate::runner::{Functions, Outcome};
use crate::servers::Models;
use crate::servers::isolation::{Copyable, Obstacle};

const VERSION: u32 = 7;

#[derive(Clone, Default, Serialize, Deserialize)]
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
    pub order: Vec<String>,
    pub functions: Functions,
    /// By server.
    pub copyable: BTreeMap<String, Copyable>,
    pub models: Models,
    /// What tests or outside writers were seen to share.
    pub shared_today: BTreeSet<Resource>,
    pub isolation: SuiteIsolation,
    /// See [`Trial::takes_order`].
    pub takes_order: bool,
    pub schedule: Arc<Schedule>,
    /// Some tests ran side by side, and the schedule has them from a run in which they took turns.
    pub is_timed_one_at_a_time: bool,
    /// That run was part of this command.
    #[serde(skip)]
    pub has_had_turns: bool,
    /// How long the runner took before its first test and after its last.
    outside_tests: Option<Duration>,
    /// This command has rehearsed only some of the tests.
    #[serde(skip)]
    pub is_extended: bool,
    /// It was saved without the suite's values, and has only those of the tests that were rehearsed since.
    #[serde(skip)]
    pub lacks_values: bool,
}

/// What was rehearsed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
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
            functions: trial.functions.clone(),
            subject: if trial.succeeded && trial.journal.traffic > 0 { subject } else { None },
            duration: Some(trial.duration),
            longest_test: tests.values().max().copied().unwrap_or_default(),
            tests,
            passed: trial.results.keys().filter(|test| trial.outcome(test) == Some(Outcome::Passed)).cloned().collect(),
            copyable: BTreeMap::new(),
            schedule: Arc::new(trial.schedule()),
            models: trial.models.clone(),
            shared_today: Company::of(trial).shared_today(),
            isolation: SuiteIsolation::default(),
            takes_order: trial.takes_order,
            is_timed_one_at_a_time: false,
            has_had_turns: false,
            outside_tests: trial
                .spans
                .values()
                .copied()
                .reduce(Span::with)
                .map(|it| trial.duration.saturating_sub(it.end - it.start)),
            is_extended: false,
            lacks_values: false,
        }
    }

    /// Only the models hold values. The rest is names, times and hashes.
    pub fn without_values(&self) -> Self {
        let Models { postgres, kafka } = &self.models;
        let models = Models {
            postgres: postgres.iter().map(|(server, it)| (server.clone(), Arc::new(it.without_values()))).collect(),
            kafka: kafka.iter().map(|(server, it)| (server.clone(), Arc::new(it.without_values()))).collect(),
        };
        Self { models, ..self.clone() }
    }

    /// The tests that write what those of `part` only read, where nothing that they wrote is known.
    pub fn tests_with_missing_templates(&self, part: &Trial) -> BTreeSet<String> {
        let mut tests =
            BTreeSet::from_iter(self.models.postgres.values().flat_map(|it| it.tests_with_missing_templates()));
        for topic in part.usage_report.visits.keys().filter(|resource| resource.is_topic()) {
            tests.extend(self.models.kafka.values().filter_map(|it| it.test_with_missing_template(topic.name())));
        }
        tests.into_iter().filter(|test| !part.results.contains_key(*test)).cloned().collect()
    }

    /// Adds a run of some tests, whose models began as this rehearsal's. What was known of `forgotten` goes.
    pub fn extend(&mut self, trial: &Trial, forgotten: &BTreeSet<String>) {
        let part = Self::of(trial, None);
        let is_outdated = |test: &str| forgotten.contains(test) || part.tests.contains_key(test);
        self.schedule = Arc::new(self.schedule.with(trial.schedule(), is_outdated));
        self.order.retain(|test| !is_outdated(test));
        self.passed.retain(|test| !is_outdated(test));
        let added = part.tests.iter().filter(|(test, _)| !self.tests.contains_key(*test)).map(|(_, took)| *took).sum();
        self.duration = self.duration.map(|duration| duration.saturating_add(added)).max(part.duration);
        self.tests.retain(|test, _| !is_outdated(test));
        self.functions.update(part.functions, is_outdated);
        self.order.extend(part.order);
        self.passed.extend(part.passed);
        self.tests.extend(part.tests);
        self.longest_test = self.longest_test.max(part.longest_test);
        self.shared_today.extend(part.shared_today);
        self.models = part.models;
        self.is_extended = true;
    }

    /// The tests that have no subtests, and nothing to do with any of `wanted`.
    pub fn leaves_apart_from(&self, wanted: &BTreeSet<String>) -> Vec<String> {
        let with_subtests: BTreeSet<_> =
            self.order.iter().chain(wanted).flat_map(|test| TestName(test).parents()).collect();
        let is_apart = |test: &&String| !TestName(test).with_parents().any(|it| wanted.contains(it));
        self.order.iter().filter(is_apart).filter(|test| !with_subtests.contains(test.as_str())).cloned().collect()
    }

    /// Of the tests that this command has not rehearsed, nothing else is known.
    pub fn is_shared_by_others(&self, resource: &Resource) -> bool {
        self.is_extended && self.shared_today.contains(resource)
    }

    /// Whether the suite, if not the tests that were last rehearsed, is known to pass and to send all its traffic that way.
    pub fn reaches_the_proxy(&self) -> bool {
        let is_bypassed =
            self.copyable.values().any(|it| matches!(it.databases, Err(Obstacle::ReachedPastProxy { .. })));
        (self.is_extended || self.subject.is_some()) && !is_bypassed
    }

    /// Whether some query or topic gave the test several things in an order that it left open.
    pub fn has_open_order(&self, test: &str) -> bool {
        let Models { postgres, kafka } = &self.models;
        let lists = || postgres.values().map(|it| &it.with_open_order).chain(kafka.values().map(|it| &it.spreaders));
        TestName(test).with_parents().any(|name| lists().any(|tests| tests.contains(name)))
    }

    /// Whether something that is not the suite's was connected to one of its databases.
    pub fn has_outside_session(&self) -> bool {
        let mut obstacles = self.copyable.values().filter_map(|it| it.databases.as_ref().err());
        obstacles.any(|it| {
            matches!(it, Obstacle::InUse { .. } | Obstacle::Worker { .. } | Obstacle::ReachedPastProxy { .. })
        })
    }

    /// A copy is made only if nothing connected past the proxy.
    pub fn rules_out_a_bypass(&self) -> bool {
        self.models.postgres.keys().all(|server| self.copyable.get(server).is_some_and(|it| it.databases.is_ok()))
    }

    pub fn exit_timeout(&self) -> Option<Duration> {
        self.outside_tests.map(timing::exit_timeout)
    }

    /// Adds the schedule of a quiet run in which the tests took turns.
    pub fn add_turns(&mut self, trial: &Trial) {
        let has_passed = |test: &str| trial.outcome(test) == Some(Outcome::Passed);
        self.schedule = Arc::new(self.schedule.with(trial.schedule(), has_passed));
        self.duration = self.duration.max(Some(trial.duration));
        (self.is_timed_one_at_a_time, self.has_had_turns) = (true, true);
    }

    /// A run with delays of the user's own gets no other holds, and no timeouts.
    pub fn forget_times(&mut self) {
        let Self { passed, order, copyable, models, .. } = std::mem::take(self);
        *self = Self { passed, order, copyable, models, ..Self::default() };
    }

    /// How long the tests would take one after another.
    pub fn in_turns(&self) -> Duration {
        self.tests.values().sum()
    }

    /// False for the empty one that a command has until it makes or recalls one.
    pub fn has_run(&self) -> bool {
        self.version == VERSION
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
        scenario.has_work(&self.rehearsed(rules), &self.schedule)
    }

    /// The tests in which the scenario may find a race of the application's.
    pub fn tests_to_survey(&self, scenario: ScenarioId, rules: &Rules) -> BTreeSet<String> {
        scenario.tests_to_survey(&self.rehearsed(rules)).unwrap_or_default()
    }

    fn rehearsed<'a>(&'a self, rules: &'a Rules) -> Rehearsed<'a> {
        Rehearsed {
            postgres: self.models.postgres.values().map(Arc::as_ref).collect(),
            kafka: self.models.kafka.values().map(Arc::as_ref).collect(),
            rules,
        }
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
