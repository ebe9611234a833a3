//! What each column is to the suite: an identity, which is minted, or a category, which takes only known values.

use super::{ColumnUsage, DatabaseModel, Usage};
use crate::heuristics::names;
use crate::heuristics::names::is_named_like_a_category;
use crate::mint;
use crate::postgres::client::table::{Column, Kind, Table};
use crate::postgres::sql::Datum;
use crate::run::{ColumnRule, Rules};

#[derive(Clone, Copy)]
pub struct Roles<'a> {
    pub table: &'a Table,
    pub model: &'a DatabaseModel,
    pub usage: &'a Usage,
    pub rules: &'a Rules,
    /// The suite adds rows, and may need any value of a unique key.
    pub is_written: bool,
    /// If not, only the values of categories are shared. The application may read rows by a constant and then change
    /// older ones by their keys, which no statement shows.
    pub shares_constants: bool,
}

impl<'a> Roles<'a> {
    pub fn usage_of(&self, column: &Column) -> Option<&'a ColumnUsage> {
        self.usage.columns.get(&column.name)
    }

    pub fn is_tested(&self, column: &Column) -> bool {
        self.usage_of(column).is_some_and(|usage| usage.tested)
    }

    /// Whether it seems to sort rows into kinds, so that the application may reject a made-up value. Whose each value
    /// is, [`Self::shares`] decides.
    pub fn is_category(&self, column: &Column) -> bool {
        let (is_category, rule) = self.decide_category(column);
        tracing::debug!(table = self.table.name, column = column.name, is_category, rule, "the role of a column");
        is_category
    }

    /// Also names the rule that decided.
    fn decide_category(&self, column: &Column) -> (bool, &'static str) {
        let usage = self.usage_of(column);
        let is_made_up = |value: &Datum| value.as_text().is_some_and(names::is_tests_own_value);
        if let Some(rule) = self.rules.column(&self.table.name, &column.name) {
            (*rule == ColumnRule::Category, "cotenant.toml")
        } else if self.table.is_unique(&column.name) || column.kind() == Kind::Uuid {
            (false, "it is unique, or a UUID")
        } else if self.table.is_foreign_key(&column.name) {
            (false, "it is a foreign key")
        } else if !column.choices().is_empty() {
            (true, "the schema lists its values")
        } else if !matches!(column.kind(), Kind::Text | Kind::SmallInteger | Kind::Integer) {
            (false, "it is neither text nor an integer")
        } else if !self.model.knows_tests() && usage.is_some_and(|usage| usage.sought.iter().any(is_made_up)) {
            (false, "is_tests_own_value")
        } else if is_named_like_a_category(&column.name) {
            (true, "is_named_like_a_category")
        } else if names::names_an_identity(&column.name) {
            (false, "names_an_identity")
        } else {
            (usage.is_some_and(ColumnUsage::moves_among_few_values), "moves_among_few_values")
        }
    }

    pub fn is_identity(&self, column: &Column, template: Option<&str>) -> bool {
        self.is_surely_identity(column, template) || self.is_tested(column)
    }

    /// Whether the column is an identity by its type, name or value, by row security or by a rule. Appearing in a WHERE
    /// clause is not enough.
    pub fn is_surely_identity(&self, column: &Column, template: Option<&str>) -> bool {
        let by_nature = match column.kind() {
            Kind::Uuid | Kind::Json => true,
            Kind::Text => names::names_an_identity(&column.name) || template.is_some_and(mint::has_generated_word),
            Kind::Integer | Kind::SmallInteger => names::names_an_id(&column.name),
            _ => false,
        };
        by_nature
            || self.is_tenant(column)
            || self.rules.column(&self.table.name, &column.name) == Some(&ColumnRule::Identity)
    }

    /// Whether a row security policy compares the column with a setting.
    pub fn is_tenant(&self, column: &Column) -> bool {
        self.table.settings().any(|(_, tenant)| tenant.name == column.name)
    }

    /// A foreign key that stands for a status, as `status_id` does.
    pub fn is_lookup(&self, column: &str) -> bool {
        self.table.is_foreign_key(column) && names::names_a_status(column.trim_end_matches("_id"))
    }

    /// The column by which a test would best pick out its own rows.
    pub fn scoping_column(&self) -> Option<&'a str> {
        let is_own_id =
            |column: &&Column| names::names_an_id(&column.name) && !column.serial && self.is_set_by_hand(column);
        self.table
            .columns
            .iter()
            .find(is_own_id)
            .map(|column| &column.name)
            .or(self.table.key.first())
            .map(String::as_str)
    }

    /// Whether the suite's INSERTs give the column a value. A suite that picks its own ids could later pick one that
    /// the sequence gave to a foreign row.
    pub fn is_set_by_hand(&self, column: &Column) -> bool {
        let position = self.table.columns.iter().position(|other| other.name == column.name);
        self.usage.templates.iter().any(|template| {
            let at = if template.columns.is_empty() {
                position
            } else {
                template.columns.iter().position(|name| *name == column.name)
            };
            at.and_then(|at| template.values.get(at)).is_some_and(|value| *value != Datum::Default)
        })
    }
}
