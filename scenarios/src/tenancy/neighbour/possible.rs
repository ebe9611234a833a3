//! Keeps the neighbour from writing what no run of the suite could.

use super::planner::Planner;
use crate::postgres::client::server::DbError;
use crate::postgres::client::table::{Column, Kind, Table};
use crate::postgres::model::filter::{BoundPredicate, ReadFilter};
use crate::postgres::model::recording::VALUES_PER_COLUMN;
use crate::postgres::rows::plan::RowPlan;
use crate::postgres::sql::{Datum, Operator};

/// Time passes, so a time counts as reached if the suite writes one at most a day short of it.
const REACHES_TIME: &str = "SELECT (greatest($1::timestamptz, now()) + interval '1 day' > $2::timestamptz)::text";

impl Planner<'_> {
    /// The filter without the constant ranges that lie beyond all that the suite writes, such as `price >= 999999`.
    pub async fn without_unreached_ranges(&mut self, table: &Table, filter: &ReadFilter) -> ReadFilter {
        let mut predicates = vec![];
        for predicate in &filter.predicates {
            if self.is_reached(table, predicate).await != Some(false) {
                predicates.push(predicate.clone());
            }
        }
        ReadFilter { predicates, ..filter.clone() }
    }

    /// `None` if it is no range, or if it is not known what the suite writes there.
    async fn is_reached(&mut self, table: &Table, predicate: &BoundPredicate) -> Option<bool> {
        let (is_above, strictly) = match predicate.test {
            Operator::Above { strictly } => (true, strictly),
            Operator::Below { strictly } => (false, strictly),
            _ => return None,
        };
        let column = table.column(&predicate.column).filter(|it| !it.serial && !table.reacts)?;
        let bound = predicate.values.first().filter(|_| predicate.path.is_empty())?;
        let written = self.written_in(table, column, bound).await?;
        let bound = self.database.text_of(bound, column).await?;
        match column.kind() {
            Kind::SmallInteger | Kind::Integer | Kind::Decimal => {
                let bound: f64 = bound.parse().ok()?;
                let numbers: Vec<f64> = written.iter().map(|it| it.parse().ok()).collect::<Option<_>>()?;
                Some(numbers.into_iter().any(|it| if it == bound { !strictly } else { (it > bound) == is_above }))
            }
            // Any row grows old.
            Kind::Date | Kind::Timestamp if is_above => {
                for time in written {
                    if self.database.connection.value(REACHES_TIME, &[time, bound.clone()]).await.ok()?? == "true" {
                        return Some(true);
                    }
                }
                Some(false)
            }
            _ => None,
        }
    }

    /// All the values that the suite's rows have in the column, if they are known and `bound` is the same in each run.
    async fn written_in(&mut self, table: &Table, column: &Column, bound: &Datum) -> Option<Vec<String>> {
        let roles = self.knowledge.roles(table);
        let usage = roles.usage_of(column).filter(|it| !it.is_computed && it.written.len() < VALUES_PER_COLUMN)?;
        let templates = &roles.usage.templates;
        if !usage.bounds.contains(bound) || templates.is_empty() || templates.iter().any(|it| it.columns.is_empty()) {
            return None;
        }
        let mut values = vec![];
        for template in templates {
            let at = template.columns.iter().position(|name| *name == column.name);
            match (at.and_then(|at| template.values.get(at)), &column.default_sql) {
                (None | Some(Datum::Default), Some(default))
                    if matches!(column.kind(), Kind::Date | Kind::Timestamp) =>
                {
                    values.push(self.database.connection.value(&format!("SELECT ({default})::text"), &[]).await.ok()??);
                }
                (None | Some(Datum::Default), default) => values.extend(default.clone()),
                (Some(value), _) => values.extend(self.database.text_of(value, column).await),
            }
        }
        for value in &usage.written {
            values.extend(self.database.text_of(value, column).await);
        }
        Some(values).filter(|values| !values.is_empty())
    }

    /// Whether the rows would be half of a transaction, whose other half is an update, and the test reads both tables, the
    /// updated one beyond its own rows. The neighbour only inserts, so it would break what every real writer keeps, such as
    /// a count.
    pub async fn is_half_a_transaction(&mut self, plan: &RowPlan) -> Result<bool, DbError> {
        let model = self.knowledge.model;
        let tests = self.request.tests.clone();
        let is_read =
            |table: &Table| model.filters_of(&tests).any(|(name, reads)| *name == table.bare_name && !reads.is_empty());
        for table in plan.tables().into_iter().filter(|table| is_read(table)) {
            for name in self.knowledge.roles(table).usage.updated_with.iter().flatten() {
                let Some(updated) = self.database.table_named(name, table).await? else { continue };
                let roles = self.knowledge.roles(&updated);
                let reads = model.filters_of(&self.request.tests).filter(|(read, _)| *read == name);
                let is_everyones = |filter| roles.usage.templates.is_empty() || !roles.is_keyed(filter);
                if reads.flat_map(|(_, filters)| filters).any(is_everyones) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
