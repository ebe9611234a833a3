//! `redeliver` in the application: each record comes twice, as Kafka allows, and its effects must not.

mod copies;
mod effects;

use std::sync::Arc;

use super::ScenarioSpec;
use super::disruptions::OnTopics;
use crate::tenancy::redeliver::ID;

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |_| false,
    surveys: Some(|rehearsed| match rehearsed.kafka.iter().any(|model| !model.groups.is_empty()) {
        true => rehearsed.tests_with(|lead| lead.writes),
        false => Default::default(),
    }),
    on_postgres: Some(|start| match start.run.tries_the_application() {
        true => vec![Box::new(effects::Effects::new(start))],
        false => vec![],
    }),
    on_kafka: Some(|start| match &start.run {
        run if run.faults().is_some() => Some(Arc::new(OnTopics::new(start, ID))),
        run if run.tries_the_application() => Some(Arc::new(copies::Copies::new(start))),
        _ => None,
    }),
};
