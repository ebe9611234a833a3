//! Where the servers and their proxies are, and the environment that leads a command there. It holds no
//! connection, so a standing proxy can send it to a check.

use std::path::PathBuf;

use cotenant_proxy::Endpoint;
use serde::{Deserialize, Serialize};

use super::trust::Trust;
use crate::address::{self, KafkaAddress, Offer, PostgresAddress, PostgresTls, Route};
use crate::report::ServerReport;
use crate::support::environment::Environment;

#[derive(Clone, Serialize, Deserialize)]
pub struct Layout {
    pub postgres: Vec<PostgresSign>,
    pub kafka: Vec<KafkaSign>,
    /// The certificate that vouches for the proxies, if it is cotenant's own and one of them offers TLS.
    pub authority: Option<Vec<u8>>,
    pub servers: Vec<ServerReport>,
    /// Identifies the servers, unless one is new each time.
    pub identity: Option<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PostgresSign {
    pub address: PostgresAddress,
    /// The address that the suite has for it.
    pub known_as: PostgresAddress,
    pub proxy: Endpoint,
    pub offers_tls: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KafkaSign {
    pub address: KafkaAddress,
    /// The addresses that the suite has for it.
    pub known_as: KafkaAddress,
    pub proxied: KafkaAddress,
    pub offers_tls: bool,
    /// The file of authorities that the suite trusts for it.
    pub roots: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    /// For the suite.
    ThroughProxy,
    /// For `--setup`, and for `--reset` in place.
    Direct,
    /// For `--reset` where there may be copies. Kafka is reached directly.
    ThroughPostgresProxy,
}

impl Way {
    pub const ALL: [Self; 3] = [Self::ThroughProxy, Self::Direct, Self::ThroughPostgresProxy];
}

impl PostgresSign {
    fn route(&self, way: Way, trust: Option<&Trust>) -> Route {
        let is_replaced = self.known_as.endpoint != self.address.endpoint;
        let (to, tls) = match (way, trust) {
            (Way::Direct, _) => (&self.address.endpoint, if is_replaced { Offer::None } else { Offer::Unchanged }),
            _ if !self.offers_tls => (&self.proxy, Offer::None),
            (_, Some(trust)) => (&self.proxy, Offer::Proxys(trust.bundle.clone())),
            (_, None) => (&self.proxy, Offer::Unchanged),
        };
        Route { from: self.known_as.endpoint.clone(), to: to.clone(), tls }
    }

    fn address_by(&self, route: Route) -> PostgresAddress {
        let wanted = PostgresTls { name: None, ..self.known_as.tls.clone() };
        let tls = match route.tls {
            Offer::Unchanged => wanted,
            Offer::None => PostgresTls::default(),
            Offer::Proxys(roots) => PostgresTls { roots: Some(roots), ..wanted },
        };
        PostgresAddress { endpoint: route.to, tls, ..self.address.clone() }
    }
}

impl KafkaSign {
    fn address_by(&self, way: Way) -> &KafkaAddress {
        if way == Way::ThroughProxy { &self.proxied } else { &self.address }
    }
}

impl Layout {
    pub fn routes(&self, way: Way, trust: Option<&Trust>) -> Vec<Route> {
        let brokers = self
            .kafka
            .iter()
            .flat_map(|cluster| cluster.known_as.brokers.iter().zip(cluster.address_by(way).brokers.iter().cycle()));
        let kafka = brokers.map(|(from, to)| Route { from: from.clone(), to: to.clone(), tls: Offer::Unchanged });
        self.postgres.iter().map(|server| server.route(way, trust)).chain(kafka).collect()
    }

    /// The environment that leads to the servers, and the variables that were rewritten to make it.
    pub fn environment(&self, original: &Environment, way: Way, trust: Option<&Trust>) -> (Environment, Vec<String>) {
        let (mut environment, mut rewritten) = address::rewrite(original, &self.routes(way, trust));
        if let Some(first) = self.postgres.first() {
            first.address_by(first.route(way, trust)).fill_in(&mut environment);
        }
        if let Some(first) = self.kafka.first() {
            first.address_by(way).fill_in(&mut environment);
        }
        if let Some(trust) = trust.filter(|_| way != Way::Direct) {
            rewritten.extend(trust.hand_to(&mut environment));
        }
        (environment, rewritten)
    }

    /// A standing proxy that listens everywhere calls itself loopback, and was reached at `host`.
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
