//! `--fail`, `--duplicate` and `--cut`: faults of single requests. The server really has or has not done each one, so
//! what it holds is always what a real fault could have left.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cotenant_proxy::kafka::{self, Event, Produced, Request, SessionTap, SideChannel};
use cotenant_proxy::postgres::{self, Client, Transaction};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::shared::leads_elsewhere;
use super::{KafkaStart, RaceRun, errors};
use crate::kafka::{KafkaScenario, Model};
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::up_to;
use crate::run::{FaultError, FaultKind, Injection, Relevance, Resource, ScenarioId, Tests};
use crate::scenario::Disposable;

const NO_COPY: &str = "a write is run twice only on a copy of the database, or in one that the run created";

/// Counts the requests for each fault.
pub struct Disruptions {
    run: Arc<RaceRun>,
    scenario: ScenarioId,
    counts: Mutex<HashMap<usize, u32>>,
}

/// A fault that has come to its request.
#[derive(Clone)]
struct Due {
    at: usize,
    kind: FaultKind,
    resource: Resource,
}

impl Disruptions {
    pub fn new(run: &Arc<RaceRun>, scenario: ScenarioId) -> Self {
        Self { run: run.clone(), scenario, counts: Mutex::default() }
    }

    /// Counts one request on `resources` for each fault that `counts` it, and returns the first that is due.
    fn due(&self, resources: &[Resource], counts: impl Fn(FaultKind) -> bool) -> Option<Due> {
        let faults = self.run.faults()?.0.iter().enumerate().filter(|(_, fault)| counts(fault.kind));
        let due = faults.filter_map(|(at, fault)| {
            let resource = resources.iter().find(|resource| fault.covers(resource))?.clone();
            let number =
                *self.counts.lock().entry(at).and_modify(|count| *count = count.saturating_add(1)).or_insert(1);
            fault.kind.is_due_at(number)?.then_some(Due { at, kind: fault.kind, resource })
        });
        Vec::from_iter(due).into_iter().next()
    }

    fn fired(&self, Due { at, kind, resource }: Due, tests: &Tests) {
        let mut journal = self.run.journal.lock();
        journal.fired.insert(at);
        journal.inject(tests, resource, Injection::one(self.scenario, kind.flag(), Relevance::UnkeyedWrite));
    }
}

pub struct OnTables(Arc<TableState>);

struct TableState {
    disruptions: Disruptions,
    disposable: Disposable,
    /// The connections that are inside a transaction.
    open: Mutex<HashSet<u64>>,
    /// By connection, a cut that waits for its transaction's commit.
    cuts: Mutex<HashMap<u64, Due>>,
}

impl OnTables {
    pub fn new(disruptions: Disruptions, disposable: Disposable) -> Self {
        Self(Arc::new(TableState { disruptions, disposable, open: Mutex::default(), cuts: Mutex::default() }))
    }
}

impl TableState {
    async fn bring_about(&self, due: Due, observed: &ObservedStatement, side_channel: &postgres::SideChannel) {
        let ObservedStatement { client, analysis, sql, .. } = observed;
        let is_uncommitted = self.open.lock().contains(&client.peer.id) && !analysis.commits;
        match due.kind {
            FaultKind::Fail { error: FaultError::SqlState(code), .. } => {
                let (ahead, table) = up_to(sql, |it| it.relations().find(|it| it.as_written() == due.resource));
                self.disruptions.fired(due, &observed.tests);
                return errors::fail(side_channel, code, ahead, table.as_ref()).await;
            }
            FaultKind::Cut { is_applied: true, .. } if is_uncommitted && !analysis.writes.is_empty() => {
                return drop(self.cuts.lock().insert(client.peer.id, due));
            }
            // The COMMIT of a transaction that has failed commits nothing.
            FaultKind::Cut { is_applied: true, .. } if side_channel.transaction() == Transaction::Failed => return,
            FaultKind::Cut { is_applied, .. } => {
                self.disruptions.fired(due, &observed.tests);
                return side_channel.cut(is_applied).await;
            }
            FaultKind::Duplicate { .. } if !self.disposable.has(&client.database) => {
                return self.disruptions.run.journal.lock().skipped(due.resource, NO_COPY.into());
            }
            _ if let Some(reason) = leads_elsewhere(side_channel).await => {
                return self.disruptions.run.journal.lock().skipped(due.resource, reason.into());
            }
            _ if run_unseen(sql, is_uncommitted, side_channel).await => {}
            _ => return,
        }
        self.disruptions.fired(due, &observed.tests);
    }
}

/// Runs the held statement once, ahead of itself. If that fails, the client is to see its own run fail in the same way.
async fn run_unseen(sql: &str, is_in_transaction: bool, side_channel: &postgres::SideChannel) -> bool {
    // Otherwise both runs are in one transaction, and a failure of the second undoes the first.
    side_channel.end_preparation().await;
    let has_savepoint = is_in_transaction
        && !side_channel.shows_errors()
        && side_channel.ask("SAVEPOINT cotenant", vec![]).await.is_some();
    let has_run = side_channel.ask_with_held_parameters(sql.into()).await.is_some();
    if has_savepoint && (has_run || side_channel.ask("ROLLBACK TO cotenant", vec![]).await.is_some()) {
        side_channel.ask("RELEASE cotenant", vec![]).await;
    }
    has_run
}

impl PostgresScenario for OnTables {
    fn decide(&self, observed: &ObservedStatement) -> postgres::Action {
        let analysis = &observed.analysis;
        // COPY has data that comes only once, and several statements cannot be prepared as one.
        let can_repeat = analysis.commands == 1 && analysis.writes.iter().any(|it| !it.is_copy());
        let named = Vec::from_iter(analysis.relations().map(|relation| relation.as_written()));
        let written = Vec::from_iter(analysis.writes.iter().map(|write| write.relation.as_written()));
        let is_duplicate = |kind| matches!(kind, FaultKind::Duplicate { .. });
        let duplicate = self.0.disruptions.due(&written, |kind| is_duplicate(kind) && can_repeat);
        let due = self.0.disruptions.due(&named, |kind| !is_duplicate(kind)).or(duplicate);
        // In a pipeline, the write ahead of a commit has been held by now.
        let waiting = || self.0.cuts.lock().remove(&observed.client.peer.id);
        let Some(due) = analysis.commits.then(waiting).flatten().or(due) else { return postgres::Action::Forward };
        let (state, observed) = (self.0.clone(), observed.clone());
        postgres::Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move { state.bring_about(due, &observed, &side_channel).await })
        }))
    }

    fn succeeded(&self, observed: &ObservedStatement, _: u64) {
        self.0.open.lock().extend(observed.analysis.begins.then_some(observed.client.peer.id));
    }

    fn idle(&self, client: &Client) {
        self.0.open.lock().remove(&client.peer.id);
        self.0.cuts.lock().remove(&client.peer.id);
    }
}

pub struct OnTopics {
    disruptions: Arc<Disruptions>,
    rehearsed: Arc<Model>,
}

struct Session {
    disruptions: Arc<Disruptions>,
    rehearsed: Arc<Model>,
    peer: Peer,
}

impl OnTopics {
    pub fn new(KafkaStart { run, rehearsed, .. }: KafkaStart, scenario: ScenarioId) -> Self {
        Self { disruptions: Arc::new(Disruptions::new(&run, scenario)), rehearsed }
    }
}

impl KafkaScenario for OnTopics {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session { disruptions: self.disruptions.clone(), rehearsed: self.rehearsed.clone(), peer })
    }
}

impl Session {
    fn action_on(&self, resources: &[Resource]) -> kafka::Action {
        let due = self.disruptions.due(resources, |kind| !matches!(kind, FaultKind::Duplicate { .. }));
        let Some((due, faults)) = due.zip(self.disruptions.run.faults()) else { return kafka::Action::Forward };
        self.disruptions.fired(due.clone(), &self.disruptions.run.tracker.tests(&self.peer));
        match due.kind {
            FaultKind::Fail { error: FaultError::Kafka(code), .. } if due.resource.is_topic() => {
                let covered = resources.iter().filter(|it| faults.0[due.at].covers(it));
                kafka::Action::FailTopics { code, topics: covered.map(|topic| topic.name().into()).collect() }
            }
            FaultKind::Fail { error: FaultError::Kafka(code), .. } => kafka::Action::Fail { code, is_applied: false },
            FaultKind::Cut { is_applied, .. } => kafka::Action::Cut { is_applied },
            _ => kafka::Action::Forward,
        }
    }
}

impl SessionTap for Session {
    fn event(&mut self, _: Event<'_>) {}

    fn decide(&mut self, request: Request<'_>) -> kafka::Action {
        if let Request::Commit { group } | Request::CommitInTransaction { group } = request {
            self.action_on(&[Resource::group(group)])
        } else {
            kafka::Action::Forward
        }
    }

    fn decide_produce(&mut self, batches: &[Produced]) -> kafka::Action {
        self.action_on(&Vec::from_iter(batches.iter().map(|batch| Resource::topic(&batch.partition.topic))))
    }

    fn before_produce<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        batches: &'a mut [Produced],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let Disruptions { run, .. } = &*self.disruptions;
            for batch in batches.iter() {
                let topic = [Resource::topic(&batch.partition.topic)];
                if let Some(due) = self.disruptions.due(&topic, |kind| matches!(kind, FaultKind::Duplicate { .. }))
                    && show_twice(batch, &mut side_channel, run, &self.rehearsed).await
                {
                    self.disruptions.fired(due, &run.tracker.tests(&self.peer));
                }
            }
        })
    }
}

/// Puts a copy of a batch just ahead of it, where only the proxy's clients see it. Returns whether it did.
pub async fn show_twice(
    batch: &Produced,
    side_channel: &mut SideChannel<'_>,
    run: &RaceRun,
    rehearsed: &Model,
) -> bool {
    let records = batch.records();
    let spliced = match batch.is_transactional() {
        true => Err("its records are in a transaction, which may yet be aborted".into()),
        false if rehearsed.topics.get(&*batch.partition.topic).is_some_and(|usage| usage.has_stored_offsets) => {
            Err("a consumer keeps its offsets outside Kafka, and a second delivery would shift them".into())
        }
        false => {
            side_channel.splice(&batch.partition, &records, records.len()).await.map_err(|error| error.to_string())
        }
    };
    let mut journal = run.journal.lock();
    match spliced {
        Ok(()) => journal.records.spliced += records.len() as u64,
        Err(reason) => {
            journal.skipped(Resource::topic(&batch.partition.topic), reason);
            return false;
        }
    }
    !records.is_empty()
}
