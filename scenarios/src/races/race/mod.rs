//! `race`: a rival does what a second copy of the application could, between one of its reads and the write that follows.
//!
//! ```text
//! survey:  read ──────────────────────────▶ write      is there a suspect, and nothing that guards it?
//! rival:   read ──▶ the rival's write ────▶ write      is the rival's change gone, or its key there twice?
//! ```

mod check_then_insert;
mod lost_update;
mod rival;
mod survey;
mod table;
mod versions;

use std::collections::HashMap;
use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Client, SideChannel};

use super::record::{Aim, Attempt};
use super::scopes::Scopes;
use super::{ScenarioSpec, shared};
use crate::postgres::client::resolve::resolve;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::Relation;
use crate::run::{FindingId, Injection, Relevance, Resource, ScenarioFacts, ScenarioId, ServerKind, Site};
use survey::{AdvisoryLock, NewRow, SeenRead};
use table::{Filter, Table, filter_on};
use versions::VersionChecks;

const NO_COMMIT: &str = "a transaction that a rival had written in was about to commit, though it had been rolled back \
    before. That was refused, since the run was not on a copy";

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "race",
    finds: FindingId::LOST_UPDATE,
    warns_of: None,
    is_default: false,
    fails_under_all: false,
    shares_a_pass: false,
    needs: Some(ServerKind::Postgres),
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: false,
    holds: None,
    idle_when: "the application never reads a row and then writes it, or looks for a key and then inserts it",
    traced_as: "a rival on",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |_| false,
    surveys: Some(|rehearsed| rehearsed.tests_with(|lead| !lead.read_then_written.is_empty())),
    on_postgres: Some(|start| vec![Box::new(Race(Shared::new(start)))]),
    on_kafka: None,
};

struct Race(Arc<Shared>);

type Shared = shared::Shared<State>;

#[derive(Default)]
struct State {
    sessions: HashMap<u64, Session>,
    tests: HashMap<String, TestState>,
    /// By database and oid.
    tables: HashMap<(String, u32), Arc<Table>>,
}

#[derive(Default)]
struct Session {
    scopes: Scopes,
    /// Where the last statement that the survey held came from.
    last_site: Site,
    versions: VersionChecks,
    must_not_commit: bool,
    /// What the write that has just been let go shows, if it succeeds.
    awaited: Option<(String, Attempt)>,
    /// A rival's row inside this transaction. A rollback to a savepoint would not take a real rival's.
    rivals_row: Option<check_then_insert::RivalsRow>,
}

#[derive(Default)]
struct TestState {
    /// By bare table name and whether they write, how many statements there have been.
    counts: HashMap<(String, bool), u32>,
    reads: Vec<SeenRead>,
    advisory_lock: AdvisoryLock,
    /// Where the latest compare-and-set that succeeded came from, its table and its WHERE.
    claim: Option<(Site, String, Filter)>,
    inserted: Vec<Arc<NewRow>>,
    /// The suspect's read, once it has come.
    read: Option<Arc<str>>,
    nudged: Option<lost_update::Nudged>,
    /// The key of the row that a control has put ahead of the read, and where that read came from.
    control_key: Option<(table::Filter, Site)>,
}

/// A statement that is being held, with one of its tables.
struct Held<'a> {
    test: &'a str,
    observed: &'a ObservedStatement,
    side_channel: &'a SideChannel,
    relation: &'a Relation,
    /// Its number among the test's reads, or writes, of that table.
    nth: u32,
}

impl Shared {
    fn session<T>(&self, client: &Client, with: impl FnOnce(&mut Session) -> T) -> T {
        with(self.state.lock().sessions.entry(client.peer.id).or_default())
    }

    fn test<T>(&self, test: &str, with: impl FnOnce(&mut TestState) -> T) -> T {
        with(self.state.lock().tests.entry(test.into()).or_default())
    }

    async fn table(&self, Held { observed, side_channel, relation, .. }: &Held<'_>) -> Option<Arc<Table>> {
        let key = (observed.client.database.clone(), resolve(side_channel, Relation::clone(relation)).await?);
        let known = self.state.lock().tables.get(&key).cloned();
        let table = match known {
            Some(table) => table,
            None => Arc::new(Table::describe(side_channel, key.1).await?),
        };
        self.state.lock().tables.insert(key, table.clone());
        Some(table)
    }

    fn tried(&self, held: &Held<'_>, table: &Table, what: &str) {
        let injection = Injection::one(ID, what, Relevance::Keyed);
        self.run.journal.lock().inject(&held.observed.tests, Resource::table(&table.name), injection);
    }

    /// Counts the statement, and returns those of its tables for which it is to be held.
    fn tables_to_hold_for(&self, test: &str, observed: &ObservedStatement) -> Vec<(Relation, u32)> {
        let analysis = &observed.analysis;
        let is_write = !analysis.writes.is_empty();
        let mut relations: Vec<_> = match &analysis.writes[..] {
            _ if analysis.commands != 1 || analysis.is_opaque || analysis.too_long => vec![],
            [] => analysis.reads.iter().map(|read| &read.relation).collect(),
            [only] => vec![&only.relation],
            _ => vec![],
        };
        relations.sort();
        relations.dedup_by_key(|relation| &relation.name);
        let is_wanted = |table: &String| match self.run.rival_for(test).map(|(suspect, _)| &suspect.aim) {
            Some(Aim::Overwrite(aim)) => aim.table == *table,
            Some(Aim::Insertion(aim)) => aim.table == *table,
            _ if !self.run.is_survey() => false,
            _ => self.rehearsed.leads.of(test).is_some_and(|lead| is_write || lead.read_then_written.contains(table)),
        };
        let count = |relation: &Relation| {
            let key = (relation.name.clone(), is_write);
            (relation.clone(), self.test(test, |it| *it.counts.entry(key).and_modify(|count| *count += 1).or_insert(1)))
        };
        relations.into_iter().filter(|relation| is_wanted(&relation.name)).map(count).collect()
    }

    async fn hold(
        &self,
        test: &str,
        tables: &[(Relation, u32)],
        observed: &ObservedStatement,
        side_channel: &SideChannel,
    ) {
        check_then_insert::keep_rivals_row(self, test, observed, side_channel).await;
        let site =
            if self.run.is_survey() { self.run.site(test, &observed.client.peer).await } else { Site::default() };
        self.session(&observed.client, |session| {
            let last = std::mem::replace(&mut session.last_site, site.clone());
            // Only the test's own transaction lasts from one of its calls to the next.
            if last.is_tests_own || !last.is_in_call_of(&site) {
                session.scopes.forget_updates();
                session.versions = VersionChecks::default();
            }
        });
        for (relation, nth) in tables {
            let held = Held { test, observed, side_channel, relation, nth: *nth };
            match self.run.rival_for(test) {
                None => look_at(self, &held, &site).await,
                Some((suspect, round)) => match &suspect.aim {
                    Aim::Overwrite(aim) => lost_update::try_it(self, &held, (suspect, aim), *round).await,
                    Aim::Insertion(aim) => check_then_insert::try_it(self, &held, (suspect, aim), *round).await,
                    _ => None,
                },
            };
        }
    }
}

impl PostgresScenario for Race {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        let shared = self.0.clone();
        let (must_not_commit, has_rivals_row) =
            shared.session(&observed.client, |session| (session.must_not_commit, session.rivals_row.is_some()));
        if must_not_commit && observed.analysis.commits {
            shared.run.journal.lock().hindered.insert(observed.tests.clone());
            return Action::Refuse(NO_COMMIT.into());
        }
        let Some(test) = shared.run.test_in_body(&observed.tests).map(String::from) else { return Action::Forward };
        let tables = shared.tables_to_hold_for(&test, observed);
        if tables.is_empty() && !has_rivals_row {
            return Action::Forward;
        }
        let observed = observed.clone();
        Action::Hold(Box::new(|it| Box::pin(async move { shared.hold(&test, &tables, &observed, &it).await })))
    }

    fn succeeded(&self, observed: &ObservedStatement, rows: u64) {
        let Shared { run, .. } = &*self.0;
        let test = run.test_in_body(&observed.tests);
        self.0.session(&observed.client, |session| {
            session.scopes.record(&observed.analysis, rows, test, run);
            if run.is_survey() && test.is_some() && rows > 0 && session.scopes.is_open() {
                session.versions.follow(observed, run);
            }
            session.rivals_row.iter_mut().for_each(|row| row.follow(&observed.analysis, &session.scopes));
            if let Some((test, attempt)) = session.awaited.take().filter(|_| rows > 0) {
                run.record.lock().attempts.insert(test, attempt);
            }
        });
        if let Some(test) = test.filter(|_| run.is_survey()) {
            let site = self.0.session(&observed.client, |session| session.last_site.clone());
            self.0.test(test, |state| {
                if rows > 0 && !site.is_tests_own && versions::is_compare_and_set(observed) {
                    let table = observed.analysis.writes.first().map(|write| &write.relation.name);
                    state.claim = table.map(|table| (site, table.clone(), filter_on(observed, table)));
                }
                state.advisory_lock.follow(&observed.analysis);
                survey::answered(&mut state.reads, observed, rows);
            });
        }
    }

    fn failed(&self, observed: &ObservedStatement, sqlstate: &str) {
        let awaited = self.0.session(&observed.client, |session| {
            session.scopes.failed();
            session.awaited.take()
        });
        if let Some((test, attempt)) = awaited {
            check_then_insert::failed(&self.0, &test, attempt, observed, sqlstate);
        }
    }

    fn idle(&self, client: &Client) {
        self.0.session(client, |session| {
            session.scopes.idle(&self.0.run);
            (session.must_not_commit, session.versions) = (false, VersionChecks::default());
            session.rivals_row.iter_mut().for_each(check_then_insert::RivalsRow::end);
        });
    }

    fn closed(&self, client: &Client) {
        self.0.state.lock().sessions.remove(&client.peer.id);
    }
}

async fn look_at(shared: &Shared, held: &Held<'_>, site: &Site) -> Option<()> {
    let reads = survey::reads_behind(shared, held, site)?;
    let table = shared.table(held).await?;
    match lost_update::survey(shared, held, site, &table, &reads).await {
        None => check_then_insert::survey(shared, held, site, &table, &reads).await,
        judged => judged,
    }
}
