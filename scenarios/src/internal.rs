//! What only the `cotenant` command needs. It may change in any release.

pub use crate::catalog::Rehearsed;
pub use crate::heuristics::{chance, diagnosis, names, records, timing};
pub use crate::pass::{
    ActivePass, Experiment, FindingId, Held, Injection, LeftRows, NeighbourLog, RecordDelivery, ResourceKind,
    RowTrigger, ScenarioFacts, ScenarioId, ServerKind, without_rejected_value,
};
pub use crate::postgres::client::routing::{Routing, RoutingTap, Sightings};
pub use crate::stage::kafka::KafkaPass;
pub use crate::stage::postgres::PostgresPass;
