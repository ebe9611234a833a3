//! Everything that one foreign row needs, gathered before its transaction begins: a template, the
//! read's wishes, and a recipe for each parent.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;

use super::database::{Database, Returned};
use super::ledger::Entry;
use super::model::{DatabaseModel, Usage};
use super::row::{Blueprint, Boldness, Roles};
use super::server::{DbError, quote};
use super::sql::{Datum, Test};
use super::table::{Demand, ForeignKey, Kind, Table};
use super::values;
use crate::{Rules, mint};

/// A condition of the read, with the values that it was given.
#[derive(Clone, Debug)]
pub struct Wish {
    pub column: String,
    pub test: Test,
    pub values: Vec<Datum>,
    pub required: bool,
}

pub struct Recipe {
    pub table: Arc<Table>,
    template: BTreeMap<String, Option<String>>,
    wishes: BTreeMap<String, Vec<Demand>>,
    written: BTreeMap<String, Vec<String>>,
    /// One for each of the table's foreign keys.
    pub parents: Vec<Parent>,
}

pub enum Parent {
    None,
    /// A row of reference data, by the values of the key.
    Existing(Vec<Option<String>>),
    /// A foreign child of the test's own row would break its teardown.
    Own(Recipe),
}

/// What the suite has shown, and the user has said, about the tables of one database.
#[derive(Clone, Copy)]
pub struct Lore<'a> {
    pub model: &'a DatabaseModel,
    pub rules: &'a Rules,
}

impl<'a> Lore<'a> {
    pub fn roles(self, table: &'a Table) -> Roles<'a> {
        static UNUSED: Usage = Usage::NONE;
        let usage = self.model.usage.get(&table.bare_name).unwrap_or(&UNUSED);
        Roles { table, usage, rules: self.rules }
    }

    /// Whether the read picks out rows by an identity, which no foreign row will have.
    pub fn is_keyed(self, table: &Table, wishes: &[Wish]) -> bool {
        let is_identity =
            |wish: &Wish| table.column(&wish.column).is_some_and(|column| !self.roles(table).is_category(column));
        wishes.iter().any(|wish| wish.required && matches!(wish.test, Test::OneOf | Test::Other) && is_identity(wish))
    }
}

impl Recipe {
    /// A recipe without parents.
    pub async fn gather(
        database: &mut Database,
        lore: Lore<'_>,
        table: Arc<Table>,
        wishes: &[Wish],
        rng: &mut ChaCha8Rng,
    ) -> Self {
        let mut recipe = Self {
            table: table.clone(),
            template: BTreeMap::new(),
            wishes: BTreeMap::new(),
            written: BTreeMap::new(),
            parents: vec![],
        };
        let roles = lore.roles(&table);

        let fitting = roles
            .usage
            .templates
            .iter()
            .filter(|template| template.columns.iter().all(|name| table.column(name).is_some()));
        if let Some(template) = fitting.collect::<Vec<_>>().choose(rng) {
            for (at, datum) in template.values.iter().enumerate() {
                let column = if template.columns.is_empty() {
                    table.columns.get(at)
                } else {
                    template.columns.get(at).and_then(|name| table.column(name))
                };
                let Some(column) = column else { continue };
                let mut text = database.spell(datum, column).await;
                if column.kind() == Kind::Timestamp && !matches!(datum, Datum::FromNow { .. }) {
                    text = text.map(|text| {
                        values::moved_to_present(&text, template.captured, Timestamp::now()).unwrap_or(text)
                    });
                }
                if text.is_some() || *datum == Datum::Null {
                    recipe.template.insert(column.name.clone(), text);
                }
            }
        }

        for wish in wishes {
            let Some(column) = table.column(&wish.column) else { continue };
            let mut values = vec![];
            for datum in &wish.values {
                values.extend(database.spell(datum, column).await);
            }
            let demand = Demand { test: wish.test, values };
            let is_window = wishes.iter().any(|other| other.column == wish.column && other.test.faces(wish.test));
            let was_rehearsed =
                |datum| roles.usage.columns.get(&wish.column).is_some_and(|usage| usage.bounds.contains(datum));
            let is_present = |value: &String| {
                value == values::NOW || values::moved_to_present(value, Timestamp::now(), Timestamp::now()).is_some()
            };
            // A window that is new in each run and far from the present is a key of the test's own.
            if is_window && !wish.values.iter().all(was_rehearsed) && !demand.values.iter().all(is_present) {
                continue;
            }
            recipe.wishes.entry(column.name.clone()).or_default().push(demand);
        }

        for column in table.columns.iter().filter(|column| roles.is_category(column)) {
            for datum in roles.usage.columns.get(&column.name).into_iter().flat_map(|usage| &usage.written) {
                let text = database.spell(datum, column).await;
                recipe.written.entry(column.name.clone()).or_default().extend(text);
            }
        }
        recipe
    }

    /// Whether the row can and should leave this foreign key NULL.
    pub fn omits(&self, key: &ForeignKey) -> bool {
        key.columns.iter().any(|(name, _)| {
            let wished = |test| self.wishes.get(name).is_some_and(|wishes| wishes.iter().any(|wish| wish.test == test));
            let unused =
                !matches!(self.template.get(name), Some(Some(_))) && !wished(Test::NotNull) && !wished(Test::Joins);
            self.table.column(name).is_some_and(|column| column.nullable) && (unused || wished(Test::IsNull))
        })
    }

    /// Picks a row of reference data to point at: the template's, unless tests select on it.
    pub async fn existing_parent(
        &self,
        database: &mut Database,
        lore: Lore<'_>,
        key: &ForeignKey,
        parent: &Table,
    ) -> Result<Parent, DbError> {
        let list = key.columns.iter().map(|(_, name)| quote(name)).collect::<Vec<_>>();
        let sql = format!(
            "SELECT {}::text FROM {} ORDER BY {} LIMIT 1000",
            list.join("::text, "),
            parent.name,
            list.join(", ")
        );
        let mut rows = database.connection.rows(&sql, &[]).await?;

        let mut sought = vec![];
        let (name, _) = key.columns.first().ok_or_else(|| DbError::refused("it has a foreign key without columns"))?;
        if let Some(column) = self.table.column(name).filter(|_| !mint::names_a_status(name.trim_end_matches("_id"))) {
            for datum in lore.roles(&self.table).usage.columns.get(name).into_iter().flat_map(|usage| &usage.sought) {
                sought.push(database.spell(datum, column).await);
            }
        }
        let replayed: Vec<_> = key.columns.iter().map(|(name, _)| self.template.get(name).cloned().flatten()).collect();
        rows.sort_by_key(|row| (row.first().is_some_and(|value| sought.contains(value)), *row != replayed));
        rows.into_iter()
            .next()
            .map(Parent::Existing)
            .ok_or_else(|| DbError::refused(format!("it needs a row of {}, which is empty and spared", parent.name)))
    }

    pub fn reacts(&self) -> bool {
        self.table.reacts || self.parents.iter().any(|parent| matches!(parent, Parent::Own(recipe) if recipe.reacts()))
    }

    /// Inserts the row after its parents, and adds them all to `cook.entries`. `links` holds the
    /// columns that a child has already settled, as a tenant id shared by several keys is.
    pub async fn insert(
        &self,
        cook: &mut Cook<'_>,
        mut links: BTreeMap<String, (Option<String>, bool)>,
    ) -> Result<Returned, DbError> {
        for (key, parent) in self.table.parents.iter().zip(&self.parents) {
            if key.columns.iter().all(|(name, _)| links.contains_key(name)) {
                continue;
            }
            let values = match parent {
                Parent::None => {
                    for (name, _) in key
                        .columns
                        .iter()
                        .filter(|(name, _)| self.table.column(name).is_some_and(|column| column.nullable))
                    {
                        links.entry(name.clone()).or_insert((None, true));
                    }
                    continue;
                }
                Parent::Existing(values) => values.clone(),
                Parent::Own(recipe) => {
                    let settled = key
                        .columns
                        .iter()
                        .filter_map(|(child, name)| Some((name.clone(), links.get(child)?.clone())))
                        .collect();
                    let returned = Box::pin(recipe.insert(cook, settled)).await?;
                    key.columns.iter().map(|(_, name)| returned.get(name).cloned().flatten()).collect()
                }
            };
            for ((name, _), value) in key.columns.iter().zip(values) {
                links.entry(name.clone()).or_insert((value, matches!(parent, Parent::Own(_))));
            }
        }
        let blueprint = Blueprint {
            roles: cook.lore.roles(&self.table),
            template: &self.template,
            wishes: &self.wishes,
            written: &self.written,
            links: &links,
            boldness: cook.boldness,
        };
        let row = blueprint.build(cook.rng).map_err(DbError::refused)?;
        let (entry, returned) = cook.database.insert(&self.table, &row).await?;
        cook.entries.push(entry);
        Ok(returned)
    }
}

/// One attempt at a recipe, within one transaction.
pub struct Cook<'a> {
    pub database: &'a Database,
    pub lore: Lore<'a>,
    pub boldness: Boldness,
    pub rng: &'a mut ChaCha8Rng,
    pub entries: Vec<Entry>,
}
