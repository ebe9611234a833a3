//! Server addresses as people write them, and their rewriting to the proxy's.

mod connection_string;
pub mod discover;
mod kafka;
mod kafka_security;
mod listen;
mod pgpass;
mod postgres;
mod rewrite;
mod service;
mod sslmode;

use std::net::IpAddr;

use cotenant_proxy::Endpoint;

pub use kafka::{KafkaAddress, Protocol};
pub use kafka_security::KafkaSecurity;
pub use listen::{Listens, bindable};
pub use postgres::{DEFAULT_PORT, PostgresAddress, passwords};
pub use rewrite::{ClientTls, Route, rewrite, rewrite_services};
pub use sslmode::{PostgresTls, SslMode};

/// Whether `endpoint` is on this machine. It does not use DNS, so that nothing is sent anywhere.
pub fn is_this_machine(endpoint: &Endpoint) -> bool {
    let Endpoint::Tcp { host, .. } = endpoint else { return true };
    let Ok(address) = host.parse::<IpAddr>().map(|address| address.to_canonical()) else {
        return is_localhost(host) || nix::unistd::gethostname().is_ok_and(|own| own.eq_ignore_ascii_case(host));
    };
    let mut interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten().filter_map(|interface| interface.address);
    address.is_loopback()
        || address.is_unspecified()
        || interfaces.any(|own| {
            own.as_sockaddr_in().is_some_and(|own| own.ip() == address)
                || own.as_sockaddr_in6().is_some_and(|own| own.ip() == address)
        })
}

/// Whether only this machine can reach a listener there.
pub fn is_loopback(endpoint: &Endpoint) -> bool {
    endpoint.host().is_none_or(|host| {
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

fn is_localhost(host: &str) -> bool {
    ["localhost", "127.0.0.1", "::1", "0.0.0.0"].iter().any(|name| name.eq_ignore_ascii_case(host))
}

/// One spelling for all the ways to write a server's address.
pub fn identity(endpoint: &Endpoint) -> String {
    match endpoint {
        Endpoint::Tcp { host, port } if is_localhost(host) => format!("localhost:{port}"),
        Endpoint::Tcp { .. } => endpoint.to_string().to_lowercase(),
        Endpoint::Unix(path) => path.canonicalize().as_ref().unwrap_or(path).display().to_string(),
    }
}

pub fn is_same_server(a: &Endpoint, b: &Endpoint) -> bool {
    identity(a) == identity(b)
}

/// Splits `host`, `host:port`, `[::1]` or `[::1]:port`.
pub fn split_host(text: &str) -> (&str, Option<&str>) {
    match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, rest)) => (host, rest.strip_prefix(':')),
        None => text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port))),
    }
}
