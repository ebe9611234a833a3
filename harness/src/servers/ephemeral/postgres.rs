//! A throwaway Postgres on loopback.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};

use cotenant_proxy::Endpoint;
use nix::sys::signal::Signal;

use super::daemon::{Daemon, free_port};
use super::postgres_binaries::Binaries;
use crate::address::PostgresAddress;
use crate::support::environment::Environment;
use crate::support::error::Failure;
use crate::support::progress::Step;

const SETTINGS: [&str; 6] = [
    "listen_addresses=127.0.0.1",
    "unix_socket_directories=",
    "fsync=off",
    "synchronous_commit=off",
    "full_page_writes=off",
    "max_connections=300",
];
const MAINTENANCE: &str = "postgres";
/// Another process may take the port between its choice and its use.
const ATTEMPTS: usize = 3;

/// Starts a server that has the login and the database of `replaces`. It always asks for a password, because any user
/// of this machine can reach its port.
pub async fn start(
    replaces: Option<&PostgresAddress>,
    environment: &Environment,
) -> Result<(PostgresAddress, Daemon), Failure> {
    let binaries = Binaries::find(environment).await?;
    let _step = Step::start("postgres", "starting a throwaway server", true);
    let password =
        replaces.and_then(|old| old.password.clone()).or_else(|| environment.get("PGPASSWORD").map(String::from));
    let password = password.unwrap_or_else(|| hex::encode(rand::random::<[u8; 12]>()));
    let mut address = PostgresAddress {
        endpoint: Endpoint::loopback(),
        user: replaces.map_or(environment.get("PGUSER").unwrap_or(MAINTENANCE), |old| &old.user).into(),
        password: Some(password.clone()),
        database: replaces.map_or(MAINTENANCE, |old| &old.database).into(),
        options: None,
        tls: Default::default(),
    };

    let mut daemon = Daemon::new(&parent_directory(&binaries), Signal::SIGQUIT)?;
    let password_file = daemon.directory().join("password");
    let owner = binaries.user.as_ref().map(|user| user.uid.as_raw());
    let prepared = std::fs::write(&password_file, password)
        .and_then(|()| chown(&password_file, owner, None))
        .and_then(|()| chown(daemon.directory(), owner, None));
    prepared.map_err(Failure::blocked("cannot prepare a directory for Postgres"))?;
    let mut initdb = binaries.command("initdb");
    initdb.args([
        "--pgdata=data",
        "--pwfile=password",
        "--auth=scram-sha-256",
        "--encoding=UTF8",
        "--no-locale",
        "--no-sync",
        "--username",
        &address.user,
    ]);
    daemon.run(&mut initdb).await?;
    let _ = std::fs::remove_file(password_file);

    for attempt in 1.. {
        let port = free_port()?;
        address.endpoint = Endpoint::Tcp { host: "127.0.0.1".into(), port };
        let mut postgres = binaries.command("postgres");
        postgres
            .args(["-D", "data", "-p", &port.to_string()])
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        match daemon.serve(&mut postgres, async || address.server().connect(MAINTENANCE).await.is_ok()).await {
            Err(failure) if attempt == ATTEMPTS => return Err(failure),
            Err(_) => {}
            Ok(()) => break,
        }
    }
    if address.database != MAINTENANCE {
        let create = format!("CREATE DATABASE {}", cotenant_scenarios::postgres::quote(&address.database));
        let created = async { address.server().connect(MAINTENANCE).await?.run(&create).await };
        created.await.map_err(Failure::blocked(format!("cannot create database {}", address.database)))?;
    }
    Ok((address, daemon))
}

/// Root's own temporary directory may be closed to the user that Postgres runs as.
fn parent_directory(binaries: &Binaries) -> PathBuf {
    let is_open =
        |directory: &Path| directory.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o001 != 0);
    let temporary = std::env::temp_dir();
    if binaries.user.is_none() || temporary.ancestors().all(is_open) { temporary } else { "/tmp".into() }
}
