//! Points every variable that names a real server at the proxy in front of it.

use std::path::PathBuf;
use std::sync::LazyLock;

use cotenant_proxy::Endpoint;
use cotenant_proxy::tls::Verify;
use cotenant_scenarios::patterns::regex;
use regex_lite::{Captures, Regex};

use super::connection_string::ConnectionString;
use super::discover::may_be_postgres;
use super::postgres::{DEFAULT_PORT, endpoint, host_and_port};
use super::{PostgresAddress, is_same_server, service, split_host};
use crate::support::environment::Environment;

static HOST_AND_PORT: LazyLock<Regex> = LazyLock::new(|| regex(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):\d+\b"));

pub struct Route {
    pub from: Endpoint,
    /// The login that the suite has there, on Postgres.
    pub user: Option<String>,
    pub to: Endpoint,
    pub tls: ClientTls,
}

/// The TLS that a client meets at the end of a route.
#[derive(Clone, PartialEq)]
pub enum ClientTls {
    /// The real server's, as the client expects.
    Unchanged,
    None,
    /// The proxy's own certificate, which the root certificates in this file verify.
    ProxyCa(PathBuf),
}

struct Routes<'a>(&'a [Route]);

/// Returns the new environment and the names of the variables that changed.
pub fn rewrite(original: &Environment, routes: &[Route]) -> (Environment, Vec<String>) {
    let routes = Routes(routes);
    let mut rewritten = original.clone();
    for (name, value) in original.iter() {
        if let Some(value) = routes.rewrite_value(value, original) {
            rewritten.set(name, value);
        }
    }
    for (name, _) in original.iter() {
        routes.rewrite_pair(name, original, &mut rewritten);
    }
    routes.adapt_libpq_variables(original, &mut rewritten);
    let changed = rewritten
        .iter()
        .filter(|(name, value)| original.get(name).unwrap_or_default() != *value)
        .map(|(name, _)| name.into())
        .collect();
    (rewritten, changed)
}

/// The text of a service file that leads to the proxies, if any service names one of their servers.
pub fn rewrite_services(environment: &Environment, routes: &[Route]) -> Option<String> {
    let mut services = service::all(environment).ok()?;
    let mut is_changed = false;
    for service in services.values_mut() {
        let Ok(address) = PostgresAddress::of_service(service, environment) else { continue };
        let route = Routes(routes).route(&address.endpoint);
        // A service for another server must not fall back on the variables, which now lead to a proxy.
        let (host, port) = host_and_port(route.map_or(&address.endpoint, |route| &route.to));
        service.insert("port".into(), port.to_string());
        let Some(route) = route else {
            service.entry("host".into()).or_insert(host);
            continue;
        };
        is_changed = true;
        service.remove("hostaddr");
        service.insert("host".into(), host);
        match &route.tls {
            ClientTls::None => {
                service.insert("sslmode".into(), "disable".into());
                service.remove("sslnegotiation");
            }
            ClientTls::ProxyCa(roots) if address.tls.verify() != Verify::Nothing => {
                service.insert("sslrootcert".into(), roots.to_string_lossy().into());
            }
            _ => {}
        }
        if route.tls != ClientTls::Unchanged {
            service.remove("channel_binding");
        }
    }
    is_changed.then(|| service::text_of(&services))
}

impl<'a> Routes<'a> {
    fn route(&self, server: &Endpoint) -> Option<&'a Route> {
        self.0.iter().find(|route| is_same_server(&route.from, server))
    }

    fn find(&self, server: &Endpoint) -> Option<&Endpoint> {
        self.route(server).map(|route| &route.to)
    }

    /// Adapts libpq's TLS variables to the proxy. They apply to every connection that does not override them.
    fn adapt_libpq_variables(&self, original: &Environment, rewritten: &mut Environment) -> Option<()> {
        let tls = PostgresAddress::parse("postgres://", original).ok()?.tls;
        let client_tls = self.0.iter().map(|route| &route.tls).find(|tls| **tls != ClientTls::Unchanged)?;
        match client_tls {
            ClientTls::None if tls.is_required() => rewritten.set("PGSSLMODE", "disable"),
            ClientTls::ProxyCa(roots) if tls.verify() != Verify::Nothing || tls.roots.is_some() => {
                rewritten.set("PGSSLROOTCERT", roots.to_string_lossy())
            }
            _ => {}
        }
        if *client_tls == ClientTls::None && original.get("PGSSLNEGOTIATION").is_some() {
            rewritten.set("PGSSLNEGOTIATION", "postgres");
        }
        original.get("PGCHANNELBINDING").map(|_| rewritten.set("PGCHANNELBINDING", "disable"))
    }

    fn rewrite_value(&self, value: &str, environment: &Environment) -> Option<String> {
        if let Some(mut string) = ConnectionString::recognise(value)
            && let Ok(address) = PostgresAddress::resolve(&string, environment)
        {
            // A string that takes its server from a service is left alone, and the rewritten service file redirects it.
            let has_service = string.get("service").is_some() || environment.get("PGSERVICE").is_some();
            if has_service && ["host", "hostaddr", "port"].iter().all(|key| string.get(key).is_none()) {
                return None;
            }
            let route = self.route(&address.endpoint)?;
            if string.may_be_for_another_product() && route.user.as_ref() != Some(&address.user) {
                return None;
            }
            let (host, port) = host_and_port(&route.to);
            string.set_server(&host, port);
            match &route.tls {
                ClientTls::None if address.tls.is_required() => {
                    string.replace("sslmode", "disable");
                    string.replace("ssl", "false");
                    string.replace("sslnegotiation", "postgres");
                }
                // JDBC does not read `PGSSLROOTCERT`, so the string has to name the file.
                ClientTls::ProxyCa(roots)
                    if address.tls.verify() != Verify::Nothing
                        && (string.is_jdbc() || string.get("sslrootcert").is_some()) =>
                {
                    string.set("sslrootcert", &roots.to_string_lossy());
                }
                _ => {}
            }
            if route.tls != ClientTls::Unchanged {
                string.replace("channel_binding", "disable");
            }
            return Some(string.to_string());
        }
        let replace = |found: &Captures<'_>| {
            let (host, port) = split_host(&found[0]);
            match port.and_then(|port| self.find(&Endpoint::Tcp { host: host.into(), port: port.parse().ok()? })) {
                Some(proxy @ Endpoint::Tcp { .. }) => proxy.to_string(),
                _ => found[0].into(),
            }
        };
        Some(HOST_AND_PORT.replace_all(value, replace).into())
    }

    /// Handles `name` if it is one of two such as `DB_HOST` and `DB_PORT`.
    fn rewrite_pair(&self, name: &str, original: &Environment, rewritten: &mut Environment) -> Option<()> {
        const HOST_WORDS: [&str; 4] = ["HOST", "HOSTNAME", "HOSTADDR", "SERVER"];
        let stem = HOST_WORDS
            .iter()
            .chain(&["PORT"])
            .find_map(|word| name.strip_suffix(word))
            .filter(|stem| !stem.is_empty())?;
        let is_postgres = may_be_postgres(stem, original);
        let port_name = format!("{stem}PORT");
        let port = match original.get(&port_name) {
            Some(port) => port.trim().parse().ok()?,
            None => is_postgres.then_some(DEFAULT_PORT)?,
        };
        let hosts: Vec<_> =
            HOST_WORDS.iter().map(|word| format!("{stem}{word}")).filter(|name| original.get(name).is_some()).collect();
        let proxy = match &hosts[..] {
            [] if is_postgres => {
                self.find(&endpoint(Some("localhost"), port)).or_else(|| self.find(&endpoint(None, port)))?
            }
            _ => hosts.iter().find_map(|name| self.find(&endpoint(original.get(name), port)))?,
        };
        let (host, port) = host_and_port(proxy);
        hosts.iter().for_each(|name| rewritten.set(name, &host));
        rewritten.set_if_unset(&format!("{stem}HOST"), host);
        rewritten.set(&port_name, port.to_string());
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(variables: &[(&str, &str)]) -> Vec<String> {
        let routes = [
            (("localhost", 5432), ("127.0.0.1", 9), ClientTls::None),
            (("/run/pg", 5433), ("/proxy", 5433), ClientTls::None),
            (("secure", 5432), ("127.0.0.1", 8), ClientTls::ProxyCa("ours".into())),
        ];
        let at = |(host, port)| endpoint(Some(host), port);
        let routes = routes.map(|(from, to, tls)| Route { from: at(from), user: Some("me".into()), to: at(to), tls });
        rewrite(&variables.iter().copied().collect(), &routes).0.iter().map(|(_, value)| value.into()).collect()
    }

    #[test]
    fn any_spelling_of_the_server_is_rewritten_and_the_rest_kept() {
        for (before, after) in [
            ("postgres://u:p%2f@localhost/db?a=b", "postgres://u:p%2f@127.0.0.1:9/db?a=b"),
            ("postgresql+psycopg://u@[::1]:5432/db", "postgresql+psycopg://u@127.0.0.1:9/db"),
            ("jdbc:postgresql://127.0.0.1:5432/db?sslmode=require", "jdbc:postgresql://127.0.0.1:9/db?sslmode=disable"),
            ("postgres:///db?host=/run/pg&port=5433", "postgres:///db?host=%2Fproxy&port=5433"),
            ("host=localhost dbname=db password='a b'", "host=127.0.0.1 dbname=db password='a b' port=9"),
            ("Host=localhost;Database=db;", "Host=127.0.0.1;Database=db;port=9"),
            (
                "postgres://secure/db?sslmode=verify-full&sslrootcert=ca.pem&channel_binding=require",
                "postgres://127.0.0.1:8/db?sslmode=verify-full&sslrootcert=ours&channel_binding=disable",
            ),
            ("jdbc:postgresql://secure/db?ssl=true", "jdbc:postgresql://127.0.0.1:8/db?ssl=true&sslrootcert=ours"),
            ("postgres://secure/db?sslmode=require", "postgres://127.0.0.1:8/db?sslmode=require"),
            ("Host=localhost:5432;Database=db", "Host=127.0.0.1;Database=db;port=9"),
            ("Host=localhost;Username=app;Database=idserver", "Host=127.0.0.1;Username=app;Database=idserver;port=9"),
            ("Server=localhost;User Id=me", "Server=127.0.0.1;User Id=me;port=9"),
            ("host=localhost password='a;b'", "host=127.0.0.1 password='a;b' port=9"),
            (
                "postgres://localhost/db?sslmode=require&sslnegotiation=direct",
                "postgres://127.0.0.1:9/db?sslmode=disable&sslnegotiation=postgres",
            ),
            ("other:1, LOCALHOST:5432", "other:1, 127.0.0.1:9"),
            ("-Durl=jdbc:postgresql://localhost:5432/db -Xmx1g", "-Durl=jdbc:postgresql://127.0.0.1:9/db -Xmx1g"),
        ] {
            assert_eq!(rewritten(&[("ANY", before)]), [after]);
        }
    }

    #[test]
    fn other_servers_are_left_alone() {
        for value in [
            "postgres://localhost:5433/db",
            "localhost:54321",
            "notlocalhost:5432",
            "redis://localhost:6379",
            "host=db port=5432",
            "5432",
            "Server=127.0.0.1;Database=app;Uid=root",
            "mysql:host=localhost;dbname=app",
        ] {
            assert_eq!(rewritten(&[("ANY", value)]), [value]);
        }
        assert_eq!(rewritten(&[("MONGO_DB_HOST", "localhost")]), ["localhost"]);
        assert_eq!(rewritten(&[("DB_CONNECTION", "mysql"), ("DB_HOST", "localhost")]), ["mysql", "localhost"]);
        assert_eq!(
            rewritten(&[("REDIS_HOST", "localhost"), ("WEB_HOST", "localhost"), ("WEB_PORT", "80")]),
            ["localhost", "localhost", "80"]
        );
    }

    #[test]
    fn a_host_and_a_port_are_rewritten_together() {
        assert_eq!(rewritten(&[("STORE_HOST", "localhost"), ("STORE_PORT", "5432")]), ["127.0.0.1", "9"]);
        assert_eq!(rewritten(&[("DB_HOST", "localhost")]), ["127.0.0.1", "9"]);
        assert_eq!(rewritten(&[("POSTGRES_PORT", "5432")]), ["127.0.0.1", "9"]);
        assert_eq!(rewritten(&[("PGHOST", "/run/pg"), ("PGPORT", "5433")]), ["/proxy", "5433"]);
    }
}
