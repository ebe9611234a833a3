//! The scenarios. A new one is a file here, and a row in the table below. No code outside this folder names one.

mod application;
mod disruptions;
mod stored;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::kafka::{self, KafkaScenario};
use crate::pass::schedule::Schedule;
use crate::pass::{ActivePass, Fault, FaultKind, Faults, FindingId, ResourceKind, Rules, ScenarioId};
use crate::postgres;
use crate::postgres::client::snapshot::CatalogSnapshot;
use crate::postgres::hooks::PostgresScenario;
use crate::postgres::model::leads::Lead;
use crate::postgres::neighbour::Neighbour;

mod flood;
mod history;
mod late_join;
mod race;
mod redeliver;
mod retry;
mod shuffle;
mod slow;
mod twin;
mod writer;

/// In the order in which their passes run.
const TABLE: &[ScenarioSpec] = &[
    writer::SPEC,
    flood::SPEC,
    shuffle::SPEC,
    slow::SPEC,
    late_join::SPEC,
    history::SPEC,
    twin::SPEC,
    redeliver::SPEC,
    race::SPEC,
    retry::SPEC,
];

pub struct ScenarioSpec {
    pub id: ScenarioId,
    /// Whether a pass of this scenario would have anything to inject.
    has_work: fn(&Rehearsed<'_>) -> bool,
    /// If it tries the application itself, the tests that are worth a survey.
    surveys: Option<fn(&Rehearsed<'_>) -> BTreeSet<String>>,
    pub on_postgres: Option<StartOnPostgres>,
    pub on_kafka: Option<fn(KafkaStart) -> Arc<dyn KafkaScenario>>,
}

type StartOnPostgres = fn(&PostgresStart<'_>) -> Vec<Box<dyn PostgresScenario>>;

/// What the rehearsal showed, on all servers.
pub struct Rehearsed<'a> {
    pub postgres: Vec<&'a postgres::Model>,
    pub kafka: Vec<&'a kafka::Model>,
    pub schedule: &'a Schedule,
    pub rules: &'a Rules,
}

/// What a scenario starts from on one Postgres server.
pub struct PostgresStart<'a> {
    pub pass: &'a Arc<ActivePass>,
    pub state: &'a Arc<postgres::ServerState>,
    pub rehearsed: &'a Arc<postgres::Model>,
    pub neighbour: Option<&'a Arc<Neighbour>>,
    pub disposable: Disposable,
}

/// Tells which databases hold nothing that outlasts the run.
#[derive(Clone)]
pub struct Disposable {
    pub state: Arc<postgres::ServerState>,
    /// The catalog when the pass began. `None` for a server that the suite started on older data.
    pub at_start: Option<Arc<CatalogSnapshot>>,
}

impl Disposable {
    fn has(&self, database: &str) -> bool {
        let is_new = |at_start: &CatalogSnapshot| {
            !at_start.databases.contains_key(database) && self.state.routing().created.contains(database)
        };
        self.at_start.as_ref().is_some_and(|at_start| self.state.is_copied(database) || is_new(at_start))
    }
}

/// What a scenario starts from on one Kafka cluster.
pub struct KafkaStart {
    pub pass: Arc<ActivePass>,
    pub rehearsed: Arc<kafka::Model>,
    /// The topics that the scenario has caused to be created on the real broker. They are deleted after the pass.
    pub created_topics: Arc<Mutex<BTreeSet<String>>>,
}

impl PostgresStart<'_> {
    pub fn scenarios(&self) -> Vec<Box<dyn PostgresScenario>> {
        enabled_in(self.pass).filter_map(|spec| spec.on_postgres).flat_map(|start| start(self)).collect()
    }
}

impl Rehearsed<'_> {
    fn uses_a_standing_table(&self) -> bool {
        self.postgres.iter().any(|model| model.uses_a_standing_table())
    }

    fn tests_with(&self, is_wanted: fn(&Lead) -> bool) -> BTreeSet<String> {
        self.postgres.iter().flat_map(|model| model.leads.tests(is_wanted)).collect()
    }

    fn may_use_a_shared_topic(&self) -> bool {
        self.kafka.iter().any(|model| model.may_use_a_shared_topic(self.rules))
    }
}

/// The specs of the scenarios that are switched on in a pass.
pub fn enabled_in(pass: &ActivePass) -> impl Iterator<Item = &'static ScenarioSpec> {
    TABLE.iter().filter(|spec| pass.enabled.contains(&spec.id))
}

impl ScenarioId {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.iter().map(|spec| spec.id)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|scenario| scenario.name == name)
    }

    pub fn has_work(self, rehearsed: &Rehearsed<'_>) -> bool {
        TABLE.iter().any(|spec| spec.id == self && (spec.has_work)(rehearsed))
    }

    /// The tests in which it may find a race of the application's. `None` if it looks for none.
    pub fn tests_to_survey(self, rehearsed: &Rehearsed<'_>) -> Option<BTreeSet<String>> {
        TABLE.iter().find(|spec| spec.id == self)?.surveys.map(|tests| tests(rehearsed))
    }

    pub fn makes_surveys(self) -> bool {
        TABLE.iter().any(|spec| spec.id == self && spec.surveys.is_some())
    }

    /// Whether it has nothing to do but try the application.
    pub fn only_tries_the_application(self) -> bool {
        self.finds.is_in_application()
    }

    /// The one that finds this kind, if one is needed.
    pub fn finding(kind: FindingId) -> Option<Self> {
        match kind {
            FindingId::CHECK_THEN_INSERT => Some(race::SPEC.id),
            FindingId::NOT_IDEMPOTENT => Some(redeliver::SPEC.id),
            _ => Self::all().find(|scenario| scenario.finds == kind || scenario.warns_of == Some(kind)),
        }
    }
}

impl Faults {
    /// The scenarios that bring these faults about.
    pub fn scenarios(&self) -> Vec<ScenarioId> {
        let of = |fault: &Fault| match (fault.kind, fault.target.is(ResourceKind::Table)) {
            (FaultKind::Crowd { .. }, true) => writer::SPEC.id,
            (FaultKind::Crowd { .. }, false) => flood::SPEC.id,
            (FaultKind::Slow(_), _) => slow::SPEC.id,
            (_, true) => retry::SPEC.id,
            (_, false) => redeliver::SPEC.id,
        };
        ScenarioId::all().filter(|scenario| self.0.iter().any(|fault| of(fault) == *scenario)).collect()
    }
}

impl FindingId {
    pub fn all() -> impl Iterator<Item = Self> {
        let of_scenarios = ScenarioId::all().flat_map(|scenario| scenario.warns_of.into_iter().chain([scenario.finds]));
        Self::GENERAL.into_iter().chain(Self::IN_APPLICATION).chain(of_scenarios).collect::<BTreeSet<_>>().into_iter()
    }
}
