//! `slow` and `late-join` on one Kafka connection: puts produces, deliveries, joins and offset commits on the timeline,
//! and holds those that the schedule names.
//!
//! A consumer is slowed by hiding records. A reply that was merely late would time the client out.

use std::collections::HashMap;
use std::sync::Arc;

use cotenant_proxy::Peer;
use cotenant_proxy::kafka::{Event, Produced, Request};
use parking_lot::Mutex;

use crate::pass::timeline::{Gate, Kind, OFFSETS, Step};
use crate::pass::values::Values;
use crate::pass::{ActivePass, Resource, Tests};
use crate::timing::Stall;

/// The topics whose records are hidden from consumers. All connections share it, since one produces and another
/// fetches.
pub type HiddenTopics = Mutex<HashMap<Arc<str>, HiddenTopic>>;

pub enum HiddenTopic {
    /// The hold has not begun. It begins when a fetch first finds the records.
    Armed(Gate),
    Holding(Box<Stall>),
}

pub struct TimingTap {
    pub pass: Arc<ActivePass>,
    pub hidden_topics: Arc<HiddenTopics>,
    pub peer: Peer,
    /// The kinds of join that this connection has made. Only its first group join and first offset look-up are part of
    /// a consumer's start-up, so later ones are not held.
    pub joins_seen: Vec<Kind>,
    pub commit: Option<Gate>,
}

impl TimingTap {
    pub fn before_produce(&self, batches: &[Produced], tests: &Tests) {
        let Some(gate) = self.pass.gate(tests, Kind::Produce) else { return };
        for topic in batches.iter().map(|produced| &produced.partition.topic) {
            self.pass.mark(tests, self.peer.id, Step::Produced { gate: gate.clone(), topic: topic.to_string() });
            if self.pass.schedule.wait_at(&gate).is_some() {
                self.hidden_topics.lock().insert(topic.clone(), HiddenTopic::Armed(gate.clone()));
            }
        }
    }

    pub fn withholds(&self, topic: &Arc<str>) -> bool {
        let mut hidden_topics = self.hidden_topics.lock();
        let stall = match hidden_topics.remove(topic) {
            Some(HiddenTopic::Armed(gate)) => Stall::begin(
                &self.pass,
                &gate,
                Resource::topic(topic),
                &format!("the records on {topic}"),
                self.peer.id,
                Values::default(),
            )
            .map(Box::new),
            Some(HiddenTopic::Holding(stall)) => Some(stall),
            None => None,
        };
        let Some(mut stall) = stall else { return false };
        if stall.is_over() {
            return false;
        }
        hidden_topics.insert(topic.clone(), HiddenTopic::Holding(stall));
        true
    }

    pub fn gate(&mut self, request: Request<'_>) -> Option<Stall> {
        let tests = self.pass.witness.tests(&self.peer);
        let (kind, resource, what) = match request {
            Request::Join { group } => (Kind::GroupJoin, Resource::group(group), "a consumer's joining of its group"),
            Request::LatestOffset { topic } => {
                (Kind::OffsetLookUp, Resource::topic(topic), "a consumer's first offset look-up")
            }
            Request::Commit { group } => {
                self.commit = self.pass.gate(&tests, Kind::Commit(vec![OFFSETS.into()]));
                return Stall::begin(
                    &self.pass,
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
            &self.pass,
            &self.pass.join(&tests, kind, self.peer.id)?,
            resource,
            what,
            self.peer.id,
            Values::default(),
        )
    }

    pub fn event(&mut self, event: &Event<'_>) {
        let step = match event {
            Event::Acknowledged => Step::Acknowledged,
            Event::Delivered { partition, .. } => Step::Delivered { topic: partition.topic.to_string() },
            Event::CommitsRead => {
                Step::Look { shape: 0, tables: [OFFSETS.into()].into(), values: Values::from_iter([self.peer.id]) }
            }
            Event::Committed if let Some(gate) = self.commit.take() => Step::Passed { gate, values: Values::default() },
            _ => return,
        };
        self.pass.mark(&self.pass.witness.tests(&self.peer), self.peer.id, step);
    }
}
