//! Routes connections to the copies of databases, and refuses statements that would act on the real ones. It also
//! records what is needed to decide whether a copy can stand in for its source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cotenant_proxy::BoxFuture;
use cotenant_proxy::postgres::{Action, Client, Event, Outcome, Route, SessionTap, Source, Statement, Tap};

use crate::postgres::ServerState;
use crate::postgres::sql::{Analysis, ClusterUse, Datum, possible_names};

#[derive(Default)]
pub struct Routing {
    /// By the name that the suite knows, the copy that stands in for a database. On a throwaway server the two
    /// names are the same.
    pub copies: BTreeMap<String, String>,
    /// The databases that no statement may act on by name.
    pub guarded: BTreeSet<String>,
    /// The databases that no statement may drop.
    pub kept: BTreeSet<String>,
    /// The real databases in which a client may only look at the catalogs, and manage the server.
    pub closed: BTreeSet<String>,
    /// The functions that it may call there, besides the server's own.
    pub harmless_calls: BTreeSet<String>,
    /// The real databases that the run uses in place, and whose older rows it must leave as they are.
    pub with_older_rows: BTreeSet<String>,
    /// The run follows the rehearsal, and its statements may be refused.
    pub is_guarded: bool,
    /// No transaction of the run, or of its `--reset`, is older.
    pub next_xid: u32,
    pub touched: Touched,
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
    /// The functions that it called in a database before it had used that.
    pub calls: BTreeSet<String>,
    /// It asked for something in which a copy differs from its source.
    pub may_have_noticed: bool,
    /// A copy turned one of its connections away.
    pub was_turned_away: bool,
    /// The guarded databases that it tried to act on.
    pub refused: BTreeSet<String>,
    /// The closed databases that it tried to use.
    pub wanted: BTreeSet<String>,
}

/// What a run may have changed of all that the server's databases share. Others may use the server too, so no change is
/// put down to the run unless it is named here.
#[derive(Clone, Default)]
pub struct Touched {
    /// Every word and value that could name a role, a database or a setting.
    pub names: BTreeSet<String>,
    /// The roles and databases that it created.
    pub created: BTreeSet<String>,
    /// It may have worked names out, so that they are in no statement.
    pub is_incomplete: bool,
}

impl Touched {
    pub fn merge(&mut self, other: Self) {
        self.names.extend(other.names);
        self.created.extend(other.created);
        self.is_incomplete |= other.is_incomplete;
    }

    /// For a statement that may run the routines with this `source`.
    pub(crate) fn add_routines(&mut self, source: &str, sql: &str, arguments: &[Datum]) {
        let of_routines = ClusterUse::of_body(source);
        if !of_routines.created_roles.is_empty() {
            self.created.extend(of_routines.created_roles.into_iter().chain(possible_names(sql, arguments)));
        }
        self.add(source, &[]);
        self.add(sql, arguments);
    }

    fn add(&mut self, sql: &str, arguments: &[Datum]) {
        let names = possible_names(sql, arguments);
        self.is_incomplete |= names.iter().any(|word| word == "execute");
        self.names.extend(names);
    }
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

    pub(crate) fn keeps_older_rows_of(&self, database: &str) -> bool {
        self.with_older_rows.contains(database)
    }

    pub(crate) fn count_session(&mut self, target: &str) {
        *self.sessions.entry(target.into()).or_default() += 1;
    }

    pub(crate) fn route(&mut self, database: &str, is_replication: bool) -> Route {
        self.sightings.replicates |= is_replication;
        match self.target(database) {
            // The proxy does not read such a connection, which can run any SQL.
            _ if is_replication && self.redirects() => {
                self.sightings.was_turned_away = true;
                Route::Refused("replication does not work on a copy of the database; use --in-place".into())
            }
            target if target == database => Route::AsAsked,
            target => Route::To(target.into()),
        }
    }

    /// Returns the reason if the statement must not reach the server.
    fn screen(&mut self, cluster: &ClusterUse, sql: &str, arguments: &[Datum]) -> Option<String> {
        let Self { sightings, guarded, kept, copies, touched, .. } = self;
        sightings.dropped.extend(cluster.dropped.iter().cloned());
        sightings.drops_roles |= cluster.drops_roles;
        sightings.may_have_noticed |= cluster.inspects_database
            || cluster.qualifiers.iter().any(|name| sightings.used.contains(name) || copies.contains_key(name));
        let names = cluster.names(sql, arguments);
        let real = names.iter().find(|name| guarded.contains(*name));
        let Some(real) = real.or_else(|| cluster.dropped.iter().find(|name| kept.contains(*name))) else {
            sightings.named.extend(names);
            // To create or drop a database changes nothing of the others that it names, such as its owner.
            if cluster.changes_server && !cluster.creates_database && cluster.dropped.is_empty() {
                touched.add(sql, arguments);
            }
            return None;
        };
        sightings.refused.insert(real.clone());
        Some(format!(
            "a statement named the real database {real}, which the rehearsal had not done, and was refused. To allow it, \
             use --in-place"
        ))
    }

    /// Notes that a statement uses the database, and returns the reason if it must not.
    fn enter(&mut self, database: &str) -> Option<String> {
        if !self.closed.contains(database) {
            if !self.sightings.used.contains(database) {
                self.sightings.used.insert(database.into());
            }
            return None;
        }
        self.sightings.wanted.insert(database.into());
        Some(format!(
            "a statement used the real database {database}, which the rehearsal had not done and which has no copy, and \
             was refused. To allow it, use --in-place"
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

    fn notification(&mut self, _: &str) -> Option<BoxFuture<'static, ()>> {
        None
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
