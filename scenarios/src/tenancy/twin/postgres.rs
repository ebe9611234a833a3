//! When the twin acts on Postgres, other than by inserting the test's constant keys, which `writer`'s code does.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Client, SideChannel, Transaction};
use parking_lot::Mutex;

use crate::heuristics::test_names::is_made_from;
use crate::heuristics::usage::read_gets_a_row;
use crate::postgres::client::resolve::resolve;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::model::repertoire::{Key, Update, key_of};
use crate::postgres::model::scratch::{Scratch, created_by};
use crate::postgres::sql::{Relation, WriteKind};
use crate::postgres::{Connection, Model};
use crate::run::{Resource, ResourceKind, Tests, hash};
use crate::tenancy::PostgresStart;
use crate::tenancy::neighbour::{InjectRequest, Neighbour, Trigger, TwinWrite};

const SEARCH_PATH: &str = "SHOW search_path";

pub struct Twin(Arc<State>);

struct State {
    neighbour: Arc<Neighbour>,
    rehearsed: Arc<Model>,
    /// What the tests have dropped in this run. One that drops only what exists may not have had to in the rehearsal.
    dropped: Mutex<Scratch>,
    tests: Mutex<HashMap<Tests, TestState>>,
    /// By the connection whose statement is to see them.
    mirrors: Mutex<HashMap<u64, Vec<Connection>>>,
    /// The tables and schemas that only another test or a shared fixture drops, each with the one test that the twin rebuilds it
    /// under. Every test that uses such a table has the same flaw.
    examples: Mutex<HashMap<String, Tests>>,
}

#[derive(Default)]
struct TestState {
    /// The constant roles that it has created.
    roles: BTreeSet<Resource>,
    /// The bare names of the tables that it has inserted into.
    filled: BTreeSet<String>,
    /// The keys by which it has written, each with the bare name of its table.
    keys: BTreeSet<(String, Key)>,
    /// A hash of its latest write to each table.
    latest_writes: HashMap<String, u64>,
    /// How often the twin has been due, by what for.
    turns: HashMap<String, u32>,
}

enum Step {
    Write(Relation, TwinWrite),
    CreateFirst(Resource),
    RebuildRole(Resource),
    MirrorSessions,
}

impl Twin {
    pub fn boxed(start: &PostgresStart<'_>) -> Option<Box<dyn PostgresScenario>> {
        Some(Box::new(Self(Arc::new(State {
            neighbour: start.shared.as_ref()?.clone(),
            rehearsed: start.rehearsed.clone(),
            dropped: Mutex::default(),
            tests: Mutex::default(),
            mirrors: Mutex::default(),
            examples: Mutex::default(),
        }))))
    }
}

impl TestState {
    /// A loop that waits for the twin's effect to pass is correct, and must be able to end.
    fn takes_a_turn(&mut self, purpose: &str) -> bool {
        let turns = self.turns.entry(purpose.into()).or_default();
        *turns = turns.saturating_add(1);
        read_gets_a_row(*turns)
    }
}

impl State {
    fn steps(&self, observed: &ObservedStatement) -> Vec<Step> {
        let ObservedStatement { analysis, tests, sql, arguments, .. } = observed;
        let mut all = self.tests.lock();
        let test = all.entry(tests.clone()).or_default();
        let mut steps = vec![];
        for relation in analysis.relations().filter(|relation| !relation.is_system()).collect::<BTreeSet<_>>() {
            let writes = [self.rebuild(observed, relation, test), self.update(observed, relation, test)];
            if writes.iter().any(Option::is_some) && test.takes_a_turn(&relation.name) {
                steps.extend(writes.into_iter().flatten().map(|write| Step::Write(relation.clone(), write)));
            }
        }
        // Its text is sent again as it is, so it must do nothing else.
        if analysis.commands == 1 && !analysis.is_opaque {
            let is_scratch = |it: &Resource| self.rehearsed.scratch.is_dropped_by(tests, it);
            steps.extend(created_by(analysis).filter(is_scratch).map(Step::CreateFirst));
        }
        if !analysis.reads.is_empty() && !test.roles.is_empty() && test.takes_a_turn("\0roles") {
            steps.extend(test.roles.iter().cloned().map(Step::RebuildRole));
        }
        // A look that is the same in each run has nothing in it by which to tell this run's sessions from a twin's.
        if analysis.looks_at_sessions()
            && self.rehearsed.looks_at_sessions.contains(&hash(&(sql, arguments)))
            && !is_made_from(&format!("{sql} {arguments:?}"), tests)
            && test.takes_a_turn("\0sessions")
        {
            steps.push(Step::MirrorSessions);
        }
        steps
    }

    /// Ahead of a read of what the test has put in a table that the suite drops.
    fn rebuild(&self, observed: &ObservedStatement, table: &Relation, test: &TestState) -> Option<TwinWrite> {
        let is_read = observed.analysis.reads.iter().any(|read| read.relation == *table);
        if !is_read || !test.filled.contains(&table.name) {
            return None;
        }
        let (dropped, tests) = (self.dropped.lock(), &observed.tests);
        let resource = Resource::table(&table.name);
        let was_rehearsed = !self.neighbour.standing(&observed.client.database, &table.name).is_empty();
        let rebuild = |tests: Option<&[String]>| {
            let is_dropped_in = |scratch: &Scratch| scratch.dropped_by(tests).any(|it| *it == resource);
            let is_dropped = is_dropped_in(&self.rehearsed.scratch) || (was_rehearsed && is_dropped_in(&dropped));
            let schemas = self.rehearsed.scratch.dropped_by(tests).filter(|it| it.is(ResourceKind::Schema));
            let dropped_schemas: Vec<_> = schemas.map(|schema| schema.name().into()).collect();
            (is_dropped || !dropped_schemas.is_empty()).then_some(TwinWrite::Rebuild { is_dropped, dropped_schemas })
        };
        let is_example = |rebuild: &TwinWrite| {
            let dropped = match rebuild {
                TwinWrite::Rebuild { is_dropped: false, dropped_schemas } => dropped_schemas.join(" "),
                _ => table.name.clone(),
            };
            self.examples.lock().entry(dropped).or_insert(tests.clone()) == tests
        };
        rebuild(Some(tests)).or_else(|| rebuild(None).filter(is_example))
    }

    /// Ahead of a statement on a row that the test updated in the rehearsal too. An update other than the test's latest
    /// is the likelier to be noticed.
    fn update(&self, observed: &ObservedStatement, table: &Relation, test: &TestState) -> Option<TwinWrite> {
        let updates = self.neighbour.rehearsed(&observed.client.database)?.repertoire.updates.get(&table.name)?;
        let key = key_of(observed, &table.name)?;
        let is_of_row = |update: &&Update| {
            let is_written = || test.keys.contains(&(table.name.clone(), update.key.clone()));
            update.key.is_subset(&key) || (key.is_subset(&update.key) && (!key.is_empty() || is_written()))
        };
        let own = updates.iter().filter(is_of_row).find(|update| update.tests == observed.tests)?;
        let is_another = |update: &&Update| {
            update.key == own.key
                && test.latest_writes.get(&table.name) != Some(&hash(&(&*update.sql, &update.parameters[..])))
        };
        let update = updates.iter().find(is_another).unwrap_or(own).clone();
        Some(TwinWrite::Update { update, search_path: String::new() })
    }

    async fn take(&self, step: Step, side_channel: &SideChannel, observed: &ObservedStatement) {
        let ObservedStatement { client, tests, sql, .. } = observed;
        match step {
            Step::Write(relation, mut write) => {
                let name = relation.name.clone();
                let Some(oid) = resolve(side_channel, relation).await else { return };
                if let TwinWrite::Update { search_path, .. } = &mut write {
                    *search_path = side_channel.ask(SEARCH_PATH, vec![]).await.unwrap_or_default().concat();
                }
                let request = InjectRequest {
                    database: client.database.clone(),
                    oid: Some(oid),
                    name,
                    cause: Trigger::TwinWrite(write),
                    filter: Default::default(),
                    beside: Arc::default(),
                    tests: tests.clone(),
                    trigger: sql.clone(),
                    heeds_advisory_locks: true,
                    is_for_a_snapshot: false,
                };
                self.neighbour.inject(request).await;
            }
            // Others would only wait for what a transaction has created and may never commit.
            Step::CreateFirst(_) if side_channel.transaction() != Transaction::Idle => {}
            Step::CreateFirst(resource) => self.neighbour.create_first(observed.clone(), resource).await,
            Step::RebuildRole(role) => self.neighbour.rebuild_role(observed, &role).await,
            Step::MirrorSessions => {
                let mirrors = self.neighbour.mirror_sessions(observed).await;
                self.mirrors.lock().insert(client.peer.id, mirrors);
            }
        }
    }
}

impl PostgresScenario for Twin {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        let steps = if observed.analysis.allows_a_question_first() { self.0.steps(observed) } else { vec![] };
        if steps.is_empty() {
            return Action::Forward;
        }
        let (twin, observed) = (self.0.clone(), observed.clone());
        Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                for step in steps.into_iter().filter(|_| side_channel.transaction() != Transaction::Failed) {
                    twin.take(step, &side_channel, &observed).await;
                }
            })
        }))
    }

    fn succeeded(&self, observed: &ObservedStatement, _: u64) {
        let ObservedStatement { analysis, tests, sql, arguments, .. } = observed;
        self.0.dropped.lock().record(observed, &self.0.neighbour.run);
        let mut all = self.0.tests.lock();
        let test = all.entry(tests.clone()).or_default();
        let is_scratch = |it: &Resource| it.is(ResourceKind::Role) && self.0.rehearsed.scratch.is_dropped_by(tests, it);
        test.roles.extend(created_by(analysis).filter(is_scratch));
        for write in &analysis.writes {
            let parameters = if observed.are_parameters { &arguments[..] } else { &[] };
            test.latest_writes.insert(write.relation.name.clone(), hash(&(&**sql, parameters)));
            test.keys.extend(key_of(observed, &write.relation.name).map(|key| (write.relation.name.clone(), key)));
            if matches!(write.kind, WriteKind::Insert { .. } | WriteKind::Copy { .. }) {
                test.filled.insert(write.relation.name.clone());
            }
        }
    }

    fn finished(&self, client: &Client) {
        self.0.mirrors.lock().remove(&client.peer.id);
    }

    fn closed(&self, client: &Client) {
        self.finished(client);
    }
}
