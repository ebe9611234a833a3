//! How cotenant is to reach the brokers, from a client's properties file and from `KAFKA_*` variables.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cotenant_proxy::kafka::Login;
use cotenant_proxy::tls::{Connector, Identity, TlsError, Verify};
use java_properties::PropertiesIter;
use regex_lite::Regex;

use super::{KafkaAddress, Protocol};
use crate::support::environment::Environment;

const LOGIN_KEYS: [&str; 8] = [
    "security.protocol",
    "sasl.mechanism",
    "sasl.mechanisms",
    "sasl.jaas.config",
    "sasl.username",
    "sasl.password",
    "sasl.plain.username",
    "sasl.plain.password",
];

#[derive(Clone, Default)]
pub struct KafkaSecurity(BTreeMap<String, String>);

impl KafkaSecurity {
    /// `KAFKA_SASL_MECHANISM` is `sasl.mechanism`, and so on. The file wins.
    pub fn of(properties: &str, environment: &Environment) -> Result<Self, String> {
        let variables = environment.iter().filter_map(|(name, value)| Some((name.strip_prefix("KAFKA_")?, value)));
        let mut settings: BTreeMap<_, _> =
            variables.map(|(name, value)| (name.to_lowercase().replace('_', "."), value.into())).collect();
        let mut lines = PropertiesIter::new_with_encoding(properties.as_bytes(), encoding_rs::UTF_8);
        // The library's message may quote a password.
        lines
            .read_into(|key, value| drop(settings.insert(key, value.trim().into())))
            .map_err(|error| format!("line {} has a broken \\u escape", error.line_number().unwrap_or(1)))?;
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
        self.login_or_lack().ok()
    }

    fn login_or_lack(&self) -> Result<Login, String> {
        let part = |name: &str| {
            let in_jaas = || {
                let pattern = format!(r#"\b{name}\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;]+))"#);
                let option = Regex::new(&pattern).ok()?.captures(self.get(&["sasl.jaas.config"])?)?;
                let value = option.iter().skip(1).flatten().next()?.as_str();
                Some(Regex::new(r#"\\(["\\])"#).ok()?.replace_all(value, "$1").into_owned())
            };
            let given = self.get(&[&format!("sasl.{name}"), &format!("sasl.plain.{name}"), name]).map(String::from);
            given.or_else(in_jaas).ok_or_else(|| format!("neither sasl.{name} nor sasl.jaas.config gives a {name}"))
        };
        let mechanism = self.get(&["sasl.mechanism", "sasl.mechanisms"]).unwrap_or("PLAIN").to_uppercase();
        if !Login::MECHANISMS.contains(&&*mechanism) {
            return Err(format!("its sasl.mechanism is none of {}", Login::MECHANISMS.join(", ")));
        }
        Ok(Login { mechanism, user: part("username")?, password: part("password")? })
    }

    /// A sentence for each key that looks misspelt, and for a login that is called for and cannot be tried.
    pub fn doubts(&self, protocol: Protocol) -> Vec<String> {
        let misspelt = self.0.keys().filter(|key| !LOGIN_KEYS.contains(&key.as_str())).filter_map(|key| {
            let meant = LOGIN_KEYS.iter().find(|known| strsim::damerau_levenshtein(key, known) <= 2)?;
            Some(format!("The Kafka setting `{key}` is not known; did you mean `{meant}`?"))
        });
        let lack = self.login_or_lack().err().filter(|_| protocol.has_sasl);
        misspelt.chain(lack.map(|lack| format!("cotenant tries no login of its own on Kafka: {lack}."))).collect()
    }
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
    fn a_file_as_java_stores_it_is_read_as_java_reads_it() {
        let stored = r#"#Tue Jan 02 10:00:00 UTC 2024
            security.protocol SASL_PLAINTEXT
            sasl.jaas.config=Module required username\="ren\u00e9" password\="a\\"b\:ü";"#;
        let security = KafkaSecurity::of(stored, &Environment::default()).unwrap();
        let Login { user, password, .. } = security.login().unwrap();
        assert_eq!([user, password], ["rené", "a\"b:ü"]);
        assert!(security.doubts(security.protocol(&KafkaAddress::of(vec![]))).is_empty());
    }

    #[test]
    fn a_misspelt_key_and_the_login_that_it_costs_are_named() {
        let text = "security.protocol=SASL_SSL\nsasl.usernam=me\nsasl.password=hunter2";
        let security = KafkaSecurity::of(text, &Environment::default()).unwrap();
        let doubts = security.doubts(security.protocol(&KafkaAddress::of(vec![]))).join(" ");
        assert!(doubts.contains("did you mean `sasl.username`") && doubts.contains("tries no login"), "{doubts}");
    }

    #[test]
    fn a_bad_line_is_named_and_not_shown() {
        let error = KafkaSecurity::of("\nkey=hunter2\\uZZ", &Environment::default()).err().unwrap();
        assert!(error.starts_with("line 2") && !error.contains("hunter2"), "{error}");
    }
}
