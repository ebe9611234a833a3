//! `siblings`: the suite's own tests are the neighbour.
//!
//! The harness runs a test that leaves data ahead of one that could meet it. A wipe has to land inside the other test, so
//! this sends it.

use std::collections::HashSet;
use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Transaction};
use parking_lot::Mutex;

use super::listings::Listings;
use super::neighbour::heed_advisory_locks;
use super::{ForcedWipe, PostgresStart, ScenarioSpec, TenancyRun, WipeTime};
use crate::postgres::client::server::DbError;
use crate::postgres::guard::LEADS_ELSEWHERE;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::{Relation, WriteKind};
use crate::postgres::{Model, quote};
use crate::run::{FindingId, Injection, Relevance, Resource, ScenarioFacts, ScenarioId};
use crate::scenario::Disposable;

const IGNORES_KEYS: &str = "SET LOCAL session_replication_role = replica";
const CASCADES: &str =
    "SELECT '' FROM pg_constraint WHERE confrelid = to_regclass($1) AND confdeltype NOT IN ('a', 'r')";

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "siblings",
    finds: FindingId::LEFTOVERS,
    warns_of: None,
    is_default: true,
    fails_under_all: true,
    shares_a_pass: false,
    needs: None,
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: false,
    holds: None,
    idle_when: "no test leaves or wipes data that another has not already met",
    traced_as: "another test changes",
};

impl ScenarioId {
    pub const SIBLINGS: Self = Self(&FACTS);
}

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ScenarioId::SIBLINGS,
    // Its judge picks the pairs, and makes runs of its own.
    has_work: |_| false,
    surveys: None,
    on_postgres: Some(|start| vec![Box::new(Siblings::new(start)), Listings::boxed(start, ScenarioId::SIBLINGS)]),
    on_kafka: None,
};

#[derive(Clone)]
struct Siblings {
    run: Arc<TenancyRun>,
    rehearsed: Arc<Model>,
    disposable: Disposable,
    /// The tests that have inserted into the table of their wipe, and have yet to read it.
    written: Arc<Mutex<HashSet<String>>>,
    /// The tests that have used the table of their wipe.
    begun: Arc<Mutex<HashSet<String>>>,
}

impl Siblings {
    fn new(PostgresStart { run, rehearsed, disposable, .. }: &PostgresStart<'_>) -> Self {
        let (run, rehearsed) = (Arc::clone(run), Arc::clone(rehearsed));
        Self { run, rehearsed, disposable: disposable.clone(), written: Arc::default(), begun: Arc::default() }
    }

    /// The test's wipe, if that is of `relation`.
    fn wipe_of(&self, observed: &ObservedStatement, relation: &Relation) -> Option<&ForcedWipe> {
        let wipe = self.run.request.wipes.get(observed.tests.first()?)?;
        (wipe.table.name() == self.rehearsed.qualified(&observed.client.database, &relation.name)).then_some(wipe)
    }

    /// It deletes, since a TRUNCATE would wait for the lock that the held statement took when it was parsed.
    async fn send(&self, observed: &ObservedStatement, wipe: &ForcedWipe) -> Result<(), DbError> {
        let database = &observed.client.database;
        let connection = self.disposable.state.connect(database).await?;
        if !self.disposable.has(database) || connection.value(LEADS_ELSEWHERE, &[]).await?.is_some() {
            return Ok(());
        }
        heed_advisory_locks(&connection).await?;
        let is_standing = |name: &&str| self.rehearsed.standing_tables().any(|known| known == name);
        let emptied = if let WipeTime::Midway(all) = &wipe.when { all } else { std::slice::from_ref(&wipe.table) };
        let names = emptied.iter().map(Resource::name);
        let names = names.map(|name| if is_standing(&name) { name.into() } else { quote(name) });
        let deletes = Vec::from_iter(names.enumerate().map(|(at, name)| format!("wipe_{at} AS (DELETE FROM {name})")));
        let sql = format!("WITH {} SELECT", deletes.join(", "));
        // Where the role may, that one table is emptied whatever refers to it. A cascade would show nothing of that table.
        if wipe.when != WipeTime::First {
            connection.run(&sql).await?;
        } else if connection.run(&format!("{IGNORES_KEYS}; {sql}")).await.is_err() {
            if connection.value(CASCADES, &[wipe.table.name().into()]).await?.is_some() {
                return Ok(());
            }
            connection.run(&sql).await?;
        }
        let injection = Injection::one(ScenarioId::SIBLINGS, &observed.sql, Relevance::UnkeyedWrite);
        self.run.journal.lock().inject(&observed.tests, wipe.table.clone(), injection);
        Ok(())
    }
}

impl PostgresScenario for Siblings {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        let ([test], analysis) = (&*observed.tests, &observed.analysis) else { return Action::Forward };
        let is_due = |wipe: &&ForcedWipe| match wipe.when {
            WipeTime::Midway(_) => analysis.writes.is_empty() && self.written.lock().contains(test),
            WipeTime::First => self.begun.lock().insert(test.clone()),
        };
        let wipe = analysis.relations().find_map(|relation| self.wipe_of(observed, relation));
        let Some(wipe) = wipe.filter(is_due).cloned() else { return Action::Forward };
        let (this, test, observed) = (self.clone(), test.clone(), observed.clone());
        Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                if side_channel.transaction() == Transaction::Failed {
                    return;
                }
                match this.send(&observed, &wipe).await {
                    Ok(()) => drop(this.written.lock().remove(&test)),
                    // No verdict rests on it, and the finding says what stayed open.
                    Err(error) if wipe.when == WipeTime::First => tracing::debug!(test, %error, "not emptied"),
                    Err(error) => this.run.journal.lock().skipped(wipe.table, error.to_string()),
                }
            })
        }))
    }

    fn succeeded(&self, observed: &ObservedStatement, _: u64) {
        let mut inserts = observed
            .analysis
            .writes
            .iter()
            .filter(|it| !matches!(it.kind, WriteKind::Update { .. } | WriteKind::Other));
        if inserts.any(|write| self.wipe_of(observed, &write.relation).is_some()) {
            self.written.lock().extend(observed.tests.first().cloned());
        }
    }
}
