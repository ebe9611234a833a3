//! cotenant's own connections to a whole cluster. Each request goes to the broker whose business it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cotenant_proxy::kafka::{Connection, Partition, WireError};
use cotenant_proxy::kafka::{Layout, error_name, is_retriable};
use cotenant_proxy::{Endpoint, Upstream};

use super::{Kafka, open};

/// Longer than a broker may take to delete a topic.
const TIMEOUT: Duration = Duration::from_secs(15);
/// A new topic has no leader for a moment. The tries are for all requests together, so a sick cluster costs little.
const RETRIES: usize = 30;
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Its errors are clauses for the user to read.
pub(super) struct Admin<'a> {
    kafka: &'a Kafka,
    pub layout: Layout,
    /// By node id. A broker that has failed is not waited for again.
    connections: BTreeMap<i32, Result<Connection, String>>,
    retries: usize,
}

impl<'a> Admin<'a> {
    pub async fn open(kafka: &'a Kafka) -> Result<Self, String> {
        let mut problem = String::new();
        for broker in kafka.brokers() {
            match in_time(async { open(&broker, kafka.login.as_ref()).await?.0.layout().await }).await {
                Ok(layout) => return Ok(Self { kafka, layout, connections: BTreeMap::new(), retries: RETRIES }),
                Err(_) if kafka.lacks_login => {
                    problem = "cotenant has no login. Give it one with --kafka-config".into()
                }
                Err(error) => problem = unanswered(&broker.endpoint, &error),
            }
        }
        Err(problem)
    }

    pub async fn ask<T>(
        &mut self,
        node: i32,
        request: impl AsyncFn(&mut Connection) -> Result<T, WireError>,
    ) -> Result<T, String> {
        let endpoint = self.layout.brokers.get(&node).ok_or("the broker in charge is down")?;
        let mut connection = match self.connections.remove(&node) {
            Some(known) => known,
            None => {
                let broker = Upstream { endpoint: endpoint.clone(), tls: self.kafka.tls.clone() };
                let opened = in_time(open(&broker, self.kafka.login.as_ref())).await;
                opened.map(|(connection, _)| connection).map_err(|error| unanswered(endpoint, &error))
            }
        };
        let answer = loop {
            let answer = match &mut connection {
                Ok(connection) => in_time(request(connection)).await,
                Err(problem) => break Err(problem.clone()),
            };
            match answer {
                Ok(answer) => break Ok(answer),
                Err(WireError::Refused(code)) if is_retriable(code) && self.retries > 0 => {
                    self.retries -= 1;
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                Err(WireError::Refused(code)) => break Err(format!("the broker answered {}", error_name(code))),
                Err(error) => connection = Err(unanswered(endpoint, &error)),
            }
        };
        self.connections.insert(node, connection);
        answer
    }

    pub fn nodes(&self) -> Vec<i32> {
        self.layout.brokers.keys().copied().collect()
    }

    pub async fn groups(&mut self) -> Result<BTreeSet<String>, String> {
        let mut groups = BTreeSet::new();
        for node in self.nodes() {
            groups.extend(self.ask(node, async |broker| broker.groups().await).await?);
        }
        Ok(groups)
    }

    pub async fn coordinator(&mut self, group: &str) -> Result<i32, String> {
        let any = self.nodes().first().copied().unwrap_or_default();
        self.ask(any, async |broker| broker.coordinator(group).await).await
    }

    /// Each with its leader.
    pub fn partitions(&self, topic: &str) -> Vec<(Partition, i32)> {
        let leaders = self.layout.topics.get(topic).into_iter().flat_map(|topic| &topic.leaders);
        leaders.map(|(index, leader)| (Partition { topic: topic.into(), index: *index }, *leader)).collect()
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T, WireError>>) -> Result<T, WireError> {
    tokio::time::timeout(TIMEOUT, request).await.map_err(std::io::Error::from)?
}

fn unanswered(broker: &Endpoint, error: &WireError) -> String {
    format!("the broker at {broker} did not answer ({error})")
}
