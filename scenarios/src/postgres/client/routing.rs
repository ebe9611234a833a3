//! Routes connections to the copies of databases, and refuses statements that name the real ones. It also records what
//! is needed to decide whether a copy can stand in for its source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cotenant_proxy::BoxFuture;
use cotenant_proxy::postgres::{Action, Client, Event, Route, SessionTap, Source, Statement, Tap};

use crate::postgres::ServerState;
use crate::postgres::sql::{Analysis, ClusterUse, Datum};

#[derive(Default)]
pub struct Routing {
    /// By the name that the suite knows, the copy that stands in for a database. On a throwaway server the two
    /// names are the same.
    pub copies: BTreeMap<String, String>,
    /// The databases that no statement may act on by name.
    pub guarded: BTreeSet<String>,
    /// How many sessions cotenant and the proxy have opened, by the database that the server counts them for.
    pub sessions: BTreeMap<String, u64>,
    /// Every database that the suite has asked to create.
    pub created: BTreeSet<String>,
    pub sightings: Sightings,
}

/// What the proxy has seen since this was last taken.
#[derive(Default)]
pub struct Sightings {
    /// The databases in which the suite touched more than the catalogs.
    pub used: BTreeSet<String>,
    /// See [`ClusterUse::names`].
    pub named: BTreeSet<String>,
    pub dropped: BTreeSet<String>,
    pub drops_roles: bool,
    pub replicates: bool,
    /// The suite could have told a copy from its source.
    pub may_have_noticed: bool,
    /// The guarded databases that it tried to act on.
    pub refused: BTreeSet<String>,
}

impl Routing {
    /// The database that a connection to `database` really goes to.
    pub fn target<'a>(&'a self, database: &'a str) -> &'a str {
        self.copies.get(database).map_or(database, String::as_str)
    }

    /// Whether the runs are on copies beside the real databases.
    pub(crate) fn redirects(&self) -> bool {
        self.copies.iter().any(|(source, copy)| source != copy)
    }

    pub(crate) fn count_session(&mut self, target: &str) {
        *self.sessions.entry(target.into()).or_default() += 1;
    }

    pub(crate) fn route(&mut self, database: &str, is_replication: bool) -> Route {
        self.sightings.replicates |= is_replication;
        match self.target(database) {
            // The proxy does not read such a connection, which can run any SQL.
            _ if is_replication && self.redirects() => {
                self.sightings.may_have_noticed = true;
                Route::Refused("replication does not work on a copy of the database; use --in-place".into())
            }
            target if target == database => Route::AsAsked,
            target => Route::To(target.into()),
        }
    }

    /// Returns the reason if the statement must not reach the server.
    fn screen(&mut self, cluster: &ClusterUse, sql: &str, arguments: &[Datum]) -> Option<String> {
        let Self { sightings, guarded, .. } = self;
        sightings.dropped.extend(cluster.dropped.iter().cloned());
        sightings.drops_roles |= cluster.drops_roles;
        sightings.may_have_noticed |=
            cluster.inspects_database || cluster.qualifiers.iter().any(|name| guarded.contains(name));
        let names = cluster.names(sql, arguments);
        let Some(real) = names.iter().find(|name| guarded.contains(*name)) else {
            sightings.named.extend(names);
            return None;
        };
        sightings.may_have_noticed = true;
        sightings.refused.insert(real.clone());
        Some(format!(
            "a statement named the real database {real} while the suite ran on a copy of it, and was refused. \
             To allow it, use --in-place"
        ))
    }
}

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
        if analysis.touches_user_objects() && !routing.sightings.used.contains(&self.database) {
            routing.sightings.used.insert(self.database.clone());
        }
        routing.created.extend(analysis.creates_database.clone());
        routing.screen(&analysis.cluster, sql, arguments)
    }

    pub fn screen_unread(&self, sql: &[u8]) -> Option<String> {
        let sql = String::from_utf8_lossy(sql);
        let mut routing = self.state.routing();
        routing.sightings.used.insert(self.database.clone());
        routing.screen(&ClusterUse::of(&sql), &sql, &[])
    }
}

/// A login that never completed counts as noticing the copy: the server may refuse a login to a copy that it would
/// accept to the source.
impl Drop for RoutedSession {
    fn drop(&mut self) {
        let mut routing = self.state.routing();
        routing.sightings.may_have_noticed |= !self.has_logged_in && routing.copies.contains_key(&self.database);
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

    fn notification(&mut self, _: &str) -> Option<BoxFuture<'static, ()>> {
        None
    }

    fn event(&mut self, event: Event<'_>) {
        if let Event::Ready(_) = event {
            self.ready();
        }
    }
}
