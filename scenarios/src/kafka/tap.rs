//! One cluster over one pass: every request is shown to the model and to the scenario.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::kafka::{Aside, Event, Idle, Name, Partition, Produced, Request, SessionTap, Tap};
use cotenant_proxy::{BoxFuture, Endpoint, Peer};
use parking_lot::Mutex;

use super::Model;
use super::clock::{Clock, Curtains};
use super::tracks::Tracks;
use crate::flood::Flood;
use crate::history::History;
use crate::shuffle::Partitions;
use crate::twin::Twin;
use crate::{Beat, BeatKind, Footprint, Pass, Scenario, User};

/// A scenario's part on Kafka.
pub(crate) trait KafkaScenario: Send + Sync {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap>;
}

#[derive(Clone)]
pub struct Stage {
    pass: Arc<Pass>,
    rehearsed: Arc<Model>,
    model: Arc<Mutex<Model>>,
    curtains: Arc<Curtains>,
    tracks: Arc<Mutex<Tracks>>,
    twin_topics: Arc<Mutex<BTreeSet<String>>>,
    outage: Arc<Mutex<Option<String>>>,
    scenario: Option<Arc<dyn KafkaScenario>>,
}

impl Stage {
    pub fn begin(pass: &Arc<Pass>, rehearsed: &Arc<Model>) -> Self {
        let twin_topics = Arc::<Mutex<BTreeSet<_>>>::default();
        let play = |scenario: &Scenario| -> Option<Arc<dyn KafkaScenario>> {
            let (pass, rehearsed) = (pass.clone(), rehearsed.clone());
            Some(match scenario {
                Scenario::Flood => Arc::new(Flood::new(pass, rehearsed)),
                Scenario::Shuffle => Arc::new(Partitions::new(pass, rehearsed)),
                Scenario::History => Arc::new(History::new(pass, rehearsed)),
                Scenario::Twin => Arc::new(Twin { pass, rehearsed, topics: twin_topics.clone() }),
                Scenario::Writer | Scenario::Slow | Scenario::LateJoin => return None,
            })
        };
        Self {
            pass: pass.clone(),
            rehearsed: rehearsed.clone(),
            model: Arc::default(),
            curtains: Arc::default(),
            tracks: Arc::default(),
            outage: Arc::default(),
            scenario: pass.scenarios.iter().find_map(play),
            twin_topics,
        }
    }

    /// Lets go of what is still held.
    pub fn end(&self) {
        self.curtains.lock().clear();
    }

    /// The topics that this pass created on a twin's behalf, and that are still there.
    pub fn twin_topics(&self) -> BTreeSet<String> {
        self.twin_topics.lock().clone()
    }

    /// What this pass, once ended, showed about the suite.
    pub fn model(&self, footprint: &mut Footprint) -> Model {
        footprint.outage = footprint.outage.take().or(self.outage.lock().take());
        let model = std::mem::take(&mut *self.model.lock());
        std::mem::take(&mut *self.tracks.lock()).tell(&self.pass, &model, &self.rehearsed, footprint);
        model
    }
}

impl Tap for Stage {
    fn open(&self, peer: Peer) -> Box<dyn SessionTap> {
        self.pass.journal.lock().trace.connected(1);
        let clock = Clock { pass: self.pass.clone(), curtains: self.curtains.clone(), peer, met: vec![], commit: None };
        Box::new(Session {
            clock,
            stage: self.clone(),
            peer,
            user: User { tests: Arc::default(), stranger: None },
            produce: None,
            scenario: self.scenario.clone().map(|scenario| scenario.open(peer)),
        })
    }

    fn lost(&self, broker: &Endpoint) {
        *self.outage.lock() = Some(format!("the Kafka broker at {broker} went away"));
    }

    fn closed(&self, reason: String) {
        self.pass.journal.lock().note(reason);
    }
}

struct Session {
    clock: Clock,
    stage: Stage,
    peer: Peer,
    /// Who sent the current request.
    user: User,
    /// The topic of the produce that is under way, and when it came.
    produce: Option<(Arc<str>, Instant)>,
    scenario: Option<Box<dyn SessionTap>>,
}

impl Session {
    fn follow(&mut self, event: &Event<'_>) {
        let pass = &self.stage.pass;
        let beat =
            |kind, text: String, since| Beat::new(kind, &self.user.tests, Some(self.peer.id), text.into(), since);
        let has_ended = |tests: &[String]| matches!(tests, [test] if pass.witness.progress(test).ended.is_some());
        match event {
            Event::Request => self.user = pass.user(&self.peer, &pass.witness.tests(&self.peer)),
            Event::Acknowledged if let Some((topic, since)) = self.produce.take() => {
                pass.journal.lock().trace.add(beat(BeatKind::Produce, format!("produced to {topic}"), since));
            }
            // A closed consumer's last fetch can be answered with the next test's record.
            Event::Delivered { .. } if has_ended(&self.user.tests) => return,
            Event::Delivered { partition, foreign } => {
                let what = if foreign.is_none() { "records" } else { "foreign records" };
                let text = format!("got {what} from {}, partition {}", partition.topic, partition.index);
                pass.journal.lock().trace.mark(beat(BeatKind::Delivery, text, Instant::now()));
            }
            _ => {}
        }
        self.stage.tracks.lock().event(event, &self.user);
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        self.follow(&event);
        let model = &self.stage.model;
        match event {
            Event::Request => self.stage.pass.journal.lock().traffic += 1,
            Event::Read { topic } => model.lock().topic(topic).is_read = true,
            Event::UnrevealedOffset { topic } => model.lock().topic(topic).has_stored_offsets = true,
            Event::TopicCreated { topic } => model.lock().topic(topic).is_deleted = false,
            Event::TopicDeleted { topic } => model.lock().topic(topic).is_deleted = true,
            _ => self.clock.event(&event),
        }
        if let Some(scenario) = &mut self.scenario {
            scenario.event(event);
        }
    }

    fn gate(&mut self, request: Request<'_>) -> Option<BoxFuture<'static, ()>> {
        if let Request::Join { group } | Request::Commit { group } = request {
            self.stage.tracks.lock().joined(group, &self.user);
            self.stage.model.lock().groups.insert(group.into());
        }
        Some(Box::pin(self.clock.gate(request)?.run()))
    }

    fn withholds(&mut self, partition: &Partition) -> bool {
        self.clock.withholds(&partition.topic)
            || self.scenario.as_mut().is_some_and(|scenario| scenario.withholds(partition))
    }

    fn is_taken(&mut self, name: Name<'_>) -> bool {
        self.scenario.as_mut().is_some_and(|scenario| scenario.is_taken(name))
    }

    fn before_read<'a>(&'a mut self, aside: Aside<'a>, partitions: &'a [Partition]) -> BoxFuture<'a, ()> {
        match &mut self.scenario {
            Some(scenario) => scenario.before_read(aside, partitions),
            None => Box::pin(async {}),
        }
    }

    fn before_produce<'a>(&'a mut self, aside: Aside<'a>, batches: &'a mut [Produced]) -> BoxFuture<'a, ()> {
        let tests = self.user.tests.clone();
        self.produce = batches.first().map(|produced| (produced.partition.topic.clone(), Instant::now()));
        batches.iter().for_each(|produced| self.stage.tracks.lock().produced(produced, &self.user));
        self.clock.before_produce(batches, &tests);
        batches.iter().for_each(|produced| self.stage.model.lock().record(produced, &tests));
        match &mut self.scenario {
            Some(scenario) => scenario.before_produce(aside, batches),
            None => Box::pin(async {}),
        }
    }

    fn patience(&mut self, partitions: &[Partition]) -> Duration {
        self.scenario.as_mut().map_or(Duration::MAX, |scenario| scenario.patience(partitions))
    }

    fn idle<'a>(&'a mut self, aside: Aside<'a>, partitions: &'a [Partition]) -> BoxFuture<'a, Idle> {
        match &mut self.scenario {
            Some(scenario) => scenario.idle(aside, partitions),
            None => Box::pin(async { Idle::Reply }),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stage.pass.journal.lock().trace.connected(-1);
    }
}
