//! A server, and connections to the databases that the suite is routed to there.

use parking_lot::{Mutex, MutexGuard};

use super::routing::Routing;
use super::server::{Connection, DbError, Server};

pub struct RoutedServer {
    pub server: Server,
    routing: Mutex<Routing>,
}

impl RoutedServer {
    pub(crate) fn new(server: Server) -> Self {
        Self { server, routing: Mutex::default() }
    }

    pub fn routing(&self) -> MutexGuard<'_, Routing> {
        self.routing.lock()
    }

    /// Connects to the database of that name, and never to a copy of it. The session is counted as cotenant's own.
    pub async fn connect_exactly(&self, database: &str) -> Result<Connection, DbError> {
        let connection = self.server.connect(database).await?;
        self.routing().count_session(database);
        Ok(connection)
    }

    /// Connects to the database that the suite is routed to, which may be a copy.
    pub(crate) async fn connect(&self, database: &str) -> Result<Connection, DbError> {
        let target = self.routing().target(database).to_string();
        self.connect_exactly(&target).await
    }

    /// Like [`Self::connect`], under the name of another application.
    pub(crate) async fn connect_as(&self, application: &str, database: &str) -> Result<Connection, DbError> {
        let target = self.routing().target(database).to_string();
        let connection = self.server.connect_as(application, &target).await?;
        self.routing().count_session(&target);
        Ok(connection)
    }
}
