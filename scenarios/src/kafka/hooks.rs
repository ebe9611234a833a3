//! What a scenario can do on Kafka.

use std::sync::Arc;

use cotenant_proxy::Peer;
use cotenant_proxy::kafka::SessionTap;

/// A scenario's part on Kafka.
pub(crate) trait KafkaScenario: Send + Sync {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap>;
}
