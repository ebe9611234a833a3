//! `slow` and `late-join` on one Kafka connection: puts produces, deliveries, joins and offset commits on the timeline,
//! and holds those that the schedule names.
//!
//! A consumer is slowed by hiding records. A reply that was merely late would time the client out.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use cotenant_proxy::kafka::{Event, Produced, Request};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::sleeps::Effect;
use super::step::{Gate, Kind, OFFSETS, Step};
use super::values::Values;
use super::{SleepHold, Stall, TimingRun, limit, sleeps};
use crate::heuristics::timing::BETWEEN_FETCHES;
use crate::run::hold::Hold;
use crate::run::{Resource, Tests};

/// The topics whose records are hidden from consumers. All connections share it, since one produces and another
/// fetches.
pub type HiddenTopics = Mutex<HashMap<Arc<str>, HiddenTopic>>;

pub enum HiddenTopic {
    /// The hold has not begun. It begins when a fetch first finds the records.
    Armed(Gate),
    Holding(Box<Hold<Stall>>),
    /// The same, and only the first batch will be shown when the hold ends.
    Splitting(Box<Hold<Stall>>),
    /// The other batches follow at this time.
    Rest(Instant),
}

pub struct TimingTap {
    pub run: Arc<TimingRun>,
    pub hidden_topics: Arc<HiddenTopics>,
    pub peer: Peer,
    /// The kinds of join that this connection has made. Only its first group join and first offset look-up are part of
    /// a consumer's start-up, so later ones are not held.
    pub joins_seen: Vec<Kind>,
    pub commit: Option<Gate>,
    /// By topic, the records that this consumer is kept from around a sleep.
    pub withheld: HashMap<Arc<str>, Hold<SleepHold>>,
    /// The request under way asks where a log ends.
    pub is_reading_end: bool,
}

impl TimingTap {
    /// A topic's name may be new in each run, so all requests of one kind have the same shape.
    fn hold_around_sleep(
        &self,
        tests: &Tests,
        kind: &Kind,
        resource: &Resource,
        what: &str,
    ) -> Option<Hold<SleepHold>> {
        let (shape, effect) = match kind {
            Kind::Produce => (1, Effect::Pending),
            Kind::Send => (2, Effect::Writes),
            _ => (3, Effect::Writes),
        };
        let describe = || (resource.clone(), format!("{what} {}", resource.name()));
        SleepHold::begin(&self.run, tests, sleeps::Request { shape, effect, values: 0 }, limit(kind), describe)
    }

    /// What the produce has to wait for, if anything.
    pub fn before_produce(&self, batches: &[Produced], tests: &Tests) -> Option<BoxFuture<'static, ()>> {
        self.arm(batches, tests);
        let topic = Resource::topic(&batches.first()?.partition.topic);
        let gate = self.run.join(tests, Kind::Send, self.peer.id);
        if let Some(hold) = self.hold_around_sleep(tests, &Kind::Send, &topic, "a produce to") {
            return Some(Box::pin(hold.wait()));
        }
        Some(Box::pin(Stall::begin(&self.run, &gate?, topic, "a produce", self.peer.id, Values::default())?.wait()))
    }

    fn arm(&self, batches: &[Produced], tests: &Tests) {
        let Some(gate) = self.run.gate(tests, Kind::Produce) else { return };
        for topic in batches.iter().map(|produced| &produced.partition.topic) {
            self.run.mark(tests, self.peer.id, Step::Produced { gate: gate.clone(), topic: topic.to_string() });
            if self.run.request.schedule.wait_at(&gate).is_some() {
                self.hidden_topics.lock().insert(topic.clone(), HiddenTopic::Armed(gate.clone()));
            }
        }
    }

    /// A test's last records come in two fetches, which breaks a bet that one poll returns them all.
    pub fn splits(&self, topic: &Arc<str>) -> bool {
        let mut hidden_topics = self.hidden_topics.lock();
        let hidden = hidden_topics.remove(topic).map(|hidden| match hidden {
            HiddenTopic::Holding(stall) if stall.release.is_for_last_record() => HiddenTopic::Splitting(stall),
            other => other,
        });
        let splits = matches!(hidden, Some(HiddenTopic::Splitting(_)));
        hidden_topics.extend(hidden.map(|hidden| (topic.clone(), hidden)));
        splits
    }

    pub fn withholds(&mut self, topic: &Arc<str>) -> bool {
        let hold = self.withheld.remove(topic).or_else(|| {
            let tests = self.run.tracker.tests(&self.peer);
            self.hold_around_sleep(&tests, &Kind::Produce, &Resource::topic(topic), "the records on")
        });
        if let Some(mut hold) = hold
            && !hold.is_over()
        {
            self.withheld.insert(topic.clone(), hold);
            return true;
        }
        let mut hidden_topics = self.hidden_topics.lock();
        let hidden = match hidden_topics.remove(topic) {
            Some(HiddenTopic::Armed(gate)) => {
                let (resource, what) = (Resource::topic(topic), format!("the records on {topic}"));
                let stall = Stall::begin(&self.run, &gate, resource, &what, self.peer.id, Values::default());
                stall.map(|stall| HiddenTopic::Holding(Box::new(stall)))
            }
            other => other,
        };
        let Some(mut hidden) = hidden else { return false };
        let is_over = match &mut hidden {
            HiddenTopic::Holding(stall) | HiddenTopic::Splitting(stall) => stall.is_over(),
            HiddenTopic::Rest(time) => Instant::now() >= *time,
            HiddenTopic::Armed(_) => true,
        };
        let next = match hidden {
            HiddenTopic::Splitting(stall) if is_over && !stall.release.has_test_ended() => {
                Some(HiddenTopic::Rest(Instant::now() + BETWEEN_FETCHES))
            }
            other => (!is_over).then_some(other),
        };
        hidden_topics.extend(next.map(|next| (topic.clone(), next)));
        !is_over
    }

    /// What the request has to wait for, if anything.
    pub fn gate(&mut self, request: Request<'_>) -> Option<BoxFuture<'static, ()>> {
        let tests = self.run.tracker.tests(&self.peer);
        self.is_reading_end = matches!(request, Request::LatestOffset { .. });
        let stall = self.stall(request, &tests).map(|stall| Box::pin(stall.wait()) as _);
        let Request::Commit { group } = request else { return stall };
        let kind = Kind::Commit(vec![OFFSETS.into()]);
        let around_sleep = self.hold_around_sleep(&tests, &kind, &Resource::group(group), "an offset commit of");
        around_sleep.map(|hold| Box::pin(hold.wait()) as _).or(stall)
    }

    fn stall(&mut self, request: Request<'_>, tests: &Tests) -> Option<Hold<Stall>> {
        let (kind, resource, what) = match request {
            Request::Join { group } => (Kind::GroupJoin, Resource::group(group), "a consumer's joining of its group"),
            Request::LatestOffset { topic } => {
                (Kind::OffsetLookUp, Resource::topic(topic), "a consumer's first offset look-up")
            }
            Request::Commit { group } => {
                self.commit = self.run.gate(tests, Kind::Commit(vec![OFFSETS.into()]));
                return Stall::begin(
                    &self.run,
                    self.commit.as_ref()?,
                    Resource::group(group),
                    "an offset commit",
                    self.peer.id,
                    Values::default(),
                );
            }
        };
        if self.joins_seen.contains(&kind) {
            return None;
        }
        self.joins_seen.push(kind.clone());
        Stall::begin(
            &self.run,
            &self.run.join(tests, kind, self.peer.id)?,
            resource,
            what,
            self.peer.id,
            Values::default(),
        )
    }

    pub fn event(&mut self, event: &Event<'_>) {
        let step = match event {
            Event::Acknowledged => Step::Acknowledged,
            Event::Read { .. } if std::mem::take(&mut self.is_reading_end) => Step::EndRead,
            Event::Delivered { partition, .. } => Step::Delivered { topic: partition.topic.to_string() },
            Event::CommitsRead => {
                Step::Look { shape: 0, tables: [OFFSETS.into()].into(), values: Values::from_iter([self.peer.id]) }
            }
            Event::Committed if let Some(gate) = self.commit.take() => Step::Passed { gate, values: Values::default() },
            _ => return,
        };
        self.run.mark(&self.run.tracker.tests(&self.peer), self.peer.id, step);
    }
}
