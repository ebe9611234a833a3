//! Keeps a run that follows the rehearsal from changing what outlasts it: the older rows of a database that has no copy,
//! and whatever lies behind a foreign server.
//!
//! Neither can be undone, and no statement shows that it comes of a foreign row: an ORM reads, and then deletes by key.
//! So the statement is stopped, and not only its cause.
//!
//! - A plain UPDATE or DELETE is [kept from older rows](older_rows).
//! - Any other statement with a [hazard](hazards) goes through only if the rehearsal did the same, and its test has read
//!   no foreign row. So that few are refused, a test that did such a thing after a read gets no foreign rows.

mod hazards;
mod older_rows;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use cotenant_proxy::postgres::{Action, SideChannel};
use parking_lot::Mutex;

use super::ServerState;
use super::client::snapshot::CatalogSnapshot;
use super::hooks::ObservedStatement;
use super::model::Model;
use super::model::acts::{Act, has_values, plainly_changed, returns_rows};
use super::sql::{Analysis, Narrowing};
use crate::run::tracker::names;
use crate::run::{Run, ScenarioId, Tests};
use hazards::{Hazard, Hazards};

/// Has a row if a write could go on to another database.
pub const LEADS_ELSEWHERE: &str =
    "SELECT '' FROM pg_foreign_server UNION SELECT '' FROM pg_extension WHERE extname = 'dblink'";

const NO_EXIT: &str = "a statement was refused, since it could take foreign data to another server";
const KEEPS_OLDER_ROWS: &str = "a statement was refused, since it could change older rows of the real database";

pub struct Guard {
    pub state: Arc<ServerState>,
    pub run: Arc<Run>,
    pub rehearsed: Arc<Model>,
    pub snapshot: Arc<CatalogSnapshot>,
    /// Only those that have any.
    hazards: BTreeMap<String, Hazards>,
    /// The tests that get no foreign rows.
    spared: BTreeSet<String>,
    /// The tests that may have read a foreign row.
    exposed: Mutex<HashSet<String>>,
    /// By database and bare table name, the keys of the older rows that this run has been allowed to update.
    updated: Mutex<BTreeMap<(String, String), BTreeSet<String>>>,
}

impl Guard {
    pub fn new(
        state: Arc<ServerState>,
        run: Arc<Run>,
        rehearsed: Arc<Model>,
        snapshot: Arc<CatalogSnapshot>,
    ) -> Arc<Self> {
        let (mut hazards, mut spared) = (BTreeMap::new(), BTreeSet::new());
        let is_needed = !run.is_quiet() || state.routing().is_guarded;
        for (name, database) in snapshot.databases.iter().filter(|_| is_needed) {
            let Some(database) = database else { continue };
            let found = Hazards::of(database, state.routing().keeps_older_rows_of(name));
            if let Some(model) = rehearsed.databases.get(name) {
                let acts = found.acts();
                spared.extend(model.acts.tests_that_pass_on(acts.iter().map(|(act, is_plain)| (act, *is_plain))));
                let is_used_exit =
                    |(act, _): &(Act, bool)| found.of_act(act, true) == Some(Hazard::Exit) && model.acts.has(act);
                run.journal.lock().cannot_remove_derived_rows |= acts.iter().any(is_used_exit);
            }
            hazards.extend((!found.is_empty()).then(|| (name.clone(), found)));
        }
        Arc::new(Self {
            state,
            run,
            rehearsed,
            snapshot,
            hazards,
            spared,
            exposed: Mutex::default(),
            updated: Mutex::default(),
        })
    }

    /// Whether the tests must meet no foreign row, not even one that was meant for an earlier test.
    pub fn spares(&self, tests: &[String]) -> bool {
        names(tests).any(|test| self.spared.contains(test))
    }

    /// Whether a row of the table, by its bare name, could reach another server.
    pub fn lets_travel(&self, database: &str, table: &str) -> bool {
        self.hazards.get(database).is_some_and(|hazards| hazards.travelling.contains(table))
    }

    /// It has to come after the scenarios' holds, which may add rows for the statement to read.
    pub fn decide(self: &Arc<Self>, observed: &ObservedStatement) -> Action {
        let Some(hazards) = self.hazards.get(&observed.client.database) else { return Action::Forward };
        let acts = Act::all_of(&observed.analysis, &observed.sql);
        if acts.iter().any(|act| hazards.changing_server.contains(&act.name)) {
            self.state.routing().touched.add_routines(&hazards.server_changes, &observed.sql, &observed.arguments);
        }
        if !self.state.routing().is_guarded || acts.iter().all(|act| hazards.of_act(act, false).is_none()) {
            return Action::Forward;
        }
        let (this, observed) = (self.clone(), observed.clone());
        Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move { this.screen(&side_channel, &observed, &acts).await })
        }))
    }

    /// The reason to refuse a statement of which only the start can be read.
    pub fn screen_unread(&self, database: &str, start: &[u8]) -> Option<String> {
        let hazards = self.hazards.get(database).filter(|_| self.state.routing().is_guarded)?;
        let sql = String::from_utf8_lossy(start);
        Act::all_of(&Analysis::of(&sql), &sql)
            .iter()
            .find_map(|act| hazards.of_act(act, false))
            .map(|it| reason_for(it).into())
    }

    pub fn succeeded(&self, observed: &ObservedStatement) {
        let is_open =
            self.hazards.contains_key(&observed.client.database) && !self.has_read_foreign_rows(&observed.tests);
        if is_open && returns_rows(&observed.analysis) && self.reads_foreign_rows(observed) {
            self.exposed.lock().extend(names(&observed.tests).map(String::from));
        }
    }

    async fn screen(&self, side_channel: &SideChannel, observed: &ObservedStatement, acts: &[Act]) {
        let database = &observed.client.database;
        let hazards = &self.hazards[database];
        let table = plainly_changed(&observed.analysis).filter(|table| hazards.occupied.contains(*table));
        let narrowing = table.and_then(|_| Narrowing::of(&observed.sql));
        let is_exposed = self.is_exposed(&observed.tests) || (narrowing.is_none() && self.reads_foreign_rows(observed));
        let is_rehearsed = |act: &Act| self.rehearsed.databases.get(database).is_some_and(|model| model.acts.has(act));
        let is_allowed = |act: &Act| {
            let may_pass_on = is_exposed && act.how.takes_values() && has_values(observed);
            is_rehearsed(act) && !may_pass_on
        };
        let is_narrowed = |act: &Act| narrowing.is_some() && table == Some(&act.name);
        let harm = acts.iter().filter(|act| !is_allowed(act)).find_map(|act| hazards.of_act(act, is_narrowed(act)));
        if let Some(hazard) = harm {
            self.hinder(&observed.tests, format!("In one run {}.", reason_for(hazard)));
            side_channel.forbid(reason_for(hazard)).await;
        } else if let Some((table, narrowing)) = table.zip(narrowing) {
            self.keep_older_rows(side_channel, observed, table, &narrowing).await;
        }
    }

    fn is_exposed(&self, tests: &Tests) -> bool {
        let is_flooded = |(flooded, _, scenario): &(Tests, _, ScenarioId)| {
            scenario.adds_records.is_some() && names(flooded).any(|test| names(tests).any(|own| own == test))
        };
        self.has_read_foreign_rows(tests)
            || (self.run.adds_records() && self.run.journal.lock().injected.keys().any(is_flooded))
    }

    fn has_read_foreign_rows(&self, tests: &Tests) -> bool {
        names(tests).any(|test| self.exposed.lock().contains(test))
    }

    fn reads_foreign_rows(&self, ObservedStatement { analysis, client, .. }: &ObservedStatement) -> bool {
        let database = &client.database;
        let reach = self.rehearsed.databases.get(database).map(|model| &model.reach);
        let named = analysis.reads.iter().map(|read| &read.relation.name).chain(&analysis.calls);
        let read: BTreeSet<_> =
            named.flat_map(|name| reach.and_then(|it| it.get(name)).into_iter().flatten().chain([name])).collect();
        let tables = self.snapshot.of(database).into_iter().flat_map(|snapshot| &snapshot.tables);
        let read: Vec<_> = tables.filter(|(_, table)| read.contains(&table.bare_name)).map(|(name, _)| name).collect();
        let ledger = self.state.ledger_of(database).lock();
        !read.is_empty()
            && ledger.entries().iter().any(|entry| entry.database == *database && read.contains(&&entry.table))
    }

    fn hinder(&self, tests: &Tests, note: String) {
        let mut journal = self.run.journal.lock();
        journal.hindered.insert(tests.clone());
        journal.note(note);
    }
}

fn reason_for(hazard: Hazard) -> &'static str {
    match hazard {
        Hazard::Exit => NO_EXIT,
        Hazard::OlderRows => KEEPS_OLDER_ROWS,
    }
}
