//! A table as the test's own connection sees it, and its values in a form that can be compared.

use cotenant_proxy::postgres::SideChannel;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::postgres::client::server::literal;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::quote;
use crate::postgres::sql::{Datum, Operand, Operator, Predicate};

pub type Row = Map<String, Value>;
/// Columns, each with the values that it has to have one of.
pub type Filter = Vec<(String, Vec<Datum>)>;

#[derive(Deserialize)]
pub struct Table {
    /// With its schema, and quoted as SQL needs it.
    pub name: String,
    pub columns: Vec<Column>,
    pub uniques: Vec<Unique>,
}

#[derive(Deserialize)]
pub struct Column {
    pub name: String,
    pub type_sql: String,
    pub is_generated: bool,
    pub kind: Kind,
    pub parent: Option<Parent>,
}

#[derive(Deserialize)]
pub struct Parent {
    pub name: String,
    pub bare_name: String,
    pub column: String,
}

#[derive(Deserialize)]
pub struct Unique {
    pub name: String,
    pub is_primary: bool,
    /// Without those inside an expression.
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Number,
    Text,
    Texts,
    Label,
    Flag,
    Uuid,
    Json,
    Time,
    Other,
}

/// The conditions of a statement on the table with this bare name.
pub fn conditions_on<'a>(observed: &'a ObservedStatement, table: &str) -> &'a [Predicate] {
    observed.analysis.reads.iter().find(|read| read.relation.name == table).map_or(&[], |read| &read.conditions)
}

pub fn filter_on(observed: &ObservedStatement, table: &str) -> Filter {
    let equalities = conditions_on(observed, table).iter().filter(|it| it.required && it.test == Operator::OneOf);
    equalities.map(|it| (it.column.clone(), Operand::bind_all(&it.operands, &observed.arguments))).collect()
}

/// Like [`filter_on`], with the comparisons that ignore case.
pub fn sought_in(observed: &ObservedStatement, table: &str) -> Filter {
    let loose = conditions_on(observed, table).iter().filter(|it| it.required).filter_map(|it| {
        let inner =
            it.inner.as_ref().filter(|it| it.path.is_empty() && matches!(it.test, Operator::OneOf | Operator::Like))?;
        Some((it.column.clone(), Operand::bind_all(&inner.operands, &observed.arguments)))
    });
    filter_on(observed, table).into_iter().chain(loose).collect()
}

impl Column {
    /// One spelling for equal values. `None` if the value is not known, or its type has no such spelling.
    pub fn spelling(&self, value: &Datum) -> Option<String> {
        let text = value.plain()?;
        match self.kind {
            Kind::Number => {
                text.parse::<i64>().map(|it| it.to_string()).ok().or(value.number().map(|it| it.to_string()))
            }
            Kind::Flag => Some(text.to_lowercase().starts_with(['t', 'y', '1']).to_string()),
            Kind::Uuid => Some(text.to_lowercase().replace('-', ""))
                .filter(|digits| digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())),
            Kind::Text | Kind::Label => match value {
                Datum::Binary { bytes, .. } => str::from_utf8(bytes).ok().map(String::from),
                _ => Some(text.into()),
            },
            _ => None,
        }
    }

    pub fn spelling_in(&self, row: &Row) -> Option<String> {
        self.spelling(&Datum::Text(match row.get(&self.name)? {
            Value::Null => return None,
            Value::String(text) => text.clone(),
            other => other.to_string(),
        }))
    }

    /// SQL that no spelling can make fail, since an error would abort the test's transaction.
    fn is_one_of(&self, spellings: &[String]) -> String {
        let (name, values) = (quote(&self.name), spellings.iter().map(|spelling| literal(spelling)));
        match self.kind {
            Kind::Number => format!("{name} IN ({})", spellings.join(", ")),
            Kind::Uuid => format!("{name} IN ({})", Vec::from_iter(values).join(", ")),
            _ => format!("{name}::text IN ({})", Vec::from_iter(values).join(", ")),
        }
    }
}

impl Table {
    pub async fn describe(side_channel: &SideChannel, oid: u32) -> Option<Self> {
        serde_json::from_str(side_channel.ask(include_str!("table.sql"), vec![oid.to_string()]).await?.first()?).ok()
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Whether the column is part of a key, or refers to one.
    pub fn identifies(&self, column: &Column) -> bool {
        column.parent.is_some() || self.uniques.iter().any(|unique| unique.columns.contains(&column.name))
    }

    /// The part of a filter that is on this table's columns, and whose values can be spelt.
    pub fn spelt(&self, filter: &Filter) -> Vec<(&Column, Vec<String>)> {
        let spelt = |(name, values): &(String, Vec<Datum>)| {
            let column = self.column(name).filter(|_| !values.is_empty())?;
            Some((column, values.iter().map(|value| column.spelling(value)).collect::<Option<_>>()?))
        };
        filter.iter().filter_map(spelt).collect()
    }

    pub fn matches(&self, filter: &Filter, row: &Row) -> bool {
        self.spelt(filter).iter().all(|(column, values)| column.spelling_in(row).is_some_and(|it| values.contains(&it)))
    }

    pub fn condition(&self, filter: &Filter) -> String {
        let parts = self.spelt(filter).into_iter().map(|(column, values)| column.is_one_of(&values));
        Vec::from_iter(parts.chain(["true".into()])).join(" AND ")
    }

    /// The filter that finds `row` again by these columns.
    pub fn filter_for(&self, key: &[String], row: &Row) -> Option<Filter> {
        key.iter().map(|name| Some((name.clone(), vec![Datum::Text(self.column(name)?.spelling_in(row)?)]))).collect()
    }

    /// The most recently written first.
    pub async fn rows(&self, side_channel: &SideChannel, filter: &Filter, limit: usize) -> Option<Vec<Row>> {
        let (name, condition) = (&self.name, self.condition(filter));
        let sql = format!(
            "SELECT to_jsonb(it.*) FROM {name} it WHERE {condition} ORDER BY xmin::text::int8 DESC LIMIT {limit}"
        );
        side_channel.ask_made(sql).await?.iter().map(|row| serde_json::from_str(row).ok()).collect()
    }
}
