//! `shuffle`: rows and records arrive in a different order, where nothing guarantees the usual one.

mod clocks;
mod partitions;
mod rows;

use std::sync::Arc;

use partitions::Partitions;
use rows::Rows;

use super::{Order, ScenarioSpec};
use crate::run::{FindingId, ScenarioFacts, ScenarioId};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "shuffle",
    finds: FindingId::UNORDERED,
    warns_of: None,
    is_default: true,
    fails_under_all: true,
    shares_a_pass: true,
    needs: None,
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: false,
    holds: None,
    idle_when: "no query leaves the order of several rows open, and no topic has several partitions",
    traced_as: "another order for",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| {
        rehearsed.postgres.iter().any(|model| !model.with_open_order.is_empty())
            || rehearsed.kafka.iter().any(|model| model.uses_several_partitions())
    },
    surveys: None,
    on_postgres: Some(|start| if start.run.is_placebo() { vec![] } else { vec![Box::new(Rows::new(start))] }),
    on_kafka: Some(|start| {
        if start.run.is_placebo() || start.run.request.order == Order::Ascending {
            None
        } else {
            Some(Arc::new(Partitions::new(start.run, start.rehearsed)))
        }
    }),
};
