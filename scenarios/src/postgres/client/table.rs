//! What the catalog says about one table.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use regex_lite::Regex;
use serde::Deserialize;

use super::server::{Connection, DbError, quote};
use crate::postgres::sql::{Analysis, Datum, Operand, Operator};

#[derive(Debug, Default, Deserialize)]
pub struct Table {
    pub oid: u32,
    /// With its schema, and quoted as SQL needs it.
    pub name: String,
    pub bare_name: String,
    pub schema_oid: u32,
    /// The table that it is a partition of, or else its own oid.
    pub root: u32,
    /// The bare names under which its rows can be read: its own, its ancestors' and its partitions'.
    pub family: Vec<String>,
    /// As in `pg_class.relkind`.
    pub kind: char,
    pub temporary: bool,
    /// Triggers, rules or row security may make a write do more, or less, than it says.
    pub reacts: bool,
    /// The neighbour may insert, select and delete.
    pub permitted: bool,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    pub uniques: Vec<Unique>,
    /// Its own, those of its columns' domains, and the bounds of its partitions.
    pub checks: Vec<Check>,
    /// The expressions of the row security policies that the neighbour is subject to.
    pub policies: Vec<String>,
    pub parents: Vec<ForeignKey>,
    pub children: Vec<ForeignKey>,
}

/// A unique or exclusion index.
#[derive(Debug, Default, Deserialize)]
pub struct Unique {
    /// Its columns, including those that its expressions and generated columns are computed from.
    pub columns: Vec<String>,
    /// The WHERE clause of a partial index.
    pub predicate: Option<String>,
    pub nulls_collide: bool,
    /// Times that differ may still conflict, as they can in an exclusion or under an expression.
    pub is_coarse: bool,
}

#[derive(Debug, Deserialize)]
pub struct Check {
    pub expression: String,
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct ForeignKey {
    pub child: String,
    pub child_oid: u32,
    pub parent: u32,
    pub parent_name: String,
    /// The child's column, then the parent's.
    pub columns: Vec<(String, String)>,
}

/// The type fields describe what lies under any domains.
#[derive(Debug, Default, Deserialize)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
    pub type_name: String,
    pub type_sql: String,
    pub type_category: char,
    pub modifier: i32,
    pub nullable: bool,
    pub generated: bool,
    /// Its default is drawn from a sequence.
    pub serial: bool,
    pub has_default: bool,
    pub default_sql: Option<String>,
    /// The number of fields, if its type is composite.
    pub fields: Option<usize>,
    /// The labels, if its type is an enum.
    pub labels: Vec<String>,
    /// The CHECK expressions that concern this column alone.
    pub checks: Vec<String>,
    #[serde(skip)]
    pub parsed_checks: OnceLock<Vec<TextPredicate>>,
}

/// A condition on one column, with its values in text form.
#[derive(Clone, Debug, PartialEq)]
pub struct TextPredicate {
    pub test: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    SmallInteger,
    Integer,
    Decimal,
    Text,
    Uuid,
    Json,
    Bytes,
    Date,
    Timestamp,
    Array,
    Range,
    Other,
}

impl TextPredicate {
    /// The predicates of a boolean expression, each with the name of its column.
    pub fn all_in(expression: &str) -> impl Iterator<Item = (String, Self)> + use<> {
        let text = |datum| if let Datum::Text(text) = datum { Some(text) } else { None };
        Analysis::conditions_of(expression).into_iter().map(move |condition| {
            let values = Operand::bind_all(&condition.operands, &[]).into_iter().filter_map(text).collect();
            (condition.column, Self { test: condition.test, values })
        })
    }

    pub fn is_range(&self) -> bool {
        matches!(self.test, Operator::Above { .. } | Operator::Below { .. }) && !self.values.is_empty()
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn is_in_schema(&self, schema: &str) -> bool {
        is_in_schema(&self.name, schema)
    }

    pub fn holds_rows(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
    }

    /// The table for a FROM clause, without the tables that inherit from it.
    pub fn alone(&self) -> String {
        if self.kind == 'p' { self.name.clone() } else { format!("ONLY {}", self.name) }
    }

    /// Its primary key, if that is one column and is drawn from a sequence.
    pub fn serial_key(&self) -> Option<&Column> {
        let [name] = &self.key[..] else { return None };
        self.column(name).filter(|column| column.serial && column.type_category == 'N')
    }

    /// Whether no two rows can share a value of this column.
    pub fn is_unique(&self, column: &str) -> bool {
        self.uniques.iter().any(|unique| unique.columns == [column] && unique.predicate.is_none())
    }

    /// The settings that row security compares a column with, as in `tenant = current_setting('app.tenant')`.
    pub fn settings(&self) -> impl Iterator<Item = (&str, &Column)> {
        #[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
        static COMPARISON: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#""?(\w+)"?\)?(?:::\w+)? = [\w\s(]*current_setting\('([^']+)'"#).unwrap());
        let found = self.policies.iter().flat_map(|policy| COMPARISON.captures_iter(policy));
        found.filter_map(|found| Some((found.get(2)?.as_str(), self.column(&found[1])?)))
    }

    pub fn is_foreign_key(&self, column: &str) -> bool {
        self.parents.iter().flat_map(|key| &key.columns).any(|(child, _)| child == column)
    }
}

impl Column {
    pub fn kind(&self) -> Kind {
        match (&*self.type_name, self.type_category) {
            (_, 'A') => Kind::Array,
            (_, 'S') => Kind::Text,
            (_, 'B') => Kind::Boolean,
            (_, 'R') => Kind::Range,
            ("int2", _) => Kind::SmallInteger,
            ("int4" | "int8", _) => Kind::Integer,
            ("numeric" | "float4" | "float8", _) => Kind::Decimal,
            ("uuid", _) => Kind::Uuid,
            ("json" | "jsonb", _) => Kind::Json,
            ("bytea", _) => Kind::Bytes,
            ("date", _) => Kind::Date,
            ("timestamp" | "timestamptz", _) => Kind::Timestamp,
            _ => Kind::Other,
        }
    }

    /// How many characters fit.
    pub fn room(&self) -> usize {
        if self.kind() != Kind::Text {
            return usize::MAX;
        }
        usize::try_from(self.modifier.saturating_sub(4)).unwrap_or(usize::MAX)
    }

    /// What its CHECK constraints demand, as far as they are understood.
    pub fn constraints(&self) -> &[TextPredicate] {
        self.parsed_checks.get_or_init(|| {
            let constraints =
                self.checks.iter().flat_map(|check| TextPredicate::all_in(check)).map(|(_, predicate)| predicate);
            constraints.filter(|predicate| !predicate.values.is_empty()).collect()
        })
    }

    /// Every value that it can take, where the schema lists them.
    pub fn choices(&self) -> Vec<String> {
        let listed = self.constraints().iter().filter(|predicate| predicate.test == Operator::OneOf);
        let listed: Vec<_> = listed.flat_map(|predicate| predicate.values.clone()).collect();
        match self.kind() {
            _ if !listed.is_empty() => listed,
            Kind::Boolean => vec!["false".into(), "true".into()],
            _ => self.labels.clone(),
        }
    }
}

pub fn is_in_schema(qualified_name: &str, schema: &str) -> bool {
    [schema, &quote(schema)].iter().any(|it| qualified_name.strip_prefix(it).is_some_and(|rest| rest.starts_with('.')))
}

/// The tables of one database, each read once.
#[derive(Default)]
pub struct Catalog(HashMap<u32, Arc<Table>>);

const NEAREST_NAMESAKE: &str = "SELECT oid::text FROM pg_class WHERE relname = $1 AND relkind IN ('r', 'p') \
    AND relpersistence <> 't' ORDER BY relnamespace = $2::oid DESC, pg_table_is_visible(oid) DESC LIMIT 1";

impl Catalog {
    /// The table that a query on `near` most likely means by a bare name.
    pub async fn named(
        &mut self,
        connection: &Connection,
        name: &str,
        near: &Table,
    ) -> Result<Option<Arc<Table>>, DbError> {
        let mut known = self.0.values().filter(|table| table.holds_rows() && table.schema_oid == near.schema_oid);
        if let Some(table) = known.find(|table| table.bare_name == name) {
            return Ok(Some(table.clone()));
        }
        match connection.value(NEAREST_NAMESAKE, &[name.into(), near.schema_oid.to_string()]).await? {
            Some(oid) => self.table(connection, oid.parse().unwrap_or(0)).await,
            None => Ok(None),
        }
    }

    /// `None` if there is no such table, or it is not yet committed.
    pub async fn table(&mut self, connection: &Connection, oid: u32) -> Result<Option<Arc<Table>>, DbError> {
        if !self.0.contains_key(&oid)
            && let Some(table) = connection.document(include_str!("table.sql"), &[oid.to_string()]).await?
        {
            self.0.insert(oid, Arc::new(table));
        }
        Ok(self.0.get(&oid).cloned())
    }
}

/// One spelling for values that have several.
pub fn normal(column: &Column, value: &str) -> String {
    match column.kind() {
        Kind::Boolean => matches!(&*value.to_lowercase(), "t" | "true" | "1" | "y" | "yes" | "on").to_string(),
        _ => value.into(),
    }
}
