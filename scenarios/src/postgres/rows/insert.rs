//! Inserts the rows of a plan, parents first, within one transaction.
//!
//! If foreign keys form a cycle, no row can go first. The keys of those rows are chosen beforehand, and the rows are
//! inserted by one statement, at whose end Postgres checks them all.

use std::collections::{BTreeMap, BTreeSet};

use rand_chacha::ChaCha8Rng;

use super::builder::{Row, RowBuilder};
use super::cell::Cell;
use super::database::{Database, Returned};
use super::plan::{Knowledge, Link, Parent, RowPlan};
use super::repair::repair;
use super::values::Deviation;
use crate::postgres::client::ledger::Entry;
use crate::postgres::client::server::DbError;
use crate::postgres::client::table::Table;
use crate::run::ColumnRule;

/// The columns in which every foreign row of one injection has a value that the suite never asks for. The key is the
/// table's oid, or for a partition, that of its root.
pub type FreshColumns = BTreeMap<u32, BTreeSet<String>>;

/// Text that was made up for a column in which the application may know only a few values.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Guess {
    pub value: String,
    pub table: String,
    pub column: String,
}

/// The values of foreign keys, and whether each points at a foreign row.
type Links = BTreeMap<String, (Option<String>, bool)>;

#[derive(Clone, Copy)]
pub struct Attempt {
    pub deviation: Deviation,
    pub repairs: bool,
}

pub struct Inserter<'a> {
    database: &'a Database,
    knowledge: Knowledge<'a>,
    attempt: Attempt,
    rng: &'a mut ChaCha8Rng,
    pub entries: Vec<Entry>,
    pub guesses: Vec<Guess>,
    pub fresh: FreshColumns,
    pub has_real_values: bool,
    /// By table oid, the values that its latest row was given.
    pub latest: BTreeMap<u32, BTreeMap<String, Cell>>,
    /// By column and recorded value, what the current row and its parents have instead, and whether that is foreign.
    replaced: BTreeMap<(String, String), (String, bool)>,
    /// The keys of the rows of a cycle that are waiting for their parents, by table.
    waiting: Vec<(u32, Returned)>,
    /// Rows of a cycle that are complete.
    cycle: Vec<(&'a Table, Row)>,
    /// The keys of the current row's ancestors, by table.
    made: Vec<(u32, Returned)>,
}

impl<'a> Inserter<'a> {
    pub fn new(database: &'a Database, knowledge: Knowledge<'a>, attempt: Attempt, rng: &'a mut ChaCha8Rng) -> Self {
        Self {
            database,
            knowledge,
            attempt,
            rng,
            entries: vec![],
            guesses: vec![],
            fresh: FreshColumns::new(),
            has_real_values: false,
            latest: BTreeMap::new(),
            replaced: BTreeMap::new(),
            waiting: vec![],
            cycle: vec![],
            made: vec![],
        }
    }

    /// Inserts one row with its parents and siblings.
    pub async fn insert_row(&mut self, plan: &'a RowPlan) -> Result<(), DbError> {
        self.made.clear();
        self.replaced.clear();
        let constants = plan.constants.iter().map(|(name, value)| (name.clone(), (Some(value.clone()), true)));
        self.insert(plan, constants.collect()).await?;
        for sibling in &plan.siblings {
            self.insert(sibling, self.shared_with_earlier_rows(sibling)).await?;
        }
        Ok(())
    }

    /// The values that a sibling had in common with the earlier rows of its transaction, as those rows have them now.
    fn shared_with_earlier_rows(&self, sibling: &RowPlan) -> Links {
        let mut links = Links::new();
        for (name, recorded) in sibling.template.iter().filter(|(name, _)| !sibling.table.is_unique(name)) {
            if let Some((value, is_foreign)) = recorded.clone().and_then(|it| self.replaced.get(&(name.clone(), it))) {
                links.insert(name.clone(), (Some(value.clone()), *is_foreign));
            }
        }
        // The server drew a parent's id, so no template has it. Two values in one column are two parents, though.
        let is_another = |column: &String| self.replaced.keys().any(|(name, _)| name == column);
        for Link { key, .. } in sibling.parents.iter().filter(|link| matches!(link.parent, Parent::Own(_))) {
            if let Some((_, parent)) = self.made.iter().rfind(|(oid, _)| *oid == key.parent)
                && !key.columns.iter().all(|(name, _)| is_another(name))
            {
                for (name, in_parent) in &key.columns {
                    links.entry(name.clone()).or_insert((parent.get(in_parent).cloned().flatten(), true));
                }
            }
        }
        links
    }

    /// Inserts a row after its parents. `links` holds the columns whose values a child has already fixed, such as a
    /// tenant id that several keys share.
    async fn insert(&mut self, plan: &'a RowPlan, mut links: Links) -> Result<Returned, DbError> {
        let table = &*plan.table;
        let is_wanted = |link: &&Link| !link.is_implied || self.attempt.deviation < Deviation::Plain;
        let (circular, plain): (Vec<_>, Vec<_>) =
            plan.parents.iter().filter(is_wanted).partition(|link| !link.leads_back_to().is_empty());
        for link in plain {
            self.follow(table, link, &mut links).await?;
        }
        let mut row = self.build(plan, &links).await?;
        if circular.is_empty() {
            return self.write(vec![(table, row)]).await;
        }

        // A column of a circular key that is also part of the row's own key keeps the value that it has.
        let mut keys = self.database.settle_keys(table, &mut row).await?;
        let is_shared = |name: &String| {
            let mut pairs =
                circular.iter().filter(|link| link.key.columns.len() > 1).flat_map(|link| &link.key.columns);
            pairs.any(|(child, parent)| child == name && parent == name)
        };
        for (name, value) in keys.iter().filter(|(name, _)| is_shared(name)) {
            links.entry(name.clone()).or_insert((value.clone(), true));
        }
        keys.extend(links.iter().map(|(name, (value, _))| (name.clone(), value.clone())));
        self.waiting.push((table.oid, keys));
        let start = self.cycle.len();
        let is_closed = circular.iter().flat_map(|link| link.leads_back_to()).all(|oid| oid == table.oid);
        for link in circular {
            self.follow(table, link, &mut links).await?;
        }
        let mut keys = self.waiting.pop().unwrap_or_default().1;
        for (name, (value, _)) in links {
            row.cells.insert(name.clone(), value.clone().map_or(Cell::Null, Cell::Text));
            keys.insert(name, value);
        }
        self.cycle.push((table, row));
        if is_closed {
            let cycle = self.cycle.split_off(start);
            return self.write(cycle).await;
        }
        self.made.push((table.oid, keys.clone()));
        Ok(keys)
    }

    /// Finds or makes the parent, and adds its key to `links`.
    async fn follow(
        &mut self,
        table: &Table,
        Link { key, parent, .. }: &'a Link,
        links: &mut Links,
    ) -> Result<(), DbError> {
        let key_of = |row: &Returned| -> Vec<_> {
            key.columns.iter().map(|(_, name)| row.get(name).cloned().flatten()).collect()
        };
        if let Some(settled) = key.columns.iter().map(|(name, _)| links.get(name).cloned()).collect::<Option<Vec<_>>>()
        {
            let is_foreign = settled.iter().all(|(value, is_foreign)| value.is_some() && *is_foreign);
            let values: Vec<_> = settled.into_iter().map(|(value, _)| value).collect();
            if !is_foreign || self.made.iter().any(|(oid, row)| *oid == key.parent && key_of(row) == values) {
                return Ok(());
            }
        }
        let values: Vec<_> = match parent {
            Parent::None => {
                let optional = key.columns.iter().filter(|(name, _)| table.column(name).is_some_and(|it| it.nullable));
                for (name, _) in optional {
                    links.entry(name.clone()).or_insert((None, true));
                }
                return Ok(());
            }
            Parent::Existing(values) => values.clone(),
            Parent::Descendant => {
                let waiting = self.waiting.iter().rfind(|(oid, _)| *oid == key.parent);
                key_of(&waiting.ok_or_else(|| DbError::refused("its foreign keys form a cycle"))?.1)
            }
            Parent::Own(plan) => {
                let settled =
                    key.columns.iter().filter_map(|(child, name)| Some((name.clone(), links.get(child)?.clone())));
                key_of(&Box::pin(self.insert(plan, settled.collect())).await?)
            }
        };
        for ((name, _), value) in key.columns.iter().zip(values) {
            links.entry(name.clone()).or_insert((value, !matches!(parent, Parent::Existing(_))));
        }
        Ok(())
    }

    async fn build(&mut self, plan: &RowPlan, links: &Links) -> Result<Row, DbError> {
        let builder = RowBuilder {
            roles: self.knowledge.roles(&plan.table),
            template: &plan.template,
            real: &plan.real,
            predicates: &plan.predicates,
            inner: &plan.inner,
            sort: &plan.sort,
            written: &plan.written,
            links,
            deviation: self.attempt.deviation,
            is_repaired: self.attempt.repairs,
            needs_lasting_mark: !self.database.is_copy,
        };
        let mut row = builder.build(self.rng).map_err(DbError::refused)?;
        if self.attempt.repairs || !row.avoids.is_empty() {
            repair(&self.database.connection, &builder, &mut row, self.rng).await?;
        }
        let is_chosen = |name: &str| {
            plan.constants.contains_key(name)
                || row.real.contains(name)
                // A key that came from a parent or a sibling may be a real value.
                || (self.has_real_values && links.contains_key(name))
                || matches!(self.knowledge.rules.column(&plan.table.name, name), Some(ColumnRule::Value(_)))
        };
        let nulls = row.cells.iter().filter(|(_, cell)| **cell == Cell::Null).map(|(name, _)| name);
        let fresh: BTreeSet<_> = row.fresh.iter().chain(nulls).filter(|name| !is_chosen(name)).cloned().collect();
        self.fresh.entry(plan.table.root).or_insert_with(|| fresh.clone()).retain(|name| fresh.contains(name));
        self.has_real_values |= !row.real.is_empty();
        for (name, recorded) in &plan.template {
            if let (Some(recorded), Some(Cell::Text(value))) = (recorded, row.cells.get(name))
                && (recorded != value || links.contains_key(name))
            {
                self.replaced.entry((name.clone(), recorded.clone())).or_insert((value.clone(), fresh.contains(name)));
            }
        }
        for name in &row.guesses {
            if let Some(Cell::Text(value)) = row.cells.get(name) {
                self.guesses.push(Guess { value: value.clone(), table: plan.table.name.clone(), column: name.clone() });
            }
        }
        Ok(row)
    }

    /// Inserts the rows with one statement, and returns the keys of the last.
    async fn write(&mut self, rows: Vec<(&Table, Row)>) -> Result<Returned, DbError> {
        let joined = |table: &Table| {
            let pairs =
                self.knowledge.model.usage.get(&table.bare_name).into_iter().flat_map(|usage| usage.joins.values());
            pairs.flatten().map(|(own, _)| own.clone()).filter(|name| table.column(name).is_some()).collect()
        };
        let (entries, mut returned): (Vec<_>, Vec<_>) = self.database.insert(&rows, joined).await?.into_iter().unzip();
        for (entry, (table, _)) in entries.into_iter().zip(&rows) {
            let may_feed = table.reacts && !self.database.is_copy;
            let fed =
                table.children.iter().filter(|key| may_feed && self.knowledge.model.only_triggers_write(&key.child));
            self.entries.push(Entry { feeds: fed.map(|key| key.child_oid).collect(), ..entry });
        }
        self.made.extend(rows.iter().map(|(table, _)| table.oid).zip(returned.iter().cloned()));
        self.latest.extend(rows.into_iter().map(|(table, row)| (table.oid, row.cells)));
        Ok(returned.pop().unwrap_or_default())
    }
}
