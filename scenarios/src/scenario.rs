//! What a scenario declares, and what it starts from.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::kafka::{self, KafkaScenario};
use crate::postgres;
use crate::postgres::client::snapshot::CatalogSnapshot;
use crate::postgres::hooks::PostgresScenario;
use crate::postgres::model::leads::Lead;
use crate::run::{Method, MethodRun, Rules, ScenarioId};

pub struct ScenarioSpec<M: Method> {
    pub id: ScenarioId,
    /// Whether a pass would have anything to inject. What there is to hold is in the schedule.
    pub has_work: fn(&Rehearsed<'_>) -> bool,
    /// If it tries the application itself, the tests that are worth a survey.
    pub surveys: Option<Survey>,
    pub on_postgres: Option<StartOnPostgres<M>>,
    pub on_kafka: Option<StartOnKafka<M>>,
}

pub type Survey = fn(&Rehearsed<'_>) -> BTreeSet<String>;
type StartOnPostgres<M> = fn(&PostgresStart<'_, M>) -> Vec<Box<dyn PostgresScenario>>;
type StartOnKafka<M> = fn(KafkaStart<M>) -> Option<Arc<dyn KafkaScenario>>;

/// What the rehearsal showed, on all servers.
pub struct Rehearsed<'a> {
    pub postgres: Vec<&'a postgres::Model>,
    pub kafka: Vec<&'a kafka::Model>,
    pub rules: &'a Rules,
}

/// What a scenario starts from on one Postgres server.
pub struct PostgresStart<'a, M: Method> {
    pub run: &'a Arc<MethodRun<M>>,
    pub state: &'a Arc<postgres::ServerState>,
    pub rehearsed: &'a Arc<postgres::Model>,
    pub disposable: Disposable,
    pub shared: &'a M::OnPostgres,
}

/// What a scenario starts from on one Kafka cluster.
pub struct KafkaStart<M: Method> {
    pub run: Arc<MethodRun<M>>,
    pub rehearsed: Arc<kafka::Model>,
    /// The topics that the scenario has caused to be created on the real broker. They are deleted after the run.
    pub created_topics: Arc<Mutex<BTreeSet<String>>>,
}

/// Tells which databases hold nothing that outlasts the run.
#[derive(Clone)]
pub struct Disposable {
    pub state: Arc<postgres::ServerState>,
    /// The catalog when the pass began. `None` for a server that the suite started on older data.
    pub at_start: Option<Arc<CatalogSnapshot>>,
}

impl Disposable {
    pub fn has(&self, database: &str) -> bool {
        let is_new = |at_start: &CatalogSnapshot| {
            !at_start.databases.contains_key(database) && self.state.routing().created.contains(database)
        };
        self.at_start.as_ref().is_some_and(|at_start| self.state.is_copied(database) || is_new(at_start))
    }
}

impl Rehearsed<'_> {
    pub(crate) fn uses_a_standing_table(&self) -> bool {
        self.postgres.iter().any(|model| model.uses_a_standing_table())
    }

    pub(crate) fn tests_with(&self, is_wanted: fn(&Lead) -> bool) -> BTreeSet<String> {
        self.postgres.iter().flat_map(|model| model.leads.tests(is_wanted)).collect()
    }

    pub(crate) fn may_use_a_shared_topic(&self) -> bool {
        self.kafka.iter().any(|model| model.may_use_a_shared_topic(self.rules))
    }
}
