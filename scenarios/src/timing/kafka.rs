//! The events of one Kafka connection: produces, deliveries, joins, and the commits and look-ups of offsets.
//!
//! A consumer is slowed by hiding records. A reply that was merely late would time the client out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::kafka::{self, Produced, Request};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::TimingRun;
use super::event::{Event, Kind, OFFSETS, Position, RECORDS};
use super::tap::{Tap, Until};
use super::ticket::{Details, Ticket};
use crate::heuristics::timing::BETWEEN_FETCHES;
use crate::run::hold::Hold;
use crate::run::{Resource, Tests};

/// Heartbeats queue behind a request to the coordinator, and a session may be as short as 6 s.
const LONGEST_BESIDE_HEARTBEATS: Duration = Duration::from_millis(2500);
const LONGEST_LOOK_UP: Duration = Duration::from_secs(8);
const LONGEST_REQUEST: Duration = Duration::from_secs(20);
const LONGEST_HIDING: Duration = Duration::from_secs(120);

/// All connections share it, since one produces and another fetches.
pub type Topics = Mutex<HashMap<Arc<str>, Topic>>;

#[derive(Default)]
pub struct Topic {
    /// A produce whose records no fetch has found yet. How records are batched differs from run to run, so a delivery is
    /// known by that.
    undelivered: Option<Ticket>,
    /// The hold on its records, and the connection whose fetch found them.
    hold: Option<(Hold<Until>, u64)>,
    /// Only the first batch will be shown when the hold ends.
    is_split: bool,
    /// When the other batches follow.
    rest: Option<Instant>,
}

pub struct TimingTap {
    tap: Tap,
    topics: Arc<Topics>,
    /// Only a connection's first group join and first offset look-up are part of a consumer's start.
    has_joined: bool,
    has_looked_up: bool,
    request: Option<Ticket>,
    produces: VecDeque<Option<Ticket>>,
}

impl TimingTap {
    pub fn new(run: Arc<TimingRun>, topics: Arc<Topics>, peer: Peer) -> Self {
        let tap = Tap { run, peer };
        Self { tap, topics, has_joined: false, has_looked_up: false, request: None, produces: VecDeque::new() }
    }

    /// What the produce has to wait for, if anything.
    pub fn before_produce(&mut self, batches: &[Produced], tests: &Tests) -> Option<BoxFuture<'static, ()>> {
        let mut names = Vec::from_iter(batches.iter().map(|it| it.partition.topic.to_string()).chain([RECORDS.into()]));
        names.dedup();
        let describe = || (Resource::topic(&names[0]), format!("a produce to {}", names[0]));
        let details = Details { describe: &describe, limit: LONGEST_REQUEST, position: None };
        let (ticket, hold) = self.tap.arrive(tests, event(Kind::Write, names[..].into(), "a produce"), details);
        for (ticket, produced) in ticket.iter().flat_map(|ticket| batches.iter().map(move |it| (ticket, it))) {
            let ticket = Ticket { position: Position { kind: Kind::Delivery, ..ticket.position }, ..ticket.clone() };
            let is_due = self.tap.run.candidate_at(ticket.test(), &ticket.position).is_some();
            let mut topics = self.topics.lock();
            let undelivered = &mut topics.entry(produced.partition.topic.clone()).or_default().undelivered;
            undelivered.take_if(|earlier| is_due || earlier.tests != ticket.tests);
            undelivered.get_or_insert(ticket);
        }
        self.produces.push_back(ticket);
        hold.map(|hold| Box::pin(hold.wait()) as _)
    }

    /// A test's last records come in two fetches, which breaks a bet that one poll returns them all.
    pub fn splits(&self, topic: &Arc<str>) -> bool {
        let mut topics = self.topics.lock();
        let Some(Topic { hold: Some((hold, _)), is_split, .. }) = topics.get_mut(topic) else { return false };
        *is_split = matches!(&hold.release, Until::Delay(delay) if delay.is_for_last_record());
        *is_split
    }

    pub fn withholds(&mut self, name: &Arc<str>) -> bool {
        let mut topics = self.topics.lock();
        let topic = topics.entry(name.clone()).or_default();
        let was_held = topic.rest.is_some() || topic.hold.is_some();
        if topic.rest.is_some_and(|time| Instant::now() < time) || topic.hold.as_mut().is_some_and(|it| !it.0.is_over())
        {
            return true;
        }
        let goes_on =
            |(hold, _): (Hold<Until>, _)| matches!(&hold.release, Until::Delay(it) if !it.has_test_finished());
        let is_split = topic.hold.take().is_some_and(goes_on) & std::mem::take(&mut topic.is_split);
        topic.rest = is_split.then(|| Instant::now() + BETWEEN_FETCHES);
        if is_split || (was_held && topic.undelivered.is_none()) {
            return false;
        }
        let (tests, event) =
            (self.tap.run.tracker.tests(&self.tap.peer), Event::new(Kind::Delivery, [RECORDS.into()].into(), ()));
        let unknown = Position { kind: event.kind, shape: event.shape, in_body: true, ordinal: 0, nth: 0 };
        let position = topic.undelivered.take().filter(|it| it.tests == tests).map_or(unknown, |it| it.position);
        let describe = || (Resource::topic(name), format!("the records on {name}"));
        let details = Details { describe: &describe, limit: LONGEST_HIDING, position: Some(position) };
        topic.hold = self.tap.arrive(&tests, event, details).1.map(|hold| (hold, self.tap.peer.id));
        topic.hold.is_some()
    }

    /// What the request has to wait for, if anything.
    pub fn gate(&mut self, request: Request<'_>, tests: &Tests) -> Option<BoxFuture<'static, ()>> {
        let (kind, name, resource, text, limit) = match request {
            Request::Join { .. } if std::mem::replace(&mut self.has_joined, true) => return None,
            Request::CommitInTransaction { .. } => return None,
            Request::Join { group, .. } => (Kind::Join, RECORDS, Resource::group(group), "a join of", LONGEST_REQUEST),
            Request::LatestOffset { topic } => {
                let kind = if std::mem::replace(&mut self.has_looked_up, true) { Kind::Read } else { Kind::Join };
                (kind, topic, Resource::topic(topic), "a look at the end of", LONGEST_LOOK_UP)
            }
            Request::Commit { group } => {
                (Kind::Write, OFFSETS, Resource::group(group), "an offset commit of", LONGEST_BESIDE_HEARTBEATS)
            }
            Request::Committed { group } => {
                (Kind::Read, OFFSETS, Resource::group(group), "a look at the offsets of", LONGEST_BESIDE_HEARTBEATS)
            }
        };
        let describe = || (resource.clone(), format!("{text} {}", resource.name()));
        let details = Details { describe: &describe, limit, position: None };
        let hold;
        (self.request, hold) = self.tap.arrive(tests, event(kind, [name.into()].into(), text), details);
        hold.map(|hold| Box::pin(hold.wait()) as _)
    }

    pub fn event(&mut self, event: &kafka::Event<'_>, tests: &Tests) {
        match event {
            kafka::Event::Acknowledged => {
                self.produces.pop_front().flatten().iter().for_each(|it| self.tap.answered(it, false))
            }
            kafka::Event::Answered => self.request.take().iter().for_each(|it| self.tap.answered(it, false)),
            kafka::Event::TopicCreated { .. }
            | kafka::Event::TopicDeleted { .. }
            | kafka::Event::OffsetsCommitted { .. }
            | kafka::Event::TransactionEnded { .. } => {
                self.tap.record(tests, Event::new(Kind::Promise, [].into(), ()), None);
            }
            _ => {}
        }
    }
}

/// A topic's name may be new in each run, so it is no part of the shape.
fn event(kind: Kind, names: Arc<[String]>, what: &str) -> Event {
    Event { names, ..Event::new(kind, [].into(), what) }
}

/// A hold around a sleep has to know that its consumer has gone. A delay goes on for the other consumers.
impl Drop for TimingTap {
    fn drop(&mut self) {
        for topic in self.topics.lock().values_mut() {
            topic.hold.take_if(|(hold, connection)| {
                *connection == self.tap.peer.id && matches!(hold.release, Until::Sleep(_))
            });
        }
    }
}
