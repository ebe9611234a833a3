//! `redeliver`: records come twice, as Kafka allows. `commits` tries the tests that way. `copies` and `effects` try the
//! application.

mod commits;
mod copies;
mod effects;

use std::sync::Arc;

use super::ScenarioSpec;
use super::disruptions::OnTopics;
use crate::pass::{FindingId, ScenarioFacts, ScenarioId, ServerKind};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "redeliver",
    finds: FindingId::EXACTLY_ONCE,
    warns_of: None,
    is_default: false,
    shares_a_pass: false,
    needs: Some(ServerKind::Kafka),
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: true,
    holds: None,
    idle_when: "no consumer commits and then joins its group again, or writes to Postgres what it was delivered",
    traced_as: "records again on",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| rehearsed.kafka.iter().any(|model| !model.restarts.is_empty()),
    surveys: Some(|rehearsed| match rehearsed.kafka.iter().any(|model| !model.groups.is_empty()) {
        true => rehearsed.tests_with(|lead| lead.writes),
        false => Default::default(),
    }),
    on_postgres: Some(|start| match start.pass.is_survey() || start.pass.has_rivals() {
        true => vec![Box::new(effects::Effects::new(start))],
        false => vec![],
    }),
    on_kafka: Some(|start| match &start.pass {
        pass if pass.faults().is_some() => Arc::new(OnTopics::new(start, ID)),
        pass if pass.is_survey() || pass.has_rivals() => Arc::new(copies::Copies::new(start)),
        _ => Arc::new(commits::FailedCommits::new(start)),
    }),
};
