//! A list of Kafka brokers.

use std::fmt;

use cotenant_proxy::Endpoint;
use serde::{Deserialize, Serialize};

use super::split_host;
use crate::support::environment::Environment;

const VARIABLES: [&str; 2] = ["KAFKA_BOOTSTRAP_SERVERS", "KAFKA_BROKERS"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KafkaAddress {
    pub brokers: Vec<Endpoint>,
    /// From the address's scheme, such as `SASL_SSL://`, if it has one.
    pub protocol: Option<Protocol>,
}

/// Kafka's `security.protocol`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Protocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

impl Protocol {
    const NAMES: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

    pub fn parse(name: &str) -> Option<Self> {
        let at = Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name.trim()))?;
        Some(Self { has_tls: at % 2 == 1, has_sasl: at >= 2 })
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[usize::from(self.has_tls) + 2 * usize::from(self.has_sasl)]
    }
}

impl KafkaAddress {
    pub fn of(brokers: Vec<Endpoint>) -> Self {
        Self { brokers, protocol: None }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut protocol = None;
        let broker = |entry: &str| {
            // Any other scheme is a listener's name, which says nothing about the protocol.
            let (scheme, rest) = entry.split_once("://").unwrap_or(("", entry));
            protocol = protocol.or(Protocol::parse(scheme));
            match split_host(rest.trim_end_matches('/')) {
                (host, Some(port))
                    if !host.is_empty()
                        && !host.contains('@')
                        && let Ok(port) = port.parse() =>
                {
                    Ok(Endpoint::Tcp { host: host.into(), port })
                }
                _ => Err("expected `ephemeral`, or HOST:PORT for each broker, such as localhost:9092"),
            }
        };
        // The list may be a JSON array, which some settings libraries require.
        let list = text.trim().strip_prefix("[\"").and_then(|list| list.strip_suffix(']')).unwrap_or(text);
        let mut entries = list.split([',', ' ', '\t', '\n', '"']).filter(|entry| !entry.is_empty());
        let brokers =
            [entries.next().unwrap_or_default()].into_iter().chain(entries).map(broker).collect::<Result<_, _>>()?;
        Ok(Self { brokers, protocol })
    }

    /// The address with its protocol as a scheme, in a form that `parse` reads back.
    pub fn with_scheme(&self) -> String {
        self.protocol.map_or_else(|| self.to_string(), |protocol| format!("{}://{self}", protocol.name()))
    }

    pub fn discover(environment: &Environment) -> Result<Option<Self>, String> {
        Self::in_first_of(&VARIABLES, environment)
    }

    pub(super) fn in_first_of(variables: &[&str], environment: &Environment) -> Result<Option<Self>, String> {
        let found = variables.iter().find_map(|name| Some((name, environment.get(name)?)));
        found.map(|(name, value)| Self::parse(value).map_err(|error| format!("{name}: {error}"))).transpose()
    }

    /// Sets the standard variables that are unset.
    pub fn fill_in(&self, environment: &mut Environment) {
        VARIABLES.iter().for_each(|name| environment.set_if_unset(name, self.to_string()));
    }
}

impl fmt::Display for KafkaAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.brokers.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        assert_eq!(KafkaAddress::parse("PLAINTEXT://a:1, [::1]:2 b:3,").unwrap().to_string(), "a:1,[::1]:2,b:3");
        assert_eq!(KafkaAddress::parse(r#"["sasl_ssl://a:1", "b:2"]"#).unwrap().with_scheme(), "SASL_SSL://a:1,b:2");
        assert!(["", "a", "a:x", ":1", "u:p@a:1"].into_iter().all(|text| KafkaAddress::parse(text).is_err()));
    }
}
