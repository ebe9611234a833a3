//! One run of the suite: what was asked for, and what came of it.

pub mod company;
pub mod context;
pub mod habits;
pub mod isolated;
pub mod lab;
pub mod out_dir;
pub mod overlaps;
pub mod pairs;
pub mod rehearsal;
mod retry_flags;
mod saved_rehearsal;
mod supervise;
pub mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::postgres::shape_of;
use cotenant_scenarios::races::{RaceRecord, RaceRequest};
use cotenant_scenarios::tenancy::{Experiment, Order, TenancyRecord, TenancyRequest};
use cotenant_scenarios::timing::{Gate, Schedule, Timeline, TimingRequest};
use cotenant_scenarios::{
    Faults, FindingId, Injection, Journal, Occasion, Relevance, Resource, ScenarioId, ServerKind, Span, Symptom,
    UsageReport,
};

use crate::report::accepted::Accepted;
use crate::runner::{Fixture, Functions, Outcome, Results, TestResult};
use crate::servers::Models;
use crate::support::error::Failure;
use crate::support::host_sampler::Sample;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub label: String,
    /// Empty for a quiet run.
    pub scenarios: Vec<ScenarioId>,
    pub tenancy: TenancyRequest,
    /// The lab adds the schedule.
    pub timing: TimingRequest,
    pub races: RaceRequest,
    /// If given, the scenarios bring about these faults, and nothing else.
    pub faults: Option<Faults>,
    /// If given, the run extends the rehearsal, and replaces what that knows of these tests.
    pub forgotten: Option<Vec<String>>,
    /// If given, the only tests to run.
    pub selection: Option<Vec<String>>,
    /// The selection is to run in its own order, if the runner can do that.
    pub is_ordered: bool,
    /// Tests to run ahead of the selection, on the same databases.
    pub after: Vec<String>,
    /// The run starts from the database as the rehearsal found it, if there is a copy of that, and does not see the
    /// records of earlier runs.
    pub is_unrehearsed: bool,
    /// Tests not to run. A hook may run them anyway.
    pub exclusion: Vec<String>,
    /// If given, the only resources to inject into.
    pub focus: Option<BTreeSet<Resource>>,
    /// The run is on the real databases, as one without cotenant would be. Only a command's first runs can be.
    pub is_plain: bool,
    /// Tests that would run side by side in one process take turns.
    pub one_at_a_time: bool,
    /// The tests' hooks are asked which line sends each statement.
    pub finds_places: bool,
    /// Sample the machine's load and the command's memory.
    pub samples: bool,
    /// Show the command's output as it comes.
    pub live: bool,
}

#[derive(Default)]
pub struct Trial {
    /// Besides the tests, it has the command itself, which counts as failed if it failed and no test did.
    pub results: Results,
    /// The tests that the runner can run alone, and whose traffic is known.
    pub followed: BTreeSet<String>,
    /// For each test whose name is new in each run, its name in the rehearsal and one that is the same in every check.
    /// Every other field uses the first.
    pub stable_names: BTreeMap<String, String>,
    /// By test, when each fixture was being set up or torn down, the innermost first.
    pub fixtures: BTreeMap<String, Vec<(Fixture, Span)>>,
    /// By test, the kinds of server that it sent something to.
    pub reached: BTreeMap<String, BTreeSet<ServerKind>>,
    pub functions: Functions,
    /// A hook reported the tests' sleeps, if they had any.
    pub knows_sleeps: bool,
    /// The runner can run tests in a given order.
    pub takes_order: bool,
    /// Code that failed to load or to build would be among the results.
    pub shows_broken_files: bool,
    pub succeeded: bool,
    /// cotenant stopped it at a limit on time.
    pub was_stopped: bool,
    /// Why some results are missing.
    pub problem: Option<String>,
    pub duration: Duration,
    /// The tests with a poll that ended before its write came, each with the tables of that write.
    pub cut_short: Vec<(String, Vec<String>)>,
    /// When each followed test ran.
    pub spans: BTreeMap<String, Span>,
    pub span_of_command: Option<Span>,
    pub samples: Vec<Sample>,
    pub journal: Journal,
    pub tenancy: TenancyRecord,
    pub timeline: Timeline,
    pub races: RaceRecord,
    /// Unless the run was quiet, only the leaks in it are meaningful.
    pub usage_report: UsageReport,
    pub models: Models,
    /// The end of the command's output.
    pub tail: String,
}

/// Whatever can run the suite.
pub trait TrialRunner {
    async fn run(&mut self, plan: Plan) -> Result<Trial, Failure>;

    fn conditions(&self) -> Conditions {
        Conditions::default()
    }
}

/// What bears on how failures are confirmed.
#[derive(Default)]
pub struct Conditions {
    /// The runs may end at any moment.
    pub has_budget: bool,
    /// The tests that are being tried are known to fail at random.
    pub are_tests_flaky: bool,
    /// The findings that need not be confirmed again.
    pub accepted: Arc<Accepted>,
}

impl Plan {
    pub fn new(label: &str, scenarios: &[ScenarioId]) -> Self {
        Self { label: label.into(), scenarios: scenarios.into(), ..Self::default() }
    }

    pub fn plain(label: &str) -> Self {
        Self { is_plain: true, ..Self::new(label, &[]) }
    }

    pub fn only(self, tests: &[String]) -> Self {
        Self { selection: Some(tests.into()), ..self }
    }

    pub fn in_turns(self) -> Self {
        Self { one_at_a_time: true, ..self }
    }

    pub fn unrehearsed(self) -> Self {
        Self { is_unrehearsed: true, ..self }
    }

    pub fn in_order(self, order: Order) -> Self {
        Self { tenancy: TenancyRequest { order, ..self.tenancy }, ..self }
    }

    pub fn with(self, experiment: Experiment) -> Self {
        Self { tenancy: TenancyRequest { experiment, ..self.tenancy }, ..self }
    }

    pub fn holding_only(self, gate: Gate) -> Self {
        Self { timing: TimingRequest { only_gate: Some(gate), ..self.timing }, ..self }
    }

    pub fn focused_on(self, resource: &Resource) -> Self {
        Self { focus: Some([resource.clone()].into()), ..self }
    }
}

impl Trial {
    /// The tests with this outcome, without the containers that merely stand for others.
    pub fn tests(&self, outcome: Outcome) -> impl Iterator<Item = &String> {
        self.results
            .iter()
            .filter(move |(_, result)| result.outcome == outcome && (!result.is_container || result.has_failed()))
            .map(|(name, _)| name)
    }

    /// A runner that is given some of its tests may miss a threshold of coverage, or complain that it has none. So if no
    /// test has failed, and the exit code can tell of nothing else, the run counts as a success.
    pub fn overlook_exit_code(&mut self) {
        let is_only_command =
            |(name, result): (&String, &TestResult)| result.is_container && !self.followed.contains(name);
        if self.shows_broken_files
            && !self.was_stopped
            && self.results.iter().filter(|(_, it)| it.has_failed()).all(is_only_command)
        {
            self.succeeded = true;
            for result in self.results.values_mut().filter(|it| it.has_failed()) {
                (result.outcome, result.message) = (Outcome::Passed, None);
            }
        }
    }

    pub fn schedule(&self) -> Schedule {
        Schedule::of(&self.timeline, self.models.postgres.values().map(|model| &**model))
    }

    /// Whether it ran, and does not merely stand for others.
    pub fn is_test(&self, name: &str) -> bool {
        self.results.get(name).is_some_and(|result| !result.is_container)
    }

    /// Whether `first` had come to its result when `then` began.
    pub fn ran_before(&self, first: &str, then: &str) -> bool {
        self.spans.get(first).zip(self.spans.get(then)).is_some_and(|(first, then)| first.end <= then.start)
    }

    pub fn outcome(&self, test: &str) -> Option<Outcome> {
        self.results.get(test).map(|result| result.outcome)
    }

    /// What was injected while `test`, or a test that it is part of, was running; or everything,
    /// where that is not known. The likeliest cause of a failure comes first.
    pub fn injected_into(&self, test: &str) -> Vec<(Resource, Injection)> {
        if !self.followed.contains(test) {
            return self.injected_anywhere();
        }
        let occasions = TestName(test).with_parents().flat_map(|name| self.journal.occasions_of(name));
        self.injected_on(BTreeSet::from_iter(occasions))
    }

    /// Whether an event that happened while `tests` ran may have been part of `test`.
    pub fn concerns(&self, test: &str, tests: &[String]) -> bool {
        !self.followed.contains(test) || tests.iter().any(|other| TestName(test).is_within(other))
    }

    /// Where its runner does not tell, those that the whole suite reached.
    pub fn servers_reached_by(&self, test: &str) -> BTreeSet<ServerKind> {
        if !self.followed.contains(test) {
            return self.journal.reached.keys().copied().collect();
        }
        TestName(test).with_parents().filter_map(|name| self.reached.get(name)).flatten().copied().collect()
    }

    /// The statements of `test` that were sent only by fixtures, each with its fixture.
    pub fn statements_of_fixtures(&self, test: &str) -> Vec<(Fixture, String)> {
        let Some(fixtures) = self.fixtures.get(test) else { return vec![] };
        let mut by_statement = BTreeMap::new();
        for event in self.journal.trace.events().filter(|event| *event.tests == [test]) {
            let fixture = fixtures.iter().find(|(_, span)| (span.start..=span.end).contains(&event.start));
            let known = by_statement.entry(&*event.text).or_insert(fixture);
            *known = known.and(fixture);
        }
        by_statement.into_iter().filter_map(|(sql, fixture)| Some((fixture?.0.clone(), sql.into()))).collect()
    }

    /// Whether what [`Self::injected_into`] gives was done to `test` and to no other.
    pub fn is_sure_of(&self, test: &str) -> bool {
        let is_shared = || self.journal.occasions_of(test).iter().any(|(tests, ..)| tests.len() > 1);
        self.results.len() == 1 || (self.followed.contains(test) && !is_shared())
    }

    /// The injection that ended a poll of `test` early, if one did.
    pub fn unkeyed_wait(&self, test: &str) -> Option<(Resource, Injection)> {
        let is_whole_run = |polling: &str| polling.is_empty() && self.results.len() == 1;
        let tables: Vec<_> = self
            .cut_short
            .iter()
            .filter(|(polling, _)| polling == test || is_whole_run(polling))
            .flat_map(|(_, tables)| tables)
            .collect();
        let is_polled = |resource: &Resource| {
            let bare_name = resource.name().split_once('.').map_or(resource.name(), |(_, name)| name);
            tables.iter().any(|table| *table == bare_name.trim_matches('"'))
        };
        let mut injected = if tables.is_empty() { vec![] } else { self.injected_into(test) }.into_iter();
        injected.find(|(resource, injections)| {
            injections.scenario.warns_of == Some(FindingId::UNKEYED_WAIT)
                && injections.relevance == Relevance::UnkeyedRead
                && is_polled(resource)
        })
    }

    /// Whether `test` waited for the topic to fall silent. `None` if its traffic is not known.
    pub fn drains(&self, test: &str, topic: &Resource) -> Option<bool> {
        let is_drain = |symptom: &Symptom| {
            symptom.kind == FindingId::DRAIN && symptom.resource == *topic && self.concerns(test, &symptom.tests)
        };
        self.followed.contains(test).then(|| self.usage_report.symptoms.iter().any(is_drain))
    }

    /// The `file:line` from which `test`, or a test that it is part of, sent a statement like `sql`.
    pub fn place_of(&self, test: &str, sql: &str) -> Option<String> {
        let shape = shape_of(sql);
        TestName(test).with_parents().find_map(|name| self.journal.places.get(name)?.get(&shape)?.clone())
    }

    /// When `test` ran, or else the whole command.
    pub fn span_of(&self, test: &str) -> Option<&Span> {
        self.spans.get(test).or(self.span_of_command.as_ref())
    }

    pub fn injected_anywhere(&self) -> Vec<(Resource, Injection)> {
        self.injected_on(self.journal.injected.keys())
    }

    fn injected_on<'a>(&self, occasions: impl IntoIterator<Item = &'a Occasion>) -> Vec<(Resource, Injection)> {
        let mut merged: BTreeMap<_, Injection> = BTreeMap::new();
        for occasion @ (_, resource, scenario) in occasions {
            let injections = &self.journal.injected[occasion];
            merged
                .entry((resource.clone(), *scenario))
                .and_modify(|earlier| earlier.merge(injections))
                .or_insert_with(|| injections.clone());
        }
        let mut ranked: Vec<_> = merged.into_iter().map(|((resource, _), injection)| (resource, injection)).collect();
        // Foreign records on a topic also reach those that the application fills from it. The test reads the last.
        let sources = |resource: &Resource| self.tenancy.fed_from.get(resource).map_or(0, BTreeSet::len);
        // Foreign rows give most reads something to reorder, so another order is the less likely cause.
        let is_noticeable = |it: &Injection| it.scenario.adds_data() && it.relevance > Relevance::Keyed;
        ranked.sort_by_key(|(resource, it)| std::cmp::Reverse((sources(resource), is_noticeable(it), it.rank())));
        ranked
    }
}
