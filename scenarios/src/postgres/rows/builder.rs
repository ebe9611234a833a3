//! Decides each value of a foreign row: which are copied from the template, which are minted, and which are adjusted to
//! satisfy the read that the row is meant for.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;

use super::cell::Cell;
use super::values::Deviation;
use super::values::{Minted, Strength};
use super::{inside, values};
use crate::mint::contacts;
use crate::postgres::client::table::{Column, Kind, TextPredicate, Unique, normal};
use crate::postgres::model::filter::BoundPredicate;
use crate::postgres::model::roles::Roles;
use crate::postgres::sql::{Operator, Sort};
use crate::run::ColumnRule;

#[derive(Debug, Default)]
pub struct Row {
    pub cells: BTreeMap<String, Cell>,
    /// The columns by which the row can be told from any of the user's, even after an update.
    pub marks: BTreeSet<String>,
    /// The columns whose value the suite will never write.
    pub fresh: BTreeSet<String>,
    /// The columns with made-up text, where the application may know only a few values.
    pub guesses: BTreeSet<String>,
    /// The columns with a value that a real run wrote, which an older row may have too.
    pub real: BTreeSet<String>,
    /// The predicates of the partial indexes that it has to stay out of.
    pub avoids: Vec<String>,
}

pub struct RowBuilder<'a> {
    pub roles: Roles<'a>,
    /// `None` is NULL. A column that is missing was left to its default.
    pub template: &'a BTreeMap<String, Option<String>>,
    /// See [`RowPlan::real`](super::plan::RowPlan::real).
    pub real: &'a BTreeMap<String, String>,
    /// What the read asks of each column.
    pub predicates: &'a BTreeMap<String, Vec<TextPredicate>>,
    /// What it asks of the insides of columns.
    pub inner: &'a [BoundPredicate],
    pub sort: &'a [Sort],
    /// For each category, the values that the suite wrote.
    pub written: &'a BTreeMap<String, Vec<String>>,
    /// The values of foreign keys, and whether each points at a foreign row.
    pub links: &'a BTreeMap<String, (Option<String>, bool)>,
    pub deviation: Deviation,
    /// The values that CHECK constraints reject are going to be replaced.
    pub is_repaired: bool,
    /// The row has to be found again after the suite's updates, to be removed.
    pub needs_lasting_mark: bool,
}

impl RowBuilder<'_> {
    /// Fails, with the reason, if the row could take a unique value that the suite needs.
    pub fn build(&self, rng: &mut impl Rng) -> Result<Row, String> {
        let table = self.roles.table;
        let mut row = Row::default();
        for column in table.columns.iter().filter(|column| !column.generated) {
            self.fill(&mut row, column, rng);
            self.fill_inside(&mut row, column, rng);
        }
        for unique in &table.uniques {
            if self.avoid_conflict(&mut row, unique, rng) || !self.roles.is_written {
                continue;
            }
            let refusal = || format!("no value of its unique key ({}) is safely foreign", unique.columns.join(", "));
            row.avoids.push(unique.predicate.clone().ok_or_else(refusal)?);
        }
        if self.roles.usage.updated {
            let lasts = |column: &&Column| {
                column.kind() != Kind::Timestamp
                    && self.roles.usage_of(column).is_none_or(|usage| usage.moves == 0)
                    && (!self.is_repaired || column.checks.is_empty() || column.serial)
            };
            let is_marked =
                |row: &Row| table.columns.iter().filter(lasts).any(|column| row.marks.contains(&column.name));
            let is_text = |column: &&Column| column.kind() == Kind::Text && self.is_free(column);
            let mut candidates = table
                .columns
                .iter()
                .filter(is_text)
                .chain(table.columns.iter().filter(|column| column.serial))
                .filter(lasts);
            let is_marked =
                is_marked(&row) || candidates.any(|column| self.mint(&mut row, column, rng) && is_marked(&row));
            if !is_marked && self.needs_lasting_mark {
                return Err("the suite updates it, and no column would still identify a foreign row afterwards".into());
            }
        }
        Ok(row)
    }

    /// Changes the row, if need be, so that it cannot conflict on `unique` with any row of the suite's. Returns whether
    /// that worked.
    fn avoid_conflict(&self, row: &mut Row, unique: &Unique, rng: &mut impl Rng) -> bool {
        let is_null = |name: &String| row.cells.get(name) == Some(&Cell::Null);
        let is_time = |column: &Column| unique.is_coarse && matches!(column.kind(), Kind::Timestamp | Kind::Date);
        let is_fresh = |name: &String| row.fresh.contains(name) && !self.roles.table.column(name).is_some_and(is_time);
        if unique.columns.iter().any(|name| if is_null(name) { !unique.nulls_collide } else { is_fresh(name) }) {
            return true;
        }
        let free = unique
            .columns
            .iter()
            .filter_map(|name| self.roles.table.column(name))
            .filter(|column| self.is_free(column));
        // A time near the present could conflict with the suite's under a coarse index, so times are set far in the
        // past.
        let (times, others): (Vec<_>, Vec<_>) = free.partition(|column| is_time(column));
        if others.into_iter().any(|column| self.mint(row, column, rng) && row.fresh.contains(&column.name)) {
            return true;
        }
        for (column, day) in times.iter().zip(values::remote_days(rng)) {
            row.marks.remove(&column.name);
            row.fresh.insert(column.name.clone());
            row.cells.insert(column.name.clone(), Cell::Text(day));
        }
        !times.is_empty()
    }

    fn sorts_descending(&self, column: &Column) -> Option<bool> {
        self.sort
            .iter()
            .find(|key| key.column == column.name && self.deviation == Deviation::Full)
            .map(|key| key.descending)
    }

    fn is_free(&self, column: &Column) -> bool {
        let fixed = matches!(self.roles.rules.column(&self.roles.table.name, &column.name), Some(ColumnRule::Value(_)));
        let is_asked = self.asked(column).is_some() || self.asked_inside(column).next().is_some();
        !column.generated
            && !fixed
            && !is_asked
            && !self.links.contains_key(&column.name)
            && !self.roles.is_category(column)
    }

    fn predicates_of(&self, column: &Column) -> &[TextPredicate] {
        self.predicates.get(&column.name).filter(|_| self.deviation < Deviation::Plain).map_or(&[], Vec::as_slice)
    }

    fn values_of(&self, column: &Column, test: Operator) -> Vec<String> {
        let predicates = self.predicates_of(column).iter().filter(|predicate| predicate.test == test);
        predicates.flat_map(|predicate| &predicate.values).map(|value| normal(column, value)).collect()
    }

    /// A shared value that the read selects on. The plan has left out those that are a test's own.
    fn asked(&self, column: &Column) -> Option<String> {
        let refused = self.values_of(column, Operator::NoneOf);
        self.values_of(column, Operator::OneOf).into_iter().find(|value| !refused.contains(value))
    }

    fn asked_inside(&self, column: &Column) -> impl Iterator<Item = &BoundPredicate> {
        self.inner.iter().filter(|predicate| predicate.column == column.name && self.deviation < Deviation::Plain)
    }

    /// Changes a document, an array or a text so that it meets what the read asks of its inside.
    fn fill_inside(&self, row: &mut Row, column: &Column, rng: &mut impl Rng) {
        let name = &column.name;
        let predicates: Vec<_> = self.asked_inside(column).collect();
        if predicates.is_empty() || self.links.contains_key(name) {
            return;
        }
        // What else is in there may be a test's own.
        let is_minted = self.mint(row, column, rng);
        let start = match row.cells.get(name) {
            Some(Cell::Text(text)) if is_minted => Some(text.as_str()),
            _ => None,
        };
        let Some(text) = inside::meeting(column, start, &predicates, rng) else { return };
        row.marks.remove(name);
        row.real.remove(name);
        row.guesses.remove(name);
        if !predicates.iter().all(|predicate| inside::leaves_room(predicate)) {
            row.fresh.remove(name);
        }
        row.cells.insert(name.clone(), Cell::Text(text));
    }

    fn fill(&self, row: &mut Row, column: &Column, rng: &mut impl Rng) {
        let name = &column.name;
        let predicates = self.predicates_of(column);
        let is_asked = |test| predicates.iter().any(|predicate| predicate.test == test);
        let ranges: Vec<_> = predicates.iter().filter(|predicate| predicate.is_range()).cloned().collect();
        let template = self.template.get(name);
        let stays_null = template.map_or(!column.has_default, Option::is_none)
            && column.nullable
            && ranges.is_empty()
            && !is_asked(Operator::NotNull)
            && !self.roles.is_tenant(column);
        let template = template.and_then(Option::as_deref);
        let is_sorted_text = column.kind() == Kind::Text && self.sorts_descending(column).is_some();

        let cell = if let Some(ColumnRule::Value(value)) = self.roles.rules.column(&self.roles.table.name, name) {
            row.fresh.insert(name.clone());
            Cell::Text(value.clone())
        } else if let Some((value, is_foreign)) = self.links.get(name) {
            if *is_foreign {
                row.fresh.insert(name.clone());
            }
            value.clone().map_or(Cell::Null, Cell::Text)
        } else if column.nullable && is_asked(Operator::IsNull) {
            Cell::Null
        } else if let Some(value) = self.asked(column) {
            Cell::Text(value)
        } else if self.roles.is_category(column)
            && (ranges.is_empty() || !column.choices().is_empty())
            && let Some(value) = self.category(column, template)
        {
            Cell::Text(value)
        } else if column.serial && !self.roles.is_set_by_hand(column) {
            row.fresh.insert(name.clone());
            Cell::Default
        } else if stays_null {
            Cell::Null
        } else if (template.is_some_and(|value| self.roles.is_own(column, value))
            || (self.is_free(column) && (column.serial || is_sorted_text || self.roles.is_identity(column, template))))
            && self.mint(row, column, rng)
        {
            return;
        } else {
            self.replay(row, column, template, ranges, rng)
        };
        row.cells.insert(name.clone(), cell);
    }

    fn replay(
        &self,
        row: &mut Row,
        column: &Column,
        template: Option<&str>,
        mut ranges: Vec<TextPredicate>,
        rng: &mut impl Rng,
    ) -> Cell {
        // The server's clock, to the microsecond, is as good as a minted value.
        if column.kind() == Kind::Timestamp && ranges.is_empty() && template.is_none_or(|value| value == values::NOW) {
            row.marks.insert(column.name.clone());
        }
        let value = match template {
            None if column.has_default && ranges.is_empty() => return Cell::Default,
            None if let Some(value) = self.real.get(&column.name) => {
                row.real.insert(column.name.clone());
                return Cell::Text(value.clone());
            }
            None => values::invent(column, rng),
            Some(value) => value.into(),
        };
        if template.is_none() && column.kind() == Kind::Text {
            row.guesses.insert(column.name.clone());
        }
        if template.is_none() || !ranges.is_empty() {
            ranges.extend(column.constraints().iter().filter(|predicate| predicate.is_range()).cloned());
        }
        if ranges.is_empty() { Cell::Text(value) } else { Cell::Within(value, ranges) }
    }

    /// A known value for a category column of which the read asks none.
    fn category(&self, column: &Column, template: Option<&str>) -> Option<String> {
        let choices = column.choices();
        let known =
            if choices.is_empty() { self.written.get(&column.name).cloned().unwrap_or_default() } else { choices };
        let refused = self.values_of(column, Operator::NoneOf);
        let is_usual = refused.is_empty() && (column.has_default || column.nullable);
        let fallbacks =
            template.map(|value| normal(column, value)).into_iter().chain(known.iter().filter(|_| !is_usual).cloned());
        let mut ahead = if self.sorts_descending(column).is_some() { known.clone() } else { vec![] };
        if column.labels.is_empty() {
            ahead.sort_by_key(|value| (value.parse::<i64>().ok(), value.clone()));
        }
        if self.sorts_descending(column) == Some(true) {
            ahead.reverse();
        }
        ahead.into_iter().chain(fallbacks).find(|value| !refused.contains(value) && !self.roles.is_own(column, value))
    }

    /// Mints a value for the column. Returns false if its type cannot take a value that no test would use.
    fn mint(&self, row: &mut Row, column: &Column, rng: &mut impl Rng) -> bool {
        // No real value is sure to sort ahead of the test's.
        if let Some(value) = self.real.get(&column.name).filter(|_| self.sorts_descending(column).is_none()) {
            row.real.insert(column.name.clone());
            row.fresh.insert(column.name.clone());
            row.cells.insert(column.name.clone(), Cell::Text(value.clone()));
            return true;
        }
        let template = self.template.get(&column.name).and_then(Option::as_deref);
        let usage = self.roles.usage_of(column);
        let is_taken = |minted: &Minted| {
            usage.is_some_and(|usage| {
                usage.sought.iter().chain(&usage.written).any(|value| value.as_text() == Some(&minted.text))
            })
        };
        let words = &self.roles.usage.filter_words;
        let is_sought = |key: &str| self.roles.is_tested(column) && (words.is_empty() || words.contains(key));
        // The prefix that gentle minting keeps may be just what a test matches its own rows by.
        let is_matched = column.kind() == Kind::Text && usage.is_some_and(|usage| usage.matched);
        let deviation = if is_matched { Deviation::Full } else { self.deviation };
        let attempts = std::iter::repeat_with(|| values::mint(column, template, deviation, &is_sought, rng));
        let Some(mut minted) =
            attempts.take(8).flatten().find(|minted| minted.strength == Strength::Partial || !is_taken(minted))
        else {
            return false;
        };
        // The same goes for a host, as in `LIKE '%@example.com'`.
        if is_matched {
            let apart = contacts::with_new_hosts(rng, &minted.text);
            if apart.chars().count() <= column.room() {
                minted.text = apart;
            }
        }
        if let Some(descending) = self.sorts_descending(column) {
            values::put_ahead(column, &mut minted.text, descending);
        }
        let name = &column.name;
        let is_guess = column.kind() == Kind::Text && !self.roles.is_surely_identity(column, template);
        if is_guess {
            row.guesses.insert(name.clone());
        }
        if minted.strength != Strength::Partial {
            row.fresh.insert(name.clone());
        }
        if minted.strength == Strength::Unmistakable {
            row.marks.insert(name.clone());
        } else {
            row.marks.remove(name);
        }
        row.cells.insert(name.clone(), Cell::Text(minted.text));
        true
    }
}

#[cfg(test)]
mod tests;
