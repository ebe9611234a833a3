//! What a twin does to rows that are already there. It cannot be undone, so it happens only on a copy.

use std::collections::BTreeMap;

use super::planner::Planner;
use crate::heuristics::test_names::is_made_from;
use crate::postgres::client::server::{DbError, Parameters, quote};
use crate::postgres::client::table::Table;
use crate::postgres::guard::LEADS_ELSEWHERE;
use crate::postgres::model::repertoire::{Key, Update};
use crate::postgres::model::sharing::Sharing;
use crate::run::{Injection, Relevance, Resource};

#[derive(Clone)]
pub enum TwinWrite {
    /// It sends one of the suite's updates, with the test's `search_path`.
    Update { update: Update, search_path: String },
    /// It drops a table and makes it again. `is_dropped` says whether the test drops it, and otherwise only a schema
    /// in `dropped_schemas` can be a reason to.
    Rebuild { is_dropped: bool, dropped_schemas: Vec<String> },
}

impl Planner<'_> {
    pub async fn write_as_twin(&mut self, table: &Table, write: &TwinWrite) -> Result<(), DbError> {
        let (run, tests) = (&self.neighbour.run, &self.request.tests);
        let resource = Resource::table(&table.name);
        let is_due = match write {
            TwinWrite::Update { update, .. } => self.is_shared_row(table, &update.key).await?,
            TwinWrite::Rebuild { is_dropped, dropped_schemas } => self.is_rebuilt(table, *is_dropped, dropped_schemas),
        };
        if !is_due || run.rules.reserves(&resource, tests) {
            return Ok(());
        }
        if !self.database.is_copy {
            return Err(DbError::refused("a twin changes rows that are already there only on a copy"));
        }
        if self.database.connection.value(LEADS_ELSEWHERE, &[]).await?.is_some() {
            return Err(DbError::refused("a twin's write could leave the copy by a foreign server or dblink"));
        }
        self.check_may_inject().await?;
        let emptying = self.emptying(table).await?;
        let connection = &self.database.connection;
        connection.begin().await?;
        let written = match write {
            TwinWrite::Update { update, search_path } => {
                let set = self.database.apply(&[("search_path".into(), search_path.clone())].into()).await;
                set.and(connection.repeat(&update.sql, &update.parameters).await)
            }
            TwinWrite::Rebuild { .. } => connection.run(&emptying).await.map(|()| 1),
        };
        if run.is_placebo() || !written.as_ref().is_ok_and(|rows| *rows > 0) {
            return connection.roll_back().await.and(written.map(drop));
        }
        connection.commit_lightly().await?;
        let what = match write {
            TwinWrite::Update { update, .. } => &update.sql,
            TwinWrite::Rebuild { .. } => "a twin dropped the table and made it again",
        };
        run.journal.lock().inject(
            tests,
            resource,
            Injection::one(self.neighbour.scenario, what, Relevance::UnkeyedWrite),
        );
        Ok(())
    }

    /// A statement that leaves the table and those that refer to it as dropping and creating them would. DROP itself
    /// would wait for the lock that the held statement took when it was parsed.
    async fn emptying(&mut self, table: &Table) -> Result<String, DbError> {
        let mut referring = BTreeMap::new();
        let mut unread = table.children.clone();
        while let Some(key) = unread.pop() {
            if key.child_oid != table.oid && referring.insert(key.child_oid, key.child).is_none() {
                unread.extend(self.database.table(key.child_oid).await?.iter().flat_map(|it| it.children.clone()));
            }
        }
        let first = referring.iter().map(|(oid, name)| format!(", emptied_{oid} AS (DELETE FROM {name})"));
        Ok(format!("WITH emptied AS (DELETE FROM {}){} SELECT", table.name, first.collect::<String>()))
    }

    async fn is_shared_row(&mut self, table: &Table, key: &Key) -> Result<bool, DbError> {
        if let Sharing::Private(_) = self.sharing(table).await? {
            return Ok(false);
        }
        if self.knowledge.model.is_bookkeeping(&table.bare_name) {
            return Ok(false);
        }
        let usage = self.knowledge.roles(table).usage;
        let key: Key = key.iter().filter(|(name, _)| table.column(name).is_some()).cloned().collect();
        let has_number = key.is_empty() || key.iter().any(|(_, value)| value.parse::<i64>().is_ok());
        let may_be_new = has_number && !usage.templates.is_empty() && !usage.upserted;
        if !may_be_new || self.memory.older_keys.contains(&(table.oid, key.clone())) {
            return Ok(true);
        }
        // A sequence that is reset gives a test the same ids in each run, so only an older row is surely not its own.
        let Some(at_start) = self.at_start else { return Ok(false) };
        let mut parameters = Parameters::default();
        let conditions =
            key.iter().map(|(name, value)| format!(" AND {}::text = {}", quote(name), parameters.add(value)));
        let sql = format!(
            "SELECT '' FROM {} WHERE age(xmin) > age('{}'::xid){} LIMIT 1",
            table.name,
            at_start.next_xid,
            conditions.collect::<String>()
        );
        let is_older = self.database.connection.value(&sql, &parameters.0).await?.is_some();
        self.memory.older_keys.extend(is_older.then_some((table.oid, key)));
        Ok(is_older)
    }

    /// Whether this run made the table, under a name that another run would drop.
    fn is_rebuilt(&self, table: &Table, is_dropped: bool, dropped_schemas: &[String]) -> bool {
        let Some(at_start) = self.at_start.filter(|snapshot| snapshot.oid == self.database.oid) else { return false };
        let is_in = |schema: &String| table.is_in_schema(schema);
        let is_constant = dropped_schemas.iter().any(is_in) || (is_dropped && at_start.schemas.values().any(is_in));
        is_constant
            && at_start.tables.values().all(|older| older.oid != table.oid)
            && !is_made_from(&table.name, &self.request.tests)
    }
}
