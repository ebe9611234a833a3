//! How a quiet run used Postgres: who used which table, what they wiped or read without a key, and how much they can
//! have written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::namesakes::meant_by;
use super::outside_writes::{Bound, Comparison};
use crate::heuristics::names::{is_bookkeeping, is_named_like_a_category, pattern_of};
use crate::postgres::client::snapshot::{CatalogSnapshot, DatabaseSnapshot, Definition};
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::model::repertoire::Repeatable;
use crate::postgres::model::{Activity, Model, fingerprint};
use crate::postgres::sql::{Analysis, Datum, Operand, Operator, Predicate, Relation, Rollback, WriteKind};
use crate::run::maps::entry;
use crate::run::usage_report::{Accesses, Actor, Symptom, UsageReport};
use crate::run::{FindingId, Resource, Tests};

const MOST_VALUES: usize = 50_000;
const MOST_REPEATABLE: usize = 10_000;

/// By database.
#[derive(Default)]
pub struct UsageLog(BTreeMap<String, DatabaseLog>);

#[derive(Default)]
struct DatabaseLog {
    accesses: BTreeMap<Relation, Accesses>,
    /// The first statement that showed each symptom.
    symptoms: BTreeMap<(FindingId, Tests, Target), Arc<str>>,
    /// The most that the suite wrote to each table, by bare name. `None` if the traffic does not show it.
    bounds: BTreeMap<String, Option<Bound>>,
    has_no_bounds: bool,
    /// A bare name and the fingerprint of a value that was inserted there.
    committed: BTreeSet<(String, u64)>,
    /// The tests for which a bare name may mean a table of their own: the name of a temporary table, or `None` for any
    /// name, if they created a schema.
    shadows: BTreeSet<(Tests, Option<String>)>,
    repeatable: Vec<Repeatable>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Target {
    Table(Relation),
    Schema(String),
}

/// What one connection has done that its transaction may yet undo.
#[derive(Default)]
pub struct Pending {
    /// By bare name.
    changes: Vec<(String, Change)>,
    wipes: BTreeMap<(Tests, Target), Arc<str>>,
    inserted: Vec<(String, u64)>,
    undone: Option<Rollback>,
    repeatable: Vec<Repeatable>,
}

enum Change {
    Inserted(i64),
    Deleted(i64),
    /// Holds the number of row versions that had been written before the TRUNCATE.
    Truncated(i64),
}

impl Pending {
    /// Changes of the same kind are summed, so that a long transaction takes no more memory than a short one.
    fn note(&mut self, table: &str, change: Change) {
        for (_, earlier) in self.changes.iter_mut().rev().filter(|(name, _)| name == table) {
            match (earlier, &change) {
                (Change::Inserted(sum), Change::Inserted(rows)) | (Change::Deleted(sum), Change::Deleted(rows)) => {
                    return *sum += rows;
                }
                (Change::Truncated(_), _) | (_, Change::Truncated(_)) => break,
                _ => {}
            }
        }
        self.changes.push((table.into(), change));
    }
}

impl UsageLog {
    /// `rows` is `None` if the statement failed.
    pub fn record(&mut self, pending: &mut Pending, observed: &ObservedStatement, actor: &Actor, rows: Option<u64>) {
        let ObservedStatement { analysis, tests, sql, .. } = observed;
        let log = entry(&mut self.0, &observed.client.database);
        log.count(pending, observed, rows);
        if rows.is_none() {
            pending.undone = Some(Rollback::Part);
            return;
        }
        for write in &analysis.writes {
            if log.committed.len() < MOST_VALUES
                && let WriteKind::Insert { columns, rows, .. } = &write.kind
            {
                let values = rows.iter().flat_map(|row| row.iter().enumerate());
                let prints = values.map(|(at, value)| fingerprint(columns, at, &value.bind(&observed.arguments)));
                let room = MOST_VALUES.saturating_sub(pending.inserted.len());
                pending.inserted.extend(prints.take(room).map(|print| (write.relation.name.clone(), print)));
            }
        }
        if log.repeatable.len() + pending.repeatable.len() < MOST_REPEATABLE {
            let has_own_schema = log.shadows.iter().any(|(by, name)| by == tests && name.is_none());
            pending.repeatable.extend(Repeatable::of(observed, has_own_schema));
        }
        // A script may have committed something before it rolled back.
        let rollback = analysis.rolls_back.map(|extent| if analysis.commands > 1 { Rollback::Part } else { extent });
        pending.undone = rollback.or(pending.undone);
        let own = analysis.temporary_tables.iter().cloned().map(Some).chain(analysis.creates_schema.then_some(None));
        log.shadows.extend(own.map(|name| (tests.clone(), name)));
        for relation in analysis.relations().chain(&analysis.wipes).filter(|relation| !relation.is_system()) {
            entry(&mut log.accesses, relation).add(actor);
        }
        let wiped = analysis
            .wipes
            .iter()
            .cloned()
            .map(Target::Table)
            .chain(analysis.drops_schemas.iter().cloned().map(Target::Schema));
        for target in wiped {
            pending.wipes.entry((tests.clone(), target)).or_insert_with(|| sql.clone());
        }
        if analysis.writes.is_empty() && !analysis.reads.iter().flat_map(|read| &read.conditions).any(is_key) {
            for read in analysis.reads.iter().filter(|read| !read.relation.is_system()) {
                let key = (FindingId::UNKEYED_READ, tests.clone(), Target::Table(read.relation.clone()));
                log.symptoms.entry(key).or_insert_with(|| sql.clone());
            }
        }
    }

    /// The connection's transaction has ended.
    pub fn settle(&mut self, database: &str, Pending { changes, wipes, inserted, undone, repeatable }: Pending) {
        let Some(log) = self.0.get_mut(database) else { return };
        for (name, change) in changes {
            let Some(Some(bound)) = log.bounds.get_mut(&name) else { continue };
            match (change, undone) {
                (Change::Inserted(rows), Some(Rollback::Whole)) | (Change::Deleted(rows), None) => bound.growth -= rows,
                (Change::Truncated(earlier), None) => {
                    bound.growth = bound.versions - earlier;
                    bound.was_emptied = true;
                }
                _ => {}
            }
        }
        if undone.is_some() {
            return;
        }
        log.committed.extend(inserted);
        log.repeatable.extend(repeatable);
        for ((tests, target), sql) in wipes {
            log.symptoms.entry((FindingId::WIPE, tests, target)).or_insert(sql);
        }
    }

    pub fn add_commits(&mut self, model: &mut Model) {
        for (database, log) in &mut self.0 {
            if let Some(model) = model.databases.get_mut(database) {
                log.repeatable.drain(..).for_each(|statement| model.repertoire.add(statement));
            }
            for (table, print) in &log.committed {
                if let Some(usage) = model.databases.get_mut(database).and_then(|it| it.usage.get_mut(table)) {
                    usage.committed.extend(usage.inserted.get(print));
                }
            }
        }
    }

    /// Gives up counting the database's writes, after a statement that could not be read.
    pub fn lose_count(&mut self, database: &str) {
        self.0.entry(database.into()).or_default().has_no_bounds = true;
    }

    /// Adds the tables of `database` that were written more than the suite explains.
    pub fn find_outside_writes(
        &self,
        database: &str,
        model: &Model,
        comparison: &Comparison<'_>,
        usage_report: &mut UsageReport,
    ) {
        let (Some(log), Some(model), [_, snapshot]) =
            (self.0.get(database), model.databases.get(database), comparison.snapshots)
        else {
            return;
        };
        // A table may have been changed unseen if it is named in a trigger, in a routine that was called, or in a view
        // that was written to.
        let is_in_use = |name: &String| model.called.contains(name) || log.bounds.contains_key(name);
        let mut named: BTreeSet<String> = BTreeSet::new();
        for _ in 0..2 {
            let used: Vec<_> = snapshot
                .definitions
                .iter()
                .filter(|it| it.trigger || is_in_use(&it.name) || named.contains(&it.name))
                .collect();
            named.extend(used.into_iter().flat_map(Definition::words));
        }
        named.extend(
            model
                .reach
                .iter()
                .filter(|(name, _)| is_in_use(name) || named.contains(*name))
                .flat_map(|(_, tables)| tables.clone())
                .collect::<Vec<_>>(),
        );
        let is_dynamic = snapshot.definitions.iter().any(|it| {
            (it.trigger || is_in_use(&it.name) || named.contains(&it.name))
                && it.words().iter().any(|word| word == "execute")
        });
        if log.has_no_bounds || is_dynamic {
            return;
        }
        for (name, table) in snapshot.tables.iter().filter(|(_, table)| !named.contains(&table.bare_name)) {
            let has_namesake =
                snapshot.tables.values().any(|other| other.bare_name == table.bare_name && other.oid != table.oid)
                    || log
                        .shadows
                        .iter()
                        .any(|(_, shadow)| shadow.as_ref().is_none_or(|shadow| *shadow == table.bare_name));
            let bound = match log.bounds.get(&table.bare_name) {
                None => Some(Bound::default()),
                Some(_) if has_namesake => None,
                Some(bound) => bound.clone(),
            };
            if let Some(writes) = bound.and_then(|bound| comparison.unexplained(name, &bound)) {
                usage_report.outside.insert(Resource::table(name), writes.unsigned_abs());
            }
        }
    }

    /// Adds the accesses and symptoms of the tables that outlive a run to the report.
    pub fn add_to_report(self, model: &Model, snapshots: [&CatalogSnapshot; 2], usage_report: &mut UsageReport) {
        for (database, log) in self.0 {
            let (Some(model), Some(after)) = (model.databases.get(&database), snapshots[1].of(&database)) else {
                continue;
            };
            // If the database existed but has no snapshot from before the run, use the one from after it.
            let before = snapshots[0].databases.get(&database).map(|details| details.as_ref().unwrap_or(after));
            let Some(before) = before.filter(|before| before.oid == after.oid) else { continue };
            let is_shadowed = |relation: &Relation, tests: &Tests| {
                let mut names = [None, Some(relation.name.clone())].into_iter();
                relation.schema.is_none()
                    && names.any(|name| {
                        [tests.clone(), Tests::default()]
                            .into_iter()
                            .any(|by| log.shadows.contains(&(by, name.clone())))
                    })
            };
            for (relation, accesses) in &log.accesses {
                if let Some(name) = shared_name(relation, before, after) {
                    usage_report
                        .add_accesses(Resource::table(name), accesses, |actor| !is_shadowed(relation, &actor.tests));
                }
            }
            for ((kind, tests, target), sql) in &log.symptoms {
                let resource = match target {
                    Target::Schema(name) if is_old_scratch(name, after.schemas.values().any(|it| it == name)) => None,
                    Target::Schema(name) => {
                        before.tables.values().any(|table| table.schema == *name).then(|| Resource::schema(name))
                    }
                    Target::Table(relation) if is_shadowed(relation, tests) => None,
                    Target::Table(relation) => {
                        let is_written = |name: &&str| {
                            model.standing.get(*name).is_some_and(|table| table.activity != Activity::Still)
                        };
                        let name = shared_name(relation, before, after)
                            .filter(|name| !is_old_scratch(name, after.tables.contains_key(*name)));
                        let may_gain_rows = |name: &&str| {
                            (is_written(name) || usage_report.outside.contains_key(&Resource::table(name)))
                                && !after.tables.get(*name).is_some_and(|table| table.has_one_row_at_most)
                        };
                        name.filter(|name| *kind == FindingId::WIPE || may_gain_rows(name)).map(Resource::table)
                    }
                };
                usage_report.symptoms.extend(resource.map(|resource| Symptom {
                    kind: *kind,
                    tests: tests.clone(),
                    resource,
                    trigger: sql.to_string(),
                }));
            }
        }
    }
}

impl DatabaseLog {
    fn count(
        &mut self,
        pending: &mut Pending,
        ObservedStatement { analysis, .. }: &ObservedStatement,
        rows: Option<u64>,
    ) {
        // DDL can write every row anew.
        self.has_no_bounds |= analysis.is_opaque
            || analysis.too_long
            || (analysis.requires_withdrawal && analysis.creates_database.is_none());
        for write in &analysis.writes {
            let name = &write.relation.name;
            let entry = self.bounds.entry(name.clone()).or_insert_with(|| Some(Bound::default()));
            let is_truncate = write.kind == WriteKind::Other && analysis.reads.is_empty();
            let counted = if is_truncate { Some(0) } else { affected(analysis, rows) };
            *entry = entry.take().filter(|_| counted.is_some());
            let (Some(bound), Some(rows)) = (entry, counted) else { continue };
            let change = match write.kind {
                WriteKind::Other if is_truncate => Change::Truncated(bound.versions),
                WriteKind::Other => {
                    bound.deletions += rows;
                    Change::Deleted(rows)
                }
                WriteKind::Insert { .. } | WriteKind::Copy { .. } => {
                    bound.growth += rows;
                    bound.versions += rows;
                    Change::Inserted(rows)
                }
                WriteKind::Update { .. } => {
                    bound.versions += rows;
                    continue;
                }
            };
            pending.note(name, change);
        }
    }
}

/// How many rows a statement's one write touched, if its reply shows that.
fn affected(analysis: &Analysis, rows: Option<u64>) -> Option<i64> {
    let [write] = &analysis.writes[..] else { return None };
    let is_plain = analysis.commands == 1 && !analysis.starts_with_cte;
    // A reply that is cut short after the first row has no count, and neither has an error.
    let is_counted = rows.is_some_and(|rows| rows > 0 || !analysis.has_returning);
    match &write.kind {
        _ if !is_plain => None,
        _ if is_counted => rows?.try_into().ok(),
        WriteKind::Insert { rows, .. } if rows.len() == 1 && !analysis.has_subquery => Some(1),
        _ => None,
    }
}

/// Without the catalog, a condition counts as a key unless it looks like a category.
pub(super) fn is_key(condition: &Predicate) -> bool {
    let is_flag =
        |operand: &Operand| matches!(operand, Operand::Value(Datum::Text(text)) if text == "true" || text == "false");
    condition.required
        && matches!(condition.test, Operator::OneOf | Operator::Other)
        && !is_named_like_a_category(&condition.column)
        && !condition.operands.iter().any(is_flag)
}

/// Whether an earlier run made it under a new name and left it for this one to drop. No other test can be using it.
fn is_old_scratch(name: &str, is_still_there: bool) -> bool {
    !is_still_there && pattern_of(name) != name
}

/// The qualified name of the one table that `relation` can mean, if its name outlives a run.
fn shared_name<'a>(relation: &Relation, before: &'a DatabaseSnapshot, after: &'a DatabaseSnapshot) -> Option<&'a str> {
    let tables = before.tables.iter().chain(after.tables.iter().filter(|(name, _)| !before.tables.contains_key(*name)));
    let (name, table) = meant_by(relation, tables, Some(before))?;
    let is_in_new_schema = !before.schemas.contains_key(&after.tables.get(name).unwrap_or(table).schema_oid);
    (!is_in_new_schema && !is_bookkeeping(&relation.name)).then_some(name)
}
