//! Decides each value of a foreign row: what is replayed from the template, what is minted, and
//! what is bent to satisfy the read that it is meant for.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;

use super::model::{ColumnUsage, Usage};
use super::sql::{Datum, Test};
use super::table::{Column, Demand, Kind, Table};
use super::values::{self, Minted, Strength};
use crate::{ColumnRule, Rules, mint};

/// A neighbour could set any of these, even if this suite never does.
const COMMON_STATUSES: [&str; 20] = [
    "active",
    "cancelled",
    "completed",
    "dead",
    "discarded",
    "done",
    "error",
    "errored",
    "failed",
    "new",
    "open",
    "pending",
    "processed",
    "processing",
    "queued",
    "ready",
    "retrying",
    "running",
    "scheduled",
    "sent",
];

/// The application may well fail on a value of these that it does not know.
const CATEGORY_WORDS: [&str; 8] = ["kind", "level", "priority", "role", "severity", "tier", "type", "visibility"];

/// How far a row departs from its template. Each step is tried when the server rejects the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Boldness {
    Full,
    /// Minted text keeps its prefix and its length.
    Gentle,
    /// Also ignores what the read asks for.
    Plain,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Default,
    Null,
    Text(String),
    /// The nearest value to this one that meets the range demands. The server does the comparing.
    Within(String, Vec<Demand>),
}

#[derive(Debug, Default)]
pub struct Row {
    pub cells: BTreeMap<String, Cell>,
    /// The columns by which the row can be told from any of the user's, even after an update.
    pub marks: BTreeSet<String>,
}

/// What each column is to the suite.
#[derive(Clone, Copy)]
pub struct Roles<'a> {
    pub table: &'a Table,
    pub usage: &'a Usage,
    pub rules: &'a Rules,
}

pub struct Blueprint<'a> {
    pub roles: Roles<'a>,
    /// `None` is NULL. A column that is missing was left to its default.
    pub template: &'a BTreeMap<String, Option<String>>,
    /// What the read asks of each column.
    pub wishes: &'a BTreeMap<String, Vec<Demand>>,
    /// For each category, the values that the suite wrote.
    pub written: &'a BTreeMap<String, Vec<String>>,
    /// The values of foreign keys, and whether each points at a foreign row.
    pub links: &'a BTreeMap<String, (Option<String>, bool)>,
    pub boldness: Boldness,
}

impl<'a> Roles<'a> {
    fn usage_of(&self, column: &Column) -> Option<&'a ColumnUsage> {
        self.usage.columns.get(&column.name)
    }

    fn is_tested(&self, column: &Column) -> bool {
        self.usage_of(column).is_some_and(|usage| usage.tested)
    }

    /// Whether it sorts rows into kinds that every run shares, rather than telling runs apart.
    pub fn is_category(&self, column: &Column) -> bool {
        if let Some(rule) = self.rules.column(&self.table.name, &column.name) {
            return *rule == ColumnRule::Category;
        }
        let is_unique = self.table.uniques.iter().any(|unique| *unique == [&*column.name]);
        if is_unique || column.kind() == Kind::Uuid || self.table.is_foreign_key(&column.name) {
            return false;
        }
        if !column.choices().is_empty() {
            return true;
        }
        let usage = self.usage_of(column);
        let is_made_up = |value: &Datum| {
            value.as_text().is_some_and(|text| mint::looks_generated(text) || text.to_lowercase().contains("test"))
        };
        let named = mint::names_a_status(&column.name) || CATEGORY_WORDS.contains(&&*mint::last_word(&column.name));
        let moved = usage.is_some_and(ColumnUsage::moves_among_few_values) && !mint::names_an_identity(&column.name);
        matches!(column.kind(), Kind::Text | Kind::SmallInteger | Kind::Integer)
            && (named || moved)
            && !usage.is_some_and(|usage| usage.sought.iter().any(is_made_up))
    }

    fn is_identity(&self, column: &Column, template: Option<&str>) -> bool {
        let is_number = matches!(column.kind(), Kind::Integer | Kind::SmallInteger);
        let by_nature = match column.kind() {
            Kind::Uuid | Kind::Json => true,
            Kind::Text => mint::names_an_identity(&column.name) || template.is_some_and(mint::looks_generated),
            _ => is_number && mint::names_an_id(&column.name),
        };
        by_nature
            || self.is_tested(column)
            || self.rules.column(&self.table.name, &column.name) == Some(&ColumnRule::Identity)
    }

    /// The column by which a test would best pick out its own rows.
    pub fn scoping_column(&self) -> Option<&'a str> {
        let is_own_id =
            |column: &&Column| mint::names_an_id(&column.name) && !column.serial && self.is_set_by_hand(column);
        self.table
            .columns
            .iter()
            .find(is_own_id)
            .map(|column| &column.name)
            .or(self.table.key.first())
            .map(String::as_str)
    }

    /// A suite that picks its own ids could later pick one that the sequence gave to a foreign row.
    fn is_set_by_hand(&self, column: &Column) -> bool {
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

impl Blueprint<'_> {
    /// Fails, with the reason, if the row could take a unique value that the suite needs.
    pub fn build(&self, rng: &mut impl Rng) -> Result<Row, String> {
        let table = self.roles.table;
        let mut draft = Draft::default();
        for column in table.columns.iter().filter(|column| !column.generated) {
            self.fill(&mut draft, column, rng);
        }
        for unique in &table.uniques {
            if unique.iter().any(|name| draft.fresh.contains(name)) {
                continue;
            }
            let mut candidates =
                unique.iter().filter_map(|name| table.column(name)).filter(|column| self.is_free(column));
            if !candidates.any(|column| self.mint(&mut draft, column, rng)) {
                return Err(format!("no value of its unique key ({}) is safely foreign", unique.join(", ")));
            }
        }
        if self.roles.usage.updated {
            let lasts = |column: &&Column| {
                column.kind() != Kind::Timestamp && self.roles.usage_of(column).is_none_or(|usage| usage.moves == 0)
            };
            let is_marked =
                |draft: &Draft| table.columns.iter().filter(lasts).any(|column| draft.row.marks.contains(&column.name));
            let is_text = |column: &&Column| column.kind() == Kind::Text && self.is_free(column);
            let mut candidates = table
                .columns
                .iter()
                .filter(is_text)
                .chain(table.columns.iter().filter(|column| column.serial))
                .filter(lasts);
            if !is_marked(&draft) && !candidates.any(|column| self.mint(&mut draft, column, rng) && is_marked(&draft)) {
                return Err("the suite updates it, and no column would still identify a foreign row afterwards".into());
            }
        }
        Ok(draft.row)
    }

    fn is_free(&self, column: &Column) -> bool {
        let fixed = matches!(self.roles.rules.column(&self.roles.table.name, &column.name), Some(ColumnRule::Value(_)));
        !column.generated && !fixed && !self.links.contains_key(&column.name) && !self.roles.is_category(column)
    }

    fn fill(&self, draft: &mut Draft, column: &Column, rng: &mut impl Rng) {
        let name = &column.name;
        let wishes = self.wishes.get(name).filter(|_| self.boldness < Boldness::Plain).map_or(&[][..], Vec::as_slice);
        let wished = |test| wishes.iter().any(|wish| wish.test == test);
        let ranges: Vec<_> = wishes.iter().filter(|wish| wish.is_range()).cloned().collect();
        let template = self.template.get(name);
        let stays_null = template.map_or(!column.has_default, Option::is_none)
            && column.nullable
            && ranges.is_empty()
            && !wished(Test::NotNull);
        let template = template.and_then(Option::as_deref);

        let cell = if let Some(ColumnRule::Value(value)) = self.roles.rules.column(&self.roles.table.name, name) {
            draft.fresh.insert(name.clone());
            Cell::Text(value.clone())
        } else if let Some((value, is_foreign)) = self.links.get(name) {
            draft.fresh.extend(is_foreign.then(|| name.clone()));
            value.clone().map_or(Cell::Null, Cell::Text)
        } else if column.nullable && wished(Test::IsNull) {
            Cell::Null
        } else if self.roles.is_category(column)
            && let Some(value) = self.category(column, template, wishes)
        {
            Cell::Text(value)
        } else if column.serial && !self.roles.is_set_by_hand(column) {
            draft.fresh.insert(name.clone());
            Cell::Default
        } else if stays_null {
            Cell::Null
        } else if self.is_free(column)
            && (column.serial || self.roles.is_identity(column, template))
            && self.mint(draft, column, rng)
        {
            return;
        } else {
            self.replay(draft, column, template, ranges, rng)
        };
        if cell == Cell::Null {
            draft.fresh.insert(name.clone());
        }
        draft.row.cells.insert(name.clone(), cell);
    }

    fn replay(
        &self,
        draft: &mut Draft,
        column: &Column,
        template: Option<&str>,
        mut ranges: Vec<Demand>,
        rng: &mut impl Rng,
    ) -> Cell {
        // The server's clock, to the microsecond, is as good as a minted value.
        if column.kind() == Kind::Timestamp && ranges.is_empty() && template.is_none_or(|value| value == values::NOW) {
            draft.row.marks.insert(column.name.clone());
        }
        let value = match template {
            None if column.has_default && ranges.is_empty() => return Cell::Default,
            None => values::invent(column, rng),
            Some(value) => value.into(),
        };
        if template.is_none() || !ranges.is_empty() {
            ranges.extend(column.demands().iter().filter(|demand| demand.is_range()).cloned());
        }
        if ranges.is_empty() { Cell::Text(value) } else { Cell::Within(value, ranges) }
    }

    /// The value that the read asks for, if a run of this suite could have written it. A test that
    /// filters on a status that does not exist is right to expect nothing.
    fn category(&self, column: &Column, template: Option<&str>, wishes: &[Demand]) -> Option<String> {
        let choices = column.choices();
        let known =
            if choices.is_empty() { self.written.get(&column.name).cloned().unwrap_or_default() } else { choices };
        let values_of = |test| {
            wishes
                .iter()
                .filter(move |wish| wish.test == test)
                .flat_map(|wish| &wish.values)
                .map(|value| values::normal(column, value))
        };
        let is_possible = |value: &String| {
            known.contains(value) || (column.choices().is_empty() && COMMON_STATUSES.contains(&&*value.to_lowercase()))
        };
        let refused: Vec<_> = values_of(Test::NoneOf).collect();
        let is_usual = refused.is_empty() && (column.has_default || column.nullable);
        let fallbacks = template
            .map(|value| values::normal(column, value))
            .into_iter()
            .chain(known.iter().filter(|_| !is_usual).cloned());
        values_of(Test::OneOf).filter(is_possible).chain(fallbacks).find(|value| !refused.contains(value))
    }

    /// Returns whether the column's type can take a value that no test would use.
    fn mint(&self, draft: &mut Draft, column: &Column, rng: &mut impl Rng) -> bool {
        let template = self.template.get(&column.name).and_then(Option::as_deref);
        let usage = self.roles.usage_of(column);
        let is_taken = |minted: &Minted| {
            usage.is_some_and(|usage| {
                usage.sought.iter().chain(&usage.written).any(|value| value.as_text() == Some(&minted.text))
            })
        };
        let words = &self.roles.usage.filter_words;
        let is_sought = |key: &str| self.roles.is_tested(column) && (words.is_empty() || words.contains(key));
        let attempts = std::iter::repeat_with(|| values::mint(column, template, self.boldness, &is_sought, rng));
        let Some(minted) =
            attempts.take(8).flatten().find(|minted| minted.strength == Strength::Partial || !is_taken(minted))
        else {
            return false;
        };
        let name = &column.name;
        draft.fresh.insert(name.clone());
        draft.row.marks.remove(name);
        draft.row.marks.extend((minted.strength == Strength::Unmistakable).then(|| name.clone()));
        draft.row.cells.insert(name.clone(), Cell::Text(minted.text));
        true
    }
}

#[derive(Default)]
struct Draft {
    row: Row,
    /// The columns whose value the suite will never write.
    fresh: BTreeSet<String>,
}

#[cfg(test)]
mod tests;
