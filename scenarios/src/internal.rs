//! What only the `cotenant` command needs. It may change in any release.

pub use crate::catalog::Rehearsed;
pub use crate::heuristics::{chance, diagnosis, names, races, records, sleeps, test_names, timing};
pub use crate::pass::rivalry;
pub use crate::pass::{
    ActivePass, Activity, Aims, Experiment, Fault, FaultError, FaultKind, Faults, FindingId, Held, Injection, LeftRows,
    NeighbourLog, Reach, RecordDelivery, ResourceKind, RowTrigger, ScenarioFacts, ScenarioId, ServerKind, SleepEvent,
    SleepPlan, SleepSite, without_rejected_value,
};
pub use crate::postgres::client::routing::{Routing, RoutingTap, Sightings, Touched};
pub use crate::stage::kafka::KafkaPass;
pub use crate::stage::postgres::PostgresPass;
pub use crate::stage::started::StartedPostgresPass;
