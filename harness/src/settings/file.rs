//! cotenant.toml.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cotenant_scenarios::{Claim, FindingId, TableRule, TopicRule};
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

use super::faults::FaultOptions;
use super::network::NetworkOptions;
use super::options::Neighbours;
use super::scope::ScopeOptions;
use crate::settings;
use crate::support::error::Failure;
use crate::support::files::read_text;

const DEFAULT_PATH: &str = "cotenant.toml";
const DEFAULT_ACCEPTED: &str = "cotenant.accepted.toml";
const VERSION: u32 = 1;
const CLAIMABLE: [&str; 7] = ["table:", "topic:", "group:", "role:", "database:", "sessions:", "catalog:"];

/// The settings in cotenant.toml. Each means what the option of the same name does.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub postgres: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    pub kafka: Vec<String>,
    #[serde(deserialize_with = "scenarios")]
    #[schemars(with = "OneOrMany")]
    pub scenario: Vec<String>,
    #[serde(deserialize_with = "duration")]
    pub delay: Option<String>,
    pub neighbours: Option<Neighbours>,
    pub strict: bool,
    changed: Option<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    only: Vec<String>,
    #[serde(deserialize_with = "duration")]
    budget: Option<String>,
    jobs: Option<usize>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    slow: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    crowd: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    fail: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    duplicate: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    cut: Vec<String>,
    pub seed: Option<u64>,
    pub out: Option<PathBuf>,
    pub junit: Option<String>,
    #[serde(alias = "env_file")]
    pub env_file: Option<PathBuf>,
    pub setup: Option<String>,
    pub reset: Option<String>,
    pub backlog: Option<usize>,
    #[serde(deserialize_with = "duration")]
    pub timeout: Option<String>,
    #[serde(alias = "allow_remote")]
    pub allow_remote: bool,
    #[serde(alias = "write_through")]
    pub write_through: bool,
    #[serde(alias = "in_place")]
    pub in_place: bool,
    #[serde(alias = "show_values")]
    pub show_values: bool,
    capture: bool,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany")]
    listen: Vec<String>,
    advertise: Option<String>,
    attach: Option<String>,
    #[serde(alias = "kafka_config")]
    kafka_config: Option<PathBuf>,
    #[serde(alias = "tls_cert")]
    tls_cert: Option<PathBuf>,
    #[serde(alias = "tls_key")]
    tls_key: Option<PathBuf>,
    /// The file of accepted findings.
    accepted: Option<PathBuf>,
    /// Where this file is.
    #[serde(skip)]
    path: PathBuf,
    /// Overrides, by kind, whether a finding fails the check.
    pub severity: BTreeMap<FindingId, SeverityOverride>,
    pub claim: Vec<Claim>,
    pub table: Vec<TableRule>,
    pub topic: Vec<TopicRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Gravity")]
pub enum SeverityOverride {
    Error,
    Warning,
    Off,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self, Failure> {
        let Some(path) = path.or(Some(Path::new(DEFAULT_PATH)).filter(|path| path.exists())) else {
            return Ok(Self::default());
        };
        Ok(Self { path: path.into(), ..Self::parse(&read_text(path)?).map_err(Failure::usage(path.display()))? })
    }

    /// The file of accepted findings. One in the current directory is still used if there is none beside this file.
    pub fn accepted(&self) -> PathBuf {
        let (beside, here) = (self.path.with_file_name(DEFAULT_ACCEPTED), Path::new(DEFAULT_ACCEPTED));
        self.accepted.clone().unwrap_or(if !beside.exists() && here.exists() { here.into() } else { beside })
    }

    pub fn network(&self) -> NetworkOptions {
        NetworkOptions {
            capture: self.capture,
            listen: self.listen.clone(),
            advertise: self.advertise.clone(),
            attach: self.attach.clone(),
            kafka_config: self.kafka_config.clone(),
            tls_cert: self.tls_cert.clone(),
            tls_key: self.tls_key.clone(),
        }
    }

    pub fn scope(&self) -> ScopeOptions {
        ScopeOptions {
            changed: self.changed.clone(),
            only: self.only.clone(),
            budget: self.budget.clone(),
            jobs: self.jobs,
        }
    }

    pub fn faults(&self) -> FaultOptions {
        let [slow, crowd, fail, duplicate, cut] =
            [&self.slow, &self.crowd, &self.fail, &self.duplicate, &self.cut].map(Vec::clone);
        FaultOptions { slow, crowd, fail, duplicate, cut }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let config: Self = parse_toml(text, VERSION)?;
        if let Some(topic) = config.topic.iter().find(|topic| topic.key.is_some() && topic.value.is_none()) {
            return Err(format!("topic `{}` has a key but no value; a template needs both", topic.name));
        }
        match config.claim.iter().find(|claim| !CLAIMABLE.iter().any(|kind| claim.resource.starts_with(kind))) {
            Some(claim) => Err(format!("the claim on `{0}` needs a kind, as in `table:{0}`", claim.resource)),
            None => Ok(config),
        }
    }
}

/// The version is looked at first, since a later one may have keys that this one lacks.
pub fn parse_toml<T: DeserializeOwned>(text: &str, readable: u32) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<u32>,
    }
    // The parser's own rendering quotes the line, which may hold a password.
    let placed = |error: toml::de::Error| {
        let line =
            error.span().map_or(1, |span| text.bytes().take(span.start).filter(|&byte| byte == b'\n').count() + 1);
        format!("line {line}: {}", explain(error.message()))
    };
    match toml::from_str(text).map_err(placed)? {
        Versioned { version: Some(version) } if version != readable => {
            Err(format!("it has format version {version}, and this cotenant reads version {readable}"))
        }
        _ => toml::from_str(text).map_err(placed),
    }
}

/// Turns serde's "unknown field `x`, expected one of `a`, `b`" into a suggestion.
fn explain(message: &str) -> String {
    let quoted: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((key, known)) if message.starts_with("unknown field") => unknown("key", key, known),
        Some((name, known)) if message.starts_with("unknown variant") => unknown("name", name, known),
        _ => message.into(),
    }
}

pub fn unknown(what: &str, name: &str, known: &[&str]) -> String {
    let nearest = known.iter().min_by_key(|known| strsim::damerau_levenshtein(name, known));
    match nearest.filter(|nearest| strsim::damerau_levenshtein(name, nearest) <= name.len().div_ceil(3)) {
        Some(nearest) => format!("unknown {what} `{name}`; did you mean `{nearest}`?"),
        None => format!("unknown {what} `{name}`; the {what}s are {}", known.join(", ")),
    }
}

fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    Ok(match OneOrMany::deserialize(deserializer)? {
        OneOrMany::One(value) => vec![value],
        OneOrMany::Many(values) => values,
    })
}

/// Validates the names while parsing, so that an error can give the line.
fn scenarios<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    let names = one_or_many(deserializer)?;
    settings::scenarios(&names).map(|_| names).map_err(D::Error::custom)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = String::deserialize(deserializer)?;
    settings::duration("the value", &text).map(|_| Some(text)).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use cotenant_scenarios::ColumnRule;

    use super::*;
    use crate::support::files::decode;

    #[test]
    fn version_1_opens_as_windows_saves_it() {
        let text = "\u{feff}version = 1\r\npostgres = 'ephemeral'\r\nallow-remote = true\r\n\
            [[claim]]\r\nresource = 'table:a'\r\nowner = '*'\r\n\
            [[table]]\r\nname = 'b'\r\ncolumns = { x = 'identity', y = { value = '1' } }\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            let config = Config::parse(&decode(bytes).unwrap()).unwrap();
            assert_eq!((config.postgres, config.allow_remote), (vec!["ephemeral".to_string()], true));
            assert_eq!(config.claim[0].resource, "table:a");
            assert_eq!(config.table[0].columns["y"], ColumnRule::Value("1".into()));
        }
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        let error = |text| Config::parse(text).unwrap_err();
        assert_eq!(error("seed = 1\nscenaro = 'none'"), "line 2: unknown key `scenaro`; did you mean `scenario`?");
        assert_eq!(error("\n\nscenario = ['writter']"), "line 3: unknown scenario `writter`; did you mean `writer`?");
        assert_eq!(error("[severity]\nwipes = 'error'"), "line 2: unknown name `wipes`; did you mean `wipe`?");
        assert!(error("\ndelay = 'soon'").starts_with("line 2: the value `soon` is not a duration"));
        assert!(error("version = 2").contains("version 2"));
        assert!(error("[[claim]]\nresource = 'a'\nowner = '*'").contains("`table:a`"));
        assert!(!error("postgres = \"postgres://u:hunter2@h").contains("hunter2"));
    }
}
