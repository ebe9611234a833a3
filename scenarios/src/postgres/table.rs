//! What the catalog says about one table.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use serde::Deserialize;

use super::server::{Connection, DbError};
use super::sql::{Analysis, Datum, Operand, Test};

#[derive(Debug, Default, Deserialize)]
pub struct Table {
    pub oid: u32,
    /// With its schema, and quoted as SQL needs it.
    pub name: String,
    pub bare_name: String,
    pub schema_oid: u32,
    /// As in `pg_class.relkind`.
    pub kind: char,
    pub temporary: bool,
    /// Triggers, rules or row security may make a write do more, or less, than it says.
    pub reacts: bool,
    /// The neighbour may insert, select and delete.
    pub permitted: bool,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    /// The columns of each unique or exclusion index.
    pub uniques: Vec<Vec<String>>,
    pub parents: Vec<ForeignKey>,
    pub children: Vec<ForeignKey>,
}

#[derive(Debug, Deserialize)]
pub struct ForeignKey {
    pub child: String,
    pub parent: u32,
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
    /// Of an enum.
    pub labels: Vec<String>,
    /// The CHECK expressions that concern this column alone.
    pub checks: Vec<String>,
    #[serde(skip)]
    pub parsed_checks: OnceLock<Vec<Demand>>,
}

/// A condition on one column, with its values in text form.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub test: Test,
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
    Other,
}

impl Demand {
    pub fn is_range(&self) -> bool {
        matches!(self.test, Test::Above { .. } | Test::Below { .. }) && !self.values.is_empty()
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn holds_rows(&self) -> bool {
        matches!(self.kind, 'r' | 'p')
    }

    /// The table for a FROM clause, without the tables that inherit from it.
    pub fn alone(&self) -> String {
        if self.kind == 'p' { self.name.clone() } else { format!("ONLY {}", self.name) }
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
        usize::try_from(self.modifier.saturating_sub(4))
            .ok()
            .filter(|_| self.kind() == Kind::Text)
            .unwrap_or(usize::MAX)
    }

    /// What its CHECK constraints demand, as far as they are understood.
    pub fn demands(&self) -> &[Demand] {
        self.parsed_checks.get_or_init(|| {
            let conditions = self.checks.iter().flat_map(|check| Analysis::conditions_of(check));
            let text = |datum| if let Datum::Text(text) = datum { Some(text) } else { None };
            conditions
                .map(|condition| Demand {
                    test: condition.test,
                    values: Operand::bind_all(&condition.operands, &[]).into_iter().filter_map(text).collect(),
                })
                .filter(|demand| !demand.values.is_empty())
                .collect()
        })
    }

    /// Every value that it can take, where the schema lists them.
    pub fn choices(&self) -> Vec<String> {
        let listed = self.demands().iter().filter(|demand| demand.test == Test::OneOf);
        let listed: Vec<_> = listed.flat_map(|demand| demand.values.clone()).collect();
        match self.kind() {
            _ if !listed.is_empty() => listed,
            Kind::Boolean => vec!["false".into(), "true".into()],
            _ => self.labels.clone(),
        }
    }
}

/// The tables of one database, each read once.
#[derive(Default)]
pub struct Catalog(HashMap<u32, Arc<Table>>);

impl Catalog {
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
