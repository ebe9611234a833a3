//! `slow`: a write, a notification or a record that a test may be waiting for is held back until the test has tried to
//! read it. `timing` does that holding, on both protocols. This file has the fixed delays of `--slow`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::Peer;
use cotenant_proxy::kafka::{Event, Partition, SessionTap};
use cotenant_proxy::postgres::Action;

use super::ScenarioSpec;
use crate::kafka::KafkaScenario;
use crate::pass::{ActivePass, FindingId, Held, Injection, Relevance, Resource, ScenarioFacts, ScenarioId, Tests};
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "slow",
    finds: FindingId::SLEEP,
    warns_of: Some(FindingId::TIGHT_TIMEOUT),
    is_default: true,
    shares_a_pass: false,
    needs: None,
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: false,
    holds: Some(Held::Deliveries),
    idle_when: "no test reads what another connection has just written",
    traced_as: "a delay of",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| rehearsed.schedule.has_waits_for(Held::Deliveries),
    surveys: None,
    on_postgres: Some(|start| start.pass.faults().map_or(vec![], |_| vec![Box::new(Delays(start.pass.clone()))])),
    on_kafka: Some(|start| Arc::new(Delays(start.pass))),
};

struct Delays(Arc<ActivePass>);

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
        delays
            .max()
            .map_or(Action::Forward, |delay| Action::Hold(Box::new(move |_| Box::pin(tokio::time::sleep(delay)))))
    }
}

struct Consumer {
    delays: Arc<Delays>,
    peer: Peer,
    /// When the records that a fetch has found may be shown.
    due: HashMap<Partition, Instant>,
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
        let tests = || self.delays.0.witness.tests(&self.peer);
        if !self.due.contains_key(partition)
            && let Some(delay) = self.delays.begin(Resource::topic(&partition.topic), tests, "a fetch")
        {
            self.due.insert(partition.clone(), Instant::now() + delay);
        }
        self.due.get(partition).is_some_and(|due| Instant::now() < *due)
    }
}
