//! libpq's service files, in which `service=` and `PGSERVICE` name a set of connection settings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::support::environment::Environment;

/// Where builds of libpq look for the system's file, if `PGSYSCONFDIR` does not say.
const SYSTEM_DIRECTORIES: [&str; 4] =
    ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc/postgresql", "/usr/local/pgsql/etc"];

/// Settings, by their libpq names.
pub type Service = BTreeMap<String, String>;

/// Every service, by name. One in the user's file hides one of the same name in the system's.
pub fn all(environment: &Environment) -> Result<BTreeMap<String, Service>, String> {
    let named = environment.get("PGSERVICEFILE").map(PathBuf::from);
    let in_home = environment.get("HOME").map(|home| Path::new(home).join(".pg_service.conf"));
    let directories = environment.get("PGSYSCONFDIR").map_or(SYSTEM_DIRECTORIES.to_vec(), |directory| vec![directory]);
    let system = directories.iter().map(|it| Path::new(it).join("pg_service.conf")).find(|path| path.exists());
    let mut services = BTreeMap::new();
    for path in system.into_iter().chain(named.or(in_home.filter(|path| path.exists()))) {
        let text = std::fs::read_to_string(&path)
            .map_err(|error| format!("cannot read the service file {}: {error}", path.display()))?;
        services.extend(parse(&text));
    }
    Ok(services)
}

pub fn look_up(name: &str, environment: &Environment) -> Result<Service, String> {
    let service = all(environment)?.remove(name).ok_or_else(|| {
        format!("no service file defines the service `{name}`. Name the file that does in PGSERVICEFILE")
    })?;
    if service.keys().any(|key| key.starts_with("ldap:")) {
        return Err(format!("the service `{name}` is looked up in LDAP. Name its server with --postgres"));
    }
    Ok(service)
}

/// As in libpq, the first section of a name counts, and so does the first value of a key.
fn parse(text: &str) -> BTreeMap<String, Service> {
    let mut services = BTreeMap::<String, Service>::new();
    let mut current = None;
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            current = (!services.contains_key(name)).then_some(name);
            services.entry(name.into()).or_default();
        } else if let Some(service) = current.and_then(|name| services.get_mut(name))
            && let Some((key, value)) = line.split_once('=')
        {
            service.entry(key.into()).or_insert_with(|| value.into());
        }
    }
    services
}

pub fn text_of(services: &BTreeMap<String, Service>) -> String {
    let mut text = String::new();
    for (name, service) in services {
        text += &format!("[{name}]\n");
        text.extend(service.iter().map(|(key, value)| format!("{key}={value}\n")));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_section_and_the_first_value_count() {
        let text =
            "# ours\r\n[a]\r\n  host=one\r\nhost=two\r\npassword=x=y\r\n\r\n[b]\r\nport=1\r\n[a]\r\nuser=late\r\n";
        assert_eq!(text_of(&parse(text)), "[a]\nhost=one\npassword=x=y\n[b]\nport=1\n");
    }
}
