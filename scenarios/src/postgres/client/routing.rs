//! Routes connections to the copies of databases, and refuses statements that would act on the real ones. It also
//! records what is needed to decide whether a copy can stand in for its source.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_proxy::postgres::Route;

use crate::postgres::sql::{ClusterUse, Datum, possible_names};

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
    pub(crate) fn screen(&mut self, cluster: &ClusterUse, sql: &str, arguments: &[Datum]) -> Option<String> {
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
    pub(crate) fn enter(&mut self, database: &str) -> Option<String> {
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
