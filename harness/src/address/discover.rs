//! Finds the servers in the variables that frameworks use, where the standard ones name none.

use super::connection_string::ConnectionString;
use super::{KafkaAddress, PostgresAddress, is_same_server};
use crate::support::environment::Environment;

const POSTGRES_WORDS: [&str; 4] = ["PG", "PGSQL", "POSTGRES", "POSTGRESQL"];
const DATABASE_WORDS: [&str; 2] = ["DB", "DATABASE"];
/// A name with any other word may be that of a server which no test should touch, as `PROD_DATABASE_URL` is.
const NEUTRAL_WORDS: [&str; 10] =
    ["TEST", "TESTING", "URL", "URI", "DSN", "JDBC", "R2DBC", "SPRING", "DATASOURCE", "SQLALCHEMY"];
const OTHER_PRODUCTS: [&str; 9] =
    ["MYSQL", "MARIA", "MONGO", "REDIS", "MSSQL", "SQLSRV", "SQLSERVER", "ORACLE", "SQLITE"];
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
        let stem = ["HOST", "HOSTNAME", "SERVER", "PORT"].iter().find_map(|word| name.strip_suffix(word));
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

pub fn kafka(environment: &Environment) -> Result<Option<KafkaAddress>, String> {
    KafkaAddress::in_first_of(&KAFKA_VARIABLES, environment)
}

fn first<'a>(stem: &str, endings: &[&str], environment: &'a Environment) -> Option<&'a str> {
    endings.iter().find_map(|ending| environment.get(&format!("{stem}{ending}")))
}

fn from_parts(stem: &str, environment: &Environment) -> Option<ConnectionString> {
    let (host, port) = (first(stem, &["HOST", "HOSTNAME", "SERVER"], environment), first(stem, &["PORT"], environment));
    // A link between containers sets `POSTGRES_PORT` to a URL.
    let is_ours = port.is_none_or(|port| port != MYSQL_PORT && !port.contains("://"));
    let mut string = ConnectionString::recognise("postgres://")?;
    string.set("host", host.unwrap_or("localhost"));
    port.inspect(|port| string.set("port", port));
    first(stem, &["DB", "DATABASE", "NAME", "DBNAME"], environment).inspect(|name| string.set("dbname", name));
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
    fn several_servers_are_named_and_none_is_picked() {
        let error = found("TEST_DATABASE_URL=postgres://me:hunter2@a/app POSTGRES_HOST=b").unwrap_err();
        assert!(error.contains("TEST_DATABASE_URL (a:5432), POSTGRES_HOST (b:5432)") && !error.contains("hunter2"));
    }
}
