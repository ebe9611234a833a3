//! `lag`: a broker has acknowledged, and has not yet acted. A new topic is still unknown, a deleted one is still listed,
//! and a transaction that has ended has no marker yet, beside its records or beside the offsets that it commits.
//!
//! The controller answers CreateTopics and DeleteTopics, and each broker learns of them later from the metadata log. The
//! coordinator answers EndTxn once it has logged its decision, and then has the markers written.
//!
//! The lag lasts until the test has looked once. Its client may ask several times for that, and the wire does not tell
//! those from the test's own looks. So it ends when the test sleeps after an answer, or at a limit on answers or on time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use cotenant_proxy::kafka::{Action, Change, Event, Produced, SessionTap};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::records::Lagged;
use super::{Control, ScenarioSpec, TimingRun};
use crate::heuristics::timing::{
    LONGEST_LAG, LONGEST_LOOK, LONGEST_UNSEEN_LAG, MOST_STALE_ANSWERS, QUICK_RETRY, RETRY_IF_BUSY,
};
use crate::kafka::KafkaScenario;
use crate::run::hold::{AtLimit, Hold, Reason};
use crate::run::{
    FindingId, Held, Injection, NO_TEST, Relevance, Resource, ScenarioFacts, ScenarioId, ServerKind, Tests,
};

const FACTS: ScenarioFacts = ScenarioFacts {
    name: "lag",
    finds: FindingId::SLEEP,
    warns_of: Some(FindingId::TIGHT_TIMEOUT),
    is_default: true,
    fails_under_all: true,
    shares_a_pass: false,
    needs: Some(ServerKind::Kafka),
    adds_rows: None,
    adds_records: None,
    creates_topics: false,
    fails_requests: false,
    holds: Some(Held::Lag),
    idle_when: "no test creates or deletes a topic, or ends a transaction",
    traced_as: "an answer that lags on",
};
const ID: ScenarioId = ScenarioId(&FACTS);

pub const SPEC: ScenarioSpec = ScenarioSpec {
    id: ID,
    has_work: |_| false,
    surveys: None,
    on_postgres: None,
    on_kafka: Some(|start| Some(Arc::new(Lags { run: start.run, by_topic: Mutex::default() }))),
};

struct Lags {
    run: Arc<TimingRun>,
    by_topic: Mutex<HashMap<String, Lag>>,
}

struct Lag {
    change: Change,
    /// The coordinator takes no further request for this transactional id until the markers are written.
    transaction: Option<String>,
    tests: Tests,
    since: Instant,
    first_look: Option<Instant>,
    first_answer: Option<Instant>,
    last_answer: Option<Instant>,
    answers: u32,
    /// Two of its answers came as close together as a client's own retries do.
    has_quick_retry: bool,
}

struct Session {
    lags: Arc<Lags>,
    peer: Peer,
}

impl Lags {
    fn is_over(&self, lag: &Lag) -> bool {
        let Lag { tests, since, first_look, first_answer, last_answer, answers, has_quick_retry, .. } = lag;
        let (tracker, test) = (&self.run.tracker, tests.first().map_or(NO_TEST, String::as_str));
        let fixed = self.run.request.delay;
        let (most, longest) = match self.run.request.control {
            Some(_) => (1, fixed.unwrap_or_default() + LONGEST_LOOK),
            None => (MOST_STALE_ANSWERS, fixed.unwrap_or(LONGEST_LAG)),
        };
        let is_usual = fixed.is_none() && self.run.request.control.is_none();
        let is_retrying = is_usual && *has_quick_retry && last_answer.is_some_and(|it| it.elapsed() < RETRY_IF_BUSY);
        // An answer during a sleep went to the client's own refresh, so only a sleep that begins later counts.
        let has_slept = |told: Instant| {
            let events = tracker.sleep_events(test, 0);
            let later =
                BTreeSet::from_iter(events.iter().filter(|it| it.site.is_some() && it.at > told).map(|it| it.id));
            events.iter().any(|it| it.is_own && later.contains(&it.id))
        };
        tracker.progress(test).ended.is_some()
            || first_look.map_or(since.elapsed() > LONGEST_UNSEEN_LAG, |look| look.elapsed() > longest && !is_retrying)
            || *answers >= most
            || first_answer.is_some_and(has_slept)
    }
}

fn resource_of(name: &str, change: Change) -> Resource {
    if change == Change::Offsets { Resource::group(name) } else { Resource::topic(name) }
}

impl KafkaScenario for Lags {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session { lags: self, peer })
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        let Lags { run, by_topic } = &*self.lags;
        let (topic, change, transaction) = match event {
            Event::TopicCreated { topic } => (topic, Change::Creation, None),
            Event::TopicDeleted { topic } => (topic, Change::Deletion, None),
            Event::TransactionEnded { topic, transactional_id } => {
                (topic, Change::Marker, Some(transactional_id.into()))
            }
            Event::OffsetsCommitted { group, transactional_id } => {
                (group, Change::Offsets, Some(transactional_id.into()))
            }
            // Such a request gets a true answer, after which the same broker could not lag.
            Event::Unread { request } => {
                let is_named = |name: &String| memchr::memmem::find(request, name.as_bytes()).is_some();
                // The proxy follows a group's offsets through all its requests.
                return by_topic.lock().retain(|topic, lag| {
                    (lag.change == Change::Offsets || !is_named(topic))
                        && !lag.transaction.as_ref().is_some_and(is_named)
                });
            }
            Event::EndRefused { transactional_id } => {
                return by_topic.lock().retain(|_, lag| lag.transaction.as_deref() != Some(transactional_id));
            }
            Event::Read { topic } => {
                return by_topic.lock().retain(|it, lag| it != topic || lag.change == Change::Marker);
            }
            _ => return,
        };
        let (tests, since) = (run.tracker.tests(&self.peer), Instant::now());
        by_topic.lock().remove(topic);
        if tests.len() <= 1 && run.is_in_focus(&resource_of(topic, change)) {
            by_topic.lock().insert(
                topic.into(),
                Lag {
                    change,
                    transaction,
                    tests,
                    since,
                    first_look: None,
                    first_answer: None,
                    last_answer: None,
                    answers: 0,
                    has_quick_retry: false,
                },
            );
        }
    }

    fn decide_produce(&mut self, batches: &[Produced]) -> Action {
        let ends = |topic: &str, lag: &Lag, it: &Produced| {
            *it.partition.topic == *topic || (lag.transaction.is_some() && it.is_transactional())
        };
        self.lags.by_topic.lock().retain(|topic, lag| !batches.iter().any(|it| ends(topic, lag, it)));
        Action::Forward
    }

    fn lags(&mut self, topic: &str, change: Change) -> bool {
        let mut by_topic = self.lags.by_topic.lock();
        let Some(lag) = by_topic.get_mut(topic).filter(|lag| lag.change == change) else { return false };
        if self.lags.is_over(lag) {
            return by_topic.remove(topic).is_none();
        }
        let (run, resource, is_new) = (&self.lags.run, resource_of(topic, change), lag.first_look.is_none());
        let text = match change {
            Change::Creation => format!("{topic} was created, and was still unknown"),
            Change::Deletion => format!("{topic} was deleted, and was still listed"),
            Change::Marker => format!("a transaction on {topic} had ended, and had no marker yet"),
            Change::Offsets => format!("a transaction had committed offsets of {topic}, and they did not show yet"),
        };
        if is_new {
            run.journal.lock().inject(&lag.tests, resource.clone(), Injection::one(ID, &text, Relevance::UnkeyedRead));
        }
        let first_look = *lag.first_look.get_or_insert_with(Instant::now);
        let lagged = Lagged {
            resource,
            text,
            since: lag.since,
            first_look,
            last_look: Instant::now(),
            answers: lag.answers + 1,
        };
        run.record.lock().track(lag.tests.first().map_or(NO_TEST, String::as_str)).lagged = Some(lagged);
        true
    }

    fn before_stale_answer(&mut self, topic: &str) -> Option<BoxFuture<'static, ()>> {
        let (run, mut by_topic) = (&self.lags.run, self.lags.by_topic.lock());
        let lag = by_topic.get_mut(topic)?;
        lag.has_quick_retry |= lag.last_answer.is_some_and(|answer| answer.elapsed() < QUICK_RETRY);
        lag.first_answer.get_or_insert(*lag.last_answer.insert(Instant::now()));
        // As much time passes with one slow answer, so a client that counts its tries passes, and a deadline still runs
        // out. The next answer lags too, since an assertion may follow a poll that ran out.
        let delay = run.request.delay.filter(|_| run.request.control == Some(Control::KeepsOrder));
        let left = delay.zip(lag.first_look).and_then(|(delay, since)| delay.checked_sub(since.elapsed()));
        lag.answers += u32::from(left.is_none());
        Some(Box::pin(Hold::begin(run, Reason::Delay, left?, AtLimit).wait()))
    }
}
