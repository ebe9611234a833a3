//! Deletes a row only if it is provably foreign, and nothing else points at it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::postgres::client::ledger::{Entry, History};
use crate::postgres::client::server::{DbError, Parameters, quote};
use crate::postgres::client::table::{ForeignKey, Kind, Table};
use crate::postgres::rows::database::{Database, HISTORY};
use crate::postgres::rows::new_rows::NewRows;

/// From this many rows on, one scan of the table is cheaper than a look-up for each.
const BULK: usize = 32;
const PLACE: &str = "tableoid::text || this.ctid::text";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    /// This many rows were deleted. In a table without a key, identical rows are deleted together.
    Removed(usize),
    Vanished,
    /// Deleting it would delete, change or orphan another row.
    Referenced,
    /// It may have been updated or copied, and nothing would prove that it is ours.
    Unrecognised,
}

/// The SQL that finds the row of an entry, as `this`.
struct Search {
    /// Ends in a condition on the key.
    from: String,
    is_ours: String,
    parameters: Vec<String>,
}

impl Search {
    /// A row is ours if it holds a minted value, or has both the transaction id and the contents that we gave it.
    /// A key alone proves nothing, because `TRUNCATE … RESTART IDENTITY` can give it to one of the user's rows.
    fn of(database: &Database, table: &Table, entry: &Entry) -> Self {
        let mut parameters = Parameters::default();
        let key = equalities(table, &entry.key, &mut parameters);
        let marks = equalities(table, &entry.marks, &mut parameters);
        let untouched = untouched(database, entry, &mut parameters);
        let is_marked = marks.iter().map(String::as_str).chain(["false"]).collect::<Vec<_>>().join(" OR ");
        let is_ours = if key.is_empty() {
            // A copy of the row would have the same marks, and there is no key to tell the two apart.
            let is_sole = format!("(SELECT count(*) FROM {} this WHERE {is_marked}) = 1", table.alone());
            format!("({untouched} OR ({is_marked}) AND {is_sole})")
        } else {
            format!("({untouched} OR {is_marked})")
        };
        let has_key = if key.is_empty() && !marks.is_empty() { vec![format!("({is_marked})")] } else { key };
        Self { from: from(table, &has_key), is_ours, parameters: parameters.0 }
    }
}

fn from(table: &Table, conditions: &[String]) -> String {
    let conditions: Vec<_> = conditions.iter().map(String::as_str).chain(["true"]).collect();
    format!("FROM {} this WHERE {}", table.alone(), conditions.join(" AND "))
}

fn equalities(table: &Table, values: &BTreeMap<String, String>, parameters: &mut Parameters) -> Vec<String> {
    let equals = |(name, value): (&String, &String)| match table.column(name) {
        Some(_) => format!("this.{} = {}", quote(name), parameters.add(value)),
        None => "false".into(),
    };
    values.iter().map(equals).collect()
}

/// SQL that is true if the row still has its transaction id and contents. It is `false` after a restart or on a new
/// server, where the same transaction id may belong to one of the user's rows.
fn untouched(database: &Database, entry: &Entry, parameters: &mut Parameters) -> String {
    if database.has_run_since(entry) == Some(false) {
        return "false".into();
    }
    let (xmin, digest) = (parameters.add(&entry.xmin), parameters.add(&entry.digest));
    format!("(this.xmin::text = {xmin} AND md5(this.*::text) = {digest})")
}

/// The rows, as `child`, that point at `this` through one key.
fn referrers(table: &Table, key: &ForeignKey) -> String {
    let pairs = key.columns.iter().map(|(child, parent)| format!("child.{} = this.{}", quote(child), quote(parent)));
    let itself =
        if key.child == table.name { " AND (child.tableoid, child.ctid) <> (this.tableoid, this.ctid)" } else { "" };
    format!("FROM {} child WHERE {}{itself}", key.child, pairs.collect::<Vec<_>>().join(" AND "))
}

/// SQL that requires that no row points at `this`. The tests are joined by OR so that Postgres plans each alone: as
/// anti-joins, hundreds of them would take seconds to plan.
fn unreferenced(table: &Table) -> String {
    let referred = table.children.iter().map(|key| format!(" OR EXISTS (SELECT {})", referrers(table, key)));
    format!(" AND (false{}) IS NOT TRUE", referred.collect::<String>())
}

/// Deletes the rows of `entries`, which are all in `table`, and returns the outcome for each.
pub async fn remove_all(database: &Database, table: &Table, entries: &[Entry]) -> Result<Vec<Removal>, DbError> {
    let mut untouched: BTreeMap<String, usize> = BTreeMap::new();
    let fingerprint = |entry: &Entry| format!("{} {}", entry.xmin, entry.digest);
    let has_restarted = entries.iter().any(|entry| database.has_run_since(entry) == Some(false));
    if entries.len() >= BULK && table.policies.is_empty() && !has_restarted {
        let list = |texts: HashSet<String>| format!("{{\"{}\"}}", Vec::from_iter(texts).join("\",\""));
        let lists = [
            list(entries.iter().map(|entry| entry.xmin.clone()).collect()),
            list(entries.iter().map(fingerprint).collect()),
        ];
        let print = "this.xmin || ' ' || md5(this.*::text)";
        let is_ours = format!(
            "CASE WHEN this.xmin::text IN (SELECT unnest($1::text[])) THEN {print} IN (SELECT unnest($2::text[])) END"
        );
        let sql =
            format!("DELETE FROM {} this WHERE {is_ours}{} RETURNING {print}", table.alone(), unreferenced(table));
        for print in database.connection.rows(&sql, &lists).await?.into_iter().flatten().flatten() {
            *untouched.entry(print).or_default() += 1;
        }
    }
    let mut removals = vec![];
    for entry in entries {
        removals.push(match untouched.get_mut(&fingerprint(entry)) {
            Some(count @ 1..) => {
                *count -= 1;
                Removal::Removed(1)
            }
            _ => remove(database, table, entry).await?,
        });
    }
    Ok(removals)
}

pub async fn remove(database: &Database, table: &Table, entry: &Entry) -> Result<Removal, DbError> {
    database.apply(&entry.settings).await?;
    if entry.key.is_empty()
        && let Some(ctid) = entry.history().and_then(|history| history.ctid)
    {
        let mut parameters = Parameters::default();
        let conditions = [format!("this.ctid = {}", parameters.add(ctid)), untouched(database, entry, &mut parameters)];
        let delete = format!("DELETE {}{} RETURNING ''", from(table, &conditions), unreferenced(table));
        if let count @ 1.. = database.connection.rows(&delete, &parameters.0).await?.len() {
            return Ok(Removal::Removed(count));
        }
    }
    let connection = &database.connection;
    let Search { from, is_ours, parameters } = Search::of(database, table, entry);
    let delete = format!("DELETE {from} AND {is_ours}{} RETURNING ''", unreferenced(table));
    if let count @ 1.. = connection.rows(&delete, &parameters).await?.len() {
        return Ok(Removal::Removed(count));
    }
    if connection.value(&format!("SELECT '' {from} AND {is_ours}"), &parameters).await?.is_some() {
        return Ok(Removal::Referenced);
    }
    let now =
        connection.value(&format!("SELECT {HISTORY} {from} AND {is_ours} IS NOT TRUE LIMIT 1"), &parameters).await?;
    // Leave out the timestamp marks: an update may well refresh a timestamp, but seldom replaces a minted value.
    let is_minted = |name: &String| table.column(name).is_some_and(|column| column.kind() != Kind::Timestamp);
    let minted =
        Entry { marks: entry.marks.clone().into_iter().filter(|(name, _)| is_minted(name)).collect(), ..entry.clone() };
    if !minted.marks.is_empty() {
        // The key may include something that changes, such as a status or a partition's date.
        let is_id =
            |name: &String| table.column(name).is_some_and(|column| column.serial || column.kind() == Kind::Uuid);
        let ids: BTreeMap<_, _> = entry.key.clone().into_iter().filter(|(name, _)| is_id(name)).collect();
        if (1..entry.key.len()).contains(&ids.len()) {
            return Box::pin(remove(database, table, &Entry { key: ids, ..minted })).await;
        }
        let Search { from, is_ours, parameters } =
            Search::of(database, table, &Entry { key: BTreeMap::new(), ..minted });
        if connection.value(&format!("SELECT ({is_ours} IS TRUE)::text {from} LIMIT 1"), &parameters).await?.is_some() {
            return Ok(Removal::Unrecognised);
        }
        if entry.key.is_empty() {
            return Ok(Removal::Vanished);
        }
    }
    let was_updated = match (entry.history(), now.as_deref().and_then(History::parse)) {
        (Some(then), Some(now)) => now.file == then.file && now.updates != then.updates,
        _ => false,
    };
    if was_updated || has_lookalike(database, table, entry).await? {
        return Ok(Removal::Unrecognised);
    }
    Ok(Removal::Vanished)
}

/// Whether a row matches the entry in transaction id or in contents, where the other can no longer be compared. A
/// restore or a restart makes transaction ids meaningless, and a new column changes the contents.
async fn has_lookalike(database: &Database, table: &Table, entry: &Entry) -> Result<bool, DbError> {
    let mut parameters = Parameters::default();
    let mut conditions = equalities(table, &entry.key, &mut parameters);
    match database.has_run_since(entry) {
        Some(true) if table.oid == entry.table_oid && entry.key.is_empty() => return Ok(false),
        Some(true) if table.oid == entry.table_oid => {
            conditions.push(format!("this.xmin::text = {}", parameters.add(&entry.xmin)));
        }
        _ => conditions.push(format!("md5(this.*::text) = {}", parameters.add(&entry.digest))),
    }
    let sql = format!("SELECT '' {} LIMIT 1", from(table, &conditions));
    Ok(database.connection.value(&sql, &parameters.0).await?.is_some())
}

/// The rows that the triggers of a foreign row added while the suite worked on it. `new_rows` is by the oid of
/// the table that they are in.
pub async fn derived_children(
    database: &mut Database,
    table: &Table,
    entry: &Entry,
    new_rows: &BTreeMap<u32, Option<NewRows>>,
) -> Result<Vec<Entry>, DbError> {
    let mut found = vec![];
    for key in table.children.iter().filter(|key| entry.feeds.contains(&key.child_oid)) {
        let Some(Some(new_rows)) = new_rows.get(&key.child_oid) else { continue };
        let Some(child) = database.table(key.child_oid).await? else { continue };
        let Search { from, is_ours, parameters } = Search::of(database, table, entry);
        let mut parameters = Parameters(parameters);
        let column = |name: &String| format!("this.{}", quote(name));
        let (own, theirs): (Vec<_>, Vec<_>) =
            key.columns.iter().map(|(own, theirs)| (column(own), column(theirs))).unzip();
        let points_at_it = format!("({}) IN (SELECT {} {from} AND {is_ours})", own.join(", "), theirs.join(", "));
        let condition = format!("{points_at_it} AND {}", new_rows.condition(&child, &mut parameters));
        let rows = database.select(&child, &condition, &parameters.0, &child.key.iter().cloned().collect()).await?;
        found.extend(rows.into_iter().map(|(row, _)| Entry { derived: true, ..row }));
    }
    Ok(found)
}

/// A foreign row that other rows point at. A place is a table's oid and a ctid, and is valid only within one snapshot.
struct ReferencedRow<'a> {
    entry: &'a Entry,
    table: Arc<Table>,
    place: String,
    referrers: Vec<String>,
}

/// Deletes, with one statement, the rows that are referenced only by each other, and returns them.
pub async fn remove_cycles<'a>(database: &mut Database, entries: &'a [Entry]) -> Result<Vec<&'a Entry>, DbError> {
    let mut referenced = vec![];
    for entry in entries {
        let Some(table) = database.table_of(entry).await? else { continue };
        database.apply(&entry.settings).await?;
        let Search { from, is_ours, parameters } = Search::of(database, &table, entry);
        let others = table.children.iter().map(|key| {
            format!(" || ARRAY(SELECT child.tableoid::text || child.ctid::text {})", referrers(&table, key))
        });
        let sql =
            format!("SELECT to_json(ARRAY[this.{PLACE}]{})::text {from} AND {is_ours}", others.collect::<String>());
        let mut places: Vec<String> = database.connection.document(&sql, &parameters).await?.unwrap_or_default();
        if !places.is_empty() {
            referenced.push(ReferencedRow { entry, table, place: places.swap_remove(0), referrers: places });
        }
    }
    loop {
        let places: HashSet<_> = referenced.iter().map(|row| row.place.clone()).collect();
        let count = referenced.len();
        referenced.retain(|row| row.referrers.iter().all(|place| places.contains(place)));
        if referenced.len() == count {
            break;
        }
    }
    let mut by_table: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    referenced.iter().for_each(|row| by_table.entry(row.table.alone()).or_default().push(&row.place));
    let mut parameters = Parameters::default();
    let (deletes, counts): (Vec<_>, Vec<_>) = (0..).zip(&by_table).map(|(at, (table, places))| {
        let places = parameters.add(&places.join(" "));
        let delete = format!("gone{at} AS (DELETE FROM {table} this WHERE this.{PLACE} = ANY (string_to_array({places}, ' ')) RETURNING 1)");
        (delete, format!("(SELECT count(*) FROM gone{at})"))
    }).unzip();
    if !referenced.is_empty() {
        let sql = format!("WITH {} SELECT ({})::text", deletes.join(", "), counts.join(" + "));
        if database.connection.value(&sql, &parameters.0).await? != Some(referenced.len().to_string()) {
            return Err(DbError::refused("a trigger or policy keeps some of the rows that refer to each other"));
        }
    }
    Ok(referenced.into_iter().map(|row| row.entry).collect())
}
