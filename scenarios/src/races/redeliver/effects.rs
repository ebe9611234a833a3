//! Counts what the application commits for the records that it is delivered. The witness is a transaction that has more
//! effects beside the copies than it had in the survey.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::postgres::{Action, Client};

use super::copies::words_in;
use crate::heuristics::races::{is_next_position, may_be_a_time, may_hold_an_offset};
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::{Analysis, Datum, Operand, WriteKind, shape_of};
use crate::races::record::{Aim, Step, Suspect, Witness};
use crate::races::{PostgresStart, RaceRecord, shared};
use crate::run::hold::TICK;
use crate::run::{FindingId, Resource, Site, hash};

/// A test's look at the result waits until the copy has had its effect, or the consumer has been quiet for this long since
/// the original. A consumer may commit in between, and can take a second to find its coordinator.
const QUIET: Duration = Duration::from_millis(1200);
const LONGEST_LOOK: Duration = Duration::from_secs(2);
const BY_OFFSET: &str = "the application may know records by their offsets, and a copy would have another";

pub struct Effects(Arc<Shared>);

type Shared = shared::Shared<State>;

#[derive(Default)]
struct State {
    /// By connection, the writes of its open transaction.
    open: HashMap<u64, Vec<Write>>,
    /// By connection, where its latest write came from.
    sites: HashMap<u64, Site>,
    tests: HashMap<String, TestState>,
}

#[derive(Default)]
struct TestState {
    /// By the signature of a transaction, its distinct effects.
    effects: HashMap<u64, HashSet<u64>>,
    /// The tables that it has deleted from, where an insert may only replace a row.
    deleted_from: HashSet<String>,
    uses_offsets: bool,
    /// By the shape of an insert, what it last wrote that was not in a record.
    last_inserted: HashMap<String, Vec<String>>,
    /// Something of its has been written where it lasts, and a copy could have that written twice.
    writes_for_good: bool,
    /// The connections that have had effects, and when the latest one was.
    handlers: HashSet<u64>,
    last_effect: Option<Instant>,
    /// By connection, the shapes of its reads. The look that first sees an effect may come before its commit is answered.
    looks: HashMap<u64, BTreeSet<u64>>,
}

struct Write {
    test: String,
    observed: ObservedStatement,
    site: Site,
    /// The same for two writes only if the second changes nothing more. `None` if a second never does.
    effect: Option<u64>,
}

impl Write {
    fn inserts(&self) -> bool {
        self.observed.analysis.writes.iter().any(|write| matches!(write.kind, WriteKind::Insert { .. }))
    }
}

impl Effects {
    pub fn new(start: &PostgresStart<'_>) -> Self {
        Self(Shared::new(start))
    }
}

/// The values that a statement writes or selects on.
fn values_of(ObservedStatement { analysis, arguments, .. }: &ObservedStatement) -> Vec<Datum> {
    let sought = analysis.reads.iter().flat_map(|read| &read.conditions).flat_map(|it| &it.operands);
    let written = analysis.writes.iter().flat_map(|write| match &write.kind {
        WriteKind::Insert { rows, .. } => rows.iter().flatten().collect(),
        WriteKind::Update { sets } => sets.iter().map(|(_, operand)| operand).collect(),
        _ => vec![],
    });
    BTreeSet::from_iter(Operand::bind_all(sought.chain(written), arguments).into_iter().chain(arguments.clone()))
        .into_iter()
        .collect()
}

fn names_an_offset(analysis: &Analysis) -> bool {
    let sought = analysis.reads.iter().flat_map(|read| &read.conditions).map(|it| &it.column);
    let written = analysis.writes.iter().flat_map(|write| match &write.kind {
        WriteKind::Insert { columns, .. } => columns.iter().collect(),
        WriteKind::Update { sets } => sets.iter().map(|(column, _)| column).collect(),
        _ => vec![],
    });
    sought.chain(written).chain(analysis.relations().map(|it| &it.name)).any(|name| may_hold_an_offset(name))
}

fn effect_of(observed: &ObservedStatement, state: &TestState) -> Option<u64> {
    let ObservedStatement { analysis, arguments, .. } = observed;
    let write = analysis.writes.first()?;
    let conditions = || analysis.reads.iter().flat_map(|read| &read.conditions);
    // A column that the write also selects on is a version.
    let is_no_version = |column: &String| conditions().all(|condition| condition.column != *column);
    match &write.kind {
        _ if analysis.accumulates.iter().any(is_no_version) => Some(rand::random()),
        WriteKind::Insert { upserts_on: None, .. } => {
            (!state.deleted_from.contains(&write.relation.name)).then(rand::random)
        }
        WriteKind::Update { sets } => {
            let numbers = sets
                .iter()
                .filter(|(column, _)| is_no_version(column))
                .filter_map(|(_, it)| it.bind(arguments).number());
            let numbers: Vec<_> = numbers.filter(|number| !may_be_a_time(*number)).map(f64::to_bits).collect();
            let key = conditions().filter(|it| sets.iter().all(|(column, _)| *column != it.column));
            (!numbers.is_empty())
                .then(|| hash(&(numbers, Operand::bind_all(key.flat_map(|it| &it.operands), arguments))))
        }
        _ => None,
    }
}

impl Shared {
    /// The test, if it has been delivered a record.
    fn consuming<'a>(&self, observed: &'a ObservedStatement) -> Option<&'a str> {
        self.run.test_in_body(&observed.tests).filter(|test| self.run.record.lock().consumers.contains(*test))
    }

    fn committed(&self, writes: &[Write]) -> Option<()> {
        let adds = |write: &&Write| write.inserts() || !write.observed.analysis.accumulates.is_empty();
        let main = writes.iter().filter(|write| write.effect.is_some()).max_by_key(adds)?;
        let (test, ObservedStatement { analysis, client, .. }) = (&main.test, &main.observed);
        let (topic, words) = self.run.record.lock().records.get(test)?.clone();
        let is_from_record = |value: &Datum| value.plain().is_some_and(|it| words_in(&it).any(|it| words.contains(it)));
        let carried: Vec<_> = writes.iter().flat_map(|it| values_of(&it.observed)).filter(is_from_record).collect();
        (!carried.is_empty() && !main.site.is_tests_own).then_some(())?;
        let shapes: Vec<_> = writes.iter().map(|write| shape_of(&write.observed.sql)).collect();
        let pattern = Vec::from_iter(BTreeSet::from_iter(shapes.iter().map(String::as_str))).join("; ");
        let signature = hash(&pattern);
        let (count, uses_offsets, writes_for_good, looks) = {
            let state = &mut *self.state.lock();
            let state = state.tests.get_mut(test)?;
            let effects = state.effects.entry(signature).or_default();
            // A batch handles a record and its copy in one transaction.
            effects.extend(writes.iter().filter_map(|write| write.effect));
            let count = effects.len();
            // An insert beside the effect may note the record's position, under any name.
            for (write, shape) in writes.iter().zip(&shapes).filter(|(write, _)| writes.len() > 1 && write.inserts()) {
                let values = values_of(&write.observed);
                let texts = values.iter().filter_map(Datum::plain).filter(|text| !words.contains(&**text));
                let texts = Vec::from_iter(texts.map(String::from));
                let earlier = state.last_inserted.insert(shape.clone(), texts.clone()).unwrap_or_default();
                state.uses_offsets |= earlier.iter().any(|old| texts.iter().any(|new| is_next_position(old, new)));
            }
            let onlookers = state.looks.iter().filter(|(connection, _)| !state.handlers.contains(connection));
            let looks = onlookers.flat_map(|(_, looks)| looks).copied().collect();
            (count, state.uses_offsets, state.writes_for_good, looks)
        };
        let table = &analysis.writes.first()?.relation.name;
        let resource = Resource::table(&self.rehearsed.qualified(&client.database, table));
        let RaceRecord { suspects, attempts, .. } = &mut *self.run.record.lock();
        let is_known = |it: &Suspect| {
            it.test == *test && matches!(it.aim, Aim::Handling { signature: own, .. } if own == signature)
        };
        if uses_offsets {
            suspects.retain(|suspect| suspect.test != *test);
            attempts.remove(test);
            self.run.journal.lock().skipped(Resource::topic(&topic), BY_OFFSET.into());
        } else if self.run.is_survey() {
            let aim = Aim::Handling { signature, count, looks };
            let suspect = Suspect::new(FindingId::NOT_IDEMPOTENT, (test, &main.site), resource, pattern, aim);
            suspects.retain(|suspect| !is_known(suspect));
            suspects.push(Suspect { is_disposable: !writes_for_good, ..suspect });
        } else if let (suspect @ Suspect { aim: Aim::Handling { count: usual, .. }, .. }, _) =
            self.run.rival_for(test)?
            && is_known(suspect)
            && count > *usual
        {
            let attempt = attempts.get_mut(test)?;
            let handling = writes.iter().map(|write| Step::Application(write.observed.sql.to_string()));
            let delivery = Step::Rival(format!("delivers the record on {topic} again"));
            attempt.steps = handling.clone().chain([delivery]).chain(handling).collect();
            let carried: BTreeSet<_> = carried.iter().filter_map(|value| Some(value.plain()?.into_owned())).collect();
            attempt.values = Some(format!("It wrote {} twice.", Vec::from_iter(carried).join(", ")));
            attempt.witness = Witness::Twice;
        }
        Some(())
    }

    async fn wait_for_the_consumer(&self, test: &str) {
        let began = Instant::now();
        let is_busy =
            || self.state.lock().tests.get(test).and_then(|it| it.last_effect).is_none_or(|at| at.elapsed() < QUIET);
        let is_shown =
            || self.run.record.lock().attempts.get(test).is_some_and(|it| matches!(it.witness, Witness::Twice));
        while is_busy() && !is_shown() && began.elapsed() < LONGEST_LOOK {
            tokio::time::sleep(TICK).await;
        }
    }
}

impl PostgresScenario for Effects {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        let (shared, connection) = (self.0.clone(), observed.client.peer.id);
        // A look that is sent just before the delivery may be answered after the first effect.
        let has_produced =
            |test: &&str| observed.analysis.writes.is_empty() && shared.run.record.lock().records.contains_key(*test);
        let test = shared.consuming(observed).or_else(|| shared.run.test_in_body(&observed.tests).filter(has_produced));
        let Some(test) = test.map(String::from) else { return Action::Forward };
        if !observed.analysis.writes.is_empty() {
            let client = observed.client.clone();
            return Action::Hold(Box::new(move |_| {
                Box::pin(async move {
                    let site = shared.run.site(&test, &client.peer).await;
                    shared.state.lock().sites.insert(connection, site);
                })
            }));
        }
        let is_handler = shared.state.lock().tests.get(&test).is_some_and(|it| it.handlers.contains(&connection));
        if is_handler || observed.analysis.reads.is_empty() {
            return Action::Forward;
        }
        let look = hash(&shape_of(&observed.sql));
        shared.state.lock().tests.entry(test.clone()).or_default().looks.entry(connection).or_default().insert(look);
        for suspect in shared.run.record.lock().suspects.iter_mut().filter(|suspect| suspect.test == test) {
            if let Aim::Handling { looks, .. } = &mut suspect.aim {
                looks.insert(look);
            }
        }
        match shared.run.rival_for(&test) {
            Some((Suspect { aim: Aim::Handling { looks, .. }, .. }, _)) if looks.contains(&look) => {
                Action::Hold(Box::new(|_| Box::pin(async move { shared.wait_for_the_consumer(&test).await })))
            }
            _ => Action::Forward,
        }
    }

    fn succeeded(&self, observed: &ObservedStatement, rows: u64) {
        let (ObservedStatement { analysis, .. }, connection) = (observed, observed.client.peer.id);
        let test = self.0.consuming(observed);
        let lasts = !analysis.writes.is_empty() && !self.0.disposable.has(&observed.client.database);
        if lasts {
            let suspects = &mut self.0.run.record.lock().suspects;
            suspects.iter_mut().filter(|it| Some(&*it.test) == test).for_each(|it| it.is_disposable = false);
        }
        let State { open, sites, tests } = &mut *self.0.state.lock();
        if analysis.rolls_back.is_some() {
            open.remove(&connection);
        }
        let Some(test) = test else { return };
        let state = tests.entry(test.into()).or_default();
        state.uses_offsets |= names_an_offset(analysis);
        state.writes_for_good |= lasts;
        let deletes = analysis.writes.iter().filter(|write| write.kind == WriteKind::Other);
        state.deleted_from.extend(deletes.map(|write| write.relation.name.clone()));
        if rows > 0 && !analysis.writes.is_empty() {
            let (effect, site) = (effect_of(observed, state), sites.remove(&connection).unwrap_or_default());
            if effect.is_some() && !site.is_tests_own {
                state.handlers.insert(connection);
                state.last_effect = Some(Instant::now());
            }
            open.entry(connection).or_default().push(Write {
                test: test.into(),
                observed: observed.clone(),
                site,
                effect,
            });
        }
    }

    fn failed(&self, observed: &ObservedStatement, _: &str) {
        self.0.state.lock().open.remove(&observed.client.peer.id);
    }

    fn ready(&self, client: &Client) {
        let writes = self.0.state.lock().open.remove(&client.peer.id);
        writes.and_then(|writes| self.0.committed(&writes));
    }

    fn closed(&self, client: &Client) {
        self.0.state.lock().open.remove(&client.peer.id);
    }
}
