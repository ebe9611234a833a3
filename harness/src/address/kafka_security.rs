//! How cotenant is to reach the brokers, from a client's properties file and from `KAFKA_*` variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cotenant_proxy::kafka::Login;
use cotenant_proxy::tls::{Connector, Identity, TlsError, Verify};
use regex_lite::Regex;

use super::{KafkaAddress, Protocol};
use crate::support::environment::Environment;

#[derive(Clone, Default)]
pub struct KafkaSecurity(BTreeMap<String, String>);

impl KafkaSecurity {
    /// `KAFKA_SASL_MECHANISM` is `sasl.mechanism`, and so on. The file wins.
    pub fn of(properties: &str, environment: &Environment) -> Result<Self, String> {
        let variables = environment.iter().filter_map(|(name, value)| Some((name.strip_prefix("KAFKA_")?, value)));
        let mut settings: BTreeMap<_, _> =
            variables.map(|(name, value)| (name.to_lowercase().replace('_', "."), value.into())).collect();
        for (number, line) in logical_lines(properties) {
            // The line may hold a password.
            let (key, value) = line.split_once(['=', ':']).ok_or_else(|| format!("line {number} is not key=value"))?;
            settings.insert(key.trim().into(), value.trim().into());
        }
        let security = Self(settings);
        match security.get(&["security.protocol"]) {
            Some(name) if Protocol::parse(name).is_none() => {
                Err(format!("security.protocol `{name}` is none of PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL"))
            }
            _ => Ok(security),
        }
    }

    /// The first of `keys` that has a value. Kafka clients have different names for the same setting.
    fn get(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().filter_map(|key| self.0.get(*key)).map(String::as_str).find(|value| !value.is_empty())
    }

    pub fn protocol(&self, address: &KafkaAddress) -> Protocol {
        address.protocol.or_else(|| Protocol::parse(self.get(&["security.protocol"])?)).unwrap_or_default()
    }

    /// The file of trusted root certificates, or `None` to use the system's.
    pub fn roots(&self) -> Option<PathBuf> {
        self.get(&["ssl.ca.location", "ssl.cafile", "ssl.truststore.location"]).map(PathBuf::from)
    }

    pub fn connector(&self) -> Result<Connector, TlsError> {
        let verify = match self.0.get("ssl.endpoint.identification.algorithm").map(String::as_str) {
            _ if self.get(&["enable.ssl.certificate.verification"]) == Some("false") => Verify::Nothing,
            Some("" | "none") => Verify::Authority,
            _ => Verify::Name,
        };
        let certificate =
            self.get(&["ssl.certificate.location", "ssl.certfile", "ssl.keystore.location"]).map(Path::new);
        let key = self.get(&["ssl.key.location", "ssl.keyfile"]).map(Path::new);
        let identity =
            certificate.map(|certificate| Identity::read(certificate, key.unwrap_or(certificate))).transpose()?;
        Connector::new(verify, self.roots().as_deref(), identity, None)
    }

    /// The SASL login. `None` if there are no credentials, or if cotenant does not support the mechanism.
    pub fn login(&self) -> Option<Login> {
        let part = |name: &str| {
            let in_jaas = || {
                let option = Regex::new(&format!(r#"\b{name}\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s;]+))"#)).ok()?;
                Some(option.captures(self.get(&["sasl.jaas.config"])?)?.iter().skip(1).flatten().next()?.as_str())
            };
            self.get(&[&format!("sasl.{name}"), &format!("sasl.plain.{name}"), name]).or_else(in_jaas).map(String::from)
        };
        let mechanism = self.get(&["sasl.mechanism", "sasl.mechanisms"]).unwrap_or("PLAIN").to_uppercase();
        let login = Login { mechanism, user: part("username")?, password: part("password")? };
        Login::MECHANISMS.contains(&&*login.mechanism).then_some(login)
    }
}

/// The numbered lines of a properties file, without comments. A line that ends in a backslash is joined to the next.
fn logical_lines(text: &str) -> Vec<(usize, String)> {
    let mut lines: Vec<(usize, String)> = vec![];
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        match lines.last_mut() {
            Some((_, last)) if last.ends_with('\\') => last.replace_range(last.len() - 1.., line),
            _ if line.is_empty() || line.starts_with(['#', '!']) => {}
            _ => lines.push((number, line.into())),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn java_and_librdkafka_settings_give_the_same_login() {
        let java = "# For CI\nsecurity.protocol = SASL_SSL\nsasl.mechanism: SCRAM-SHA-512\n\
            sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n  username=\"me\" \\\n  password='a=b c';";
        let variables = [
            ("KAFKA_SECURITY_PROTOCOL", "sasl_ssl"),
            ("KAFKA_SASL_MECHANISMS", "scram-sha-512"),
            ("KAFKA_SASL_USERNAME", "me"),
            ("KAFKA_SASL_PASSWORD", "a=b c"),
        ];
        for (properties, environment) in [(java, Environment::default()), ("", variables.into_iter().collect())] {
            let security = KafkaSecurity::of(properties, &environment).unwrap();
            let Login { mechanism, user, password } = security.login().unwrap();
            assert_eq!([mechanism, user, password], ["SCRAM-SHA-512", "me", "a=b c"]);
            assert_eq!(security.protocol(&KafkaAddress::of(vec![])).name(), "SASL_SSL");
        }
    }

    #[test]
    fn a_bad_line_is_named_and_not_shown() {
        assert_eq!(KafkaSecurity::of("\nhunter2", &Environment::default()).err().unwrap(), "line 2 is not key=value");
    }
}
