//! What every method needs of Kafka: the model of what a run did, and new records that are like the suite's.

pub(crate) mod constants;
mod hooks;
mod model;
pub(crate) mod records;
pub(crate) mod restarts;
pub(crate) mod usage;

pub(crate) use hooks::KafkaScenario;
pub use model::Model;
pub(crate) use model::TopicUsage;
