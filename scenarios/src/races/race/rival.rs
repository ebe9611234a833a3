//! The rival's writes.
//!
//! It is a second client, which commits. But a second client cannot see the rows of a test that rolls back, so there it
//! writes inside the test's own transaction.

use std::sync::atomic::{AtomicU64, Ordering};

use cotenant_proxy::postgres::{SideChannel, Transaction};

use super::Shared;
use crate::postgres::Connection;
use crate::postgres::hooks::ObservedStatement;
use crate::races::record::Suspect;
use crate::races::shared::leads_elsewhere;

/// A statement is run from a setting, in a block that catches its errors, so that it cannot abort the test's transaction.
const SET: &str = "SELECT pg_catalog.set_config('cotenant.rival', $1, true)";
const RUN: &str = "DO $$ DECLARE changed bigint; BEGIN EXECUTE current_setting('cotenant.rival'); \
    GET DIAGNOSTICS changed = ROW_COUNT; PERFORM set_config('cotenant.rival', changed::text, true); \
    EXCEPTION WHEN OTHERS THEN NULL; END $$";
const RESULT: &str = "SELECT pg_catalog.current_setting('cotenant.rival')";
/// A cursor that is held is run to its end at the commit. This one then fails, so the server itself rules a commit out.
const NO_COMMIT: &str = "CURSOR WITH HOLD FOR \
    SELECT ('cotenant has written in this transaction, so it cannot commit' || left(random()::text, 0))::int";

pub enum Rival<'a> {
    Beside(Connection),
    Inside(&'a SideChannel),
}

impl<'a> Rival<'a> {
    /// `None` where it must not write, or cannot.
    pub async fn open(
        shared: &Shared,
        suspect: &Suspect,
        ObservedStatement { client, .. }: &ObservedStatement,
        side_channel: &'a SideChannel,
    ) -> Option<Self> {
        static CURSORS: AtomicU64 = AtomicU64::new(0);
        if let Some(reason) = leads_elsewhere(side_channel).await {
            shared.run.journal.lock().skipped(suspect.resource.clone(), reason.into());
            return None;
        }
        let is_disposable = shared.disposable.has(&client.database);
        if !suspect.is_rolled_back {
            let search_path = side_channel.ask("SHOW search_path", vec![]).await.filter(|_| is_disposable)?;
            let connection = shared.disposable.state.connect(&client.database).await.ok()?;
            connection.value("SELECT set_config('search_path', $1, false)", &search_path).await.ok()?;
            return Some(Self::Beside(connection));
        }
        let is_open = shared.session(client, |session| session.scopes.is_open());
        (is_open && side_channel.transaction() == Transaction::Open).then_some(())?;
        if !is_disposable {
            shared.session(client, |session| session.must_not_commit = true);
            let number = CURSORS.fetch_add(1, Ordering::Relaxed);
            side_channel.ask_made(format!("DECLARE cotenant_{number} {NO_COMMIT}")).await?;
        }
        Some(Self::Inside(side_channel))
    }

    /// Returns whether it changed any row.
    pub async fn write(&self, sql: &str) -> bool {
        let changed = match self {
            Self::Beside(connection) => connection.repeat(sql, &[]).await.ok(),
            Self::Inside(side_channel) => Self::write_inside(side_channel, sql).await,
        };
        changed.is_some_and(|rows| rows > 0)
    }

    async fn write_inside(side_channel: &SideChannel, sql: &str) -> Option<u64> {
        side_channel.ask(SET, vec![sql.into()]).await?;
        side_channel.ask(RUN, vec![]).await?;
        side_channel.ask(RESULT, vec![]).await?.first()?.parse().ok()
    }

    /// Runs the held statement as it is. Returns whether that worked.
    pub async fn repeat(&self, ObservedStatement { sql, arguments, are_parameters, .. }: &ObservedStatement) -> bool {
        match self {
            Self::Beside(connection) => {
                connection.repeat(sql, if *are_parameters { arguments } else { &[] }).await.is_ok()
            }
            Self::Inside(side_channel) => side_channel.ask_with_held_parameters(sql.to_string()).await.is_some(),
        }
    }
}
