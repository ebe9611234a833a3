//! Which parents a foreign row needs, and where each comes from.

use std::sync::Arc;

use super::planner::Planner;
use crate::postgres::client::server::{Cause, DbError};
use crate::postgres::client::table::{ForeignKey, Table};
use crate::postgres::model::Template;
use crate::postgres::model::filter::{BoundPredicate, ReadFilter, ReadFilters};
use crate::postgres::model::sharing::Sharing;
use crate::postgres::rows::plan::{Link, Parent, RowPlan};
use crate::postgres::sql::Operator;

const DEEPEST_ANCESTRY: usize = 16;
/// Joins that no constraint backs are followed only this far, since a suite may join anything to anything.
const DEEPEST_IMPLIED: usize = 2;

impl Planner<'_> {
    /// Plans a row and its parents. `descendants` holds the oids of the tables whose plans are waiting for this one.
    pub async fn plan(
        &mut self,
        table: Arc<Table>,
        template: Option<&Template>,
        filter: &ReadFilter,
        beside: &ReadFilters,
        descendants: &mut Vec<u32>,
    ) -> Result<RowPlan, DbError> {
        // On a copy the server's refusal is reason enough, and DELETE is not needed.
        if !table.permitted && !self.database.is_copy {
            return Err(DbError::refused(format!("the neighbour needs INSERT, SELECT and DELETE on {}", table.name)));
        }
        // A made-up row could fail a sound test that passes beside the suite's own kind of row.
        let usage = self.knowledge.roles(&table).usage;
        if usage.had_templates && usage.templates.is_empty() {
            return Err(DbError::refused(format!("no rehearsed test gave an example of a row of {}", table.name)));
        }
        let filter = &self.without_unreached_ranges(&table, filter).await;
        let mut plan = RowPlan::gather(self.database, self.knowledge, table.clone(), filter, template).await?;
        plan.real = self.real_values(&table).await;
        let depth = descendants.len();
        descendants.push(table.oid);
        let implied = if depth < DEEPEST_IMPLIED { self.implied_keys(&table).await? } else { vec![] };
        let keys =
            table.parents.iter().map(|key| (key.clone(), false)).chain(implied.into_iter().map(|key| (key, true)));
        for (key, is_implied) in keys {
            // Each partition may repeat a key.
            let is_repeat =
                plan.parents.iter().any(|link| (link.key.parent, &link.key.columns) == (key.parent, &key.columns));
            if is_repeat || (is_implied && descendants.contains(&key.parent)) {
                continue;
            }
            match self.parent(&plan, &key, beside, descendants).await {
                Ok(Parent::None) if is_implied => {}
                Ok(parent) => plan.parents.push(Link { key, parent, is_implied }),
                Err(error) if is_implied && error.cause == Cause::Refused => descendants.truncate(depth + 1),
                Err(error) => return Err(error),
            }
        }
        descendants.pop();
        Ok(plan)
    }

    async fn parent(
        &mut self,
        child: &RowPlan,
        key: &ForeignKey,
        beside: &ReadFilters,
        descendants: &mut Vec<u32>,
    ) -> Result<Parent, DbError> {
        let is_optional =
            key.columns.iter().any(|(name, _)| child.table.column(name).is_some_and(|column| column.nullable));
        let is_circular = descendants.contains(&key.parent);
        let is_too_deep = descendants.len() > DEEPEST_ANCESTRY;
        if child.omits(key) || (is_optional && (is_circular || is_too_deep)) {
            return Ok(Parent::None);
        }
        if is_circular {
            return Ok(Parent::Descendant);
        }
        let parent = self.database.table(key.parent).await?.filter(|_| !is_too_deep);
        let parent = parent
            .ok_or_else(|| DbError::refused(format!("it needs over {DEEPEST_ANCESTRY} generations of parents")))?;
        match self.sharing(&parent).await? {
            Sharing::Spared(_) => child.existing_parent(self.database, self.knowledge, key, &parent).await,
            Sharing::Private(_) if is_optional => Ok(Parent::None),
            Sharing::Private(_) => {
                Err(DbError::refused(format!("it needs a row of {}, which is private", parent.name)))
            }
            _ => {
                let mut filter = beside.get(&parent.bare_name).cloned().unwrap_or_default();
                let is_set = |name: &String| BoundPredicate {
                    column: name.clone(),
                    path: vec![],
                    test: Operator::NotNull,
                    values: vec![],
                    required: true,
                };
                filter.predicates.extend(key.columns.iter().map(|(_, name)| is_set(name)));
                let template = self.template_for(&parent);
                Ok(Parent::Own(Box::pin(self.plan(parent, template, &filter, beside, descendants)).await?))
            }
        }
    }

    /// The foreign keys that the suite's joins imply, though no constraint declares them. Without a parent for each, a
    /// foreign row would drop out of a join, or count as an orphan.
    async fn implied_keys(&mut self, table: &Table) -> Result<Vec<ForeignKey>, DbError> {
        let mut keys = vec![];
        for (name, pairs) in &self.knowledge.roles(table).usage.joins {
            let Some(other) = self.database.table_named(name, table).await? else { continue };
            let is_open = |(own, theirs): &&(String, String)| {
                let is_alike = table
                    .column(own)
                    .zip(other.column(theirs))
                    .is_some_and(|(own, theirs)| !own.generated && own.type_category == theirs.type_category);
                let is_declared = other
                    .parents
                    .iter()
                    .any(|key| key.parent == table.oid && key.columns.iter().any(|pair| pair.0 == *theirs));
                is_alike && !is_declared && !table.is_foreign_key(own)
            };
            let columns: Vec<_> = pairs.iter().filter(is_open).cloned().collect();
            let own = columns.iter().map(|(own, _)| key_rank(table, own)).max();
            if own < columns.iter().map(|(_, theirs)| key_rank(&other, theirs)).max() {
                let (child, parent_name) = (table.name.clone(), other.name.clone());
                keys.push(ForeignKey { child, child_oid: table.oid, parent: other.oid, parent_name, columns });
            }
        }
        Ok(keys)
    }
}

/// How much a column looks like a primary key. Of two joined columns, the one that ranks higher is taken to be the
/// parent's.
fn key_rank<'a>(table: &'a Table, name: &str) -> (bool, bool, bool, &'a str) {
    (table.column(name).is_some_and(|column| column.serial), name == "id", table.is_unique(name), &table.name)
}
