//! Which servers a command stands in front of: those that are named, or else those in the environment.

use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use cotenant_proxy::Endpoint;

use super::EPHEMERAL;
use crate::address::{self, KafkaAddress, PostgresAddress, discover};
use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::progress;

#[derive(Clone)]
pub enum Source<Address> {
    Real(Address),
    /// It is only in the environment, and the check can do without it if it cannot be used.
    Optional(Address),
    /// It takes the place of the server that the environment names.
    Ephemeral {
        replaces: Option<Address>,
    },
}

/// All that is said about the servers of one kind.
struct Candidates<'a, Address> {
    flag: &'static str,
    given: &'a [String],
    /// From the variables that the protocol's own clients read.
    standard: Result<Option<Address>, String>,
    /// From those of frameworks.
    other: Result<Option<Address>, String>,
}

#[derive(Clone, Copy)]
struct Circumstances {
    /// A flag or a standard variable names a server of either kind.
    has_named: bool,
    captures: bool,
    allows_remote: bool,
}

pub struct Sources {
    pub postgres: Vec<Source<PostgresAddress>>,
    pub kafka: Vec<Source<KafkaAddress>>,
    /// Only a framework's variables name the Postgres. Its database may then be another than the tests use.
    pub has_guessed_postgres: bool,
}

impl<Address> Source<Address> {
    pub fn real(&self) -> Option<&Address> {
        if let Self::Real(address) | Self::Optional(address) = self { Some(address) } else { None }
    }
}

impl Sources {
    /// With `captures`, the suite may be going to start the server that the environment names, or another one.
    pub fn of(
        [postgres, kafka]: [&[String]; 2],
        environment: &Environment,
        captures: bool,
        allows_remote: bool,
    ) -> Result<Self, Failure> {
        let (standard, other) = (discover::standard_postgres(environment), discover::postgres(environment));
        let postgres = Candidates { flag: "--postgres", given: postgres, standard, other };
        let (standard, other) = (KafkaAddress::discover(environment), discover::kafka(environment));
        let kafka = Candidates { flag: "--kafka", given: kafka, standard, other };
        let has_named = postgres.is_named() || kafka.is_named();
        let circumstances = Circumstances { has_named, captures, allows_remote };
        Ok(Self {
            has_guessed_postgres: !postgres.is_named(),
            postgres: postgres.choose(
                circumstances,
                |text| PostgresAddress::parse(text, environment),
                |address| std::slice::from_ref(&address.endpoint),
            )?,
            kafka: kafka.choose(circumstances, KafkaAddress::parse, |address| &address.brokers)?,
        })
    }
}

impl<Address> Candidates<'_, Address> {
    fn is_named(&self) -> bool {
        !self.given.is_empty() || !matches!(self.standard, Ok(None))
    }

    /// Beside a server that is named, a framework's variables never stop a check.
    fn choose(
        self,
        Circumstances { has_named, captures, allows_remote }: Circumstances,
        parse: impl Fn(&str) -> Result<Address, String>,
        endpoints: impl Fn(&Address) -> &[Endpoint],
    ) -> Result<Vec<Source<Address>>, Failure> {
        let Self { flag, given, standard, other } = self;
        let real = |text: &String| match text.trim() {
            EPHEMERAL => Err(Failure::Usage(format!("{flag} ephemeral must come first, and only once"))),
            text => parse(text).map(Source::Real).map_err(Failure::usage(flag)),
        };
        let is_allowed = |address: &_| allows_remote || endpoints(address).iter().all(address::is_this_machine);
        // A server that is up and cannot be used stops the command: the suite would reach it past the proxy.
        let is_vacant = |endpoint: &_| address::is_this_machine(endpoint) && !is_listening(endpoint);
        let found = |address| match captures && endpoints(&address).iter().all(is_vacant) {
            true => Source::Optional(address),
            false => Source::Real(address),
        };
        let left_out = |why: &str| {
            progress::line("left out", why);
            Ok(vec![])
        };
        match (given.split_first(), standard, other) {
            (Some((first, rest)), standard, other) if first.trim() == EPHEMERAL => {
                let replaces = standard.ok().flatten().or(other.ok().flatten());
                std::iter::once(Ok(Source::Ephemeral { replaces })).chain(rest.iter().map(real)).collect()
            }
            (Some(_), ..) => given.iter().map(real).collect(),
            (None, Err(error), _) => Err(Failure::Usage(error)),
            (None, Ok(Some(address)), _) => Ok(vec![found(address)]),
            (None, _, other) if !has_named => Ok(other.map_err(Failure::Usage)?.into_iter().map(found).collect()),
            (None, _, Err(error)) => left_out(&error),
            (None, _, Ok(Some(address))) if !is_allowed(&address) => {
                left_out(&format!("the environment also names a server on another machine. To use it, pass {flag}"))
            }
            (None, _, Ok(address)) => Ok(address.into_iter().map(Source::Optional).collect()),
        }
    }
}

fn is_listening(endpoint: &Endpoint) -> bool {
    const PATIENCE: Duration = Duration::from_secs(2);
    match endpoint {
        Endpoint::Tcp { host, port } => (&**host, *port)
            .to_socket_addrs()
            .is_ok_and(|mut addresses| addresses.any(|address| TcpStream::connect_timeout(&address, PATIENCE).is_ok())),
        Endpoint::Unix(path) => UnixStream::connect(path).is_ok(),
    }
}
