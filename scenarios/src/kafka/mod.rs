//! The neighbour on Kafka.
//!
//! ```text
//! requests ─▶ model, usage, timing          every pass records what it sees
//!     └─────▶ a scenario ─▶ records         picks a template, gives it a new identity, and keeps its key
//!                                           on the right partition
//! ```

pub(crate) mod constants;
mod hooks;
mod model;
pub(crate) mod records;
pub(crate) mod restarts;
pub(crate) mod timing;
pub(crate) mod usage;

pub(crate) use hooks::KafkaScenario;
pub use model::Model;
pub(crate) use model::TopicUsage;

pub use crate::legacy::kafka::*;
