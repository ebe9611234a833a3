//! One Kafka cluster: its preflight, its proxy, and the clean-up after later runs.

mod admin;
mod backlog;
mod baseline;
mod cleanup;

use cotenant_proxy::kafka::{Divert, Login, Proxy, WireError};
use cotenant_proxy::tls::{Connector, TlsError};
use cotenant_proxy::{Endpoint, Upstream};
use parking_lot::Mutex;

use super::broker::{GREETING_TIMEOUT, greet, open};
use super::ephemeral;
use super::ephemeral::daemon::Daemon;
use super::listeners::ListenerFactory;
use super::topology::KafkaRoute;
use crate::address::{self, KafkaAddress, Protocol};
use crate::settings::{EPHEMERAL, Source};
use crate::support::error::Failure;
use crate::support::progress;
use baseline::Baseline;

pub use cleanup::Cleanup;

const USUAL_PORT: u16 = 9092;

pub struct Kafka {
    /// Names the cluster in the rehearsal.
    pub id: String,
    pub route: KafkaRoute,
    pub proxy: Proxy,
    pub version: &'static str,
    pub ephemeral: Option<Daemon>,
    tls: Option<Connector>,
    login: Option<Login>,
    /// The brokers want a login, and only the suite has one.
    lacks_login: bool,
    /// While later runs are under way: the baseline, or why there is none.
    baseline: Mutex<Option<Result<Baseline, String>>>,
}

impl Kafka {
    /// `number` is its place among the clusters.
    pub async fn start(
        source: &Source<KafkaAddress>,
        number: usize,
        listeners: &ListenerFactory<'_>,
    ) -> Result<Self, Failure> {
        let settings = listeners.settings;
        let security = &settings.kafka_security;
        let (id, address, known_as, ephemeral) = match source {
            Source::Real(address) | Source::Optional(address) => (
                address.brokers.iter().map(address::identity).collect::<Vec<_>>().join(","),
                address.clone(),
                address.clone(),
                None,
            ),
            Source::Ephemeral { replaces } => {
                let (address, daemon) = ephemeral::kafka::start(&settings.environment).await?;
                let usual = KafkaAddress::of(vec![Endpoint::Tcp { host: "localhost".into(), port: USUAL_PORT }]);
                let known_as =
                    replaces.clone().or(settings.network.capture.then_some(usual)).unwrap_or_else(|| address.clone());
                (EPHEMERAL.into(), address, known_as, Some(daemon))
            }
        };
        let expected = security.protocol(&known_as);
        let protocol = if ephemeral.is_some() { Protocol::default() } else { expected };
        security.doubts(protocol).iter().for_each(|doubt| progress::line("warning", doubt));
        let tls = protocol
            .has_tls
            .then(|| security.connector())
            .transpose()
            .map_err(Failure::usage(format!("TLS for {address}")))?;

        let listen = settings.listens.kafka.get(number).cloned().unwrap_or_else(Endpoint::loopback);
        let listen_config =
            listeners.listen_config(listen, expected.has_tls, known_as.brokers.iter().filter_map(Endpoint::host));
        let divert = listeners
            .diversions
            .clone()
            .map(|diversions| Box::new(move |from: &_, to: &_| diversions.add(from, to)) as Divert);
        let proxy = Proxy::new(listen_config, tls.clone(), divert);
        let proxied = address.brokers.iter().map(|broker| proxy.address_of(broker)).collect::<Result<_, _>>();
        let proxied = KafkaAddress::of(proxied.map_err(Failure::blocked("cannot open the proxy"))?);
        if let Some(diversions) = &listeners.diversions {
            let divert = |(known, real)| diversions.add(known, &proxy.diversion_of(real)?);
            known_as
                .brokers
                .iter()
                .zip(address.brokers.iter().cycle())
                .try_for_each(divert)
                .map_err(Failure::blocked("cannot open the proxy"))?;
        }

        let route = KafkaRoute { address, known_as, proxied, offers_tls: expected.has_tls, roots: security.roots() };
        let mut kafka = Self {
            id,
            route,
            proxy,
            version: "",
            ephemeral,
            tls,
            login: if protocol.has_sasl { security.login() } else { None },
            lacks_login: protocol.has_sasl && security.login().is_none(),
            baseline: Mutex::default(),
        };
        kafka.version = kafka.preflight().await?;
        let remark = match protocol {
            _ if kafka.id == EPHEMERAL => " (ephemeral)".into(),
            Protocol { has_tls: false, has_sasl: false } => String::new(),
            _ => format!(" ({})", protocol.name()),
        };
        progress::line("kafka", &format!("{} at {}{remark}", kafka.version, kafka.route.address));
        Ok(kafka)
    }

    fn brokers(&self) -> impl Iterator<Item = Upstream> {
        self.route.address.brokers.iter().map(|broker| Upstream { endpoint: broker.clone(), tls: self.tls.clone() })
    }

    /// One broker that answers is enough, as it is for a client.
    pub async fn preflight(&self) -> Result<&'static str, Failure> {
        let mut problems = vec![];
        for broker in self.brokers() {
            let at = &broker.endpoint;
            match greet(&broker, self.login.as_ref()).await {
                Ok(version) => return Ok(version),
                Err(WireError::Login(reason)) => return Err(Failure::Blocked(format!("Kafka at {at}: {reason}"))),
                Err(WireError::Io(error)) if TlsError::is_cause_of(&error) => {
                    return Err(Failure::Blocked(format!(
                        "Kafka at {at}: {error}. Check security.protocol and ssl.ca.location"
                    )));
                }
                Err(problem) => problems.push(format!("{at}: {problem}")),
            }
        }
        Err(Failure::Blocked(format!(
            "cannot reach Kafka at {}. Start it, or use --kafka ephemeral",
            problems.join("; ")
        )))
    }

    pub async fn delete_topic(&self, topic: &str) -> bool {
        for broker in self.brokers() {
            let deleting = async { open(&broker, self.login.as_ref()).await?.0.delete_topic(topic).await };
            if let Ok(Ok(())) = tokio::time::timeout(GREETING_TIMEOUT * 3, deleting).await {
                return true;
            }
        }
        false
    }
}
