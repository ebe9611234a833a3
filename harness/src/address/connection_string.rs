//! The syntax of Postgres connection strings: URLs of any driver, and `key=value` lists. What is
//! not changed is written back exactly as it was.

use std::ops::Range;
use std::sync::LazyLock;

use cotenant_scenarios::patterns::regex;
use regex_lite::Regex;

use super::split_host;
use crate::support::text::{percent_decoded, percent_encoded};

static URL: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?is)^((?:jdbc:|r2dbc:)?(?:postgres(?:ql)?|postgis|pgsql|pgx\d?|ecto)(?:\+\w+)?://)([^/?]*@)?([^/?]*)([^?]*)(?:\?(.*))?$",
    )
});
/// A pair as libpq writes it, among others with spaces between them.
static SPACED_PAIR: LazyLock<Regex> = LazyLock::new(|| regex(r"(\w+)\s*=\s*('(?:[^'\\]|\\.)*'|\S*)"));
/// A pair as .NET and PDO write it, with semicolons between.
static SEMICOLON_PAIR: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(\w+(?: \w+)*)\s*=[ \t]*('(?:[^'\\]|\\.)*'|"(?:[^"]|"")*"|(?:[^;]*[^;\s])?)"#));

pub enum ConnectionString {
    /// Each part is kept as it was written, with its delimiters. Only the query is split into its pairs.
    Url {
        scheme: String,
        login: String,
        hosts: String,
        path: String,
        query: Vec<String>,
    },
    Keywords(String),
}

impl ConnectionString {
    pub fn recognise(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Some(url) = URL.captures(text) {
            let part = |at| url.get(at).map_or("", |part| part.as_str()).to_string();
            let query = url.get(5).into_iter().flat_map(|query| query.as_str().split('&')).map(String::from).collect();
            return Some(Self::Url { scheme: part(1), login: part(2), hosts: part(3), path: part(4), query });
        }
        let keywords = Self::Keywords(text.into());
        let starts_with_pair =
            pair_in(text).find(text.trim_start_matches("pgsql:")).is_some_and(|pair| pair.start() == 0);
        (starts_with_pair && ["host", "hostaddr", "dbname", "service"].iter().any(|key| keywords.get(key).is_some()))
            .then_some(keywords)
    }

    /// A setting by its libpq name.
    pub fn get(&self, key: &str) -> Option<String> {
        let value = match self {
            Self::Keywords(text) => {
                let written = |key| Some(unquoted(&text[place_of(text, key)?]));
                // Npgsql takes `Host=name:port`, and that port wins.
                let host = written("host").filter(|_| has_semicolons(text)).unwrap_or_default();
                match (key, split_host(&host)) {
                    (_, (name, _)) if name.contains([':', ',']) && !host.starts_with('[') => written(key),
                    ("host", (name, Some(_))) => Some(name.into()),
                    ("port", (_, Some(port))) => Some(port.into()),
                    _ => written(key),
                }
            }
            Self::Url { login, hosts, path, query, .. } => {
                let login = login.strip_suffix('@').unwrap_or_default();
                let (user, password) = login.split_once(':').unwrap_or((login, ""));
                let (host, port) = if hosts.contains(',') { (&**hosts, None) } else { split_host(hosts) };
                let in_place = match key {
                    "user" => user,
                    "password" => password,
                    "host" => host,
                    "port" => port.unwrap_or_default(),
                    "dbname" => path.trim_start_matches('/'),
                    _ => "",
                };
                let mut pairs = query.iter().filter_map(|pair| pair.split_once('='));
                Some(match pairs.rfind(|(name, _)| means(name, key)) {
                    // Drivers differ on `+`. In options, only a space makes sense.
                    Some((_, value)) if self.is_jdbc() || key == "options" => percent_decoded(&value.replace('+', " ")),
                    Some((_, value)) => percent_decoded(value),
                    None => percent_decoded(in_place),
                })
            }
        };
        value.filter(|value| !value.is_empty())
    }

    /// The password as it is written in the URL, whose percent-encoding may differ from ours.
    pub fn written_password(&self) -> Option<&str> {
        let Self::Url { login, .. } = self else { return None };
        Some(login.strip_suffix('@')?.split_once(':')?.1)
    }

    /// Points it at a host name or a socket directory.
    pub fn set_server(&mut self, host: &str, port: u16) {
        let port = port.to_string();
        if let Self::Url { hosts, query, .. } = self {
            query.retain(|pair| !["host=", "hostaddr=", "port="].iter().any(|key| pair.starts_with(key)));
            *hosts = if host.starts_with('/') { String::new() } else { format!("{host}:{port}") };
            if host.starts_with('/') {
                query.extend([format!("host={}", percent_encoded(host)), format!("port={port}")]);
            }
            return;
        }
        self.replace("hostaddr", host);
        self.set("host", host);
        self.set("port", &port);
    }

    pub fn set(&mut self, key: &str, value: &str) {
        match (self.replace(key, value), self) {
            (true, _) => {}
            (false, Self::Url { query, .. }) => query.push(format!("{key}={}", percent_encoded(value))),
            (false, Self::Keywords(text)) => {
                let separator = if has_semicolons(text) { ';' } else { ' ' };
                *text = format!("{}{separator}{key}={}", text.trim_end_matches(';'), quoted(value));
            }
        }
    }

    /// Whether it could as well be for MySQL or SQL Server, whose strings have the same keys.
    pub fn may_be_for_another_product(&self) -> bool {
        let says_server = |text| pair_in(text).captures_iter(text).any(|pair| pair[1].eq_ignore_ascii_case("server"));
        matches!(self, Self::Keywords(text) if has_semicolons(text) && says_server(text)) && self.get("port").is_none()
    }

    pub fn is_jdbc(&self) -> bool {
        matches!(self, Self::Url { scheme, .. } if scheme.starts_with("jdbc:"))
    }

    /// Changes a setting if it is there, and says whether it was.
    pub fn replace(&mut self, key: &str, value: &str) -> bool {
        let place = match self {
            Self::Url { query, .. } => query
                .iter_mut()
                .rfind(|pair| pair.split_once('=').is_some_and(|(name, _)| means(name, key)))
                .map(|pair| {
                    let range = pair.find('=').map_or(0, |at| at + 1)..pair.len();
                    (pair, range, percent_encoded(value))
                }),
            Self::Keywords(text) => place_of(text, key).map(|range| (text, range, quoted(value))),
        };
        place.map(|(text, range, value)| text.replace_range(range, &value)).is_some()
    }
}

impl std::fmt::Display for ConnectionString {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Keywords(text) => f.write_str(text),
            Self::Url { scheme, login, hosts, path, query } if query.is_empty() => {
                write!(f, "{scheme}{login}{hosts}{path}")
            }
            Self::Url { scheme, login, hosts, path, query } => {
                write!(f, "{scheme}{login}{hosts}{path}?{}", query.join("&"))
            }
        }
    }
}

/// Whether semicolons part the pairs. The first pair tells, since a later one may be a password.
fn has_semicolons(text: &str) -> bool {
    let first = SPACED_PAIR.captures(text).and_then(|pair| pair.get(2));
    first.is_some_and(|value| {
        (!value.as_str().starts_with('\'') && value.as_str().contains(';'))
            || text[value.end()..].trim_start().starts_with(';')
    })
}

fn pair_in(text: &str) -> &'static Regex {
    if has_semicolons(text) { &SEMICOLON_PAIR } else { &SPACED_PAIR }
}

/// Where the value of `key` is written.
fn place_of(text: &str, key: &str) -> Option<Range<usize>> {
    Some(pair_in(text).captures_iter(text).filter(|pair| means(&pair[1], key)).last()?.get(2)?.range())
}

/// Whether `name` is libpq's `key`, or .NET's word for it.
fn means(name: &str, key: &str) -> bool {
    match &*name.to_ascii_lowercase() {
        "server" => key == "host",
        "database" => key == "dbname",
        "username" | "user id" | "userid" | "uid" => key == "user",
        "pwd" => key == "password",
        "ssl mode" => key == "sslmode",
        "root certificate" => key == "sslrootcert",
        "channel binding" | "channelbinding" => key == "channel_binding",
        name => key == name,
    }
}

fn unquoted(value: &str) -> String {
    if let Some(inner) = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        return inner.replace("\"\"", "\"");
    }
    let Some(inner) = value.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) else { return value.into() };
    let mut chars = inner.chars();
    std::iter::from_fn(|| chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })).collect()
}

fn quoted(value: &str) -> String {
    if value.contains([' ', '\'', '\\', ';']) {
        format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
    } else {
        value.into()
    }
}
