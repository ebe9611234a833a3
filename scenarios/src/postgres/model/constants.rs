//! Which tests wrote each value of a column, or selected on it. A later run that has one of these values again has a
//! constant.

use std::collections::BTreeMap;

use glob::Pattern;
use serde::{Deserialize, Serialize};

use super::filter::BoundPredicate;
use super::{DatabaseModel, LONGEST_KEPT_VALUE};
use crate::heuristics::names::looks_generated;
use crate::postgres::sql::{Analysis, Datum, Operator, Rollback, WriteKind};
use crate::run::hash;
use crate::run::maps::entry;
use crate::run::users::{Forgotten, Users};

const FIRST_INSERTERS: usize = 4;
const MOST_VALUES: usize = 1024;
/// Values that look new in each run stop sooner, so that they leave room for those that do not.
const MOST_VALUES_IF_GENERATED: usize = 128;
/// Stands for whatever value a JSON path has.
pub const ANY_VALUE: &str = "\u{1}";

/// By the hash of a JSON path and a value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Constants(BTreeMap<u64, Constant>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Constant {
    /// The path and the value. `None` if only a rehearsal that was saved without values has seen it.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    uses: Uses,
}

impl Constant {
    fn add(&mut self, other: &Self) {
        self.key = self.key.take().or_else(|| other.key.clone());
        self.uses.add(&other.uses);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Uses {
    pub users: Users,
    pub is_written: bool,
    pub is_sought: bool,
}

impl Uses {
    fn add(&mut self, other: &Self) {
        self.users.add(&other.users);
        self.is_written |= other.is_written;
        self.is_sought |= other.is_sought;
    }
}

fn key(path: &[String], value: &str) -> String {
    format!("{}\0{value}", path.join("\0"))
}

impl Constants {
    pub fn uses(&self, path: &[String], value: &str) -> Option<&Uses> {
        self.0.get(&hash(&key(path, value))).map(|constant| &constant.uses)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn without_values(&self) -> Self {
        Self(self.0.iter().map(|(hash, it)| (*hash, Constant { key: None, uses: it.uses.clone() })).collect())
    }

    /// Those whose values are known.
    fn by_key(&self) -> impl Iterator<Item = (&str, &Uses)> {
        self.0.values().filter_map(|constant| Some((constant.key.as_deref()?, &constant.uses)))
    }

    /// The uses of a pattern together with those of the written values that match it. `None` if the pattern is new.
    pub fn uses_of_pattern(&self, path: &[String], pattern: &str) -> Option<Uses> {
        let mut all = self.uses(path, pattern)?.clone();
        let start = key(path, "");
        let mut letters = pattern.chars();
        let mut glob = String::new();
        while let Some(letter) = letters.next() {
            match letter {
                '%' if glob.ends_with('*') => {}
                '%' => glob.push('*'),
                '_' => glob.push('?'),
                '\\' => glob.extend(letters.next().map(|letter| Pattern::escape(&letter.to_string()))),
                _ => glob += &Pattern::escape(&letter.to_string()),
            }
        }
        let pattern = Pattern::new(&glob).ok()?;
        let is_match = |key: &str| key.strip_prefix(&start).is_some_and(|value| pattern.matches(value));
        self.by_key().filter(|(key, uses)| uses.is_written && is_match(key)).for_each(|(_, uses)| all.add(uses));
        Some(all)
    }

    /// Whether a read may get a foreign row with a value that it seeks. A pattern may match what other tests write.
    pub fn may_be_shared(&self, is_matched: bool) -> bool {
        let mut users = Users::default();
        let all = || self.0.values().map(|constant| &constant.uses);
        all().filter(|_| is_matched).for_each(|uses| users.add(&uses.users));
        users.are_several() || all().any(|uses| uses.is_sought && uses.users.are_several())
    }

    /// Those of the column itself, and not of its JSON paths.
    pub fn sought_values(&self) -> impl Iterator<Item = &str> {
        self.by_key().filter(|(_, uses)| uses.is_sought).filter_map(|(key, _)| key.strip_prefix('\0'))
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(hash, constant)| self.0.entry(*hash).or_default().add(constant));
    }

    pub fn forget(&mut self, forgotten: &Forgotten<'_>) {
        self.0.values_mut().for_each(|constant| constant.uses.users.forget(forgotten));
    }

    pub fn sought(&mut self, predicate: &BoundPredicate, users: &Users) {
        let uses = Uses { users: users.clone(), is_written: false, is_sought: true };
        if matches!(predicate.test, Operator::OneOf | Operator::Like | Operator::HasOneOf) {
            predicate.values.iter().filter_map(Datum::plain).for_each(|value| self.add(&predicate.path, &value, &uses));
        } else if !predicate.path.is_empty() {
            self.add(&predicate.path, ANY_VALUE, &uses);
        }
    }

    fn written(&mut self, value: &Datum, users: &Users) {
        let uses = Uses { users: users.clone(), is_written: true, is_sought: false };
        for leaf in value.leaves() {
            self.add(&leaf.path, &leaf.value, &uses);
            (1..=leaf.path.len()).for_each(|depth| self.add(&leaf.path[..depth], ANY_VALUE, &uses));
        }
        value.plain().inspect(|value| self.add(&[], value, &uses));
    }

    fn add(&mut self, path: &[String], value: &str, uses: &Uses) {
        if value.len() > LONGEST_KEPT_VALUE {
            return;
        }
        let (key, count) = (key(path, value), self.0.len());
        if let Some(known) = self.0.get_mut(&hash(&key)) {
            known.key = Some(key);
            known.uses.add(uses);
        } else if count < MOST_VALUES_IF_GENERATED || (count < MOST_VALUES && !looks_generated(value)) {
            self.0.insert(hash(&key), Constant { key: Some(key), uses: uses.clone() });
        }
    }
}

impl DatabaseModel {
    /// Learns from a statement of a quiet run that succeeded.
    pub fn record_constants(&mut self, analysis: &Analysis, arguments: &[Datum], tests: &[String]) {
        let users = Users::of(tests);
        // A shared clean-up may list every test's own keys.
        let deletes = analysis.writes.iter().any(|write| write.kind == WriteKind::Other);
        let users_of_reads = if deletes { &Users::default() } else { &users };
        for read in &analysis.reads {
            let usage = entry(&mut self.usage, &read.relation.name);
            for predicate in read.conditions.iter().flat_map(|condition| BoundPredicate::all_of(condition, arguments)) {
                usage.filter_words.extend(predicate.path.last().cloned());
                if !predicate.path.is_empty() || !predicate.values.is_empty() {
                    entry(&mut usage.columns, &predicate.column).constants.sought(&predicate, users_of_reads);
                }
            }
        }
        // Who wrote a value counts only once it is committed.
        for_each_written(analysis, arguments, |table, column, value| {
            entry(&mut entry(&mut self.usage, table).columns, column).constants.written(&value, &Users::default());
        });
        for write in &analysis.writes {
            let inserts = matches!(write.kind, WriteKind::Insert { .. } | WriteKind::Copy { .. });
            let known = &mut entry(&mut self.usage, &write.relation.name).first_inserters;
            for test in tests {
                if inserts && known.len() < FIRST_INSERTERS && !known.contains(test) {
                    known.push(test.clone());
                }
            }
        }
    }

    pub fn record_commit(&mut self, Writers(writers): Writers) {
        for (table, columns) in writers {
            for (column, Constants(written)) in columns {
                let known = &mut entry(&mut entry(&mut self.usage, &table).columns, &column).constants.0;
                for (hash, constant) in written {
                    known.entry(hash).and_modify(|known| known.add(&constant));
                }
            }
        }
    }
}

/// Which tests wrote each value in an open transaction, by table and column. No other test can meet a value that is
/// rolled back.
#[derive(Default)]
pub struct Writers(BTreeMap<String, BTreeMap<String, Constants>>);

impl Writers {
    pub fn record(&mut self, analysis: &Analysis, arguments: &[Datum], tests: &[String]) {
        if analysis.rolls_back == Some(Rollback::Whole) && analysis.commands == 1 {
            self.0.clear();
        }
        for_each_written(analysis, arguments, |table, column, value| {
            entry(entry(&mut self.0, table), column).written(&value, &Users::of(tests));
        });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Calls `visit` with each table, column and value.
fn for_each_written(analysis: &Analysis, arguments: &[Datum], mut visit: impl FnMut(&str, &str, Datum)) {
    for write in &analysis.writes {
        let table = &write.relation.name;
        match &write.kind {
            WriteKind::Insert { columns, rows, .. } => {
                for (at, value) in rows.iter().flat_map(|row| row.iter().enumerate()) {
                    visit(table, columns.get(at).unwrap_or(&position_name(at)), value.bind(arguments));
                }
            }
            WriteKind::Update { sets } => {
                sets.iter().for_each(|(name, value)| visit(table, name, value.bind(arguments)))
            }
            WriteKind::Copy { .. } | WriteKind::Other => {}
        }
    }
}

/// What a column is filed under where an INSERT does not name it.
pub fn position_name(position: usize) -> String {
    format!("\0{position}")
}
