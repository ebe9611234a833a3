//! Keeps a plain UPDATE or DELETE from the rows that were there before the run.
//!
//! The server is first asked, on the test's own connection, whether the statement would meet such a row. If so, it runs
//! with one more condition, as though a neighbour had got to those rows first. An error would serve too, but the test
//! would then skip its clean-up, and leave rows in the real database.

use cotenant_proxy::postgres::{SideChannel, Transaction};

use super::Guard;
use crate::postgres::client::server::{literal, quote};
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::model::acts::{Act, How};
use crate::postgres::sql::{Narrowing, WriteKind};

/// Past this many updated rows, all the rows of a table count as older.
const MOST_KEYS: usize = 1000;

impl Guard {
    pub(super) async fn keep_older_rows(
        &self,
        side_channel: &SideChannel,
        observed: &ObservedStatement,
        table: &str,
        narrowing: &Narrowing,
    ) {
        let database = &observed.client.database;
        let acts = self.rehearsed.databases.get(database).map(|model| &model.acts);
        let is_exposed = self.is_exposed(&observed.tests);
        let is_wipe = !observed.analysis.wipes.is_empty();
        let is_as_rehearsed = acts.is_some_and(|acts| {
            (is_wipe && acts.has(&Act { name: table.into(), how: How::Wipe }))
                || acts.has_same_change(observed)
                || (!is_exposed && acts.has_change_of_same_rows(observed))
        });
        let deletes = observed.analysis.writes.iter().all(|write| write.kind == WriteKind::Other);
        if (is_as_rehearsed && deletes) || side_channel.transaction() == Transaction::Failed {
            return;
        }

        let next_xid = self.state.routing().next_xid;
        let key = self.key_of(database, table, &narrowing.qualifier);
        let slot = (database.clone(), table.to_string());
        let is_older = is_older(
            &narrowing.qualifier,
            next_xid,
            key.as_deref(),
            &Vec::from_iter(self.updated.lock().get(&slot).into_iter().flatten().cloned()),
        );
        let question = narrowing.rows_that_meet(key.as_deref().unwrap_or("''"), &is_older, &observed.arguments);
        let met = side_channel.ask_with_held_parameters(format!("{question} LIMIT {MOST_KEYS}")).await;
        match met {
            Some(keys) if keys.is_empty() => {}
            Some(keys) if is_as_rehearsed => self.updated.lock().entry(slot).or_default().extend(keys),
            _ => {
                let note = format!("In place, a run would have changed older rows of {table}, and was kept from them.");
                self.hinder(&observed.tests, note);
                if !side_channel.substitute(narrowing.sparing(&is_older)).await {
                    side_channel.forbid(super::KEEPS_OLDER_ROWS).await;
                }
            }
        }
    }

    /// SQL for a row's primary key as text. `None` if the table has none, or shares its name with one that has another.
    fn key_of(&self, database: &str, bare_name: &str, qualifier: &str) -> Option<String> {
        let mut keys =
            self.snapshot.of(database)?.tables.values().filter(|it| it.bare_name == bare_name).map(|it| &it.key);
        let key = keys.next().filter(|first| !first.is_empty() && keys.all(|key| key == *first))?;
        Some(format!(
            "ROW({})::text",
            Vec::from_iter(key.iter().map(|it| format!("{qualifier}.{}", quote(it)))).join(", ")
        ))
    }
}

/// SQL that is true of a row from before the transaction `xid`, or with a key in `updated`, whose transaction is new.
fn is_older(qualifier: &str, xid: u32, key: Option<&str>, updated: &[String]) -> String {
    // The lower bound tells this transaction's own rows from those so old that their ids have wrapped around.
    let by_age = format!("pg_catalog.age({qualifier}.xmin) NOT BETWEEN -1000000 AND pg_catalog.age('{xid}'::xid)");
    match key {
        _ if updated.is_empty() => format!("({by_age})"),
        Some(key) if updated.len() < MOST_KEYS => {
            format!("({by_age} OR {key} IN ({}))", Vec::from_iter(updated.iter().map(|it| literal(it))).join(", "))
        }
        _ => "true".into(),
    }
}
