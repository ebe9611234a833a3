//! `check-then-insert`. The rival inserts the same key between the application's look and its INSERT.
//!
//! Without a unique index, a read that finds nothing may not be a check at all. So a control first puts the row ahead of
//! the read, where the application has to notice it. The same control shows whether the application draws a random key
//! itself, which no rival could have: it then draws another in the same call.

use cotenant_proxy::postgres::SideChannel;

use super::rival::Rival;
use super::survey::{Pair, SeenRead};
use super::table::{Column, Filter, Kind, Table, sought_in};
use super::{Held, Shared};
use crate::heuristics::names::looks_generated;
use crate::postgres::client::server::literal;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::quote;
use crate::postgres::sql::{Analysis, Datum, WriteKind};
use crate::races::record::{Aim, Attempt, Insertion, Step, Suspect, Witness};
use crate::races::scopes::{Scopes, Watched};
use crate::run::{FindingId, Site};

const UNIQUE_VIOLATION: &str = "23505";
/// Some libraries word an error as the statement that failed.
const QUOTED_START: usize = 40;

/// The rival's row, inside a test's transaction.
pub struct RivalsRow {
    test: String,
    /// SQL that puts it in again.
    insert: String,
    /// How many savepoints and transactions it is inside.
    depth: usize,
    is_gone: bool,
}

impl RivalsRow {
    /// Its transaction has ended, and it must not follow the test into the next.
    pub fn end(&mut self) {
        (self.is_gone, self.depth) = (true, 0);
    }

    /// `scopes` have taken the statement in.
    pub fn follow(&mut self, analysis: &Analysis, scopes: &Scopes) {
        self.is_gone |= analysis.rolls_back.is_some() && scopes.depth() < self.depth;
        self.depth = self.depth.min(scopes.depth());
    }
}

/// The columns and values of an INSERT of one row.
fn inserted<'a>(observed: &ObservedStatement, table: &'a Table) -> Option<Vec<(&'a Column, Datum)>> {
    let WriteKind::Insert { columns, rows, .. } = &observed.analysis.writes.first()?.kind else { return None };
    let [row] = &rows[..] else { return None };
    let column = |at: usize| if columns.is_empty() { table.columns.get(at) } else { table.column(columns.get(at)?) };
    let values = row.iter().enumerate().filter_map(|(at, value)| Some((column(at)?, value.bind(&observed.arguments))));
    Some(values.filter(|(_, value)| *value != Datum::Default).collect())
}

/// The columns that a filter seeks and `row` gives, if it gives what is sought in them all.
fn key_in<'a>(table: &'a Table, filter: &Filter, row: &[(&Column, Datum)]) -> Option<Vec<&'a Column>> {
    let mut key = vec![];
    for (column, sought) in table.spelt(filter) {
        if let Some((_, value)) = row.iter().find(|(given, _)| given.name == column.name) {
            let is_sought = |value: &String| sought.iter().any(|it| it.to_lowercase() == value.to_lowercase());
            key.push(column.spelling(value).filter(is_sought).map(|_| column)?);
        }
    }
    Some(key).filter(|key| !key.is_empty())
}

fn filter_for(key: &[String], row: &[(&Column, Datum)]) -> Filter {
    row.iter()
        .filter(|(column, _)| key.contains(&column.name))
        .map(|(it, value)| (it.name.clone(), vec![value.clone()]))
        .collect()
}

pub async fn survey(shared: &Shared, write: &Held<'_>, site: &Site, table: &Table, reads: &[SeenRead]) -> Option<()> {
    let row = inserted(write.observed, table)?;
    // An id that an ORM looks for by itself was made a moment ago, and nobody else can have it.
    let is_primary = |column: &Column| table.uniques.iter().any(|it| it.is_primary && it.columns == [&*column.name]);
    let is_new = |read: &SeenRead, key: &[&Column]| {
        read.site.is_implied && key.iter().all(|it| (it.kind == Kind::Uuid || is_primary(it)) && it.parent.is_none())
    };
    let checks = reads.iter().filter_map(|read| Some((read, key_in(table, &read.sought, &row)?)));
    let (read, columns) =
        checks.filter(|(read, key)| !is_new(read, key)).min_by_key(|(_, key)| std::cmp::Reverse(key.len()))?;
    let key: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
    // A count, or an EXISTS, has a row even if it has found none.
    (read.rows == Some(0) || table.rows(write.side_channel, &filter_for(&key, &row), 1).await?.is_empty())
        .then_some(())?;
    let last_read = reads.iter().rfind(|it| key_in(table, &it.sought, &row).is_some_and(|it| it.len() == key.len()))?;
    let mut parents = columns.iter().filter_map(|column| column.parent.as_ref());
    (!parents.any(|parent| read.follows_an_insert_into(&parent.bare_name))).then_some(())?;
    let pair = Pair { shared, write, site, table, read, last_read };
    // Two copies would each draw a primary key of their own from a default.
    let is_given = |name: &String| row.iter().any(|(column, _)| column.name == *name);
    let may_conflict = table.uniques.iter().any(|it| !it.is_primary || it.columns.iter().any(is_given));
    let guard = match write.observed.analysis.handles_conflicts && may_conflict {
        true => Some("ON CONFLICT"),
        false => pair.guard(&["serializable"]).await,
    };
    if let Some(guard) = guard {
        pair.clear(guard);
        return Some(());
    }
    let is_unique =
        table.uniques.iter().any(|it| !it.columns.is_empty() && it.columns.iter().all(|name| key.contains(name)));
    let others = row.iter().filter(|(column, _)| !key.contains(&column.name));
    let is_token = filter_for(&key, &row).iter().flat_map(|(_, values)| values).any(is_random);
    let control_row = (!is_unique || is_token)
        .then(|| others.filter_map(|(it, value)| Some((it.name.clone(), like(it, value)?))).collect());
    let what = format!("then {}", Vec::from_iter(row.iter().map(|(column, _)| &*column.name)).join(", "));
    let aim = Insertion { table: write.relation.name.clone(), read: read.nth, write: write.nth, key, control_row };
    pair.suspect(FindingId::CHECK_THEN_INSERT, &what, Aim::Insertion(aim));
    Some(())
}

/// Whether it is a token of about 96 random bits or more.
fn is_random(value: &Datum) -> bool {
    const SHORTEST_TOKEN: usize = 20;
    let is_token = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+/".contains(&byte));
    value.plain().is_some_and(|text| text.len() >= SHORTEST_TOKEN && is_token(&text) && looks_generated(&text))
}

/// Whether `new` has another random token, and not the old one with a suffix.
fn is_drawn_anew(old: &Filter, new: &Filter) -> bool {
    let tokens = |key: &Filter| {
        let values = key.iter().flat_map(|(_, values)| values).filter(|value| is_random(value));
        Vec::from_iter(values.filter_map(|value| value.plain().map(String::from)))
    };
    let old = tokens(old);
    !old.is_empty() && tokens(new).iter().any(|new| old.iter().all(|old| !new.contains(old)))
}

/// SQL for a value like this one, that will do in another run.
fn like(column: &Column, value: &Datum) -> Option<String> {
    let text = column
        .spelling(value)
        .or(value.plain().filter(|_| column.kind == Kind::Json || value.as_text().is_some()).map(String::from));
    match (&column.parent, text) {
        _ if *value == Datum::Null => Some("NULL".into()),
        (Some(parent), Some(text)) => {
            let key = quote(&parent.column);
            let is_same = format!("replace({key}::text, '-', '') = replace({}, '-', '')", literal(&text));
            Some(format!("(SELECT {key} FROM {} ORDER BY {is_same} DESC, xmin::text::int8 DESC LIMIT 1)", parent.name))
        }
        (_, Some(text)) => Some(literal(&text)),
        _ => (column.kind == Kind::Time).then(|| "now()".into()),
    }
}

pub async fn try_it(
    shared: &Shared,
    held: &Held<'_>,
    (suspect, aim): (&Suspect, &Insertion),
    round: usize,
) -> Option<()> {
    let is_write = !held.observed.analysis.writes.is_empty();
    let table = shared.table(held).await?;
    match (aim.control_row.as_ref().filter(|_| round == 0), is_write) {
        (Some(others), false) if held.nth == aim.read => control(shared, held, (suspect, aim), &table, others).await,
        (Some(_), true) => {
            let (key, site) = shared.test(held.test, |state| state.control_key.clone())?;
            let row = inserted(held.observed, &table)?;
            let is_redrawn = site.call.is_some()
                && is_drawn_anew(&key, &filter_for(&aim.key, &row))
                && shared.run.site(held.test, &held.observed.client.peer).await.call == site.call;
            (is_redrawn || key_in(&table, &key, &row).is_some()).then_some(())?;
            shared.run.record.lock().attempts.get_mut(held.test).map(|it| it.witness = Witness::Harmless)
        }
        (None, false) if held.nth == aim.read => {
            shared.test(held.test, |state| state.read = Some(held.observed.sql.clone()));
            Some(())
        }
        (None, true) if held.nth == aim.write => insert_first(shared, held, (suspect, aim), &table).await,
        _ => None,
    }
}

async fn control(
    shared: &Shared,
    read: &Held<'_>,
    (suspect, aim): (&Suspect, &Insertion),
    table: &Table,
    others: &[(String, String)],
) -> Option<()> {
    let mut key = sought_in(read.observed, &aim.table);
    key.retain(|(column, _)| aim.key.contains(column));
    let sought =
        table.spelt(&key).into_iter().filter_map(|(it, values)| Some((it.name.clone(), literal(values.first()?))));
    let row = std::collections::BTreeMap::from_iter(sought.chain(others.to_vec()));
    let (names, values): (Vec<_>, Vec<_>) = row.into_iter().map(|(name, value)| (quote(&name), value)).unzip();
    let rival = Rival::open(shared, suspect, read.observed, read.side_channel).await?;
    rival
        .write(&format!("INSERT INTO {} ({}) VALUES ({})", table.name, names.join(", "), values.join(", ")))
        .await
        .then_some(())?;
    shared.tried(read, table, &read.observed.sql);
    let site = shared.run.site(read.test, &read.observed.client.peer).await;
    shared.test(read.test, |state| state.control_key = Some((key, site)));
    shared.run.record.lock().attempts.insert(read.test.into(), Attempt::new(Witness::Noticed, vec![]));
    Some(())
}

async fn insert_first(
    shared: &Shared,
    write: &Held<'_>,
    (suspect, aim): (&Suspect, &Insertion),
    table: &Table,
) -> Option<()> {
    let Held { test, observed, side_channel, .. } = write;
    let (read, row) = (shared.test(test, |state| state.read.take())?, inserted(observed, table)?);
    let key = filter_for(&aim.key, &row);
    let rival = Rival::open(shared, suspect, observed, side_channel).await?;
    (key.len() == aim.key.len() && rival.repeat(observed).await).then_some(())?;
    // A real rival would have made up ids of its own.
    for column in table
        .uniques
        .iter()
        .filter_map(|it| row.iter().find(|(column, _)| it.columns.contains(&column.name) && is_made_up(column, aim)))
    {
        let (own, name) = (filter_for(std::slice::from_ref(&column.0.name), &row), quote(&column.0.name));
        let other = match column.0.kind {
            Kind::Number => format!("-{name} - 1"),
            Kind::Uuid => format!("md5({name}::text)::uuid"),
            _ => format!("left(md5({name}::text), length({name}::text))"),
        };
        rival
            .write(&format!(
                "UPDATE {} SET {name} = {other} WHERE {}",
                table.name,
                table.condition(&[own, key.clone()].concat())
            ))
            .await;
    }
    shared.tried(write, table, &observed.sql);
    let rivals_row = match rival {
        Rival::Inside(_) => Some(insert_again(table, &table.rows(side_channel, &key, 1).await?.pop()?.into())),
        Rival::Beside(_) => None,
    };
    let steps = vec![
        Step::Application(read.to_string()),
        Step::Rival(format!("inserts a row with the same {}", aim.key.join(" and "))),
        Step::Application(observed.sql.to_string()),
    ];
    let spelt = Vec::from_iter(
        table.spelt(&key).iter().map(|(column, values)| format!("{} = {}", column.name, values.concat())),
    );
    let attempt =
        Attempt { values: Some(format!("Both had {}.", spelt.join(", "))), ..Attempt::new(Witness::TwoRows, steps) };
    let signs = table.uniques.iter().map(|unique| unique.name.clone());
    shared
        .run
        .record
        .lock()
        .attempts
        .insert(test.to_string(), Attempt::new(Witness::Violation(signs.collect()), vec![]));
    shared.session(&observed.client, |session| {
        let depth = session.scopes.depth();
        session.rivals_row =
            rivals_row.map(|insert| RivalsRow { test: test.to_string(), insert, depth, is_gone: false });
        session.awaited = Some((test.to_string(), attempt));
        session.scopes.watch(Watched::Attempt(test.to_string()));
    });
    Some(())
}

fn is_made_up(column: &Column, aim: &Insertion) -> bool {
    !aim.key.contains(&column.name)
        && column.parent.is_none()
        && matches!(column.kind, Kind::Number | Kind::Uuid | Kind::Text)
}

fn insert_again(table: &Table, row: &serde_json::Value) -> String {
    let columns =
        Vec::from_iter(table.columns.iter().filter(|it| !it.is_generated).map(|it| quote(&it.name))).join(", ");
    let (name, row) = (&table.name, literal(&row.to_string()));
    format!(
        "INSERT INTO {name} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM jsonb_populate_record(NULL::{name}, {row})"
    )
}

/// The write that a rival went ahead of has failed. `awaited` is what its success would have shown.
pub fn failed(shared: &Shared, test: &str, awaited: Attempt, observed: &ObservedStatement, sqlstate: &str) {
    let mut record = shared.run.record.lock();
    let Some(attempt) = record.attempts.get_mut(test) else { return };
    attempt.witness = match &attempt.witness {
        Witness::Violation(names) if sqlstate == UNIQUE_VIOLATION => {
            let start = observed.sql[..observed.sql.floor_char_boundary(QUOTED_START)].to_string();
            Witness::Violation([names.clone(), vec![start]].concat())
        }
        _ => Witness::Harmless,
    };
    (attempt.steps, attempt.values) = (awaited.steps, awaited.values);
}

/// An application that catches the violation rolls back to a savepoint, and then looks for the other client's row.
pub async fn keep_rivals_row(
    shared: &Shared,
    test: &str,
    observed: &ObservedStatement,
    side_channel: &SideChannel,
) -> Option<()> {
    let is_due = |row: &mut RivalsRow| row.test != test || (row.is_gone && observed.analysis.rolls_back.is_none());
    let row = shared
        .session(&observed.client, |session| session.rivals_row.take_if(is_due))
        .filter(|row| row.test == test)?;
    let (suspect, _) = shared.run.rival_for(test)?;
    let rival = if row.depth > 0 { Rival::open(shared, suspect, observed, side_channel).await } else { None };
    let is_back = if let Some(rival) = rival { rival.write(&row.insert).await } else { false };
    shared.session(&observed.client, |session| {
        let depth = if is_back { session.scopes.depth() } else { 0 };
        session.rivals_row = Some(RivalsRow { depth, is_gone: !is_back, ..row });
    });
    // Without that row, what the application does next shows nothing.
    if !is_back && !observed.analysis.reads.is_empty() && observed.analysis.writes.is_empty() {
        shared.run.record.lock().attempts.get_mut(test)?.witness = Witness::Harmless;
    }
    Some(())
}
