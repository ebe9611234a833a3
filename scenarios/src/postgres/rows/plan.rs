//! Everything that one foreign row needs, gathered before its transaction begins: a template, the read's conditions,
//! and a plan for each parent.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::database::Database;
use super::values;
use crate::postgres::client::server::{DbError, quote};
use crate::postgres::client::table::{Column, ForeignKey, Kind, Table, TextPredicate};
use crate::postgres::model::filter::{BoundPredicate, ReadFilter};
use crate::postgres::model::roles::Roles;
use crate::postgres::model::{DatabaseModel, Template, Usage};
use crate::postgres::sql::{Datum, Operator, Sort};
use crate::run::Rules;

pub struct RowPlan {
    pub table: Arc<Table>,
    /// `None` is NULL. A column that is missing was left to its default.
    pub template: BTreeMap<String, Option<String>>,
    pub predicates: BTreeMap<String, Vec<TextPredicate>>,
    /// What the read asks of the insides of columns.
    pub inner: Vec<BoundPredicate>,
    pub sort: Vec<Sort>,
    /// For each category, the values that the suite wrote.
    pub written: BTreeMap<String, Vec<String>>,
    /// Values that are kept as they are, though they identify a row.
    pub constants: BTreeMap<String, String>,
    /// Values that a real run wrote, to use in place of made-up ones.
    pub real: BTreeMap<String, String>,
    pub parents: Vec<Link>,
    /// The other rows that the template's transaction inserted.
    pub siblings: Vec<RowPlan>,
}

pub struct Link {
    pub key: ForeignKey,
    pub parent: Parent,
    /// No constraint asks for it, but the suite joins on it.
    pub is_implied: bool,
}

pub enum Parent {
    None,
    /// A row of reference data, by the values of the key.
    Existing(Vec<Option<String>>),
    /// A new foreign row. The test's own rows are never used as parents, because a foreign child would break their
    /// teardown.
    Own(RowPlan),
    /// The row, of the parent's table, that is waiting for this one: the keys form a cycle.
    Descendant,
}

/// What the suite has shown, and the user has said, about the tables of one database.
#[derive(Clone, Copy)]
pub struct Knowledge<'a> {
    pub model: &'a DatabaseModel,
    pub rules: &'a Rules,
    /// See [`Roles::shares_constants`].
    pub shares_constants: bool,
}

impl<'a> Knowledge<'a> {
    pub fn roles(self, table: &'a Table) -> Roles<'a> {
        static UNUSED: Usage = Usage::NONE;
        let usage = self.model.usage.get(&table.bare_name).unwrap_or(&UNUSED);
        Roles {
            table,
            model: self.model,
            usage,
            rules: self.rules,
            shares_constants: self.shares_constants,
            is_written: self.model.is_written(&table.name, &table.bare_name),
        }
    }
}

impl RowPlan {
    /// Makes the plan for one row, with no parents yet.
    pub async fn gather(
        database: &mut Database,
        knowledge: Knowledge<'_>,
        table: Arc<Table>,
        ReadFilter { predicates, sort, page }: &ReadFilter,
        template: Option<&Template>,
    ) -> Result<Self, DbError> {
        let mut plan = Self {
            table: table.clone(),
            template: BTreeMap::new(),
            predicates: BTreeMap::new(),
            inner: vec![],
            sort: sort.clone(),
            written: BTreeMap::new(),
            constants: BTreeMap::new(),
            real: BTreeMap::new(),
            parents: vec![],
            siblings: vec![],
        };
        let roles = knowledge.roles(&table);

        if let Some(template) = template {
            for (at, datum) in template.values.iter().enumerate() {
                let Some(column) = template.column(&table, at) else { continue };
                let mut text = database.text_of(datum, column).await;
                if column.kind() == Kind::Timestamp && !matches!(datum, Datum::FromNow { .. }) {
                    text = text.map(|text| {
                        values::moved_to_present(&text, template.captured, Timestamp::now()).unwrap_or(text)
                    });
                }
                if text.is_some() || *datum == Datum::Null {
                    plan.template.insert(column.name.clone(), text);
                }
            }
        }

        for key in sort {
            let is_counted = |column: &&Column| {
                use Kind::*;
                matches!(column.kind(), SmallInteger | Integer | Decimal | Date | Timestamp)
                    && !column.serial
                    // Only a value that is strictly ahead keeps the test's own row out of a LIMIT.
                    && (!roles.is_category(column) || (*page > 0 && column.choices().is_empty()))
            };
            let Some(column) = table.column(&key.column).filter(is_counted) else { continue };
            plan.predicates.insert(column.name.clone(), ahead(database, roles, column, key.descending).await?);
        }
        for predicate in predicates.iter().filter_map(|predicate| roles.shared_part(predicate)) {
            let Some(column) = table.column(&predicate.column) else { continue };
            if predicate.is_inner() {
                plan.inner.push(predicate);
                continue;
            }
            let mut values = vec![];
            for datum in &predicate.values {
                values.extend(database.text_of(datum, column).await);
            }
            let as_text = TextPredicate { test: predicate.test, values };
            let is_window =
                predicates.iter().any(|other| other.column == predicate.column && other.test.faces(predicate.test));
            let was_rehearsed =
                |datum| roles.usage.columns.get(&predicate.column).is_some_and(|usage| usage.bounds.contains(datum));
            let is_present = |value: &String| {
                value == values::NOW || values::moved_to_present(value, Timestamp::now(), Timestamp::now()).is_some()
            };
            // A range that is new in each run and far from the present acts as the test's own key, so the row stays out
            // of it.
            if is_window && !predicate.values.iter().all(was_rehearsed) && !as_text.values.iter().all(is_present) {
                continue;
            }
            plan.predicates.entry(column.name.clone()).or_default().push(as_text);
        }

        for column in table.columns.iter().filter(|column| roles.is_category(column)) {
            for datum in roles.usage.columns.get(&column.name).into_iter().flat_map(|usage| &usage.written) {
                let text = database.text_of(datum, column).await;
                plan.written.entry(column.name.clone()).or_default().extend(text);
            }
        }
        Ok(plan)
    }

    /// Whether the row can and should leave this foreign key NULL.
    pub fn omits(&self, key: &ForeignKey) -> bool {
        key.columns.iter().any(|(name, _)| {
            let is_asked = |test| {
                self.predicates
                    .get(name)
                    .is_some_and(|predicates| predicates.iter().any(|predicate| predicate.test == test))
            };
            // A CHECK may require one of several optional keys. A repair can set a key to NULL but cannot add one, so
            // all are kept.
            let is_checked = self.table.checks.iter().any(|check| check.columns.contains(name));
            let is_used = matches!(self.template.get(name), Some(Some(_)))
                || is_asked(Operator::NotNull)
                || is_asked(Operator::OneOf)
                || is_asked(Operator::Joins)
                || (is_checked && self.template.is_empty());
            self.table.column(name).is_some_and(|column| column.nullable) && (!is_used || is_asked(Operator::IsNull))
        })
    }

    /// Picks a row of reference data to point at: a shared one that the read asks for, or else one that no test selects
    /// on, and the template's if possible.
    pub async fn existing_parent(
        &self,
        database: &mut Database,
        knowledge: Knowledge<'_>,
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
        let roles = knowledge.roles(&self.table);
        let predicates =
            self.predicates.get(name).into_iter().flatten().filter(|predicate| predicate.test == Operator::OneOf);
        let is_asked: Vec<&String> = predicates.flat_map(|predicate| &predicate.values).collect();
        if is_asked.is_empty()
            && !roles.is_lookup(name)
            && let Some(column) = self.table.column(name)
        {
            for datum in roles.usage.columns.get(name).into_iter().flat_map(|usage| &usage.sought) {
                sought.push(database.text_of(datum, column).await);
            }
        }
        let replayed: Vec<_> = key.columns.iter().map(|(name, _)| self.template.get(name).cloned().flatten()).collect();
        rows.sort_by_key(|row| {
            let first = row.first().cloned().flatten();
            (sought.contains(&first), !is_asked.contains(&&first.unwrap_or_default()), *row != replayed)
        });
        rows.into_iter()
            .next()
            .map(Parent::Existing)
            .ok_or_else(|| DbError::refused(format!("it needs a row of {}, which is empty and spared", parent.name)))
    }

    /// Itself, and the plans of the parents and siblings that it inserts.
    pub fn all(&self) -> Vec<&Self> {
        let mut plans = vec![self];
        for link in &self.parents {
            if let Parent::Own(plan) = &link.parent {
                plans.extend(plan.all());
            }
        }
        plans.extend(self.siblings.iter().flat_map(Self::all));
        plans
    }

    pub fn tables(&self) -> Vec<&Table> {
        self.all().into_iter().map(|plan| &*plan.table).collect()
    }

    pub fn reacts(&self) -> bool {
        self.tables().iter().any(|table| table.reacts)
    }
}

impl Link {
    /// The oids of the descendants' tables that this link leads back to. Empty unless it is part of a cycle.
    pub fn leads_back_to(&self) -> Vec<u32> {
        match &self.parent {
            Parent::Descendant => vec![self.key.parent],
            Parent::Own(plan) => {
                plan.parents.iter().flat_map(Self::leads_back_to).filter(|oid| *oid != plan.table.oid).collect()
            }
            Parent::None | Parent::Existing(_) => vec![],
        }
    }
}

/// The predicates that make a number or a time sort ahead of the existing rows, and of those that the test may not have
/// committed yet.
async fn ahead(
    database: &mut Database,
    roles: Roles<'_>,
    column: &Column,
    descending: bool,
) -> Result<Vec<TextPredicate>, DbError> {
    let is_time = matches!(column.kind(), Kind::Date | Kind::Timestamp);
    let sql = format!(
        "SELECT {}({})::text FROM {}",
        if descending { "max" } else { "min" },
        quote(&column.name),
        roles.table.name
    );
    let mut bounds: Vec<_> = database.connection.value(&sql, &[]).await?.into_iter().collect();
    let a_while_ago = Datum::FromNow { ago: true, interval: Box::new(Datum::Text("1 minute".into())) };
    let written = roles.usage_of(column).into_iter().flat_map(|usage| &usage.written);
    // Only the templates have the values of an INSERT that names no columns.
    let at = roles.table.columns.iter().position(|it| it.name == column.name);
    let unnamed = roles.usage.templates.iter().filter(|it| it.columns.is_empty()).filter_map(|it| it.values.get(at?));
    let unnamed: Vec<_> = unnamed.filter(|_| !is_time).collect();
    for datum in written.chain(unnamed).chain((is_time && !descending).then_some(&a_while_ago)) {
        bounds.extend(database.text_of(datum, column).await);
    }
    // The application may read it into an unsigned type.
    let floor = (!is_time && bounds.iter().all(|bound| !bound.starts_with('-')))
        .then(|| TextPredicate { test: Operator::Above { strictly: false }, values: vec!["0".into()] });
    let test = if descending { Operator::Above { strictly: true } } else { Operator::Below { strictly: true } };
    Ok(bounds.into_iter().map(|bound| TextPredicate { test, values: vec![bound] }).chain(floor).collect())
}
