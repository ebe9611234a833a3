//! Whose a value is: one test's own, which the neighbour never uses, or shared, which it does.

use std::borrow::Cow;

use super::constants::{ANY_VALUE, Constants, Uses, position_name};
use super::filter::{BoundPredicate, ReadFilter};
use super::roles::Roles;
use crate::heuristics::names;
use crate::postgres::client::table::{Column, Kind, normal};
use crate::postgres::sql::{Datum, Operator};
use crate::run::{ColumnRule, SharedValue};

const USED_BY_TWO: &str = "two tests use it";

/// One value that a read asks of a column.
#[derive(Clone, Copy)]
struct Sought<'a> {
    column: &'a Column,
    path: &'a [String],
    test: Operator,
    value: &'a str,
}

impl Sought<'_> {
    fn is_whole(&self) -> bool {
        self.path.is_empty() && self.test == Operator::OneOf
    }

    fn name(&self) -> &str {
        self.path.last().unwrap_or(&self.column.name)
    }
}

impl Roles<'_> {
    /// Whether the read picks out rows by something that no foreign row will have.
    pub fn is_keyed(&self, filter: &ReadFilter) -> bool {
        let required = || filter.predicates.iter().filter(|predicate| predicate.required);
        let is_fixed =
            |name: &String| required().any(|it| it.column == *name && it.test == Operator::OneOf && !it.is_inner());
        let is_by_unique_key = self.table.uniques.iter().any(|unique| {
            let is_category = |name: &String| self.table.column(name).is_some_and(|column| self.is_category(column));
            unique.predicate.is_none() && unique.columns.iter().all(is_fixed) && !unique.columns.iter().all(is_category)
        });
        is_by_unique_key
            || required().any(|it| self.table.column(&it.column).is_some() && self.shared_part(it).is_none())
    }

    /// The predicate without the values that are a test's own. `None` if no foreign row may meet it.
    pub fn shared_part(&self, predicate: &BoundPredicate) -> Option<BoundPredicate> {
        let BoundPredicate { path, test, .. } = predicate;
        let column = self.table.column(&predicate.column)?;
        let is_category = || self.is_category(column) || self.is_lookup(&column.name);
        let shares = |value: &str| self.shares(Sought { column, path, test: *test, value });
        let can_be_met = match test {
            _ if !path.is_empty() => column.kind() == Kind::Json,
            Operator::Like => column.kind() == Kind::Text,
            Operator::HasOneOf => matches!(column.kind(), Kind::Array | Kind::Json),
            _ => true,
        };
        let mut values = predicate.values.clone();
        let is_shared = match test {
            _ if !can_be_met => false,
            Operator::Other => is_category(),
            // The value is a routine's argument, or is computed.
            Operator::OneOf if values.iter().all(|value| *value == Datum::Unknown) => path.is_empty() && is_category(),
            Operator::OneOf | Operator::Like | Operator::HasOneOf => {
                values.retain(|value| value.plain().is_some_and(|value| shares(&value)));
                !values.is_empty()
            }
            Operator::IsNull | Operator::NoneOf => true,
            _ => path.is_empty() || shares(ANY_VALUE),
        };
        is_shared.then(|| BoundPredicate { values, ..predicate.clone() })
    }

    /// Whether a test selects on this value of the column, and has it to itself.
    pub fn is_own(&self, column: &Column, value: &str) -> bool {
        let sought = Sought { column, path: &[], test: Operator::OneOf, value };
        self.uses(sought).is_some_and(|uses| uses.is_sought) && !self.shares(sought)
    }

    /// The value by which a foreign row meets the predicate, if it needs one. `given` is what it has in that column.
    pub fn shared_value(&self, predicate: &BoundPredicate, given: Option<&str>) -> Option<SharedValue> {
        let BoundPredicate { column, path, test, values, .. } = &self.shared_part(predicate)?;
        let column = self
            .table
            .column(column)
            .filter(|_| matches!(test, Operator::OneOf | Operator::Like | Operator::HasOneOf))?;
        let values = Vec::from_iter(values.iter().filter_map(Datum::plain));
        // Of several conditions on one column, the row may meet only one.
        let given = given.filter(|_| path.is_empty() && *test == Operator::OneOf);
        let value = values.iter().find(|it| given.is_none_or(|given| normal(column, given) == normal(column, it)))?;
        let sought = Sought { column, path, test: *test, value };
        let is_state = path.last().map_or_else(|| self.is_category(column), |key| names::is_named_like_a_category(key));
        Some(SharedValue {
            column: column.name.clone(),
            path: path.clone(),
            value: value.to_string(),
            is_constant: self.decide_sharing(sought).1 == USED_BY_TWO && !is_state && value.parse::<bool>().is_err(),
            users: self.uses(sought).unwrap_or_default().users,
        })
    }

    /// Whether a foreign row may ever have a value there that a read selects on.
    pub fn may_be_shared(&self, column: &Column) -> bool {
        let is_matched = self.usage_of(column).is_some_and(|usage| usage.matched);
        let constants = self.constants(column).filter(|_| self.shares_constants);
        let is_shared = |constants: &Constants| {
            constants.may_be_shared(is_matched) || constants.sought_values().any(|it| self.is_in_schema(column, it))
        };
        self.is_category(column)
            || self.is_lookup(&column.name)
            || ((is_matched || !self.is_never_shared(column)) && constants.is_some_and(|it| is_shared(&it)))
    }

    fn shares(&self, sought: Sought<'_>) -> bool {
        let (is_shared, rule) = self.decide_sharing(sought);
        tracing::debug!(table = self.table.name, column = sought.column.name, is_shared, rule, "whose a value is");
        is_shared
    }

    /// Also names the rule that decided.
    fn decide_sharing(&self, sought: Sought<'_>) -> (bool, &'static str) {
        let Sought { column, value, .. } = sought;
        let uses = self.uses(sought).unwrap_or_default();
        let rule = self.rules.column(&self.table.name, &column.name);
        let is_category = match sought.path.last() {
            Some(key) => names::is_named_like_a_category(key) && !names::is_tests_own_value(value),
            None => self.is_category(column),
        };
        let is_moved = sought.is_whole() && self.usage_of(column).is_some_and(|usage| usage.moves > 0);
        if rule.is_some_and(|rule| *rule != ColumnRule::Category) || self.is_tenant(column) {
            (false, "cotenant.toml or row security makes it an identity")
        } else if self.is_lookup(&column.name) {
            (true, "is_lookup")
        } else if sought.test != Operator::Like && self.is_never_shared(column) {
            (false, "it is unique, or refers to rows that the suite makes")
        } else if sought.is_whole() && !column.choices().is_empty() {
            (column.choices().contains(&normal(column, value)), "the schema lists the column's values")
        } else if !(self.shares_constants || (is_category && sought.is_whole())) {
            (false, "older rows are at stake")
        } else if self.may_be_drawn(sought) && rule.is_none() {
            (false, "may_be_drawn")
        } else if sought.is_whole() && self.is_in_schema(column, value) {
            (true, "the schema has it as a default, or in an index")
        } else if (uses.is_written || self.table.is_foreign_key(&column.name)) && uses.users.are_several() {
            (true, USED_BY_TWO)
        } else if !is_category {
            (false, "it is new in each run, or one test's alone, or nobody writes it")
        } else if uses.is_written && (is_moved || rule.is_some() || !self.model.knows_tests()) {
            (true, "the suite writes it in a category")
        } else {
            (names::is_common_status(value), "is_common_status")
        }
    }

    fn constants(&self, column: &Column) -> Option<Cow<'_, Constants>> {
        let position = self.table.columns.iter().position(|other| other.name == column.name)?;
        let mut constants = Cow::Borrowed(&self.usage_of(column)?.constants);
        if let Some(unnamed) = self.usage.columns.get(&position_name(position)) {
            constants.to_mut().merge(&unnamed.constants);
        }
        Some(constants)
    }

    fn uses(&self, Sought { column, path, test, value }: Sought<'_>) -> Option<Uses> {
        let constants = self.constants(column)?;
        if test == Operator::Like {
            constants.uses_of_pattern(path, value)
        } else {
            constants.uses(path, value).cloned()
        }
    }

    /// A foreign key can be shared only if it points at reference data, since a foreign child of a test's own row would
    /// break its teardown.
    fn is_never_shared(&self, column: &Column) -> bool {
        let keys = self.table.parents.iter().filter(|key| key.columns.iter().any(|(name, _)| *name == column.name));
        let mut parents = keys.map(|key| self.model.standing.get_key_value(&key.parent_name));
        self.table.is_unique(&column.name)
            || parents.any(|parent| parent.is_none_or(|(name, table)| self.model.is_written(name, &table.bare_name)))
    }

    /// A sequence that is reset gives the same numbers to each test and in each run, but never to two at once. The wire
    /// does not show where a number came from, so the test has the benefit of any doubt.
    fn may_be_drawn(&self, sought: Sought<'_>) -> bool {
        let name = &sought.column.name;
        let is_joined = self.usage.joins.values().flatten().any(|(own, _)| own == name);
        sought.value.parse::<i64>().is_ok()
            && !self.table.is_foreign_key(name)
            && (sought.column.serial || is_joined || names::names_an_identity(sought.name()))
    }

    fn is_in_schema(&self, column: &Column, value: &str) -> bool {
        let literal = format!("'{}'", value.replace('\'', "''"));
        column.default_sql.as_ref().is_some_and(|default| default.starts_with(&literal) || default == value)
            || self.partial_indexes().any(|predicate| predicate.contains(&column.name) && predicate.contains(&literal))
    }

    fn partial_indexes(&self) -> impl Iterator<Item = &String> {
        self.table.uniques.iter().filter_map(|unique| unique.predicate.as_ref())
    }
}
