//! `redeliver`: the last commit before a consumer restarts or rebalances fails, so its records come again.
//!
//! The commit really does not reach the broker. Records never come again after a commit that succeeded, since no broker
//! would do that.

use std::collections::HashMap;
use std::sync::Arc;

use cotenant_proxy::Peer;
use cotenant_proxy::kafka::{Action, Event, Partition, Request, SessionTap};
use parking_lot::Mutex;

use super::{KafkaStart, ScenarioSpec, TenancyRun};
use crate::kafka::restarts::Restarts;
use crate::kafka::{KafkaScenario, Model};
use crate::run::{FindingId, Injection, Relevance, Resource, ScenarioFacts, ScenarioId, ServerKind, Tests};

/// What a broker answers to a commit during a rebalance, in each group protocol. A client of one gives up on the other's.
const IN_CLASSIC_GROUP: KafkaError = (27, "REBALANCE_IN_PROGRESS");
const IN_CONSUMER_GROUP: KafkaError = (113, "STALE_MEMBER_EPOCH");

type KafkaError = (i16, &'static str);

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "redeliver",
    finds: FindingId::EXACTLY_ONCE,
    warns_of: None,
    is_default: false,
    fails_under_all: false,
    shares_a_pass: false,
    needs: Some(ServerKind::Kafka),
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: true,
    holds: None,
    idle_when: "no consumer commits and then joins its group again, or writes to Postgres what it was delivered",
    traced_as: "records again on",
};
pub const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |rehearsed| rehearsed.kafka.iter().any(|model| !model.restarts.is_empty()),
    surveys: None,
    on_postgres: None,
    on_kafka: Some(|start| if start.run.faults().is_some() { None } else { Some(Arc::new(FailedCommits::new(start))) }),
};

pub struct FailedCommits {
    run: Arc<TenancyRun>,
    rehearsed: Arc<Model>,
    seen: Mutex<Restarts>,
    /// By group, the commits that failed and have not been made up for.
    lost: Mutex<HashMap<String, LostCommit>>,
    /// By group, the error of the protocol in which it was last joined.
    errors: Mutex<HashMap<String, KafkaError>>,
}

struct LostCommit {
    tests: Tests,
    error: &'static str,
    has_rejoined: bool,
}

struct Session {
    commits: Arc<FailedCommits>,
    peer: Peer,
}

impl FailedCommits {
    pub fn new(KafkaStart { run, rehearsed, .. }: KafkaStart) -> Self {
        Self { run, rehearsed, seen: Mutex::default(), lost: Mutex::default(), errors: Mutex::default() }
    }
}

impl KafkaScenario for FailedCommits {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session { commits: self, peer })
    }
}

impl SessionTap for Session {
    fn event(&mut self, _: Event<'_>) {}

    fn decide(&mut self, request: Request<'_>) -> Action {
        let FailedCommits { run, rehearsed, seen, lost, errors } = &*self.commits;
        let tests = run.tracker.tests(&self.peer);
        let number = seen.lock().record(request, &tests);
        match request {
            Request::Commit { group }
                if number.is_some_and(|it| rehearsed.restarts.is_last_before_a_join(&tests, it)) =>
            {
                let (code, error) = errors.lock().get(group).copied().unwrap_or(IN_CLASSIC_GROUP);
                // A placebo shows whether it is the error itself that the test minds.
                if !run.is_placebo() {
                    lost.lock().insert(group.into(), LostCommit { tests, error, has_rejoined: false });
                }
                return Action::Fail { code, is_applied: run.is_placebo() };
            }
            Request::Commit { group } => drop(lost.lock().remove(group)),
            Request::Join { group, is_classic } => {
                errors.lock().insert(group.into(), if is_classic { IN_CLASSIC_GROUP } else { IN_CONSUMER_GROUP });
                if let Some(commit) = lost.lock().get_mut(group) {
                    commit.has_rejoined = true;
                }
            }
            // A transaction whose commit fails is aborted, and its records with it.
            Request::CommitInTransaction { .. } | Request::LatestOffset { .. } | Request::Committed { .. } => {}
        }
        Action::Forward
    }

    fn delivers_real_records(&mut self, partition: &Partition) {
        let FailedCommits { run, lost, .. } = &*self.commits;
        for (_, commit) in lost.lock().extract_if(|_, commit| commit.has_rejoined) {
            let injection =
                Injection::one(ID, &format!("a commit failed with {}", commit.error), Relevance::UnkeyedRead);
            run.journal.lock().inject(&commit.tests, Resource::topic(&partition.topic), injection);
        }
    }
}
