//! One Postgres server: its preflight, and its proxy.

use std::path::Path;
use std::sync::Arc;

use cotenant_proxy::Endpoint;
use cotenant_proxy::postgres::Proxy;
use cotenant_scenarios::postgres::{Cause, DbError, Ledger, Server, Site, quote};
use parking_lot::Mutex;

use super::daemon::Daemon;
use super::ephemeral_postgres;
use crate::address::PostgresAddress;
use crate::exit::Failure;
use crate::progress;
use crate::settings::{EPHEMERAL, Settings, Source};

const OLDEST_VERSION: u32 = 12;
const SNAPSHOT: &str = "cotenant_snapshot";
/// What `ALTER DATABASE … SET` has stored is not copied with the rest.
const COPY_SETTINGS: &str = "INSERT INTO pg_db_role_setting SELECT target.oid, setrole, setconfig FROM pg_db_role_setting \
    JOIN pg_database source ON source.oid = setdatabase, pg_database target WHERE source.datname = $1 AND target.datname = $2";
const SURVEY: &str =
    "SELECT split_part(current_setting('server_version'), ' ', 1), current_setting('transaction_read_only')";

pub struct Postgres {
    pub address: PostgresAddress,
    /// The address that the suite's variables have for it.
    pub known_as: Endpoint,
    pub site: Arc<Site>,
    pub proxy: Proxy,
    pub version: String,
    pub ephemeral: Option<Daemon>,
}

impl Postgres {
    pub async fn start(
        source: &Source<PostgresAddress>,
        settings: &Settings,
        ledger: &Arc<Mutex<Ledger>>,
        socket_directory: &Path,
    ) -> Result<Self, Failure> {
        let (address, known_as, ephemeral) = match source {
            Source::Real(address) => (address.clone(), address.endpoint.clone(), None),
            Source::Ephemeral { replaces } => {
                let (address, daemon) = ephemeral_postgres::start(replaces.as_ref(), &settings.environment).await?;
                let known_as = replaces.as_ref().unwrap_or(&address).endpoint.clone();
                (address, known_as, Some(daemon))
            }
        };
        let server =
            if ephemeral.is_some() { Server { id: EPHEMERAL.into(), ..address.server() } } else { address.server() };
        let version = preflight(&server, settings.adds_rows()).await?;
        progress::line(
            "postgres",
            &format!("{version} at {}{}", address.endpoint, if ephemeral.is_some() { " (ephemeral)" } else { "" }),
        );

        // A socket's permissions may be all that guards the server, so its proxy is as private.
        let listen = match &address.endpoint {
            Endpoint::Tcp { .. } => Ok(Endpoint::loopback()),
            Endpoint::Unix(path) => std::fs::create_dir_all(socket_directory)
                .map(|()| Endpoint::Unix(socket_directory.join(path.file_name().unwrap_or_default()))),
        };
        let proxy = listen
            .and_then(|listen| Proxy::start(&listen, address.endpoint.clone()))
            .map_err(Failure::blocked("cannot open the proxy"))?;
        Ok(Self { address, known_as, site: Site::new(server, ledger.clone()), proxy, version, ephemeral })
    }

    /// Copies a throwaway server's database, for [`Self::restore`].
    pub async fn snapshot(&self) -> Result<(), Failure> {
        self.copy(&self.address.database, SNAPSHOT).await
    }

    pub async fn restore(&self) -> Result<(), Failure> {
        self.copy(SNAPSHOT, &self.address.database).await
    }

    async fn copy(&self, from: &str, to: &str) -> Result<(), Failure> {
        const DISCONNECT: &str =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname <> current_database()";
        if self.ephemeral.is_none() {
            return Ok(());
        }
        let copied = async {
            let connection = self.site.server.connect("template1").await?;
            connection.run(DISCONNECT).await?;
            connection.run(&format!("DROP DATABASE IF EXISTS {}", quote(to))).await?;
            connection.run(&format!("CREATE DATABASE {} TEMPLATE {}", quote(to), quote(from))).await?;
            connection.rows(COPY_SETTINGS, &[from.into(), to.into()]).await.map(drop)
        };
        copied.await.map_err(|error| self.failure(&error))
    }

    pub fn failure(&self, error: &DbError) -> Failure {
        failure(&self.site.server, error)
    }
}

/// Returns the server's version.
async fn preflight(server: &Server, will_write: bool) -> Result<String, Failure> {
    let survey = async { server.connect(&server.database).await?.rows(SURVEY, &[]).await };
    let mut answers = survey.await.map_err(|error| failure(server, &error))?.into_iter().flatten().flatten();
    let (version, read_only) = (answers.next().unwrap_or_default(), answers.next().unwrap_or_default());
    let major = version.split(|c: char| !c.is_ascii_digit()).next().and_then(|major| major.parse().ok());
    let at = &server.endpoint;
    if major.is_some_and(|major: u32| major < OLDEST_VERSION) {
        return Err(Failure::Blocked(format!(
            "Postgres at {at} is version {version}, and cotenant needs {OLDEST_VERSION} or later"
        )));
    }
    if will_write && read_only == "on" {
        return Err(Failure::Blocked(format!(
            "Postgres at {at} is read-only for user {}, so no neighbour can write. Name the primary",
            server.user
        )));
    }
    Ok(version)
}

fn failure(server: &Server, error: &DbError) -> Failure {
    let at = &server.endpoint;
    Failure::Blocked(match error.cause {
        Cause::Credentials => format!(
            "Postgres at {at} refused user {}: {error}. Check the password in the URL, PGPASSWORD or ~/.pgpass",
            server.user
        ),
        Cause::NoDatabase => format!("Postgres at {at}: {error}. Create it, or name one that exists"),
        Cause::Lost => format!("cannot reach Postgres at {at}: {error}. Start it, or use --postgres ephemeral"),
        _ => format!("Postgres at {at}: {error}"),
    })
}
