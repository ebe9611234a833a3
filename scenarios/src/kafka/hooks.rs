//! What a scenario can do on Kafka.

use std::sync::Arc;

use cotenant_proxy::Peer;
use cotenant_proxy::kafka::SessionTap;

/// The Kafka side of a scenario. It makes a tap for each connection.
pub(crate) trait KafkaScenario: Send + Sync {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap>;
}
