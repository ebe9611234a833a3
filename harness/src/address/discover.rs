//! Finds the servers in the environment: in the standard variables, or else in those that frameworks use.

use super::connection_string::ConnectionString;
use super::{KafkaAddress, PostgresAddress, is_same_server, is_this_machine};
use crate::support::environment::Environment;
use crate::support::text::command_line;

const POSTGRES_WORDS: [&str; 4] = ["PG", "PGSQL", "POSTGRES", "POSTGRESQL"];
const DATABASE_WORDS: [&str; 2] = ["DB", "DATABASE"];
/// A name with any other word may be that of a server which no test should touch, as `PROD_DATABASE_URL` is.
const NEUTRAL_WORDS: [&str; 10] =
    ["TEST", "TESTING", "URL", "URI", "DSN", "JDBC", "R2DBC", "SPRING", "DATASOURCE", "SQLALCHEMY"];
const OTHER_PRODUCTS: [&str; 9] =
    ["MYSQL", "MARIA", "MONGO", "REDIS", "MSSQL", "SQLSRV", "SQLSERVER", "ORACLE", "SQLITE"];
const HOST_ENDINGS: [&str; 3] = ["HOST", "HOSTNAME", "SERVER"];
const DATABASE_ENDINGS: [&str; 4] = ["DB", "DATABASE", "NAME", "DBNAME"];
const MYSQL_PORT: &str = "3306";
const KAFKA_VARIABLES: [&str; 2] = ["SPRING_KAFKA_BOOTSTRAP_SERVERS", "SPRING_KAFKA_BOOTSTRAPSERVERS"];

/// Whether the variables that start with `stem`, such as `DB_HOST` and `DB_PORT`, can be about Postgres.
pub(super) fn may_be_postgres(stem: &str, environment: &Environment) -> bool {
    let has = |words: &[&str]| stem.split('_').any(|word| words.contains(&word));
    let kinds = ["CONNECTION", "ENGINE", "DIALECT", "DRIVER", "TYPE"].map(|it| environment.get(&format!("{stem}{it}")));
    let mut signs = kinds.into_iter().flatten().chain([stem]).map(str::to_uppercase);
    let is_another = signs.any(|sign| OTHER_PRODUCTS.iter().any(|product| sign.contains(product)));
    has(&POSTGRES_WORDS) || (has(&DATABASE_WORDS) && !is_another)
}

fn is_usual(name: &str) -> bool {
    let is_known = |word| [&POSTGRES_WORDS[..], &DATABASE_WORDS, &NEUTRAL_WORDS].iter().any(|it| it.contains(&word));
    name.split_terminator('_').all(is_known)
}

/// The one Postgres server that they name. It is an error if they name several.
pub fn postgres(environment: &Environment) -> Result<Option<PostgresAddress>, String> {
    let mut found = vec![];
    for (name, value) in environment.iter() {
        let stem = HOST_ENDINGS.iter().chain(&["PORT"]).find_map(|word| name.strip_suffix(word));
        let (stem, string) = match stem {
            Some(stem) if stem.ends_with('_') && is_usual(stem) => (stem, from_parts(stem, environment)),
            _ if is_usual(name) => (name.trim_end_matches(|c| c != '_'), ConnectionString::recognise(value)),
            _ => continue,
        };
        let Some(mut string) = string.filter(|it| !it.may_be_for_another_product()) else { continue };
        add_login(&mut string, stem, environment);
        let address = PostgresAddress::parse(&string.to_string(), environment);
        found.push((name, address.map_err(|error| format!("{name}: {error}"))?));
    }
    found.sort_by_key(|(name, _)| !name.contains("TEST"));
    if found.iter().any(|(_, address)| !is_same_server(&address.endpoint, &found[0].1.endpoint)) {
        let named: Vec<_> = found.iter().map(|(name, address)| format!("{name} ({})", address.endpoint)).collect();
        return Err(format!(
            "several Postgres servers are named, by {}. Say which the tests use, with --postgres",
            named.join(", ")
        ));
    }
    Ok(found.into_iter().next().map(|(_, address)| address))
}

/// The server that `DATABASE_URL` names, or else the `PG*` variables.
pub fn standard_postgres(environment: &Environment) -> Result<Option<PostgresAddress>, String> {
    let is_set = |name: &&str| environment.get(name).is_some();
    let found = match environment.get("DATABASE_URL").filter(|url| ConnectionString::recognise(url).is_some()) {
        Some(url) => Some(("DATABASE_URL", url.into())),
        None if is_set(&"PGSERVICE") => Some(("PGSERVICE", "postgres://".into())),
        None => ["PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE"]
            .iter()
            .any(is_set)
            .then(|| ("PGHOST and PGPORT", beside_libpq(environment))),
    };
    let parse =
        |(origin, url): (_, String)| PostgresAddress::parse(&url, environment).map_err(|it| format!("{origin}: {it}"));
    found.map(parse).transpose()
}

/// What libpq's variables say, with any login and database that they lack from a framework's.
fn beside_libpq(environment: &Environment) -> String {
    let bare = "postgres://";
    let Some(mut string) = ConnectionString::recognise(bare).filter(|_| environment.get("PGUSER").is_none()) else {
        return bare.into();
    };
    let endpoint = |string: &ConnectionString| Some(PostgresAddress::resolve(string, environment).ok()?.endpoint);
    let is_of_this_server = |stem: &&str| {
        let other = from_parts(stem, environment).and_then(|it| endpoint(&it));
        other.zip(endpoint(&string)).is_none_or(|(other, own)| is_same_server(&other, &own))
    };
    let stems = environment.iter().filter_map(|(name, _)| name.strip_suffix("USER").or(name.strip_suffix("USERNAME")));
    let mut stems = stems.filter(|stem| stem.ends_with('_') && is_usual(stem) && may_be_postgres(stem, environment));
    if let Some(stem) = stems.find(is_of_this_server) {
        add_login(&mut string, stem, environment);
        if let (None, Some(name)) = (environment.get("PGDATABASE"), first(stem, &DATABASE_ENDINGS, environment)) {
            string.set("dbname", name);
        }
    }
    string.to_string()
}

/// For each variable that holds an address, whatever its name, a sentence on how to use it. A suite's database is
/// written to, so that choice is left to the user.
pub fn hints(environment: &Environment) -> Vec<String> {
    let hint = |(name, value): (&str, &str)| {
        let is_exported = std::env::var(name).is_ok_and(|it| it == value);
        let variable = is_exported.then(|| format!("\"${name}\""));
        let stem = HOST_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending));
        let (string, variable) = match stem.and_then(|stem| Some((stem, from_parts(stem, environment)?))) {
            Some((stem, mut string)) => {
                add_login(&mut string, stem, environment);
                (Some(string), None)
            }
            None => (ConnectionString::recognise(value), variable),
        };
        let (flag, endpoint, address) = match string {
            Some(string) => {
                let address = PostgresAddress::resolve(&string, environment).ok()?;
                ("--postgres", address.endpoint.clone(), address.url_without_password())
            }
            None => {
                let address = KafkaAddress::parse(value).ok();
                let address = address.filter(|it| it.protocol.is_some() || !value.contains("://"))?;
                // Any host and port look like a broker's.
                ("--kafka", address.brokers.first().filter(|it| is_this_machine(it))?.clone(), address.with_scheme())
            }
        };
        Some(match is_this_machine(&endpoint) {
            true => format!("{name} holds {endpoint}: {flag} {}", variable.unwrap_or(command_line(&[address]))),
            false => format!("{name} holds {endpoint}, which is another machine"),
        })
    };
    environment.iter().filter_map(hint).collect()
}

pub fn kafka(environment: &Environment) -> Result<Option<KafkaAddress>, String> {
    KafkaAddress::in_first_of(&KAFKA_VARIABLES, environment)
}

fn first<'a>(stem: &str, endings: &[&str], environment: &'a Environment) -> Option<&'a str> {
    endings.iter().find_map(|ending| environment.get(&format!("{stem}{ending}")))
}

fn from_parts(stem: &str, environment: &Environment) -> Option<ConnectionString> {
    let (host, port) = (first(stem, &HOST_ENDINGS, environment), first(stem, &["PORT"], environment));
    // A link between containers sets `POSTGRES_PORT` to a URL.
    let is_ours = port.is_none_or(|port| port != MYSQL_PORT && !port.contains("://"));
    let mut string = ConnectionString::recognise("postgres://")?;
    string.set("host", host.unwrap_or("localhost"));
    if let Some(port) = port {
        string.set("port", port);
    }
    if let Some(name) = first(stem, &DATABASE_ENDINGS, environment) {
        string.set("dbname", name);
    }
    (is_ours && host.or(port).is_some() && may_be_postgres(stem, environment)).then_some(string)
}

/// Spring, for one, keeps the login beside the URL.
fn add_login(string: &mut ConnectionString, stem: &str, environment: &Environment) {
    for (key, endings) in [("user", ["USER", "USERNAME"]), ("password", ["PASSWORD", "PASS"])] {
        if let (None, Some(value)) = (string.get(key), first(stem, &endings, environment).filter(|_| !stem.is_empty()))
        {
            string.set(key, value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(variables: &str) -> Result<Option<String>, String> {
        let environment = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
        Ok(postgres(&environment)?.map(|address| address.url()))
    }

    #[test]
    fn each_frameworks_variables_give_the_whole_login() {
        for variables in [
            "TEST_DATABASE_URL=postgres://me:p%2B@db:6000/app",
            "SQLALCHEMY_DATABASE_URI=postgresql+psycopg://me:p%2B@db:6000/app",
            "POSTGRES_SERVER=db POSTGRES_PORT=6000 POSTGRES_USER=me POSTGRES_PASSWORD=p+ POSTGRES_DB=app",
            "DB_HOST=db DB_PORT=6000 DB_USERNAME=me DB_PASSWORD=p+ DB_DATABASE=app DB_CONNECTION=pgsql",
            "SPRING_DATASOURCE_URL=jdbc:postgresql://db:6000/app SPRING_DATASOURCE_USERNAME=me SPRING_DATASOURCE_PASSWORD=p+",
            "DB_URL=postgres://me@db:6000/dev TEST_DB_URL=postgres://me:p%2B@db:6000/app",
        ] {
            assert_eq!(found(variables), Ok(Some("postgresql://me:p%2B@db:6000/app".into())), "{variables}");
        }
    }

    #[test]
    fn other_products_and_other_purposes_are_passed_over() {
        for variables in [
            "PROD_DATABASE_URL=postgres://db/app",
            "DB_HOST=db DB_CONNECTION=mysql",
            "DB_HOST=db DB_PORT=3306",
            "MONGO_DB_HOST=db",
            "TEST_HOST=web TEST_PORT=80 PORT=80",
            "TEST_DATABASE_URL=sqlite:///a.db",
            "POSTGRES_PASSWORD=secret",
        ] {
            assert_eq!(found(variables), Ok(None), "{variables}");
        }
    }

    #[test]
    fn libpqs_port_goes_with_a_frameworks_login_unless_that_is_for_another_server() {
        let url = |variables: &str| {
            let environment = variables.split(' ').filter_map(|pair| pair.split_once('=')).collect();
            standard_postgres(&environment).unwrap().unwrap().url()
        };
        let both = "PGHOST=db PGPORT=6000 POSTGRES_USER=me POSTGRES_PASSWORD=p POSTGRES_DB=app";
        assert_eq!(url(both), "postgresql://me:p@db:6000/app");
        assert_eq!(url(&format!("{both} PGUSER=you")), "postgresql://you@db:6000/you");
        assert!(!url(&format!("{both} POSTGRES_HOST=other")).contains("me:p"));
    }

    #[test]
    fn a_hint_has_the_flag_only_for_this_machine_and_never_a_password() {
        let variables = [
            ("APP_PG_HOST", "localhost"),
            ("APP_PG_USER", "me"),
            ("DSN_BASE", "host=127.0.0.1 port=6000 user=me password=hunter2 dbname=app"),
            ("HTTP_PROXY", "http://localhost:3128"),
            ("PROD", "postgres://me:hunter2@db.example.com/app"),
            ("SEEDS", "localhost:9092"),
        ];
        assert_eq!(
            hints(&variables.into_iter().collect()),
            [
                "APP_PG_HOST holds localhost:5432: --postgres postgresql://me@localhost:5432/me",
                "DSN_BASE holds 127.0.0.1:6000: --postgres postgresql://me@127.0.0.1:6000/app",
                "PROD holds db.example.com:5432, which is another machine",
                "SEEDS holds localhost:9092: --kafka localhost:9092",
            ]
        );
    }

    #[test]
    fn several_servers_are_named_and_none_is_picked() {
        let error = found("TEST_DATABASE_URL=postgres://me:hunter2@a/app POSTGRES_HOST=b").unwrap_err();
        assert!(error.contains("TEST_DATABASE_URL (a:5432), POSTGRES_HOST (b:5432)") && !error.contains("hunter2"));
    }
}
