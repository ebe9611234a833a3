//! A summary of what the real databases hold. One fingerprint is taken after the plain run and one at the end, and
//! every difference between them is reported.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::Resource;
use cotenant_scenarios::postgres::{Cause, Connection, DbError, ServerState};
use serde::{Deserialize, Serialize};

use crate::support::text::count;

/// A larger table is read only if it is in the [`Scope`]. Otherwise the statistics tell whether it was written.
const LARGEST_ALWAYS_READ: u64 = 8 << 20;
const TABLES_PER_QUERY: usize = 100;

/// By database, the tables that are read whatever their size.
pub type Scope = BTreeMap<String, BTreeSet<String>>;

/// Both are by server.
pub type Scopes = BTreeMap<String, Scope>;
pub type Fingerprints = BTreeMap<String, Fingerprint>;

/// By table and part. What belongs to no table has an empty name.
type Schema = BTreeMap<String, BTreeMap<String, String>>;

/// The fingerprint of one server.
#[derive(Default, Serialize, Deserialize)]
pub struct Fingerprint {
    /// By database and table.
    tables: BTreeMap<String, BTreeMap<String, TablePrint>>,
    /// By database, a hash of each part of the schema, if no lock was in the way.
    schemas: BTreeMap<String, Schema>,
    /// The databases that the suite has created, and that are there.
    created: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct TablePrint {
    bytes: u64,
    statistics: String,
    /// How many rows it has, and the sum of their hashes.
    #[serde(default)]
    contents: Option<(u64, String)>,
}

impl Fingerprint {
    pub async fn take(state: &ServerState, scope: &Scope) -> Result<Self, DbError> {
        let mut fingerprint = Self::default();
        let created = state.routing().created.clone();
        for (database, always_read) in scope {
            let mut connection = match state.connect_exactly(database).await {
                Err(error) if error.cause == Cause::Lost => return Err(error),
                // It is gone, or only the suite's own login may enter it.
                Err(_) => continue,
                Ok(connection) => connection,
            };
            connection.be_patient();
            fingerprint.tables.insert(database.clone(), tables(&connection, always_read).await?);
            match connection.document(include_str!("schema.sql"), &[]).await {
                Err(error) if error.cause == Cause::Locked => {}
                schema => fingerprint.schemas.extend(schema?.map(|schema| (database.clone(), schema))),
            }
            let names = connection.rows("SELECT datname::text FROM pg_database", &[]).await?;
            fingerprint.created = names.into_iter().flatten().flatten().filter(|name| created.contains(name)).collect();
        }
        Ok(fingerprint)
    }

    /// Each resource that is not as in `earlier`, and how it differs.
    pub fn differences(&self, earlier: &Self) -> Vec<(Resource, String)> {
        let new = self.created.difference(&earlier.created);
        let mut found: Vec<_> = new.map(|name| (Resource::database(name), "is new".to_string())).collect();
        for (database, then) in &earlier.tables {
            let Some(now) = self.tables.get(database) else {
                found.push((Resource::database(database), "is gone".into()));
                continue;
            };
            for name in then.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
                found.extend(difference(then.get(name), now.get(name)).map(|how| (Resource::table(name), how)));
            }
        }
        for (database, then) in &earlier.schemas {
            let Some(now) = self.schemas.get(database) else { continue };
            for name in then.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
                let resource = if name.is_empty() { Resource::database(database) } else { Resource::table(name) };
                found.extend(difference_of_schema(then.get(name), now.get(name)).map(|how| (resource, how)));
            }
        }
        found
    }
}

fn difference_of_schema(
    then: Option<&BTreeMap<String, String>>,
    now: Option<&BTreeMap<String, String>>,
) -> Option<String> {
    let (Some(then), Some(now)) = (then, now) else {
        return Some(if now.is_some() { "is new" } else { "is gone" }.into());
    };
    let parts: BTreeSet<_> = then.keys().chain(now.keys()).filter(|part| then.get(*part) != now.get(*part)).collect();
    (!parts.is_empty())
        .then(|| format!("has other {}", Vec::from_iter(parts.into_iter().map(String::as_str)).join(" and ")))
}

fn difference(then: Option<&TablePrint>, now: Option<&TablePrint>) -> Option<String> {
    let (then, now) = match (then, now) {
        (Some(then), Some(now)) => (then, now),
        (None, _) => return Some("is new".into()),
        (_, None) => return Some("is gone".into()),
    };
    match (&then.contents, &now.contents) {
        (Some(then), Some(now)) if then == now => None,
        (Some((then, _)), Some((now, _))) if then == now => Some("has as many rows, with other values".into()),
        (Some((then, _)), Some((now, _))) => Some(format!("has {}, and had {then}", count(*now, "row"))),
        _ if then.statistics == now.statistics => None,
        _ => Some("was written, and its rows were not compared".into()),
    }
}

async fn tables(
    connection: &Connection,
    always_read: &BTreeSet<String>,
) -> Result<BTreeMap<String, TablePrint>, DbError> {
    let mut tables: BTreeMap<String, TablePrint> =
        connection.document(include_str!("fingerprint.sql"), &[]).await?.unwrap_or_default();
    let (mut small, mut large) = (vec![], vec![]);
    for (name, table) in &mut tables {
        match table.bytes {
            0 => table.contents = Some((0, "0".into())),
            1..=LARGEST_ALWAYS_READ => small.push((name, table)),
            _ if always_read.contains(name) => large.push((name, table)),
            _ => {}
        }
    }
    for group in small.chunks_mut(TABLES_PER_QUERY).chain(large.chunks_mut(1)) {
        let sum = "coalesce(sum(hashtextextended(this.*::text, 0)), 0)::text";
        let queries: Vec<_> = group
            .iter()
            .map(|(name, _)| format!("(SELECT json_build_array(count(*), {sum}) FROM ONLY {name} this)"))
            .collect();
        let sql = format!("SELECT to_json(ARRAY[{}])::text", queries.join(", "));
        let contents: Vec<(u64, String)> = match connection.document(&sql, &[]).await {
            Err(error) if error.cause == Cause::Lost => return Err(error),
            // If a table is locked or the query times out, only the statistics are compared.
            result => result.ok().flatten().unwrap_or_default(),
        };
        group.iter_mut().zip(contents).for_each(|((_, table), contents)| table.contents = Some(contents));
    }
    Ok(tables)
}
