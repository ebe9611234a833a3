//! `late-join`: a subscriber is kept from joining until the test has published. `timing` does the holding, on both
//! protocols.

use super::ScenarioSpec;
use crate::run::{FindingId, Held, ScenarioFacts, ScenarioId};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "late-join",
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
    holds: Some(Held::Joins),
    idle_when: "no test subscribes to a channel or topic and then goes on without waiting",
    traced_as: "",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec =
    ScenarioSpec { id: ID, has_work: |_| false, surveys: None, on_postgres: None, on_kafka: None };
