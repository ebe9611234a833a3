//! What a run's statements did to each table and routine. A later run may change what lasts only in the same ways.
//!
//! It is all kept as hashes, since the words of a statement may be the suite's values.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::{Analysis, Datum, Operand, WriteKind, routine, shape_of, without_values};
use crate::run::hash;
use crate::run::maps::entry;
use crate::run::tracker::names;

const MOST_HASHES: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum How {
    Insert,
    /// UPDATE, MERGE, an upsert, or a DELETE with a condition.
    Change,
    Wipe,
    Call,
    /// A DO block has the name among its words.
    Block,
    /// A change of schema has the name among its words.
    Define,
    /// A DROP or a TRUNCATE goes on to whatever depends on its object. It has no name.
    Cascade,
}

impl How {
    /// Whether values that the suite has read can decide what it does.
    pub fn takes_values(self) -> bool {
        matches!(self, Self::Insert | Self::Change | Self::Call | Self::Block)
    }
}

/// A bare name, and what a statement does to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Act {
    pub name: String,
    pub how: How,
}

impl Act {
    pub fn all_of(analysis: &Analysis, sql: &str) -> Vec<Self> {
        let act = |name: &str, how| Self { name: name.into(), how };
        let written = analysis.writes.iter().filter(|write| !analysis.wipes.contains(&write.relation)).map(|write| {
            let adds = matches!(write.kind, WriteKind::Insert { upserts_on: None, .. } | WriteKind::Copy { .. });
            act(&write.relation.name, if adds { How::Insert } else { How::Change })
        });
        let mut acts: Vec<_> = written.chain(analysis.wipes.iter().map(|it| act(&it.name, How::Wipe))).collect();
        acts.extend(analysis.calls.iter().map(|name| act(name, How::Call)));
        let is_block = analysis.is_opaque && analysis.writes.is_empty();
        if is_block || analysis.changes_schema || !analysis.wipes.is_empty() {
            let words = BTreeSet::from_iter(routine::words(sql));
            let drops = words.contains("drop") || words.contains("truncate");
            acts.extend((drops && words.contains("cascade")).then(|| act("", How::Cascade)));
            if is_block || (analysis.changes_schema && words.contains("alter")) {
                acts.extend(words.iter().map(|word| act(word, if is_block { How::Block } else { How::Define })));
            }
        }
        acts
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Acts {
    done: BTreeSet<u64>,
    /// By test, those that could pass on what it had read.
    after_reading: BTreeMap<String, BTreeSet<u64>>,
    /// Each plain UPDATE and DELETE with its values, and with those of its condition alone.
    changes: BTreeSet<u64>,
    #[serde(skip)]
    readers: BTreeSet<String>,
}

impl Acts {
    pub fn record(&mut self, observed: &ObservedStatement) {
        let analysis = &observed.analysis;
        let acts = Act::all_of(analysis, &observed.sql);
        if self.done.len() < MOST_HASHES {
            self.done.extend(acts.iter().map(hash));
        }
        let changed = plainly_changed(analysis);
        if changed.is_some() && self.changes.len() < MOST_HASHES {
            self.changes.extend([with_values(observed), with_keys(observed)].into_iter().flatten());
        }
        for test in names(&observed.tests) {
            let may_pass_on = self.readers.contains(test) || (changed.is_none() && !analysis.reads.is_empty());
            if may_pass_on && !acts.is_empty() && has_values(observed) {
                let passing = acts.iter().filter(|act| act.how.takes_values());
                // The guard can keep a plain change from older rows, so only what else it does counts.
                let hashes = passing.map(|act| hash(&(act, changed == Some(&act.name))));
                entry(&mut self.after_reading, test).extend(hashes);
            }
            let reads = analysis.reads.iter().any(|read| !read.relation.is_system());
            if reads && returns_rows(analysis) && !self.readers.contains(test) {
                self.readers.insert(test.into());
            }
        }
    }

    pub fn has(&self, act: &Act) -> bool {
        self.done.contains(&hash(act))
    }

    /// The tests that did one of `acts` with what they had read. Each act says whether it is a plain UPDATE or DELETE.
    pub fn tests_that_pass_on<'a>(&self, acts: impl Iterator<Item = (&'a Act, bool)>) -> BTreeSet<String> {
        let hashes: BTreeSet<_> = acts.map(|act| hash(&act)).collect();
        let passing = self.after_reading.iter().filter(|(_, done)| !done.is_disjoint(&hashes));
        passing.map(|(test, _)| test.clone()).collect()
    }

    /// Whether the run made this very UPDATE or DELETE, and a second one leaves the same.
    pub fn has_same_change(&self, observed: &ObservedStatement) -> bool {
        with_values(observed).is_some_and(|hash| self.changes.contains(&hash))
    }

    /// The same, but for the values that it sets.
    pub fn has_change_of_same_rows(&self, observed: &ObservedStatement) -> bool {
        with_keys(observed).is_some_and(|hash| self.changes.contains(&hash))
    }
}

/// The bare name of the table, if the statement is one UPDATE or DELETE and writes nothing else.
pub fn plainly_changed(analysis: &Analysis) -> Option<&String> {
    let [write] = &analysis.writes[..] else { return None };
    let is_change = matches!(write.kind, WriteKind::Update { .. } | WriteKind::Other) && !analysis.reads.is_empty();
    (is_change && analysis.commands == 1 && !analysis.is_opaque).then_some(&write.relation.name)
}

/// Whether the statement has values of its own, or takes some from a table.
pub fn has_values(ObservedStatement { sql, analysis, arguments, .. }: &ObservedStatement) -> bool {
    !arguments.is_empty() || !analysis.reads.is_empty() || without_values(sql) != **sql
}

/// Whether the client gets to see what it reads.
pub fn returns_rows(analysis: &Analysis) -> bool {
    analysis.writes.is_empty() || analysis.commands > 1 || analysis.has_returning
}

/// Whether each row's own values decide what becomes of it, and doing it twice is as doing it once.
fn is_repeatable(analysis: &Analysis) -> bool {
    analysis.reads.len() == 1 && !analysis.has_subquery && analysis.accumulates.is_empty()
}

fn with_values(observed: &ObservedStatement) -> Option<u64> {
    is_repeatable(&observed.analysis).then(|| hash(&(&observed.sql, &observed.arguments)))
}

fn with_keys(ObservedStatement { sql, analysis, arguments, .. }: &ObservedStatement) -> Option<u64> {
    let operands = analysis.reads.first()?.conditions.iter().flat_map(|condition| &condition.operands);
    let keys = Operand::bind_all(operands, arguments);
    (is_repeatable(analysis) && !keys.contains(&Datum::Unknown)).then(|| hash(&(shape_of(sql), keys)))
}
