//! What a run shows of the servers that the suite starts. They may be gone before it ends, so their catalogs are read
//! as it goes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Client};
use parking_lot::Mutex;

use crate::heuristics::names::looks_generated;
use crate::postgres::ServerState;
use crate::postgres::client::snapshot::{CatalogSnapshot, DatabaseSnapshot, snapshot_database};
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::model::{Activity, DatabaseModel, Model};
use crate::postgres::sql::WriteKind;
use crate::run::NO_TEST;
use crate::run::tracker::names;

/// A database, and a table's bare name.
type TableName = (String, String);

/// For all the servers of a run.
#[derive(Default)]
pub struct StartedLog {
    pub catalog: CatalogSnapshot,
    /// Each table that has had the name, on any of the servers.
    lives: BTreeMap<TableName, Vec<Life>>,
    writers: BTreeMap<TableName, Writers>,
}

#[derive(Default)]
struct Life {
    server: usize,
    users: BTreeSet<String>,
    /// The tests that were running when it was dropped.
    dropped_by: Option<Vec<String>>,
}

#[derive(Default)]
struct Writers {
    tests: BTreeSet<String>,
    /// One of them updated or deleted.
    have_changed_rows: bool,
}

/// Watches one server.
pub struct StartedObserver {
    pub number: usize,
    pub state: Arc<ServerState>,
    pub log: Arc<Mutex<StartedLog>>,
    /// The databases whose catalog has been read since it last changed.
    pub read: Mutex<HashSet<String>>,
    /// The connections with a change of schema that is not yet committed.
    pub changing: Mutex<HashSet<u64>>,
}

impl PostgresScenario for StartedObserver {
    fn decide(&self, ObservedStatement { analysis, client, .. }: &ObservedStatement) -> Action {
        let is_due = analysis.touches_user_objects()
            && !analysis.changes_schema
            && self.changing.lock().is_empty()
            && self.read.lock().insert(client.database.clone());
        if !is_due {
            return Action::Forward;
        }
        let (state, log, database) = (self.state.clone(), self.log.clone(), client.database.clone());
        Action::Hold(Box::new(move |_| {
            Box::pin(async move {
                if let Ok(mut connection) = state.connect(&database).await
                    && let Ok(Some(snapshot)) = snapshot_database(&mut connection, false).await
                {
                    log.lock().add_catalog(database, snapshot);
                }
            })
        }))
    }

    fn succeeded(&self, observed: &ObservedStatement, _: u64) {
        if observed.analysis.changes_schema || observed.analysis.is_opaque {
            self.changing.lock().insert(observed.client.peer.id);
        }
        self.log.lock().record(self.number, observed);
    }

    fn idle(&self, client: &Client) {
        if self.changing.lock().remove(&client.peer.id) {
            self.read.lock().clear();
        }
    }
}

impl StartedLog {
    fn add_catalog(&mut self, database: String, mut snapshot: DatabaseSnapshot) {
        // The server's counts lag, so what was written is taken from the traffic.
        snapshot.tables.values_mut().for_each(|table| (table.inserted, table.changed) = (0, 0));
        let known = self.catalog.databases.entry(database).or_default().get_or_insert_default();
        known.definitions.retain(|old| snapshot.definitions.iter().all(|new| new.name != old.name));
        known.definitions.extend(snapshot.definitions);
        known.tables.extend(snapshot.tables);
        known.references.retain(|old| !snapshot.references.contains(old));
        known.references.extend(snapshot.references);
    }

    fn record(&mut self, server: usize, ObservedStatement { analysis, client, tests, .. }: &ObservedStatement) {
        let name_of = |table: &String| (client.database.clone(), table.clone());
        let is_current = |life: &Life| life.server == server && life.dropped_by.is_none();
        for relation in analysis.relations().filter(|relation| !relation.is_system()) {
            let lives = self.lives.entry(name_of(&relation.name)).or_default();
            if !lives.iter().rev().any(is_current) {
                lives.push(Life { server, ..Life::default() });
            }
            lives.iter_mut().rfind(|life| is_current(life)).into_iter().for_each(|it| it.users.extend(tests.to_vec()));
        }
        for write in &analysis.writes {
            let writers = self.writers.entry(name_of(&write.relation.name)).or_default();
            writers.tests.extend(names(tests).map(String::from));
            writers.have_changed_rows |= matches!(write.kind, WriteKind::Update { .. } | WriteKind::Other);
        }
        if analysis.changes_schema {
            let is_dropped = |(database, table): &TableName| {
                let is_named = analysis.drops_tables.contains(table) || !analysis.drops_schemas.is_empty();
                analysis.cluster.dropped.contains(database) || (*database == client.database && is_named)
            };
            for (_, lives) in self.lives.iter_mut().filter(|(name, _)| is_dropped(name)) {
                lives
                    .iter_mut()
                    .rfind(|life| is_current(life))
                    .into_iter()
                    .for_each(|it| it.dropped_by = Some(tests.to_vec()));
            }
        }
    }

    /// Completes a model that has been settled with [`Self::catalog`].
    pub fn add_to_model(&self, model: &mut Model) {
        let mut users_of_server = BTreeMap::<_, BTreeSet<_>>::new();
        for life in self.lives.values().flatten() {
            users_of_server.entry(life.server).or_default().extend(&life.users);
        }
        let is_one_of_many = |server| users_of_server.len() > 1 && users_of_server[&server].len() == 1;
        for ((database, table), lives) in &self.lives {
            let usage = model.databases.get_mut(database).and_then(|database| database.usage.get_mut(table));
            let owners = lives.iter().filter_map(|life| {
                let only = life.users.first().filter(|_| life.users.len() == 1)?;
                let is_dropped = life.dropped_by.iter().flatten().any(|test| test == only);
                (lives.len() > 1 || is_dropped || is_one_of_many(life.server)).then(|| only.clone())
            });
            usage.into_iter().zip([owners]).for_each(|(usage, owners)| usage.private_to.extend(owners));
        }
        for ((database, table), writers) in &self.writers {
            let Some(database) = model.databases.get_mut(database) else { continue };
            let activity = if writers.only_seed(table, database) { Activity::Seeded } else { Activity::Written };
            database.standing.values_mut().filter(|it| it.bare_name == *table).for_each(|it| it.activity = activity);
        }
    }
}

impl Writers {
    /// Whether its only writer is a migration, which inserts constants.
    fn only_seed(&self, table: &str, database: &DatabaseModel) -> bool {
        let templates = database.usage.get(table).into_iter().flat_map(|usage| &usage.templates);
        let mut texts = templates.flat_map(|template| &template.values).filter_map(|value| value.plain());
        let migrates = |test: &String| test == NO_TEST || database.schema_changed_by.contains(test);
        self.tests.len() == 1
            && self.tests.iter().all(migrates)
            && !self.have_changed_rows
            && !texts.any(|text| looks_generated(&text))
    }
}
