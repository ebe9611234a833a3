//! Whether the neighbour can log in to a Postgres that the suite has started, and may write there.

use std::time::{Duration, Instant};

use cotenant_proxy::Endpoint;
use cotenant_scenarios::postgres::{Cause, Connection, DbError, Server};

use super::engine;
use crate::address::PostgresAddress;
use crate::support::environment::Environment;

/// A server takes connections a little before it takes logins.
const LONGEST_START: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);
/// The upper half of a cluster's identifier is the time of its `initdb`.
const SURVEY: &str = "SELECT split_part(current_setting('server_version'), ' ', 1), (system_identifier >> 32)::text \
    FROM pg_control_system()";

const NO_LOGIN: &str = "cotenant found no login for a Postgres that the suite started, so that server got no foreign rows. \
    Timing and order were still tried there. For foreign rows, put its password in PGPASSWORD.";
pub const OLDER_DATA: &str = "The suite started a Postgres on data that is older than the run, so that server got no foreign \
    rows. Timing and order were still tried there. For foreign rows, start it beforehand and name it with --postgres.";

pub struct Access {
    pub server: Server,
    pub version: Option<String>,
    /// Why the neighbour stays away, if it does.
    pub obstacle: Option<&'static str>,
}

/// `address` is as the suite's first connection gave it, and `began` is when the pass did, in seconds from 1970. `None`
/// if the server takes nobody's login.
pub async fn find(
    address: &PostgresAddress,
    engines: &[Endpoint],
    environment: &Environment,
    began: u64,
) -> Option<Access> {
    let mut logins = vec![(address.user.clone(), address.find_password(environment))];
    let mut engines = engines.iter();
    while let Some((user, password)) = logins.pop() {
        let server = Server { user, password, ..address.server() };
        match log_in(&server).await {
            Ok(connection) => {
                let row = connection.rows(SURVEY, &[]).await.into_iter().flatten().flatten().flatten();
                let [version, created] = Vec::from_iter(row).try_into().map_or([None, None], |it: [_; 2]| it.map(Some));
                let is_new = created.and_then(|time| time.parse().ok()).is_some_and(|time: u64| time >= began);
                return Some(Access { server, version, obstacle: (!is_new).then_some(OLDER_DATA) });
            }
            Err(error) if error.cause == Cause::Lost => return None,
            Err(_) => {}
        }
        while let (Endpoint::Tcp { port, .. }, true) = (&address.endpoint, logins.is_empty())
            && let Some(engine) = engines.next()
        {
            let known = engine::logins(engine, *port).await.into_iter().flatten();
            logins.extend(known.map(|(user, password)| (user, Some(password))));
        }
    }
    Some(Access { server: address.server(), version: None, obstacle: Some(NO_LOGIN) })
}

async fn log_in(server: &Server) -> Result<Connection, DbError> {
    let started = Instant::now();
    let mut database = &*server.database;
    loop {
        match server.connect(database).await {
            Err(error) if error.cause == Cause::NoDatabase && database != "postgres" => database = "postgres",
            Err(error) if error.is_not_ready() && started.elapsed() < LONGEST_START => {
                tokio::time::sleep(RETRY).await;
            }
            outcome => return outcome,
        }
    }
}
