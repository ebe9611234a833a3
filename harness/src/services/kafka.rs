//! One Kafka cluster: its preflight, and its proxy.

use std::time::Duration;

use cotenant_proxy::Endpoint;
use cotenant_proxy::kafka::{Connection, Proxy};

use super::daemon::Daemon;
use super::ephemeral_kafka;
use crate::address::{self, KafkaAddress, Route};
use crate::exit::Failure;
use crate::progress;
use crate::settings::{EPHEMERAL, Settings, Source};

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Kafka {
    /// Names the cluster in the rehearsal.
    pub id: String,
    pub address: KafkaAddress,
    pub proxied: KafkaAddress,
    /// The addresses that the suite's variables have for it.
    known_as: KafkaAddress,
    pub proxy: Proxy,
    pub version: &'static str,
    pub ephemeral: Option<Daemon>,
}

impl Kafka {
    pub async fn start(source: &Source<KafkaAddress>, settings: &Settings) -> Result<Self, Failure> {
        let (id, address, known_as, ephemeral) = match source {
            Source::Real(address) => (
                address.0.iter().map(address::identity).collect::<Vec<_>>().join(","),
                address.clone(),
                address.clone(),
                None,
            ),
            Source::Ephemeral { replaces } => {
                let (address, daemon) = ephemeral_kafka::start(&settings.environment).await?;
                (EPHEMERAL.into(), address.clone(), replaces.clone().unwrap_or(address), Some(daemon))
            }
        };
        let proxy = Proxy::default();
        let proxied = address
            .0
            .iter()
            .map(|broker| proxy.address_of(broker))
            .collect::<Result<_, _>>()
            .map_err(Failure::blocked("cannot open the proxy"))?;
        let mut kafka = Self { id, address, proxied: KafkaAddress(proxied), known_as, proxy, version: "", ephemeral };
        kafka.version = kafka.preflight().await?;
        progress::line(
            "kafka",
            &format!(
                "{} at {}{}",
                kafka.version,
                kafka.address,
                if kafka.id == EPHEMERAL { " (ephemeral)" } else { "" }
            ),
        );
        Ok(kafka)
    }

    /// One broker that answers is enough, as it is for a client.
    pub async fn preflight(&self) -> Result<&'static str, Failure> {
        let mut problems = vec![];
        for broker in &self.address.0 {
            match greet(broker).await {
                Ok(version) => return Ok(version),
                Err(problem) => problems.push(format!("{broker}: {problem}")),
            }
        }
        Err(Failure::Blocked(format!(
            "cannot reach Kafka at {}. Start it, name a listener without TLS, or use --kafka ephemeral",
            problems.join("; ")
        )))
    }

    pub async fn delete_topic(&self, topic: &str) -> bool {
        for broker in &self.address.0 {
            let deleting = tokio::time::timeout(GREETING_TIMEOUT * 3, async {
                Connection::open(broker).await?.delete_topic(topic).await
            });
            if let Ok(Ok(())) = deleting.await {
                return true;
            }
        }
        false
    }

    pub fn routes(&self, to: &KafkaAddress) -> Vec<Route> {
        self.known_as
            .0
            .iter()
            .zip(to.0.iter().cycle())
            .map(|(from, to)| Route { from: from.clone(), to: to.clone() })
            .collect()
    }
}

pub async fn greet(broker: &Endpoint) -> Result<&'static str, String> {
    let greeting = tokio::time::timeout(GREETING_TIMEOUT, async { Connection::open(broker).await?.greet().await });
    greeting.await.map_err(|_| format!("no answer within {GREETING_TIMEOUT:?}"))?.map_err(|error| error.to_string())
}
