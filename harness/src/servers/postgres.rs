//! One Postgres server: its preflight, and its proxy.

use std::sync::Arc;

use cotenant_proxy::Endpoint;
use cotenant_proxy::postgres::Proxy;
use cotenant_scenarios::postgres::{Cause, Connection, DbError, Ledger, Server, ServerState};
use parking_lot::Mutex;

use super::ephemeral;
use super::ephemeral::daemon::Daemon;
use super::listeners::ListenerFactory;
use super::topology::PostgresRoute;
use crate::address::{DEFAULT_PORT, PostgresAddress};
use crate::settings::{EPHEMERAL, Source};
use crate::support::error::Failure;
use crate::support::progress;

const OLDEST_VERSION: u32 = 12;
const SURVEY: &str =
    "SELECT split_part(current_setting('server_version'), ' ', 1), current_setting('transaction_read_only')";

pub struct Postgres {
    pub route: PostgresRoute,
    pub state: Arc<ServerState>,
    pub proxy: Proxy,
    pub version: String,
    pub ephemeral: Option<Daemon>,
}

impl Postgres {
    /// `number` is its place among the Postgres servers.
    pub async fn start(
        source: &Source<PostgresAddress>,
        number: usize,
        listeners: &ListenerFactory<'_>,
        ledger: &Arc<Mutex<Ledger>>,
    ) -> Result<Self, Failure> {
        let settings = listeners.settings;
        let (address, known_as, ephemeral) = match source {
            Source::Real(address) | Source::Optional(address) => (address.clone(), address.clone(), None),
            Source::Ephemeral { replaces } => {
                let (address, daemon) = ephemeral::postgres::start(replaces.as_ref(), &settings.environment).await?;
                let usual = Endpoint::Tcp { host: "localhost".into(), port: DEFAULT_PORT };
                let endpoint = if settings.network.capture { usual } else { address.endpoint.clone() };
                let known_as = replaces.clone().unwrap_or_else(|| PostgresAddress { endpoint, ..address.clone() });
                (address, known_as, Some(daemon))
            }
        };
        let (mut server, version) = negotiate(&address, settings.adds_rows()).await?;
        if ephemeral.is_some() {
            server.id = EPHEMERAL.into();
        }
        let remark = if ephemeral.is_some() {
            " (ephemeral)"
        } else if server.tls.is_some() {
            " (TLS)"
        } else {
            ""
        };
        progress::line("postgres", &format!("{version} at {}{remark}", address.endpoint));
        let (proxy, route) = Self::open_proxy(&server, address, known_as, number, listeners)?;
        Ok(Self { route, state: ServerState::new(server, ledger.clone()), proxy, version, ephemeral })
    }

    /// The same server behind another proxy.
    pub fn for_job(
        &self,
        number: usize,
        listeners: &ListenerFactory<'_>,
        ledger: &Arc<Mutex<Ledger>>,
    ) -> Result<Self, Failure> {
        let (server, PostgresRoute { address, known_as, .. }) = (self.state.server.clone(), self.route.clone());
        let (proxy, route) = Self::open_proxy(&server, address, known_as, number, listeners)?;
        let state = ServerState::new(server, ledger.clone());
        Ok(Self { route, state, proxy, version: self.version.clone(), ephemeral: None })
    }

    fn open_proxy(
        server: &Server,
        address: PostgresAddress,
        known_as: PostgresAddress,
        number: usize,
        listeners: &ListenerFactory<'_>,
    ) -> Result<(Proxy, PostgresRoute), Failure> {
        // A socket's permissions may be all that guards the server, so its proxy is as private.
        let directory = listeners.directory.join(number.to_string());
        let listen = match (listeners.settings.listens.postgres.get(number), &address.endpoint) {
            (Some(pinned), _) => pinned.clone(),
            (None, Endpoint::Tcp { .. }) => Endpoint::loopback(),
            (None, Endpoint::Unix(path)) => {
                std::fs::create_dir_all(&directory).map_err(Failure::blocked("cannot open the proxy"))?;
                Endpoint::Unix(directory.join(path.file_name().unwrap_or_default()))
            }
        };
        let aliases = known_as.endpoint.host().into_iter().chain(known_as.tls.name.as_deref());
        let listen_config =
            listeners.listen_config(listen, server.tls.is_some() || known_as.tls.is_required(), aliases);
        let proxy = Proxy::start(&listen_config, server.upstream())
            .map_err(Failure::blocked(format!("cannot open the proxy at {}", listen_config.listen)))?;
        let route = PostgresRoute {
            address,
            known_as,
            is_guessed: listeners.settings.has_guessed_postgres,
            proxy: proxy.address().clone(),
            offers_tls: listen_config.authority.is_some(),
        };
        Ok((proxy, route))
    }

    pub fn major_version(&self) -> u32 {
        major_version(&self.version).unwrap_or(u32::MAX)
    }

    pub fn failure(&self, error: &DbError) -> Failure {
        failure(&self.state.server, error)
    }
}

/// Settles whether TLS is used, as `sslmode` has it. Also returns the server's version.
async fn negotiate(address: &PostgresAddress, will_write: bool) -> Result<(Server, String), Failure> {
    let attempts = match address.endpoint {
        Endpoint::Tcp { .. } => {
            address.tls.attempts().map_err(Failure::usage(format!("TLS for {}", address.endpoint)))?
        }
        Endpoint::Unix(_) => vec![None],
    };
    let mut refusal: Option<DbError> = None;
    for tls in attempts {
        let server = Server { tls, ..address.server() };
        match server.connect(&server.database).await {
            Ok(connection) => {
                return preflight(&server, &connection, will_write).await.map(|version| (server, version));
            }
            // Prefer any other error to "no TLS", which says the least about the cause.
            Err(error) => refusal = refusal.filter(|earlier| earlier.cause != Cause::Tls).or(Some(error)),
        }
    }
    Err(refusal.map_or_else(
        || Failure::Internal("no way to connect was tried".into()),
        |error| failure(&address.server(), &error),
    ))
}

async fn preflight(server: &Server, connection: &Connection, will_write: bool) -> Result<String, Failure> {
    let survey = connection.rows(SURVEY, &[]);
    let mut answers = survey.await.map_err(|error| failure(server, &error))?.into_iter().flatten().flatten();
    let (version, read_only) = (answers.next().unwrap_or_default(), answers.next().unwrap_or_default());
    let at = &server.endpoint;
    if major_version(&version).is_some_and(|major| major < OLDEST_VERSION) {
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

fn major_version(version: &str) -> Option<u32> {
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

pub fn failure(server: &Server, error: &DbError) -> Failure {
    let at = &server.endpoint;
    Failure::Blocked(match error.cause {
        Cause::Credentials => format!(
            "Postgres at {at} refused user {}: {error}. Give the login with --postgres URL, or in PGUSER and \
             PGPASSWORD or ~/.pgpass",
            server.user
        ),
        Cause::Tls => format!("Postgres at {at}: {error}. Check sslmode and sslrootcert"),
        Cause::NoDatabase => format!("Postgres at {at}: {error}. Create it, or name one that exists"),
        Cause::Lost => format!("cannot reach Postgres at {at}: {error}. Start it, or use --postgres ephemeral"),
        _ => format!("Postgres at {at}: {error}"),
    })
}
