//! A list of Kafka brokers.

use std::fmt;

use cotenant_proxy::Endpoint;

use super::split_host;
use crate::environment::Environment;

const VARIABLES: [&str; 2] = ["KAFKA_BOOTSTRAP_SERVERS", "KAFKA_BROKERS"];

#[derive(Clone, Debug)]
pub struct KafkaAddress(pub Vec<Endpoint>);

impl KafkaAddress {
    pub fn parse(text: &str) -> Result<Self, String> {
        let broker = |entry: &str| {
            let (scheme, rest) = entry.split_once("://").unwrap_or(("", entry));
            if scheme.to_ascii_uppercase().ends_with("SSL") {
                return Err(format!("{scheme} needs TLS, which cotenant does not speak; name a plaintext listener"));
            }
            match split_host(rest.trim_end_matches('/')) {
                (host, Some(port))
                    if !host.is_empty()
                        && !host.contains('@')
                        && let Ok(port) = port.parse() =>
                {
                    Ok(Endpoint::Tcp { host: host.into(), port })
                }
                _ => Err("expected `ephemeral`, or HOST:PORT for each broker, such as localhost:9092".into()),
            }
        };
        let mut entries = text.split([',', ' ', '\n']).filter(|entry| !entry.is_empty());
        [entries.next().unwrap_or_default()].into_iter().chain(entries).map(broker).collect::<Result<_, _>>().map(Self)
    }

    pub fn discover(environment: &Environment) -> Result<Option<Self>, String> {
        let found = VARIABLES.iter().find_map(|name| Some((name, environment.get(name)?)));
        found.map(|(name, value)| Self::parse(value).map_err(|error| format!("{name}: {error}"))).transpose()
    }

    /// Sets the standard variables that are unset.
    pub fn fill_in(&self, environment: &mut Environment) {
        VARIABLES.iter().for_each(|name| environment.set_if_unset(name, self.to_string()));
    }
}

impl fmt::Display for KafkaAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_read_as_people_write_them() {
        assert_eq!(KafkaAddress::parse("PLAINTEXT://a:1, [::1]:2 b:3,").unwrap().to_string(), "a:1,[::1]:2,b:3");
        assert!(["", "a", "a:x", ":1", "SASL_SSL://a:1"].into_iter().all(|text| KafkaAddress::parse(text).is_err()));
    }
}
