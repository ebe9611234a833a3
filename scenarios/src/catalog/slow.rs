//! `slow`: a write, a notification or a record that a test may be waiting for is held back until the test has tried to
//! read it. `timing` does the holding, on both protocols.

use super::ScenarioSpec;
use crate::pass::{FindingId, Held, ScenarioFacts, ScenarioId};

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
    traced_as: "",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| rehearsed.schedule.has_waits_for(Held::Deliveries),
    on_postgres: None,
    on_kafka: None,
};
