//! The neighbour on Kafka.
//!
//! ```text
//! requests ─▶ tap ─▶ model                 every pass records what it sees
//!              └───▶ scenario ─▶ forge     which picks a template, has remint give it a new
//!                                          identity, and keeps its key on the right partition
//! ```

mod clock;
pub(crate) mod forge;
mod model;
mod partitioner;
pub(crate) mod remint;
mod tap;
mod tracks;

pub use model::Model;
pub(crate) use model::TopicUsage;
pub(crate) use tap::KafkaScenario;
pub use tap::Stage;
