//! `lost-update`. The rival changes the row twice. Its first change comes ahead of the read, and shows in the write if
//! that rests on the read. Its second comes just ahead of the write, so the application cannot have read it.

use std::sync::Arc;

use serde_json::Value;

use super::rival::Rival;
use super::survey::{Pair, SeenRead, are_in_one_transaction};
use super::table::{Column, Filter, Kind, Row, Table, conditions_on, filter_on};
use super::{Held, Shared};
use crate::heuristics::races::{NUDGES, RIVALS_ADDITION, has_not_moved, may_be_a_time};
use crate::postgres::client::server::literal;
use crate::postgres::sql::{Datum, Operand, Operator, Predicate, RowChange, WriteKind};
use crate::postgres::{quote, sql};
use crate::races::record::{Aim, Attempt, Overwrite, Step, Suspect, ValueShape, Witness};
use crate::races::scopes::Watched;
use crate::run::{FindingId, Site};

/// Of the rows that a read could return, this many are changed ahead of it.
const MOST_NUDGED: usize = 20;
const FIRST_MARK: &str = "cotenant_seen";
const SECOND_MARK: &str = "cotenant_rival";

/// The rows as they were before the rival's first change, each with what was added if the column is a number.
pub struct Nudged(Vec<(Row, f64)>);

/// What a statement does to one row: how it finds the row, and what it sets there.
struct Change<'a> {
    filter: Filter,
    sets: &'a [(String, Operand)],
}

impl<'a> Change<'a> {
    fn of(Held { observed, relation, .. }: &Held<'a>) -> Option<Self> {
        let bind = |(name, value): &(String, Operand)| (name.clone(), vec![value.bind(&observed.arguments)]);
        Some(match (&observed.analysis.row_change, &observed.analysis.writes.first()?.kind) {
            (Some(RowChange { key, sets }), _) => Self { filter: key.iter().map(bind).collect(), sets },
            (None, WriteKind::Update { sets }) => Self { filter: filter_on(observed, &relation.name), sets },
            _ => return None,
        })
    }

    /// The row that it is about to change, if that is just one.
    async fn row(&self, write: &Held<'_>, table: &Table, key: &[String]) -> Option<Row> {
        let filter = self.filter.iter().filter(|(column, _)| key.contains(column)).cloned().collect();
        let [row] = table.rows(write.side_channel, &filter, 2).await?.try_into().ok()?;
        Some(row)
    }
}

pub async fn survey(shared: &Shared, write: &Held<'_>, site: &Site, table: &Table, reads: &[SeenRead]) -> Option<()> {
    let change = Change::of(write)?;
    let key = key_of(table, &change.filter)?;
    let row = change.row(write, table, &key).await?;
    let is_in_call = |read: &SeenRead| read.site.call.is_some() && site.call.is_some();
    let is_source = |read: &&SeenRead| {
        (!read.is_stale || is_in_call(read)) && read.rows > Some(0) && table.matches(&read.filter, &row)
    };
    let last_read = reads.iter().rfind(is_source)?;
    // An earlier read that nothing ties to the write may be the test's, which then worked out the value itself.
    let mut tied = reads.iter().filter(|read| is_in_call(read) || are_in_one_transaction(shared, read, write));
    let read = tied.clone().find(is_source).unwrap_or(last_read);
    // Code that has looked for a row before making it would also have taken another's.
    let has_looked = reads.iter().any(|look| look.rows == Some(0) && look.is_like(read));
    (has_looked || !read.follows_the_insert_of(&row, table)).then_some(())?;
    // Rows may be read in the order of their random keys.
    let first_read = tied.find(|other| other.is_like(read)).unwrap_or(read);
    let pair = Pair { shared, write, site, table, read, last_read };
    let bind = |(name, it): &(String, Operand)| Some((table.column(name)?, it.bind(&write.observed.arguments)));
    let values: Vec<_> = change.sets.iter().filter_map(bind).collect();

    let compares = conditions_on(write.observed, &write.relation.name)
        .iter()
        .any(|condition| checks_a_version(condition, write, &values, &row));
    let free = values.iter().filter(|(column, _)| !table.identifies(column));
    let suspected: Vec<_> = free.filter_map(|(it, new)| Some((it, shape_of(it, row.get(&it.name)?, new)?))).collect();
    let guard = match () {
        () if compares => Some("a version check"),
        () if suspected.is_empty() => Some("a write that carries nothing over from the read"),
        () => pair.guard(&["repeatable read", "serializable"]).await,
    };
    if let Some(guard) = guard {
        pair.clear(guard);
        return Some(());
    }
    let columns = Vec::from_iter(change.sets.iter().map(|(name, _)| name.as_str())).join(", ");
    for (column, shape) in suspected {
        let (name, column) = (&write.relation.name, column.name.clone());
        let what = format!("{column} among {columns}");
        let aim =
            Overwrite { table: name.clone(), read: first_read.nth, write: write.nth, key: key.clone(), column, shape };
        pair.suspect(FindingId::LOST_UPDATE, &what, Aim::Overwrite(aim));
    }
    Some(())
}

/// The columns by which a write finds its row: the primary key if it gives that, and otherwise all that it gives.
fn key_of(table: &Table, filter: &Filter) -> Option<Vec<String>> {
    let single = table.spelt(filter).into_iter().filter(|(_, values)| values.len() == 1);
    let given: Vec<_> = single.map(|(column, _)| column.name.clone()).collect();
    let primary = table.uniques.iter().find(|it| it.is_primary && it.columns.iter().all(|name| given.contains(name)));
    Some(primary.map_or(given, |it| it.columns.clone())).filter(|key| !key.is_empty())
}

/// Whether the condition is on something that the write itself changes, so that it fails after another's write.
fn checks_a_version(condition: &Predicate, write: &Held<'_>, values: &[(&Column, Datum)], row: &Row) -> bool {
    let Some((column, value)) = values.iter().find(|(column, _)| column.name == condition.column) else {
        return condition.column == "xmin";
    };
    let (old, new) = (column.spelling_in(row), column.spelling(value));
    match condition.test {
        // `version < new` is such a check. `stock >= wanted` is none.
        Operator::Above { .. } | Operator::Below { .. } => {
            let bound = condition.operands.first().map(|it| it.bind(&write.observed.arguments));
            bound.is_some_and(|bound| bound == *value || (new.is_some() && column.spelling(&bound) == new))
        }
        _ if *value == Datum::Null => row.get(&column.name) != Some(&Value::Null),
        _ => new.is_none() || new != old,
    }
}

/// What kind of value it is, if the application has changed it and may have started from the old one. An ORM also writes
/// back the columns that were not changed.
fn shape_of(column: &Column, old: &Value, new: &Datum) -> Option<ValueShape> {
    let text = new.plain()?;
    let of_document = |old: &Value| match serde_json::from_str(&text).ok()? {
        new @ Value::Object(_) if old.is_object() || old.is_null() => (new != *old).then_some(ValueShape::Document),
        new @ Value::Array(_) if old.is_array() || old.is_null() => (new != *old).then_some(ValueShape::List),
        _ => None,
    };
    match (column.kind, old) {
        (Kind::Number, _) => {
            let old = old.as_f64().filter(|old| !may_be_a_time(*old))?;
            Some(new.number()? - old).filter(|it| *it != 0.0).map(|change| ValueShape::Number { change })
        }
        (Kind::Json, _) => of_document(old),
        (Kind::Texts, Value::Array(members)) => {
            let is_same = new.leaves().iter().map(|leaf| Some(&*leaf.value)).eq(members.iter().map(Value::as_str));
            (!is_same).then_some(ValueShape::Array)
        }
        (Kind::Text, Value::String(old))
            if let Ok(document @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(old) =>
        {
            of_document(&document)
        }
        (Kind::Text, Value::String(old)) => (text != **old && text.contains(&**old)).then_some(ValueShape::Text),
        _ => None,
    }
}

/// Adds `amount` to a number, or `mark` to anything else. A number that may not grow is made smaller. Returns what was
/// added to it. The numbers in `counters` go up by one.
async fn change(
    rival: &Rival<'_>,
    table: &Table,
    aim: &Overwrite,
    row: &Row,
    (amount, mark): (f64, &str),
    counters: &[String],
) -> Option<f64> {
    let (column, condition) = (table.column(&aim.column)?, table.condition(&table.filter_for(&aim.key, row)?));
    let name = quote(&column.name);
    let merged = |empty: &str, part: Value| {
        format!(
            "(coalesce(nullif({name}::jsonb, 'null'), '{empty}') || {}::jsonb)::text::{}",
            literal(&part.to_string()),
            column.type_sql
        )
    };
    let counters =
        counters.iter().filter(|it| **it != aim.column && table.column(it).is_some_and(|it| it.kind == Kind::Number));
    let counted: String = counters.map(|it| format!(", {0} = {0} + 1", quote(it))).collect();
    for amount in [amount, -amount] {
        let value = match aim.shape {
            ValueShape::Number { .. } => format!("{name} + ({amount})"),
            ValueShape::Document => merged("{}", serde_json::json!({ mark: mark })),
            ValueShape::List => merged("[]", serde_json::json!([mark])),
            ValueShape::Array => format!("array_append({name}, '{mark}')"),
            ValueShape::Text => format!("{name} || ' {mark}'"),
        };
        if rival.write(&format!("UPDATE {} SET {name} = {value}{counted} WHERE {condition}", table.name)).await {
            return Some(amount);
        }
    }
    None
}

pub async fn try_it(
    shared: &Shared,
    held: &Held<'_>,
    (suspect, aim): (&Suspect, &Overwrite),
    round: usize,
) -> Option<()> {
    let is_write = !held.observed.analysis.writes.is_empty();
    let is_like_first = |first: &Arc<str>| sql::shape_of(first) == sql::shape_of(&held.observed.sql);
    let is_due = match is_write {
        true => held.nth == aim.write,
        false => held.nth == aim.read || shared.test(held.test, |state| state.read.as_ref().is_some_and(is_like_first)),
    };
    is_due.then_some(())?;
    let table = shared.table(held).await?;
    let rival = Rival::open(shared, suspect, held.observed, held.side_channel).await?;
    if is_write {
        return overwrite(shared, held, (&table, aim), &rival).await;
    }
    let mut nudged = shared.test(held.test, |state| state.nudged.take()).map_or(vec![], |Nudged(rows)| rows);
    for row in table.rows(held.side_channel, &filter_on(held.observed, &aim.table), MOST_NUDGED).await? {
        let is_known = |key: Filter| nudged.iter().any(|(known, _)| table.matches(&key, known));
        if table.filter_for(&aim.key, &row).is_some_and(is_known) {
            continue;
        }
        let amount = change(&rival, &table, aim, &row, (NUDGES[round % NUDGES.len()], FIRST_MARK), &[]).await;
        nudged.extend(amount.map(|amount| (row, amount)));
    }
    shared
        .test(held.test, |state| (state.read, state.nudged) = (Some(held.observed.sql.clone()), Some(Nudged(nudged))));
    Some(())
}

async fn overwrite(
    shared: &Shared,
    write: &Held<'_>,
    (table, aim): (&Table, &Overwrite),
    rival: &Rival<'_>,
) -> Option<()> {
    let (read, Nudged(nudged)) = shared.test(write.test, |state| state.read.take().zip(state.nudged.take()))?;
    let own = Change::of(write)?;
    let written = own.sets.iter().find(|(name, _)| *name == aim.column)?.1.bind(&write.observed.arguments);
    let row = own.row(write, table, &aim.key).await?;
    let key = table.filter_for(&aim.key, &row)?;
    let (before, nudge) = nudged.iter().find(|(before, _)| table.matches(&key, before))?;
    // A second copy would count the version up too, and the application may look at that afterwards.
    let counters = &write.observed.analysis.accumulates;
    let added = change(rival, table, aim, &row, (RIVALS_ADDITION, SECOND_MARK), counters).await?;
    shared.tried(write, table, &write.observed.sql);

    let column = &aim.column;
    let (witness, values) = match aim.shape {
        ValueShape::Number { change } => {
            let (seen, written) = (before.get(column)?.as_f64()? + nudge, written.number()?);
            // The two sides of a transfer may be written in the order of their random keys.
            let is_other_side = has_not_moved(written - seen + change);
            let moved = if is_other_side { *nudge } else { written - (seen - nudge) - change };
            let rivals = row.get(column)?.as_f64()? + added;
            let values = format!("It read {column} = {seen}, the rival made that {rivals}, and it wrote {written}.");
            (
                if has_not_moved(moved) { Witness::Harmless } else { Witness::Lost { per_unit: Some(moved / nudge) } },
                values,
            )
        }
        _ => {
            let bytes = if let Datum::Binary { bytes, .. } = &written { bytes } else { written.as_text()?.as_bytes() };
            let is_carried = String::from_utf8_lossy(bytes).contains(FIRST_MARK);
            let values = format!("The rival added {SECOND_MARK} to {column}, and that is gone.");
            (if is_carried { Witness::Lost { per_unit: None } } else { Witness::Harmless }, values)
        }
    };
    let steps = vec![
        Step::Application(read.to_string()),
        Step::Rival(format!("changes {column} in that row")),
        Step::Application(write.observed.sql.to_string()),
    ];
    shared.run.record.lock().attempts.insert(write.test.into(), Attempt::new(Witness::Harmless, vec![]));
    shared.session(&write.observed.client, |session| {
        session.awaited = Some((write.test.into(), Attempt { values: Some(values), ..Attempt::new(witness, steps) }));
        session.scopes.watch(Watched::Attempt(write.test.into()));
    });
    Some(())
}
