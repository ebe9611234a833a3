//! The scenarios. A new one is a file here, and a row in the table below. No code outside this folder names one.

mod stored;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::kafka::{self, KafkaScenario};
use crate::pass::schedule::Schedule;
use crate::pass::{ActivePass, Fault, Faults, FindingId, Rules, ScenarioId};
use crate::postgres;
use crate::postgres::hooks::PostgresScenario;
use crate::postgres::neighbour::Neighbour;

mod flood;
mod history;
mod late_join;
mod redeliver;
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
];

pub struct ScenarioSpec {
    pub id: ScenarioId,
    /// Whether a pass of this scenario would have anything to inject.
    has_work: fn(&Rehearsed<'_>) -> bool,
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
}

impl Faults {
    /// The scenarios that bring these faults about.
    pub fn scenarios(&self) -> Vec<ScenarioId> {
        let of = |fault: &Fault| match (fault.adds_data(), fault.target.is_topic()) {
            (true, false) => writer::SPEC.id,
            (true, true) => flood::SPEC.id,
            (false, _) => slow::SPEC.id,
        };
        ScenarioId::all().filter(|scenario| self.0.iter().any(|fault| of(fault) == *scenario)).collect()
    }
}

impl FindingId {
    pub fn all() -> impl Iterator<Item = Self> {
        let of_scenarios = ScenarioId::all().flat_map(|scenario| scenario.warns_of.into_iter().chain([scenario.finds]));
        Self::GENERAL.into_iter().chain(of_scenarios).collect::<BTreeSet<_>>().into_iter()
    }
}
