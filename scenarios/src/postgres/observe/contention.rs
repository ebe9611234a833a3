//! Which tables two tests used at the same time. Such a table is shared even if the run created its
//! database or schema.
//!
//! A quiet run knows tables only by their bare names. So a name is ignored if it may have meant several tables, as with
//! a schema for each worker.

use std::collections::BTreeMap;

use crate::postgres::client::snapshot::CatalogSnapshot;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::model::Model;
use crate::run::TestTracker;
use crate::run::maps::entry;

#[derive(Default)]
pub struct Contention(BTreeMap<String, Database>);

#[derive(Default)]
struct Database {
    times_created: u32,
    schemas_created: u32,
    tables: BTreeMap<String, Users>,
}

enum Users {
    Latest(String),
    SeveralAtOnce,
}

impl Contention {
    pub fn saw_created(&self, database: &str) -> bool {
        self.0.get(database).is_some_and(|database| database.times_created > 0)
    }

    pub fn record(&mut self, observed: &ObservedStatement, tracker: &dyn TestTracker) {
        if let Some(name) = &observed.analysis.creates_database {
            self.0.entry(name.clone()).or_default().times_created += 1;
        }
        let database = entry(&mut self.0, &observed.client.database);
        database.schemas_created += u32::from(observed.analysis.creates_schema);
        let [test] = &*observed.tests else { return };
        for relation in observed.analysis.relations() {
            let users = match database.tables.get(&relation.name) {
                Some(Users::SeveralAtOnce) => continue,
                Some(Users::Latest(other)) if other == test => continue,
                Some(Users::Latest(other)) if tracker.is_running(other) => Users::SeveralAtOnce,
                _ => Users::Latest(test.clone()),
            };
            database.tables.insert(relation.name.clone(), users);
        }
    }

    pub fn add_to_model(self, model: &mut Model, at_start: &CatalogSnapshot) {
        for (name, database) in self.0 {
            let Some(model) = model.databases.get_mut(&name) else { continue };
            let standing = if database.times_created == 0 { at_start.of(&name) } else { None };
            let is_certain = database.times_created <= 1 && database.schemas_created <= 1;
            for (table, users) in database.tables {
                let has_namesake =
                    standing.is_some_and(|snapshot| snapshot.tables.values().any(|it| it.bare_name == table));
                let is_written = model.usage.get(&table).is_some_and(|usage| usage.written);
                if is_certain && is_written && !has_namesake && matches!(users, Users::SeveralAtOnce) {
                    model.contended.insert(table);
                }
            }
        }
    }
}
