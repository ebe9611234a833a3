//! A connection for looking at a server's databases, and for making and dropping copies of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_scenarios::postgres::{Connection, DbError, ServerState};

use super::survey::Survey;

pub const RECHECK: Duration = Duration::from_millis(20);
/// How long to wait for a session on a database to close, before the database counts as in use.
const GRACE: Duration = Duration::from_millis(500);
const GRACE_OF_OWN: Duration = Duration::from_secs(3);
/// Before Postgres 15 a collector process keeps the statistics, and readers may get them this much late.
const LAG_OF_COLLECTOR: Duration = Duration::from_millis(600);

pub struct Admin {
    pub state: Arc<ServerState>,
    pub connection: Connection,
    /// The database that it is connected to.
    pub database: String,
    pub major_version: u32,
}

impl Admin {
    /// It stays out of the databases in `avoided` if it can, since a session keeps its database from being dropped.
    pub async fn connect(state: &Arc<ServerState>, major_version: u32, avoided: &[&str]) -> Result<Self, DbError> {
        let mut result = None;
        for database in ["postgres", "template1"].into_iter().filter(|name| !avoided.contains(name)) {
            if let Ok(connection) = state.connect_exactly(database).await {
                result = Some((connection, database));
                break;
            }
        }
        let (mut connection, database) = match result {
            Some(found) => found,
            None => (state.connect_exactly(&state.server.database).await?, &*state.server.database),
        };
        connection.be_patient();
        Ok(Self { state: state.clone(), connection, database: database.into(), major_version })
    }

    /// The server's databases as they are now, with the sizes of those in `measured`.
    pub async fn survey(&self, measured: &[&str]) -> Result<Survey, DbError> {
        let names = serde_json::json!(measured).to_string();
        let mut survey: Survey =
            self.connection.document(include_str!("survey.sql"), &[names]).await?.unwrap_or_default();
        let routing = self.state.routing();
        for (name, database) in &mut survey.databases {
            let own = routing.sessions.get(name).copied().unwrap_or(0);
            database.sessions = database.sessions.map(|all| all.saturating_sub_unsigned(own));
        }
        Ok(survey)
    }

    /// Like [`Self::survey`], once the counts of sessions are up to date, and those that were closing have left
    /// the databases in `wanted`.
    pub async fn settled_survey(&self, wanted: &[&str]) -> Result<Survey, DbError> {
        if self.major_version == 14 {
            tokio::time::sleep(LAG_OF_COLLECTOR).await;
        }
        let since = Instant::now();
        loop {
            let survey = self.survey(wanted).await?;
            let holders = wanted.iter().filter_map(|name| survey.databases.get(*name)).flat_map(|it| &it.holders);
            let grace = holders.map(|holder| if holder.is_own == Some(true) { GRACE_OF_OWN } else { GRACE }).min();
            if grace.is_none_or(|grace| since.elapsed() > grace) {
                return Ok(survey);
            }
            tokio::time::sleep(RECHECK).await;
        }
    }
}
