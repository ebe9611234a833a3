//! Makes one database a copy of another.

use std::pin::pin;
use std::time::Duration;

use cotenant_scenarios::postgres::{DbError, quote};

use super::admin::{Admin, RECHECK};
use super::list::{CopyList, Listed, MARKER};
use super::survey::DatabaseSurvey;

const LONGEST_NAME: usize = 63;
/// A larger database is copied with `FILE_COPY`, which costs two checkpoints but fails harmlessly. The default strategy
/// writes the whole database to the write-ahead log, and a server whose log fills the disk stops.
pub const LARGEST_LOGGED_BYTES: u64 = 64 << 20;
/// How long to wait before watching for clients that the copy blocks. A small copy is done by then.
const WATCH_AFTER: Duration = Duration::from_millis(50);
const LONGEST_ANSWER: Duration = Duration::from_secs(1);
const OID: &str = "SELECT oid::text FROM pg_database WHERE datname = $1";
/// Cancels the copy if a session is on its source, or waits to be. `$1` is the source's oid.
const GIVE_WAY: &str = "SELECT pg_cancel_backend(pid)::text FROM pg_stat_activity WHERE query = $2 AND state = 'active' AND ( \
    EXISTS (SELECT FROM pg_locks WHERE locktype = 'object' AND classid = 'pg_database'::regclass AND objid = $1::oid AND NOT granted) \
    OR EXISTS (SELECT FROM pg_stat_activity WHERE datid = $1::oid AND usesysid IS NOT NULL))";

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("clients keep connecting to it")]
    GaveWay,
    #[error("its owner, rights or settings cannot be repeated: {0}")]
    Attributes(String),
    #[error("cannot write the list of copies: {0}")]
    List(#[from] std::io::Error),
    #[error(transparent)]
    Server(#[from] DbError),
}

pub struct NewDatabase<'a> {
    pub name: &'a str,
    pub from: &'a str,
    /// The real database that `from` is, or is a copy of.
    pub original: &'a DatabaseSurvey,
    /// It is made from the real database, and takes no connections.
    pub is_template: bool,
}

/// A copy's name begins and ends as the source's does, for suites that insist on a prefix or a suffix.
pub fn name_of_copy(source: &str) -> String {
    let middle = random_middle();
    let room = (LONGEST_NAME - middle.len()) / 2;
    let (start, end) = (source.floor_char_boundary(room), source.ceil_char_boundary(source.len().saturating_sub(room)));
    format!("{}{middle}{}", &source[..start], &source[end..])
}

/// A template's name does not begin as the source's does, so that a suite which drops databases by prefix leaves it.
pub fn name_of_template(source: &str) -> String {
    let mut name = format!("template{}{source}", random_middle());
    name.truncate(name.floor_char_boundary(LONGEST_NAME - 1));
    name + "_"
}

pub fn is_name_of_template(name: &str) -> bool {
    name.strip_prefix("template").is_some_and(|rest| rest.starts_with(MARKER))
}

fn random_middle() -> String {
    format!("{MARKER}{}_", hex::encode(rand::random::<[u8; 5]>()))
}

impl NewDatabase<'_> {
    /// Creates the database and returns its oid. It is listed first, so that it can be dropped if cotenant is killed.
    pub async fn create(&self, admin: &Admin, list: &mut CopyList) -> Result<u32, CopyError> {
        let listed = Listed { server: admin.state.server.id.clone(), name: self.name.into(), oid: None };
        list.add(listed.clone())?;
        let is_large = self.original.bytes > LARGEST_LOGGED_BYTES && admin.major_version >= 15;
        let sql = format!(
            "CREATE DATABASE {} TEMPLATE {} OWNER {} ALLOW_CONNECTIONS {}{}",
            quote(self.name),
            quote(self.from),
            quote(&self.original.owner),
            !self.is_template,
            if is_large { " STRATEGY FILE_COPY" } else { "" }
        );
        if self.is_template && admin.database != self.from {
            self.create_unless_in_the_way(admin, &sql).await?;
        } else {
            admin.connection.run(&sql).await?;
        }
        let oid = admin.connection.value(OID, &[self.name.into()]).await?.and_then(|oid| oid.parse().ok());
        list.add(Listed { oid, ..listed })?;
        self.repeat_attributes(admin).await?;
        Ok(oid.unwrap_or(0))
    }

    /// Nobody can connect to a database while it is being copied, so the copy is cancelled if a client tries to.
    async fn create_unless_in_the_way(&self, admin: &Admin, sql: &str) -> Result<(), CopyError> {
        let (mut creating, mut watching) = (pin!(admin.connection.run(sql)), pin!(self.give_way(admin, sql)));
        let (error, gave_way) = tokio::select! {
            created = &mut creating => match created {
                Ok(()) => return Ok(()),
                // If the watcher cancelled the copy, its own answer may arrive a moment after this error.
                Err(error) => (error, matches!(tokio::time::timeout(LONGEST_ANSWER, watching).await, Ok(Ok(())))),
            },
            watched = &mut watching => match creating.await {
                Ok(()) => return Ok(()),
                Err(error) => (error, watched.is_ok()),
            },
        };
        Err(if gave_way { CopyError::GaveWay } else { error.into() })
    }

    /// Returns once it has cancelled the copy.
    async fn give_way(&self, admin: &Admin, sql: &str) -> Result<(), DbError> {
        tokio::time::sleep(WATCH_AFTER).await;
        let watch = admin.state.connect_exactly(&admin.database).await?;
        while watch.value(GIVE_WAY, &[self.original.oid.to_string(), sql.into()]).await?.is_none() {
            tokio::time::sleep(RECHECK).await;
        }
        Ok(())
    }

    async fn repeat_attributes(&self, admin: &Admin) -> Result<(), CopyError> {
        // The third round only shows that the second left no difference.
        for round in 1..=3 {
            // A template's comment is for its record.
            let comment = serde_json::json!(self.original.comment.as_ref().filter(|_| !self.is_template));
            let parameters = [self.from.into(), self.name.into(), (round > 1).to_string(), comment.to_string()];
            let statements = admin.connection.rows(include_str!("attributes.sql"), &parameters).await?;
            if statements.is_empty() {
                return Ok(());
            }
            for statement in statements.into_iter().flatten().flatten() {
                admin.connection.run(&statement).await.map_err(|error| CopyError::Attributes(error.to_string()))?;
            }
        }
        Err(CopyError::Attributes("the server stores them differently".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::name_of_copy;

    #[test]
    fn a_copy_keeps_both_ends_of_the_name() {
        for source in ["test_shop", &format!("test_{}_db", "é".repeat(27))] {
            let copy = name_of_copy(source);
            assert!(
                copy.len() <= 63 && copy.starts_with("test_") && copy.ends_with(&source[source.len() - 3..]),
                "{copy}"
            );
        }
    }
}
