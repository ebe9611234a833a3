//! What stands on a server at one moment: which databases, schemas and tables, and how much each
//! table has been written.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::server::{Cause, DbError, Server};

#[derive(Debug, Default)]
pub struct Census {
    /// Every database, with the details of those that were asked for and could be entered.
    pub databases: BTreeMap<String, Option<DatabaseCensus>>,
}

#[derive(Debug, Default, Deserialize)]
pub struct DatabaseCensus {
    pub oid: u32,
    pub schemas: BTreeSet<u32>,
    pub tables: BTreeMap<String, TableCensus>,
    /// A view's name beside the name of a relation that it uses.
    pub views: Vec<(String, String)>,
    pub routines: Vec<Routine>,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct TableCensus {
    pub oid: u32,
    pub bare_name: String,
    pub inserted: u64,
    /// Updated or deleted.
    pub changed: u64,
    pub analysed_with_rows: bool,
}

#[derive(Debug, Deserialize)]
pub struct Routine {
    pub name: String,
    pub source: String,
    pub trigger: bool,
}

impl Census {
    /// Its connections are closed again: an open one would block `DROP DATABASE`.
    pub async fn take(server: &Server, of_interest: impl Fn(&str) -> bool) -> Result<Self, DbError> {
        let home = match server.connect(&server.database).await {
            // The suite may drop its own database, and create it again when it next runs.
            Err(error) if error.cause == Cause::NoDatabase => None,
            other => Some(other?),
        };
        let fallback = if home.is_none() { Some(server.connect("postgres").await?) } else { None };
        let mut census = Self::default();
        let Some(any) = home.as_ref().or(fallback.as_ref()) else { return Ok(census) };
        for name in any.rows("SELECT datname::text FROM pg_database", &[]).await?.into_iter().flatten().flatten() {
            let sql = include_str!("census.sql");
            let details = if name == server.database {
                any.document(sql, &[]).await?
            } else if of_interest(&name) {
                match server.connect(&name).await {
                    Ok(other) => other.document(sql, &[]).await?,
                    Err(error) if error.cause == Cause::Lost => return Err(error),
                    Err(_) => None,
                }
            } else {
                None
            };
            census.databases.insert(name, details);
        }
        Ok(census)
    }

    pub fn of(&self, database: &str) -> Option<&DatabaseCensus> {
        self.databases.get(database)?.as_ref()
    }
}

impl DatabaseCensus {
    /// For each view and each routine but triggers, the tables that it reaches, however indirectly.
    /// All names are bare.
    pub fn reach(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut uses: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for (view, used) in &self.views {
            uses.entry(view).or_default().insert(used);
        }
        for routine in self.routines.iter().filter(|routine| !routine.trigger) {
            uses.entry(&routine.name).or_default().extend(words(&routine.source));
        }
        let tables: BTreeSet<_> = self.tables.values().map(|table| &*table.bare_name).collect();
        let reached = |start: &str| {
            let (mut seen, mut queue) = (BTreeSet::new(), vec![start]);
            while let Some(name) = queue.pop() {
                queue.extend(uses.get(name).into_iter().flatten().filter(|used| seen.insert(**used)));
            }
            seen.intersection(&tables).map(|name| name.to_string()).collect::<BTreeSet<_>>()
        };
        uses.keys().map(|name| (name.to_string(), reached(name))).filter(|(_, tables)| !tables.is_empty()).collect()
    }

    /// The bare names of the tables that triggers insert into.
    pub fn filled_by_triggers(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for routine in self.routines.iter().filter(|routine| routine.trigger) {
            let words: Vec<_> = words(&routine.source).collect();
            let inserts = words
                .windows(4)
                .filter(|run| run[0].eq_ignore_ascii_case("insert") && run[1].eq_ignore_ascii_case("into"));
            // The first word may be a schema.
            names.extend(inserts.flat_map(|run| run[2..].iter().map(|name| name.to_string())));
        }
        names
    }
}

fn words(source: &str) -> impl Iterator<Item = &str> {
    source.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}
