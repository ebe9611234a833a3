//! `slow`: one event is delayed, so that whatever goes on beside it gets ahead. `timing` does that holding, on both protocols. This file has the fixed delays of `--slow`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cotenant_proxy::Peer;
use cotenant_proxy::kafka::{Event, Partition, SessionTap};
use cotenant_proxy::postgres::Action;

use super::{ScenarioSpec, TimingRun};
use crate::kafka::KafkaScenario;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::run::hold::{AtLimit, Hold, Reason};
use crate::run::{FindingId, Held, Injection, Relevance, Resource, ScenarioFacts, ScenarioId, Tests};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "slow",
    finds: FindingId::SLEEP,
    warns_of: Some(FindingId::TIGHT_TIMEOUT),
    is_default: true,
    fails_under_all: true,
    shares_a_pass: false,
    needs: None,
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: false,
    holds: Some(Held::Deliveries),
    idle_when: "no test has two things under way at once",
    traced_as: "a delay of",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |_| false,
    surveys: None,
    on_postgres: Some(|start| start.run.faults().map_or(vec![], |_| vec![Box::new(Delays(start.run.clone()))])),
    on_kafka: Some(|start| Some(Arc::new(Delays(start.run)))),
};

struct Delays(Arc<TimingRun>);

impl Delays {
    /// Returns the resource's delay, if it has one, and counts that as an injection.
    fn begin(&self, resource: Resource, tests: impl FnOnce() -> Tests, trigger: &str) -> Option<Duration> {
        let delay = self.0.faults()?.delay_of(&resource)?;
        let tests = tests();
        self.0.journal.lock().inject(&tests, resource, Injection::one(ID, trigger, Relevance::UnkeyedWrite));
        Some(delay)
    }
}

impl PostgresScenario for Delays {
    fn decide(&self, ObservedStatement { analysis, tests, sql, .. }: &ObservedStatement) -> Action {
        let delays =
            analysis.writes.iter().filter_map(|it| self.begin(it.relation.as_written(), || tests.clone(), sql));
        let (Some(delay), run) = (delays.max(), self.0.clone()) else { return Action::Forward };
        Action::Hold(Box::new(move |_| Box::pin(Hold::begin(&run, Reason::Delay, delay, AtLimit).wait())))
    }
}

struct Consumer {
    delays: Arc<Delays>,
    peer: Peer,
    /// The records that a fetch has found, until they are delivered.
    due: HashMap<Partition, Hold<AtLimit>>,
}

impl KafkaScenario for Delays {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Consumer { delays: self, peer, due: HashMap::new() })
    }
}

impl SessionTap for Consumer {
    fn event(&mut self, event: Event<'_>) {
        if let Event::Delivered { partition, .. } = event {
            self.due.remove(partition);
        }
    }

    fn withholds(&mut self, partition: &Partition) -> bool {
        let tests = || self.delays.0.tracker.tests(&self.peer);
        if !self.due.contains_key(partition)
            && let Some(delay) = self.delays.begin(Resource::topic(&partition.topic), tests, "a fetch")
        {
            self.due.insert(partition.clone(), Hold::begin(&self.delays.0, Reason::Delay, delay, AtLimit));
        }
        self.due.get_mut(partition).is_some_and(|hold| !hold.is_over())
    }
}
