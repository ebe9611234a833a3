//! `twin`: another copy of the suite runs at the same time, with the same constant names.

mod kafka;
mod postgres;

use std::sync::Arc;

use super::ScenarioSpec;
use super::listings::Listings;
use super::writer::Writer;
use crate::run::{FindingId, RowTrigger, ScenarioFacts, ScenarioId};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "twin",
    finds: FindingId::SHARED_NAME,
    warns_of: None,
    is_default: false,
    fails_under_all: true,
    shares_a_pass: false,
    needs: None,
    adds_rows: Some(RowTrigger::ConstantKeys),
    adds_records: None,
    creates_topics: true,
    fails_requests: false,
    holds: None,
    idle_when: "the suite uses no name that a second copy of it would use too",
    traced_as: "a twin has",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| {
        rehearsed.uses_a_standing_table()
            || rehearsed.postgres.iter().any(|model| model.has_work_for_a_twin())
            || rehearsed.kafka.iter().any(|model| model.takes_names())
    },
    surveys: None,
    on_postgres: Some(|start| {
        let twin = Writer::boxed(start.shared.as_ref()).into_iter().chain(postgres::Twin::boxed(start));
        twin.chain([Listings::boxed(start, ID)]).collect()
    }),
    on_kafka: Some(|start| {
        let twin = kafka::Twin { run: start.run, rehearsed: start.rehearsed, topics: start.created_topics };
        if twin.run.is_placebo() { None } else { Some(Arc::new(twin)) }
    }),
};
