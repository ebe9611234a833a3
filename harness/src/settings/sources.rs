//! Which servers a command stands in front of: those that are named, or else those in the environment.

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

pub struct Sources {
    pub postgres: Vec<Source<PostgresAddress>>,
    pub kafka: Vec<Source<KafkaAddress>>,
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
        let (standard, other) = (PostgresAddress::discover(environment), discover::postgres(environment));
        let postgres = Candidates { flag: "--postgres", given: postgres, standard, other };
        let (standard, other) = (KafkaAddress::discover(environment), discover::kafka(environment));
        let kafka = Candidates { flag: "--kafka", given: kafka, standard, other };
        let has_named = postgres.is_named() || kafka.is_named();
        let is_allowed = |endpoint: &_| allows_remote || address::is_this_machine(endpoint);
        Ok(Self {
            postgres: postgres.choose(
                (has_named, captures),
                |text| PostgresAddress::parse(text, environment),
                |address| is_allowed(&address.endpoint),
            )?,
            kafka: kafka.choose((has_named, captures), KafkaAddress::parse, |it| it.brokers.iter().all(is_allowed))?,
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
        (has_named, captures): (bool, bool),
        parse: impl Fn(&str) -> Result<Address, String>,
        is_allowed: impl Fn(&Address) -> bool,
    ) -> Result<Vec<Source<Address>>, Failure> {
        let Self { flag, given, standard, other } = self;
        let real = |text: &String| match text.trim() {
            EPHEMERAL => Err(Failure::Usage(format!("{flag} ephemeral must come first, and only once"))),
            text => parse(text).map(Source::Real).map_err(Failure::usage(flag)),
        };
        let found = |address| if captures { Source::Optional(address) } else { Source::Real(address) };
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
