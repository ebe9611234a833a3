//! Another test's short-lived table is there whenever a test lists the database's tables.
//!
//! Each listing finds a new one, so a test that compares two listings fails as well as one that expects a fixed list.

use std::collections::HashMap;
use std::sync::Arc;

use cotenant_proxy::postgres::Action;
use parking_lot::Mutex;

use super::neighbour::heed_advisory_locks;
use super::{PostgresStart, TenancyRun};
use crate::heuristics::usage::read_gets_a_row;
use crate::mint;
use crate::postgres::Model;
use crate::postgres::client::server::DbError;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::Analysis;
use crate::run::{Injection, Relevance, Resource, ResourceKind, ScenarioId, Tests};
use crate::scenario::Disposable;

#[derive(Clone)]
pub struct Listings {
    scenario: ScenarioId,
    run: Arc<TenancyRun>,
    rehearsed: Arc<Model>,
    disposable: Disposable,
    /// How often each test has listed.
    turns: Arc<Mutex<HashMap<Tests, u32>>>,
}

impl Listings {
    pub fn boxed(start: &PostgresStart<'_>, scenario: ScenarioId) -> Box<dyn PostgresScenario> {
        let (run, rehearsed) = (Arc::clone(start.run), Arc::clone(start.rehearsed));
        Box::new(Self { scenario, run, rehearsed, disposable: start.disposable.clone(), turns: Arc::default() })
    }

    /// The rehearsal's statements that create such tables, with new names in them.
    fn statements(&self, ObservedStatement { client, tests, .. }: &ObservedStatement) -> Vec<String> {
        let turn = *self.turns.lock().entry(tests.clone()).and_modify(|it| *it = it.saturating_add(1)).or_insert(1);
        let mut rng = self.run.rng(&format!("{tests:?} {turn}"));
        let at_start = self.disposable.at_start.as_ref().and_then(|it| it.of(&client.database));
        let renamed = |(sql, makers): &(String, Tests)| {
            let name = Analysis::of(sql).created_table?.name;
            // A table that outlasts a run is not short-lived, and only a twin runs the same test beside it.
            let stays = at_start.is_some_and(|it| it.tables.values().any(|table| table.bare_name == name));
            let is_due = !stays && (makers != tests || self.scenario != ScenarioId::SIBLINGS);
            is_due.then(|| sql.replace(&name, &mint::tail(&mut rng, &name, name.len())))
        };
        let model = self.rehearsed.databases.get(&client.database).filter(|_| read_gets_a_row(turn));
        model.iter().flat_map(|model| &model.repertoire.generated_tables).filter_map(renamed).collect()
    }

    /// Returns whether any was created. They go when the database does.
    async fn create(&self, database: &str, statements: &[String]) -> Result<bool, DbError> {
        let connection = self.disposable.state.connect(database).await?;
        heed_advisory_locks(&connection).await?;
        let mut is_any_made = false;
        for sql in statements.iter().filter(|_| self.disposable.has(database) && !self.run.is_placebo()) {
            is_any_made |= connection.rows(sql, &[]).await.is_ok();
        }
        Ok(is_any_made)
    }
}

impl PostgresScenario for Listings {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        if !observed.analysis.lists_tables() {
            return Action::Forward;
        }
        let (catalog, tests) = (Resource::of(ResourceKind::Catalog, &observed.client.database), &observed.tests);
        // The suite's own tests are neighbours whatever `--neighbours` says.
        let is_due = match self.scenario == ScenarioId::SIBLINGS {
            true => self.run.is_aimed_at(&catalog, tests),
            false => self.run.may_crowd(&catalog, tests),
        };
        let statements =
            if is_due && !self.run.rules.reserves(&catalog, tests) { self.statements(observed) } else { vec![] };
        if statements.is_empty() {
            return Action::Forward;
        }
        let (this, observed) = (self.clone(), observed.clone());
        Action::Hold(Box::new(move |_| {
            Box::pin(async move {
                let created = this.create(&observed.client.database, &statements).await;
                let (mut journal, sql) = (this.run.journal.lock(), &observed.sql);
                match created {
                    Ok(true) => {
                        let injection = Injection::one(this.scenario, sql, Relevance::UnkeyedWrite);
                        journal.inject(&observed.tests, catalog, injection);
                    }
                    Ok(false) => {}
                    Err(error) => journal.skipped(catalog, error.to_string()),
                }
            })
        }))
    }
}
