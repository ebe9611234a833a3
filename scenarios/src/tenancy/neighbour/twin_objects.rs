//! What a twin does beside rows: it has roles, databases and sessions of its own, under the suite's names.

use std::sync::Arc;

use super::Neighbour;
use super::planner::heed_advisory_locks;
use crate::heuristics::names::looks_generated;
use crate::heuristics::test_names::is_made_from;
use crate::postgres::client::server::{Connection, DbError, quote};
use crate::postgres::client::snapshot::SnapshotConnection;
use crate::postgres::hooks::ObservedStatement;
use crate::run::{Injection, Relevance, Resource, ResourceKind};

/// A role that has grants and nothing else. DROP OWNED would also drop what a role owns.
const ONLY_GRANTED: &str = "SELECT r.oid::text FROM pg_roles r JOIN pg_shdepend d ON d.refobjid = r.oid \
    AND d.refclassid = 'pg_authid'::regclass WHERE rolname = $1 GROUP BY r.oid HAVING bool_and(deptype = 'a')";
const SESSIONS: &str = "SELECT application_name, query, state FROM pg_stat_activity WHERE datname = current_database() \
    AND backend_type = 'client backend' AND application_name <> 'cotenant' AND usename = current_user \
    ORDER BY backend_start DESC LIMIT 4";

impl Neighbour {
    /// Sends the test's CREATE of a role or a database ahead of it.
    pub async fn create_first(self: &Arc<Self>, observed: ObservedStatement, resource: Resource) {
        let this = self.clone();
        // It goes on if the test's statement is cancelled, so that what it made is always known.
        let task = self.tasks.spawn(async move {
            let work = async |connection: &Connection| {
                if oid_of(connection, &resource).await?.is_some() {
                    return Ok(false);
                }
                connection.run(&observed.sql).await?;
                let oid = oid_of(connection, &resource).await?;
                this.twins_objects.lock().extend(oid.map(|oid| (resource.clone(), oid)));
                Ok(true)
            };
            this.as_twin(&observed, &resource, &observed.sql, work).await;
        });
        let _ = task.await;
    }

    /// Takes away what a role of this run has been granted, as dropping it and creating it again would.
    pub async fn rebuild_role(&self, observed: &ObservedStatement, role: &Resource) {
        let Some(at_start) = self.snapshot.databases.values().flatten().next() else { return };
        let work = async |connection: &Connection| {
            let oid = connection.value(ONLY_GRANTED, &[role.name().into()]).await?.and_then(|oid| oid.parse().ok());
            if oid.is_none_or(|oid| at_start.roles.contains(&oid)) {
                return Ok(false);
            }
            connection.rows(&format!("DROP OWNED BY {}", quote(role.name())), &[]).await.map(|_| true)
        };
        self.as_twin(observed, role, "a twin dropped the role and made it again", work).await;
    }

    /// Opens a session like each of the suite's, with the same name and statement. None of the statements is run.
    pub async fn mirror_sessions(&self, observed: &ObservedStatement) -> Vec<Connection> {
        let database = &observed.client.database;
        let mut mirrors = vec![];
        let work = async |connection: &Connection| {
            for session in connection.rows(SESSIONS, &[]).await? {
                let [Some(application), Some(sql), Some(state)] = &session[..] else { continue };
                if looks_generated(application) || [application, sql].iter().any(|it| is_made_from(it, &observed.tests))
                {
                    continue;
                }
                let mirror = self.state.connect_as(application, database).await?;
                if state.starts_with("idle in transaction") {
                    mirror.run("BEGIN").await?;
                }
                mirror.show_as_statement(sql).await;
                mirrors.push(mirror);
            }
            Ok(!mirrors.is_empty())
        };
        if self.snapshot.of(database).is_some() {
            self.as_twin(observed, &Resource::of(ResourceKind::Sessions, database), &observed.sql, work).await;
        }
        mirrors
    }

    /// Drops the roles and databases that a twin created and the suite has not dropped.
    pub async fn drop_twins_objects(&self) {
        let objects = std::mem::take(&mut *self.twins_objects.lock());
        for (resource, oid) in objects.into_iter().rev() {
            let dropped = async {
                let connection = SnapshotConnection::connect(&self.state).await?.connection;
                if oid_of(&connection, &resource).await? != Some(oid) {
                    return Ok(());
                }
                connection.run(&format!("DROP {} {}", resource.kind(), quote(resource.name()))).await
            };
            if let Err(error) = dropped.await {
                self.run.journal.lock().note(format!("A twin made {resource}, and could not drop it again: {error}."));
            }
        }
    }

    /// Does `work` on a connection of its own, and notes an injection if that returns true.
    async fn as_twin(
        &self,
        ObservedStatement { client, tests, .. }: &ObservedStatement,
        resource: &Resource,
        what: &str,
        work: impl AsyncFnOnce(&Connection) -> Result<bool, DbError>,
    ) -> bool {
        if !self.run.may_crowd(resource, tests) || self.run.rules.reserves(resource, tests) {
            return false;
        }
        let done = async {
            let connection = self.state.connect(&client.database).await?;
            heed_advisory_locks(&connection).await?;
            if self.run.is_placebo() { Ok(false) } else { work(&connection).await }
        };
        let done = done.await;
        let mut journal = self.run.journal.lock();
        match &done {
            Ok(true) => {
                journal.inject(tests, resource.clone(), Injection::one(self.scenario, what, Relevance::UnkeyedWrite))
            }
            Ok(false) => {}
            Err(error) => journal.skipped(resource.clone(), error.to_string()),
        }
        done.unwrap_or(false)
    }
}

async fn oid_of(connection: &Connection, resource: &Resource) -> Result<Option<String>, DbError> {
    let sql = match resource.is(ResourceKind::Role) {
        true => "SELECT oid::text FROM pg_roles WHERE rolname = $1",
        false => "SELECT oid::text FROM pg_database WHERE datname = $1",
    };
    connection.value(sql, &[resource.name().into()]).await
}
