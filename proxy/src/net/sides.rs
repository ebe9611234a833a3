//! The two sides of a proxy: the server that it dials, and the listener that its clients reach.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use tokio::io::AsyncReadExt;

use crate::socket::{Endpoint, Socket};
use crate::tls::{Acceptor, Authority, Connector, HANDSHAKE};

/// A real server, and how to reach it.
#[derive(Clone)]
pub struct Upstream {
    pub endpoint: Endpoint,
    pub tls: Option<Connector>,
}

impl Upstream {
    pub(crate) fn on_behalf_of(&self, client: &Socket) -> Self {
        Self { endpoint: self.endpoint.clone(), tls: self.tls.as_ref().map(|tls| tls.on_behalf_of(client)) }
    }
}

/// How a proxy faces its clients.
#[derive(Clone)]
pub struct ListenConfig {
    /// Port 0 is any that is free.
    pub listen: Endpoint,
    /// The name by which clients reach it, if that is not the address that it listens on.
    pub advertised_host: Option<String>,
    /// With one, clients may use TLS.
    pub authority: Option<Arc<Authority>>,
    /// Other names that a client may expect in its certificate.
    pub aliases: Vec<String>,
    /// Connections outlast the taps that watch them.
    pub is_standing: bool,
}

impl Default for ListenConfig {
    fn default() -> Self {
        Self {
            listen: Endpoint::loopback(),
            advertised_host: None,
            authority: None,
            aliases: vec![],
            is_standing: false,
        }
    }
}

impl ListenConfig {
    pub(crate) fn acceptor(&self, upstream: &Upstream, protocol: Option<&str>) -> io::Result<Option<Acceptor>> {
        let Some(authority) = &self.authority else { return Ok(None) };
        let hosts =
            [self.listen.host(), self.advertised_host.as_deref(), upstream.endpoint.host()].into_iter().flatten();
        let hosts: Vec<_> = hosts.chain(self.aliases.iter().map(String::as_str)).collect();
        Ok(Some(authority.acceptor(&hosts, protocol, upstream.tls.as_ref().is_some_and(Connector::has_identity))?))
    }

    /// The address to give a client for the listener at `bound`. `reached_at` is the address that it connected to.
    pub(crate) fn address(&self, bound: &Endpoint, reached_at: Option<IpAddr>) -> Endpoint {
        let Endpoint::Tcp { host, port } = bound else { return bound.clone() };
        let host = match (&self.advertised_host, host.parse::<IpAddr>()) {
            (Some(advertised), _) => advertised.clone(),
            (None, Ok(any)) if any.is_unspecified() => {
                reached_at.map_or(Ipv4Addr::LOCALHOST.into(), |own| own.to_canonical()).to_string()
            }
            (None, _) => host.clone(),
        };
        Endpoint::Tcp { host, port: *port }
    }
}

impl Socket {
    /// Performs a TLS handshake if the client's first byte begins one.
    pub async fn secured_if_asked(mut self, acceptor: Option<&Acceptor>) -> io::Result<Self> {
        let Some(acceptor) = acceptor else { return Ok(self) };
        let first = self.reader.read_u8().await?;
        self.reader = Box::new(io::Cursor::new([first]).chain(self.reader));
        if first == HANDSHAKE { acceptor.accept(self).await } else { Ok(self) }
    }
}
