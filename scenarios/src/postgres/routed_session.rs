//! Keeps one connection to the databases that its run may reach.

use crate::postgres::ServerState;
use crate::postgres::sql::{Analysis, ClusterUse, Datum};
use cotenant_proxy::postgres::{Action, Client, Event, Outcome, Route, SessionTap, Source, Statement, Tap};
use std::sync::Arc;

/// The routing state of one connection.
pub(crate) struct RoutedSession {
    state: Arc<ServerState>,
    database: String,
    has_logged_in: bool,
}

impl RoutedSession {
    pub fn new(state: Arc<ServerState>, client: &Client) -> Self {
        Self { state, database: client.database.clone(), has_logged_in: false }
    }

    pub fn ready(&mut self) {
        if !std::mem::replace(&mut self.has_logged_in, true) {
            let mut routing = self.state.routing();
            let target = routing.target(&self.database).to_string();
            routing.count_session(&target);
        }
    }

    /// Returns the reason if the statement must not reach the server.
    pub fn screen(&self, sql: &str, analysis: &Analysis, arguments: &[Datum]) -> Option<String> {
        let mut routing = self.state.routing();
        let is_unknown = |name: &String| !name.starts_with("pg_") && !routing.harmless_calls.contains(name);
        let uses = analysis.touches_user_objects()
            || (routing.closed.contains(&self.database) && analysis.calls.iter().any(is_unknown));
        if !uses && !routing.sightings.used.contains(&self.database) {
            routing.sightings.calls.extend(analysis.calls.iter().cloned());
        }
        routing.created.extend(analysis.creates_database.clone());
        uses.then(|| routing.enter(&self.database))
            .flatten()
            .or_else(|| routing.screen(&analysis.cluster, sql, arguments))
    }

    pub fn screen_unread(&self, sql: &[u8]) -> Option<String> {
        let sql = String::from_utf8_lossy(sql);
        let mut routing = self.state.routing();
        routing.screen(&ClusterUse::of(&sql), &sql, &[]).or_else(|| routing.enter(&self.database))
    }

    /// A CREATE that failed may have met someone else's role or database.
    pub fn succeeded(&self, analysis: &Analysis) {
        if analysis.cluster.changes_server {
            let (cluster, mut routing) = (&analysis.cluster, self.state.routing());
            routing
                .touched
                .created
                .retain(|name| !cluster.dropped.contains(name) && !cluster.dropped_roles.contains(name));
            routing.touched.created.extend(cluster.created_roles.iter().chain(&analysis.creates_database).cloned());
            routing.closed.retain(|name| analysis.creates_database.as_ref() != Some(name));
        }
    }
}

/// The server may refuse a login to a copy that it would accept to the source.
impl Drop for RoutedSession {
    fn drop(&mut self) {
        let mut routing = self.state.routing();
        routing.sightings.was_turned_away |= !self.has_logged_in;
    }
}

/// The tap for a command that is not a run of the suite, such as `--reset`. It only routes connections and screens
/// statements.
pub struct RoutingTap(pub Arc<ServerState>);

impl Tap for RoutingTap {
    fn route(&self, database: &str, is_replication: bool) -> Route {
        self.0.routing().route(database, is_replication)
    }

    fn open(&self, client: Client) -> Box<dyn SessionTap> {
        Box::new(RoutedSession::new(self.0.clone(), &client))
    }

    // Faults and notes are not recorded: the command sees the error itself, and fails if it matters.
    fn fault(&self, _: String) {}

    fn note(&self, _: String) {}
}

impl SessionTap for RoutedSession {
    fn decide(&mut self, statement: &Statement) -> Action {
        let Source::Sql(sql) = &statement.source else { return Action::Forward };
        let (analysis, _) = self.state.analyses.lock().of(sql);
        let arguments: Vec<_> = statement.parameters().into_iter().map(Datum::from).collect();
        self.screen(sql, &analysis, &arguments).map_or(Action::Forward, Action::Refuse)
    }

    fn decide_unread(&mut self, sql: &[u8]) -> Action {
        self.screen_unread(sql).map_or(Action::Forward, Action::Refuse)
    }

    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Ready(_) => self.ready(),
            Event::Finished {
                statement: Statement { source: Source::Sql(sql), .. },
                outcome: Outcome::Done { .. },
            } => {
                let (analysis, _) = self.state.analyses.lock().of(sql);
                self.succeeded(&analysis);
            }
            _ => {}
        }
    }
}
