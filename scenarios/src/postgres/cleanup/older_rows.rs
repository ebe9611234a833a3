//! In place, keeps foreign rows out of the tables where they could harm the rows that were there before.
//!
//! A foreign row can be removed, but what the application did because of it cannot be undone. For example, a job that
//! keeps the newest 1,000 rows deletes an old row for each foreign one, and a total goes on including a foreign amount.

use std::collections::{BTreeMap, BTreeSet};

use crate::postgres::client::server::DbError;
use crate::postgres::client::snapshot::{DatabaseSnapshot, Definition};
use crate::postgres::client::table::{Kind, Table};
use crate::postgres::model::DatabaseModel;
use crate::postgres::rows::database::Database;
use crate::postgres::rows::insert::FreshColumns;
use crate::postgres::rows::plan::Knowledge;
use crate::postgres::sql::{Flow, FlowKey, routine};

/// What is known, in one pass, of how foreign rows could harm the older rows of one database.
pub struct OlderRows {
    /// By the bare name of a table.
    flows: BTreeMap<String, BTreeSet<Flow>>,
    /// See [`DatabaseSnapshot::reach`].
    reach: BTreeMap<String, BTreeSet<String>>,
    occupied: BTreeSet<String>,
}

impl OlderRows {
    pub fn of(model: &DatabaseModel, snapshot: &DatabaseSnapshot) -> Self {
        let mut this = Self { flows: BTreeMap::new(), reach: snapshot.reach(), occupied: snapshot.occupied.clone() };
        let in_routines = used_routines(model, snapshot).into_iter().flat_map(|used| routine::flows_in(&used.source));
        this.learn(model.flows.iter().cloned().chain(in_routines));
        this
    }

    /// Adds flows. A flow from a view counts as one from each of the view's tables.
    pub fn learn(&mut self, flows: impl IntoIterator<Item = Flow>) {
        for flow in flows {
            for table in self.reach.get(&flow.from).into_iter().flatten().chain([&flow.from]) {
                let in_table = |key: &FlowKey| {
                    let relation = if key.relation == flow.from { table } else { &key.relation };
                    FlowKey { relation: relation.clone(), ..key.clone() }
                };
                let keys = flow.keys.iter().map(in_table).collect();
                let of_table = Flow { from: table.clone(), keys, ..flow.clone() };
                self.flows.entry(table.clone()).or_default().insert(of_table);
            }
        }
    }

    /// Whether the table had rows when the pass began.
    pub fn are_in(&self, table: &Table) -> bool {
        self.occupied.contains(&table.bare_name)
    }

    /// Fails, with the reason, if a foreign row in the table could harm older rows. Otherwise returns whether the
    /// suite may copy it to another table. Before the rows are made, `fresh` is empty, and the best is assumed.
    pub async fn check(
        &self,
        database: &mut Database,
        knowledge: Knowledge<'_>,
        table: &Table,
        fresh: &FreshColumns,
    ) -> Result<bool, DbError> {
        let mut may_be_copied = false;
        let flows: Vec<_> = table.family.iter().filter_map(|name| self.flows.get(name)).flatten().collect();
        for flow in flows {
            if is_keyed(database, knowledge, table, flow, fresh).await? {
                continue;
            }
            if let Some(at_risk) = flow.to.iter().chain([&flow.from]).find(|name| self.occupied.contains(*name)) {
                return Err(DbError::refused(format!(
                    "the suite deletes, copies or sums rows of {} by more than its own keys, so in place a foreign row \
                     could harm the older rows of {at_risk}",
                    table.name
                )));
            }
            may_be_copied |= flow.to.is_empty() || flow.to.iter().any(|name| *name != flow.from);
        }
        Ok(may_be_copied)
    }
}

/// Whether the flow selects its rows by a key that no foreign row matches.
async fn is_keyed(
    database: &mut Database,
    knowledge: Knowledge<'_>,
    near: &Table,
    flow: &Flow,
    fresh: &FreshColumns,
) -> Result<bool, DbError> {
    for key in &flow.keys {
        let Some(table) = database.table_named(&key.relation, near).await? else { continue };
        let (roles, Some(column)) = (knowledge.roles(&table), table.column(&key.column)) else { continue };
        let is_time = matches!(column.kind(), Kind::Date | Kind::Timestamp);
        let is_identity = !is_time && !roles.may_be_shared(column);
        let is_keyed = if flow.is_row_by_row {
            // A pattern on a number is arithmetic, which does not pick out one test's rows.
            is_identity && (!key.is_pattern || matches!(column.kind(), Kind::Text | Kind::Uuid | Kind::Json))
        } else if key.is_pattern {
            false
        } else if fresh.is_empty() {
            is_identity
        } else {
            // Nothing is known of a row that a trigger added, or of a parent that was there before.
            fresh.get(&table.root).is_some_and(|columns| columns.contains(&column.name))
        };
        if is_keyed {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Every trigger, the routines that the suite called, and those that these name.
fn used_routines<'a>(model: &DatabaseModel, snapshot: &'a DatabaseSnapshot) -> Vec<&'a Definition> {
    let mut unused: Vec<_> = snapshot.definitions.iter().collect();
    let mut used = vec![];
    let mut named = model.called.clone();
    loop {
        let next: Vec<_> = unused.extract_if(.., |it| it.trigger || named.contains(&it.name)).collect();
        if next.is_empty() {
            return used;
        }
        named.extend(next.iter().flat_map(|routine| routine.words()));
        used.extend(next);
    }
}
