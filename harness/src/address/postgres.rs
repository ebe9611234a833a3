//! What a connection string means, once libpq's variables and defaults have filled its gaps.

use std::path::{Path, PathBuf};

use cotenant_proxy::Endpoint;
use cotenant_scenarios::postgres::Server;
use serde::{Deserialize, Serialize};

use super::connection_string::ConnectionString;
use super::service::{self, Service};
use super::{PostgresTls, SslMode, identity, is_same_server, pgpass};
use crate::support::environment::Environment;
use crate::support::text::percent_encoded;

pub const DEFAULT_PORT: u16 = 5432;
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];
const EXAMPLE: &str = "postgres://user:password@localhost:5432/database";

#[derive(Clone, Serialize, Deserialize)]
pub struct PostgresAddress {
    pub endpoint: Endpoint,
    pub user: String,
    #[serde(skip)]
    pub password: Option<String>,
    pub database: String,
    pub options: Option<String>,
    pub tls: PostgresTls,
}

impl PostgresAddress {
    /// Errors never quote `text`, because it may hold a password.
    pub fn parse(text: &str, environment: &Environment) -> Result<Self, String> {
        let string = ConnectionString::recognise(text)
            .ok_or_else(|| format!("expected `ephemeral`, or an address such as {EXAMPLE}"))?;
        let mut address = Self::resolve(&string, environment)?;
        if address.password.is_none() {
            address.password = address.find_password(environment);
        }
        Ok(address)
    }

    pub(super) fn resolve(string: &ConnectionString, environment: &Environment) -> Result<Self, String> {
        let name = string.get("service").or_else(|| environment.get("PGSERVICE").map(String::from));
        let service = name.map(|name| service::look_up(&name, environment)).transpose()?.unwrap_or_default();
        Self::of_settings(|key| string.get(key).or_else(|| service.get(key).cloned()), environment)
    }

    pub(super) fn of_service(service: &Service, environment: &Environment) -> Result<Self, String> {
        Self::of_settings(|key| service.get(key).cloned(), environment)
    }

    /// A setting that `given` returns takes precedence over its `PG*` variable.
    fn of_settings(given: impl Fn(&str) -> Option<String>, environment: &Environment) -> Result<Self, String> {
        let given = |key: &str| given(key).filter(|value| !value.is_empty());
        let get = |key: &str, variable: &str| given(key).or_else(|| environment.get(variable).map(String::from));
        let host =
            given("hostaddr").or_else(|| given("host")).or_else(|| get("", "PGHOSTADDR")).or_else(|| get("", "PGHOST"));
        if host.as_ref().is_some_and(|host| host.contains(',')) {
            return Err("it lists several hosts; name the one that takes writes".into());
        }
        let port = get("port", "PGPORT").map_or(Ok(DEFAULT_PORT), |port| port.trim().parse());
        let port =
            port.map_err(|_| "its port is not a number up to 65535. If the password holds / or ?, percent-encode it")?;
        let user = get("user", "PGUSER").unwrap_or_else(|| own_user_name(environment));
        Ok(Self {
            endpoint: endpoint(host.as_deref(), port),
            password: given("password"),
            database: get("dbname", "PGDATABASE").unwrap_or_else(|| user.clone()),
            user,
            options: get("options", "PGOPTIONS"),
            tls: PostgresTls::resolve(get, environment)?,
        })
    }

    pub fn find_password(&self, environment: &Environment) -> Option<String> {
        let others = environment
            .iter()
            .filter_map(|(_, value)| Self::resolve(&ConnectionString::recognise(value)?, environment).ok());
        let mut of_this_login =
            others.filter(|other| other.user == self.user && is_same_server(&other.endpoint, &self.endpoint));
        let (host, port) = host_and_port(&self.endpoint);
        let host = if host.starts_with('/') { "localhost" } else { &host };
        (environment.get("PGPASSWORD").map(String::from))
            .or_else(|| of_this_login.find_map(|other| other.password))
            .or_else(|| pgpass::look_up(environment, [host, &port.to_string(), &self.database, &self.user]))
    }

    /// The server as cotenant's own connections need it. TLS is left for the caller to set.
    pub fn server(&self) -> Server {
        let Self { endpoint, user, password, database, options, .. } = self.clone();
        Server { id: identity(&endpoint), endpoint, tls: None, user, password, database, options }
    }

    pub fn url(&self) -> String {
        let password =
            self.password.as_deref().map(|password| format!(":{}", percent_encoded(password))).unwrap_or_default();
        let login = format!("{}{password}@", percent_encoded(&self.user));
        let settings = self.options.iter().map(|options| ("options", options.clone())).chain(self.tls.settings());
        let query = settings.map(|(key, value)| format!("{key}={}", percent_encoded(&value))).collect();
        let path = format!("/{}", percent_encoded(&self.database));
        let mut url =
            ConnectionString::Url { scheme: "postgresql://".into(), login, hosts: String::new(), path, query };
        let (host, port) = host_and_port(&self.endpoint);
        url.set_server(&if host.contains(':') && !host.starts_with('/') { format!("[{host}]") } else { host }, port);
        if let (Some(name), Some(address)) = (&self.tls.name, self.endpoint.host()) {
            url.set("host", name);
            url.set("hostaddr", address);
        }
        url.to_string()
    }

    pub fn url_without_password(&self) -> String {
        Self { password: None, ..self.clone() }.url()
    }

    /// Sets the standard variables that are unset. The `PG*` ones go together, so they are left
    /// alone if they name another server.
    pub fn fill_in(&self, environment: &mut Environment) {
        // Some drivers take no sslmode to mean `require`.
        let plain = PostgresTls { mode: SslMode::Disable, ..PostgresTls::default() };
        let tls = if self.tls.is_required() { self.tls.clone() } else { plain };
        environment.set_if_unset("DATABASE_URL", Self { tls, ..self.clone() }.url());
        let (host, port) = host_and_port(&self.endpoint);
        let port = port.to_string();
        let standard = [("PGHOST", &host), ("PGPORT", &port), ("PGUSER", &self.user), ("PGDATABASE", &self.database)];
        if standard[..2].iter().all(|(name, ours)| environment.get(name).is_none_or(|value| value == *ours)) {
            standard.into_iter().for_each(|(name, value)| environment.set_if_unset(name, value));
            if let Some(password) = &self.password
                && environment.get("PGUSER") == Some(&self.user)
            {
                environment.set_if_unset("PGPASSWORD", password);
            }
            if self.tls.is_required() {
                for (key, value) in self.tls.settings() {
                    environment.set_if_unset(&format!("PG{}", key.to_uppercase()), value);
                }
            }
        }
    }
}

/// Every Postgres password in `text`, in each spelling, with the user and database beside it.
pub fn passwords(text: &str) -> Vec<(String, [String; 2])> {
    let Some(string) = ConnectionString::recognise(text) else { return vec![] };
    let public = ["user", "dbname"].map(|key| string.get(key).unwrap_or_default());
    let spellings = string.get("password").into_iter().chain(string.written_password().map(String::from));
    spellings.map(|password| (password, public.clone())).collect()
}

/// Without a host, clients look for a socket in the usual places.
pub(super) fn endpoint(host: Option<&str>, port: u16) -> Endpoint {
    let usual = || {
        SOCKET_DIRECTORIES.iter().map(|directory| socket_path(Path::new(directory), port)).find(|path| path.exists())
    };
    match host {
        Some(directory) if directory.starts_with('/') => Endpoint::Unix(socket_path(Path::new(directory), port)),
        Some(host) => Endpoint::Tcp { host: host.trim().trim_matches(['[', ']']).into(), port },
        None => usual().map_or_else(|| Endpoint::Tcp { host: "localhost".into(), port }, Endpoint::Unix),
    }
}

fn socket_path(directory: &Path, port: u16) -> PathBuf {
    directory.join(format!(".s.PGSQL.{port}"))
}

/// The host and port in libpq's form: for a socket, the host is its directory.
pub(super) fn host_and_port(endpoint: &Endpoint) -> (String, u16) {
    match endpoint {
        Endpoint::Tcp { host, port } => (host.clone(), *port),
        Endpoint::Unix(path) => {
            let port = path.extension().and_then(|port| port.to_str()?.parse().ok());
            (path.parent().unwrap_or(path).display().to_string(), port.unwrap_or(DEFAULT_PORT))
        }
    }
}

fn own_user_name(environment: &Environment) -> String {
    let own = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.name);
    own.or_else(|| environment.get("USER").map(String::from)).unwrap_or_else(|| "postgres".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, String> {
        let environment = [("PGUSER", "env"), ("OTHER_URL", "postgres://known:found@db:1/x")].into_iter().collect();
        PostgresAddress::parse(text, &environment).map(|address| address.url())
    }

    #[test]
    fn every_spelling_means_the_same() {
        for text in [
            "postgres://me:p%40ss@db:6000/app",
            " postgresql+asyncpg://me:p@ss@db:6000/app?sslmode=prefer\n",
            "jdbc:postgresql://db:6000/app?user=me&password=p%40ss",
            "host=db port = 6000 user=me password='p@ss' dbname=app",
            "Host=db;Port=6000;Username=me;Password=p@ss;Database=app",
            "Host=db:6000; User Id=me; Password=\"p@ss\"; Database=app;",
            "pgsql:host=db;port=6000;user=me;password=p@ss;dbname=app",
        ] {
            assert_eq!(parse(text).unwrap(), "postgresql://me:p%40ss@db:6000/app", "{text}");
        }
    }

    #[test]
    fn a_separator_inside_a_value_is_part_of_it() {
        let address = |text| PostgresAddress::parse(text, &Environment::default()).unwrap();
        for text in
            ["host=db password=a;b", "host=db password='a;b'", "Host=db;Password=\"a;b\"", "Host=db;Password='a;b'"]
        {
            assert_eq!(address(text).password.unwrap(), "a;b", "{text}");
        }
        assert_eq!(address("Host=db;Password=a b;Database=app").password.unwrap(), "a b");
        assert_eq!(address("postgres://db?password=a+b").password.unwrap(), "a+b");
        assert_eq!(address("postgres://db?options=-c+search_path%3Da").options.unwrap(), "-c search_path=a");
    }

    #[test]
    fn gaps_are_filled_from_the_environment() {
        assert_eq!(parse("postgres://[::1]").unwrap(), "postgresql://env@[::1]:5432/env");
        assert_eq!(parse("postgres://known@db:1/y").unwrap(), "postgresql://known:found@db:1/y");
        assert_eq!(parse("postgres://%2Frun%2Fpg:7/a").unwrap(), "postgresql://env@/a?host=%2Frun%2Fpg&port=7");
    }

    #[test]
    fn errors_never_repeat_the_password() {
        for text in ["mysql://me:hunter2@db/app", "postgres://me:hunter2/x@db/app", "postgres://me:hunter2@a,b/app"] {
            assert!(!parse(text).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
