//! Gathers what each test of a quiet run does to each table: what it commits, leaves, wipes and rolls back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::usage::is_key;
use super::wipes::{emptied_by, may_wipe, name_of};
use crate::heuristics::names::{is_bookkeeping, looks_generated};
use crate::heuristics::test_names::TestName;
use crate::postgres::client::snapshot::{CatalogSnapshot, DatabaseSnapshot};
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::{self, Analysis, Operand, Operator, Relation, WriteKind, routine, shape_of};
use crate::run::maps::entry;
use crate::run::{Origin, Resource, ResourceKind, Rollback, Run, Tests, UsageReport, Use, Uses, Wipe, hash};

const MOST_CONSTANTS: usize = 64;

/// By database.
#[derive(Default)]
pub struct UseLog(BTreeMap<String, DatabaseLog>);

#[derive(Default)]
struct DatabaseLog {
    tallies: BTreeMap<Target, BTreeMap<Tests, Tally>>,
    /// By who sent them and their text, the statements that may wipe. Only the catalog tells what they reach.
    /// Between tests each counts by itself, and so has a number.
    wipes: BTreeMap<(Tests, Arc<str>, usize), Sent>,
    /// The tests that sent CREATE DATABASE for it.
    creators: BTreeSet<Tests>,
    /// The tests that committed a write to any table.
    committers: BTreeSet<Tests>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Relation(Relation),
    Routine(String),
    /// A word of a statement that alters the schema. It counts if it names a table.
    Altered(String),
    /// The list of the database's tables.
    Catalog,
}

struct Sent {
    analysis: Arc<Analysis>,
    /// The first and the latest time, each with whether that was in the test's body.
    times: [(Instant, bool); 2],
}

#[derive(Clone)]
struct Tally {
    of: Use,
    /// How many more rows it has inserted than deleted.
    growth: i64,
    has_inserted: bool,
    has_updated: bool,
    /// Some of it was not in a transaction that rolled back.
    is_exposed: bool,
}

/// What one connection has done in its open transaction.
#[derive(Default)]
pub struct OpenUses {
    steps: BTreeMap<(Target, Tests), Vec<Step>>,
    uses: BTreeMap<(Target, Tests), Use>,
    wipes: Vec<(Tests, Arc<str>, Sent)>,
    has_begun: bool,
    has_failed: bool,
    /// The connection's temporary tables, which hide any shared table of the same name.
    temporary: BTreeSet<String>,
}

/// Steps of one kind in a row are summed.
enum Step {
    Read,
    Inserted(i64),
    Deleted(i64),
    Wiped,
    Changed,
}

impl OpenUses {
    /// `rows` is `None` if the statement failed. Returns whether the transaction committed, if the statement ended it.
    pub fn record(&mut self, observed: &ObservedStatement, rows: Option<u64>, run: &Run) -> Option<bool> {
        let ObservedStatement { analysis, tests, sql, arguments, .. } = observed;
        let now = Instant::now();
        self.has_begun |= analysis.begins;
        self.has_failed = rows.is_none() || (self.has_failed && analysis.rolls_back.is_none());
        let is_unkeyed = !analysis.reads.is_empty() && !analysis.reads.iter().flat_map(|it| &it.conditions).any(is_key);
        let mut note = |target: Target, step: Option<Step>, operands: &mut dyn Iterator<Item = &Operand>| {
            // A listing that picks only a schema or a kind of relation has no key.
            let names_a_table = |it: &sql::Predicate| {
                is_key(it) && matches!(&*it.column, "relname" | "tablename" | "table_name" | "oid")
            };
            let is_unkeyed = match target {
                Target::Catalog => {
                    analysis.lists_tables() && !analysis.reads.iter().flat_map(|it| &it.conditions).any(names_a_table)
                }
                _ => is_unkeyed,
            };
            let key = (target, tests.clone());
            let known = self.uses.entry(key.clone()).or_insert_with(|| Use::new(tests, now));
            known.span.end = now;
            known.is_unkeyed |= is_unkeyed;
            let room = MOST_CONSTANTS.saturating_sub(known.constants.len() + known.minted.len());
            for operand in operands.take(room) {
                if let Some(value) = operand.bind(arguments).plain() {
                    let kept = if looks_generated(&value) { &mut known.minted } else { &mut known.constants };
                    kept.insert(hash(&value));
                }
            }
            match &step {
                Some(Step::Read) | None => {}
                Some(_) => _ = known.first_commit.get_or_insert_with(|| sql.clone()),
            }
            let steps = self.steps.entry(key).or_default();
            match (steps.last_mut(), step) {
                (Some(Step::Inserted(sum)), Some(Step::Inserted(rows))) => *sum += rows,
                (Some(Step::Deleted(sum)), Some(Step::Deleted(rows))) => *sum += rows,
                (Some(Step::Read), Some(Step::Read)) | (Some(Step::Changed), Some(Step::Changed)) => {}
                (_, step) => steps.extend(step),
            }
        };
        self.temporary.extend(analysis.temporary_tables.iter().cloned());
        let is_temporary = |relation: &Relation| relation.schema.is_none() && self.temporary.contains(&relation.name);
        let is_used = |relation: &Relation| {
            !relation.is_system() && !is_temporary(relation) && !analysis.wipes.contains(relation)
        };
        for read in analysis.reads.iter().filter(|read| is_used(&read.relation)) {
            let sought = read.conditions.iter().filter(|it| it.test == Operator::OneOf);
            let step = analysis.writes.iter().all(|write| write.relation != read.relation).then_some(Step::Read);
            note(Target::Relation(read.relation.clone()), step, &mut sought.flat_map(|it| &it.operands));
        }
        // The reply counts the rows of a plain statement only.
        let is_counted = analysis.commands == 1 && analysis.writes.len() == 1 && !analysis.starts_with_cte;
        let count = rows.map_or(0, |rows| if is_counted { rows.try_into().unwrap_or(i64::MAX >> 32) } else { 1 });
        for write in analysis.writes.iter().filter(|write| is_used(&write.relation)) {
            let (step, values) = match &write.kind {
                WriteKind::Insert { rows, .. } => (Step::Inserted(count), &rows[..]),
                WriteKind::Copy { .. } => (Step::Inserted(count), &[][..]),
                WriteKind::Update { .. } => (Step::Changed, &[][..]),
                WriteKind::Other => (Step::Deleted(count), &[][..]),
            };
            note(Target::Relation(write.relation.clone()), (count > 0).then_some(step), &mut values.iter().flatten());
        }
        for name in &analysis.calls {
            note(Target::Routine(name.clone()), None, &mut [].into_iter());
        }
        if analysis.lists_tables() {
            note(Target::Catalog, Some(Step::Read), &mut [].into_iter());
        }
        if rows.is_some() {
            if analysis.creates_table || !analysis.drops_tables.is_empty() {
                let step = if analysis.creates_table { Step::Inserted(1) } else { Step::Deleted(1) };
                note(Target::Catalog, Some(step), &mut [].into_iter());
            }
            if analysis.changes_schema && analysis.requires_withdrawal && analysis.commands == 1 {
                for word in BTreeSet::from_iter(routine::words(sql)) {
                    note(Target::Altered(word), Some(Step::Changed), &mut [].into_iter());
                }
            }
            for table in &analysis.wipes {
                let steps = self.steps.entry((Target::Relation(table.clone()), tests.clone())).or_default();
                steps.push(Step::Wiped);
            }
            if may_wipe(analysis) && !analysis.wipes.iter().any(is_temporary) {
                let times = [(now, run.test_in_body(tests).is_some()); 2];
                self.wipes.push((tests.clone(), sql.clone(), Sent { analysis: analysis.clone(), times }));
            }
        }
        let rolls_back = analysis.rolls_back == Some(sql::Rollback::Whole) && !analysis.commits;
        (rolls_back || analysis.commits).then_some(analysis.commits && !self.has_failed)
    }

    /// Takes out the transaction that has ended.
    pub fn end(&mut self) -> Self {
        let temporary = std::mem::take(&mut self.temporary);
        std::mem::replace(self, Self { temporary, ..Self::default() })
    }

    /// Whether what is open commits, if the server now says that no transaction is.
    pub fn commits_when_idle(&self) -> bool {
        !self.has_failed
    }

    fn tests(&self) -> impl Iterator<Item = &String> {
        BTreeSet::from_iter(self.uses.keys().flat_map(|(_, tests)| tests.iter())).into_iter()
    }

    pub fn is_empty(&self) -> bool {
        self.uses.is_empty() && self.wipes.is_empty()
    }
}

impl UseLog {
    pub fn asked_to_create(&mut self, database: &str, tests: &Tests) {
        entry(&mut self.0, database).creators.insert(tests.clone());
    }

    /// The transaction has ended.
    pub fn settle(&mut self, database: &str, mut open: OpenUses, has_committed: bool, run: &Run) {
        let is_in_body = !has_committed && open.tests().any(|test| run.is_in_body(test));
        // Such a fixture migrates or seeds for all tests, and says nothing about the one that happens to be first.
        let is_for_all = open.tests().any(|test| run.tracker.is_in_shared_fixture(test));
        let log = entry(&mut self.0, database);
        let undoes_writes = open.uses.values().any(|it| it.first_commit.is_some());
        let rollback = (open.has_begun && !has_committed).then_some(Rollback { undoes_writes, is_in_body });
        for (key, new) in open.uses {
            let steps = open.steps.remove(&key).unwrap_or_default();
            if has_committed && new.first_commit.is_some() && !is_for_all {
                log.committers.insert(key.1.clone());
            }
            let tally = log.tallies.entry(key.0).or_default().entry(key.1).or_insert_with(|| Tally::of(&new));
            tally.add(new, &steps, has_committed, rollback);
            tally.is_exposed |= rollback.is_none() && !is_for_all;
        }
        if !has_committed {
            return;
        }
        for (target, tests) in open.steps.into_keys() {
            if let Some(tally) = log.tallies.get_mut(&target).and_then(|tallies| tallies.get_mut(&tests)) {
                tally.take(&Step::Wiped, true);
            }
        }
        for (tests, sql, sent) in open.wipes {
            let number = if tests.is_empty() && !sent.analysis.wipes.is_empty() { log.wipes.len() } else { 0 };
            log.wipes.entry((tests, sql, number)).and_modify(|known| known.times[1] = sent.times[1]).or_insert(sent);
        }
    }

    /// The snapshots are from before the run and after it. `home` is `None` for a server that the run started.
    pub fn add_to_report(self, snapshots: [&CatalogSnapshot; 2], home: Option<&str>, usage_report: &mut UsageReport) {
        for (database, log) in self.0 {
            let catalogs = snapshots.map(|it| it.of(&database));
            let origin = match (home, catalogs) {
                (None, _) | (_, [_, None]) => Origin::Run,
                (_, [Some(before), Some(after)]) if before.oid != after.oid => Origin::Run,
                (Some(home), _) if home == database => Origin::Home,
                _ => Origin::Other,
            };
            for (resource, uses) in log.into_uses(&database, catalogs) {
                let has_sequence =
                    catalogs[1].and_then(|it| it.tables.get(resource.name())).is_some_and(|it| it.has_sequence);
                usage_report.uses.entry(resource).or_default().push(Uses { origin, has_sequence, ..uses });
            }
        }
    }
}

impl DatabaseLog {
    /// `catalog` is `None` if the run has dropped the database.
    fn into_uses(self, database: &str, [before, catalog]: [Option<&DatabaseSnapshot>; 2]) -> Vec<(Resource, Uses)> {
        let reach = catalog.map(DatabaseSnapshot::reach).unwrap_or_default();
        let named = |bare_name: &String| -> Vec<String> {
            let tables = catalog.into_iter().flat_map(|it| &it.tables);
            tables.filter(|(_, table)| table.bare_name == *bare_name).map(|(name, _)| name.clone()).collect()
        };
        let behind = |name: &String| Vec::from_iter(reach.get(name).into_iter().flatten().flat_map(named));
        let mut tallies = BTreeMap::<Resource, BTreeMap<Tests, Tally>>::new();
        for (target, by_tests) in &self.tallies {
            let tables = match target {
                Target::Relation(relation) if is_bookkeeping(&relation.name) => vec![],
                Target::Relation(it) => name_of(it, [before, catalog]).into_iter().chain(behind(&it.name)).collect(),
                Target::Routine(name) => behind(name),
                Target::Altered(word) => named(word),
                Target::Catalog => vec![],
            };
            let listing = (*target == Target::Catalog).then(|| Resource::of(ResourceKind::Catalog, database));
            for resource in tables.iter().map(|name| Resource::table(name)).chain(listing) {
                let known = tallies.entry(resource).or_default();
                for (tests, tally) in by_tests {
                    known.entry(tests.clone()).and_modify(|known| known.merge(tally)).or_insert_with(|| tally.clone());
                }
            }
        }
        let (mut wipes, mut emptied) = (BTreeMap::<Resource, Vec<Wipe>>::new(), BTreeMap::new());
        for ((tests, sql, _), Sent { analysis, times }) in &self.wipes {
            // The same text means other tables under another search path.
            let (tables, shape) = emptied
                .entry((sql, &analysis.wipes))
                .or_insert_with(|| (emptied_by(sql, analysis, [before, catalog]), hash(&shape_of(sql))));
            for table in &*tables {
                for &(at, is_in_body) in &times[..if times[0].0 == times[1].0 { 1 } else { 2 }] {
                    let wipe = Wipe { tests: tests.clone(), at, statement: sql.clone(), shape: *shape, is_in_body };
                    wipes.entry(Resource::table(table)).or_default().push(wipe);
                }
            }
        }
        let users = tallies.values().flat_map(BTreeMap::keys).chain(&self.creators);
        let families = BTreeSet::from_iter(users.map(|tests| tests.first().map(|test| TestName(test).family())));
        let is_private = !self.creators.is_empty() && families.len() == 1 && !families.contains(&None);
        let resources = BTreeSet::from_iter(tallies.keys().chain(wipes.keys()).cloned());
        let of_resource = |resource: Resource| {
            let by_tests = tallies.remove(&resource).into_iter().flatten();
            let by_tests = by_tests.map(|(tests, tally)| tally.into_use(self.committers.contains(&tests)));
            let uses = Uses::new(by_tests.collect(), wipes.remove(&resource).unwrap_or_default(), is_private);
            (resource, uses)
        };
        resources.into_iter().map(of_resource).collect()
    }
}

impl Tally {
    fn of(first: &Use) -> Self {
        let of = Use::new(&first.tests, first.span.start);
        Self { of, growth: 0, has_inserted: false, has_updated: false, is_exposed: false }
    }

    fn add(&mut self, mut new: Use, steps: &[Step], has_committed: bool, rollback: Option<Rollback>) {
        new.first_commit.take_if(|_| !has_committed);
        new.rollback = rollback;
        self.merge(&Self { of: new.clone(), ..Self::of(&new) });
        let had_inserted = self.has_inserted;
        for step in steps {
            self.of.reads_its_writes |= had_inserted && matches!(step, Step::Read);
            self.take(step, has_committed);
        }
    }

    fn take(&mut self, step: &Step, has_committed: bool) {
        match step {
            _ if !has_committed => {}
            Step::Read => {}
            Step::Inserted(rows) => (self.growth, self.has_inserted) = (self.growth + rows, true),
            Step::Deleted(rows) => {
                self.of.deletes_others |= *rows > self.growth;
                self.growth = (self.growth - rows).max(0);
            }
            Step::Wiped => (self.growth, self.has_updated) = (0, false),
            // While it has rows of its own there, it is taken to update those.
            Step::Changed => self.has_updated |= self.growth == 0,
        }
    }

    fn merge(&mut self, Self { of: other, growth, has_inserted, has_updated, is_exposed }: &Self) {
        let own = &mut self.of;
        own.span = own.span.with(other.span);
        own.is_unkeyed |= other.is_unkeyed;
        own.reads_its_writes |= other.reads_its_writes;
        own.deletes_others |= other.deletes_others;
        own.first_commit = own.first_commit.take().or(other.first_commit.clone());
        own.constants.extend(other.constants.iter().take(MOST_CONSTANTS - own.constants.len()));
        own.minted.extend(other.minted.iter().take(MOST_CONSTANTS - own.minted.len()));
        // The rollback that tells most about the suite.
        own.rollback =
            own.rollback.into_iter().chain(other.rollback).max_by_key(|it| (it.undoes_writes, !it.is_in_body));
        self.growth += growth;
        self.has_inserted |= has_inserted;
        self.has_updated |= has_updated;
        self.is_exposed |= is_exposed;
    }

    fn into_use(self, test_commits: bool) -> Use {
        Use {
            leaves: self.growth > 0 || self.has_updated,
            rollback: self.of.rollback.filter(|it| !self.is_exposed && (it.undoes_writes || !test_commits)),
            ..self.of
        }
    }
}
