//! Drops a copy, whatever a run has left in it.

use std::time::{Duration, Instant};

use cotenant_scenarios::postgres::{DbError, quote};
use serde::Deserialize;

use super::admin::{Admin, RECHECK};
use super::list::{CopyList, Listed};

/// Stops an unfinished CREATE DATABASE. The server goes on with one whose client was killed, and the database would
/// appear later.
const STOP_CREATION: &str = "SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity \
    WHERE application_name = 'cotenant' AND state = 'active' AND starts_with(query, $1)";
const LONGEST_STOP: Duration = Duration::from_secs(30);
const FIND: &str = "SELECT json_build_object('oid', oid::int8, 'is_template', datistemplate, \
    'has_sessions', EXISTS (SELECT FROM pg_stat_activity WHERE datid = d.oid), \
    'is_pinned', EXISTS (SELECT FROM pg_prepared_xacts WHERE database = datname) \
        OR EXISTS (SELECT FROM pg_subscription WHERE subdbid = d.oid))::text FROM pg_database d WHERE datname = $1";
const DISCONNECT: &str =
    "SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity WHERE datname = $1 AND usesysid IS NOT NULL";
/// A subscription's slot is on another server, and is left there.
const UNPIN: &str = "SELECT format('ROLLBACK PREPARED %L', gid) FROM pg_prepared_xacts WHERE database = current_database() \
    UNION ALL SELECT format(command, subname) FROM pg_subscription JOIN pg_database d ON d.oid = subdbid, \
        unnest(ARRAY['ALTER SUBSCRIPTION %I DISABLE', 'ALTER SUBSCRIPTION %I SET (slot_name = NONE)', 'DROP SUBSCRIPTION %I']) command \
    WHERE datname = current_database()";

#[derive(Deserialize)]
struct Found {
    oid: u32,
    is_template: bool,
    has_sessions: bool,
    /// It has a prepared transaction or a subscription, either of which blocks DROP DATABASE.
    is_pinned: bool,
}

/// Drops the database if it is the one that was listed, and takes it off the list. Returns whether it was there.
pub async fn drop_copy(admin: &Admin, list: &mut CopyList, copy: &Listed) -> Result<bool, DbError> {
    let connection = &admin.connection;
    let name = quote(&copy.name);
    let since = Instant::now();
    while copy.oid.is_none()
        && connection.value(STOP_CREATION, &[format!("CREATE DATABASE {name} ")]).await?.is_some()
        && since.elapsed() < LONGEST_STOP
    {
        tokio::time::sleep(RECHECK).await;
    }
    let was_there = drop_database(admin, &copy.name, copy.oid).await?;
    list.strike(copy);
    Ok(was_there)
}

/// Drops the database, unless it has another oid than the one given. Returns whether it was there.
pub async fn drop_database(admin: &Admin, database: &str, oid: Option<u32>) -> Result<bool, DbError> {
    let (connection, name) = (&admin.connection, quote(database));
    let found: Option<Found> = connection.document(FIND, &[database.into()]).await?;
    let found = found.filter(|found| oid.is_none_or(|oid| oid == found.oid));
    if let Some(found) = &found {
        if found.is_pinned {
            let inside = admin.state.connect_exactly(database).await?;
            for statement in inside.rows(UNPIN, &[]).await?.into_iter().flatten().flatten() {
                inside.run(&statement).await?;
            }
        }
        if found.is_template {
            connection.run(&format!("ALTER DATABASE {name} IS_TEMPLATE false")).await?;
        }
        if found.has_sessions {
            disconnect(admin, database).await;
        }
        connection.run(&format!("DROP DATABASE IF EXISTS {name}")).await?;
    }
    Ok(found.is_some())
}

/// Another user's session may be out of reach. It may still end while the next statement waits for it.
pub async fn disconnect(admin: &Admin, database: &str) {
    let _ = admin.connection.rows(DISCONNECT, &[database.into()]).await;
}
