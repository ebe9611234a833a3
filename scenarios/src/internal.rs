//! What only the `cotenant` command needs. It may change in any release.

pub use crate::catalog::Rehearsed;
pub use crate::heuristics::names::is_new_in_each_run;
pub use crate::pass::{
    ActivePass, FindingId, Held, Injection, RecordDelivery, ResourceKind, RowTrigger, ScenarioFacts, ScenarioId,
    ServerKind,
};
pub use crate::postgres::client::routing::{Routing, RoutingTap, Sightings};
pub use crate::stage::kafka::KafkaPass;
pub use crate::stage::postgres::PostgresPass;
