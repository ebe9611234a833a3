//! Where the servers and their proxies are, and the environment that leads a command there. It holds no
//! connection, so `serve` can send it to an attached check.

use std::path::PathBuf;

use cotenant_proxy::Endpoint;
use serde::{Deserialize, Serialize};

use super::trust::Trust;
use crate::address::{self, ClientTls, KafkaAddress, PostgresAddress, PostgresTls, Route};
use crate::report::ServerReport;
use crate::support::environment::Environment;

#[derive(Clone, Serialize, Deserialize)]
pub struct Topology {
    pub postgres: Vec<PostgresRoute>,
    pub kafka: Vec<KafkaRoute>,
    /// The certificate that vouches for the proxies, if it is cotenant's own and one of them offers TLS.
    pub authority: Option<Vec<u8>>,
    pub servers: Vec<ServerReport>,
    /// Identifies the servers, unless one is new each time.
    pub identity: Option<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PostgresRoute {
    pub address: PostgresAddress,
    /// The address that the suite has for it.
    pub known_as: PostgresAddress,
    /// It comes from a framework's variables, so its database may be the developer's own and not the tests'.
    #[serde(default)]
    pub is_guessed: bool,
    pub proxy: Endpoint,
    pub offers_tls: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KafkaRoute {
    pub address: KafkaAddress,
    /// The addresses that the suite has for it.
    pub known_as: KafkaAddress,
    pub proxied: KafkaAddress,
    pub offers_tls: bool,
    /// The file of authorities that the suite trusts for it.
    pub roots: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    /// For the suite.
    ThroughProxy,
    /// For `--setup`, and for `--reset` in place.
    Direct,
    /// For `--reset` where there may be copies. Kafka is reached directly.
    ThroughPostgresProxy,
}

impl Routing {
    pub const ALL: [Self; 3] = [Self::ThroughProxy, Self::Direct, Self::ThroughPostgresProxy];
}

impl PostgresRoute {
    fn route(&self, routing: Routing, trust: Option<&Trust>) -> Route {
        let is_replaced = self.known_as.endpoint != self.address.endpoint;
        let (to, tls) = match (routing, trust) {
            (Routing::Direct, _) => {
                (&self.address.endpoint, if is_replaced { ClientTls::None } else { ClientTls::Unchanged })
            }
            _ if !self.offers_tls => (&self.proxy, ClientTls::None),
            (_, Some(trust)) => (&self.proxy, ClientTls::ProxyCa(trust.bundle.clone())),
            (_, None) => (&self.proxy, ClientTls::Unchanged),
        };
        Route { from: self.known_as.endpoint.clone(), user: Some(self.known_as.user.clone()), to: to.clone(), tls }
    }

    fn address_by(&self, route: Route) -> PostgresAddress {
        let wanted = PostgresTls { name: None, ..self.known_as.tls.clone() };
        let tls = match route.tls {
            ClientTls::Unchanged => wanted,
            ClientTls::None => PostgresTls::default(),
            ClientTls::ProxyCa(roots) => PostgresTls { roots: Some(roots), ..wanted },
        };
        PostgresAddress { endpoint: route.to, tls, ..self.address.clone() }
    }
}

impl KafkaRoute {
    fn address_by(&self, routing: Routing) -> &KafkaAddress {
        if routing == Routing::ThroughProxy { &self.proxied } else { &self.address }
    }
}

impl Topology {
    /// `None` if the proxies offer no TLS.
    pub fn trust(&self, environment: &Environment, directory: &std::path::Path) -> std::io::Result<Option<Trust>> {
        let Some(authority) = &self.authority else { return Ok(None) };
        let of_postgres = self.postgres.iter().map(|server| &server.known_as.tls.roots);
        let named = Vec::from_iter(of_postgres.chain(self.kafka.iter().map(|cluster| &cluster.roots)).flatten());
        let is_needed = self.postgres.iter().any(|server| server.known_as.tls.is_required())
            || self.kafka.iter().any(|cluster| cluster.offers_tls);
        Trust::of(authority, &named, is_needed, environment, directory).map(Some)
    }

    pub fn routes(&self, routing: Routing, trust: Option<&Trust>) -> Vec<Route> {
        let brokers = self.kafka.iter().flat_map(|cluster| {
            cluster.known_as.brokers.iter().zip(cluster.address_by(routing).brokers.iter().cycle())
        });
        let kafka = brokers.map(|(from, to)| Route {
            from: from.clone(),
            user: None,
            to: to.clone(),
            tls: ClientTls::Unchanged,
        });
        self.postgres.iter().map(|server| server.route(routing, trust)).chain(kafka).collect()
    }

    /// The environment that leads to the servers, and the variables that were rewritten to make it.
    pub fn environment(
        &self,
        original: &Environment,
        routing: Routing,
        trust: Option<&Trust>,
    ) -> (Environment, Vec<String>) {
        let (mut environment, mut rewritten) = address::rewrite(original, &self.routes(routing, trust));
        if let Some(first) = self.postgres.first().filter(|server| !server.is_guessed) {
            first.address_by(first.route(routing, trust)).fill_in(&mut environment);
        }
        if let Some(first) = self.kafka.first() {
            first.address_by(routing).fill_in(&mut environment);
        }
        if routing != Routing::Direct
            && let Some(trust) = trust
        {
            rewritten.extend(trust.hand_to(&mut environment));
        }
        (environment, rewritten)
    }

    /// Replaces loopback in the proxies' addresses with `host`, at which `serve` was reached. A proxy that listens on
    /// every interface reports its address as loopback.
    pub fn seen_from_afar(&mut self, host: &str) {
        let brokers = self.kafka.iter_mut().flat_map(|cluster| &mut cluster.proxied.brokers);
        for proxy in self
            .postgres
            .iter_mut()
            .map(|server| &mut server.proxy)
            .chain(brokers)
            .filter(|proxy| address::is_loopback(proxy))
        {
            if let Endpoint::Tcp { host: own, .. } = proxy {
                *own = host.into();
            }
        }
    }
}
