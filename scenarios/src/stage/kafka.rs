//! One cluster over one run: every request is shown to the model and to the scenarios.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::kafka::{
    Action, Change, Event, Idle, Name, Partition, Produced, Request, SessionTap, SideChannel, Tap,
};
use cotenant_proxy::{BoxFuture, Endpoint, Peer};
use parking_lot::Mutex;

use crate::catalog::ActiveRun;
use crate::kafka::usage::UsageLog;
use crate::kafka::{KafkaScenario, Model};
use crate::run::{Actor, ScenarioId, ServerKind, TraceEvent, TraceEventKind, UsageReport};
use crate::timing::kafka::{TimingTap, Topics};

#[derive(Clone)]
pub struct KafkaStage {
    run: Arc<ActiveRun>,
    rehearsed: Arc<Model>,
    model: Arc<Mutex<Model>>,
    hidden_topics: Arc<Topics>,
    log: Arc<Mutex<UsageLog>>,
    created_topics: Arc<Mutex<BTreeSet<String>>>,
    outage: Arc<Mutex<Option<String>>>,
    scenarios: Vec<Arc<dyn KafkaScenario>>,
}

impl KafkaStage {
    pub fn start(run: &Arc<ActiveRun>, rehearsed: &Arc<Model>) -> Self {
        Self::with(run, rehearsed, |_| true)
    }

    /// For a broker that the suite has started. It may be a tunnel to a real one, so nothing is written to it.
    pub fn start_without_writing(run: &Arc<ActiveRun>, rehearsed: &Arc<Model>) -> Self {
        Self::with(run, rehearsed, |it| !(it.creates_topics || (run.writes_through() && it.may_write_through())))
    }

    fn with(run: &Arc<ActiveRun>, rehearsed: &Arc<Model>, is_allowed: impl Fn(ScenarioId) -> bool) -> Self {
        let created_topics = Arc::<Mutex<BTreeSet<_>>>::default();
        let scenarios = run.scenarios_on_kafka(rehearsed, &created_topics, is_allowed);
        Self {
            run: run.clone(),
            rehearsed: rehearsed.clone(),
            model: Arc::new(Mutex::new(
                run.forgotten.as_ref().map(|tests| rehearsed.without(tests)).unwrap_or_default(),
            )),
            hidden_topics: Arc::default(),
            log: Arc::default(),
            outage: Arc::default(),
            scenarios,
            created_topics,
        }
    }

    /// Releases the records that are still held.
    pub fn end(&self) {
        self.hidden_topics.lock().clear();
    }

    /// The topics that a scenario had created, and that are still there.
    pub fn created_topics(&self) -> BTreeSet<String> {
        self.created_topics.lock().clone()
    }

    /// What this run, once ended, showed about the suite.
    pub fn model(&self, usage_report: &mut UsageReport) -> Model {
        usage_report.outage = usage_report.outage.take().or(self.outage.lock().take());
        let model = std::mem::take(&mut *self.model.lock());
        std::mem::take(&mut *self.log.lock()).add_to_report(&self.run, &model, &self.rehearsed, usage_report);
        model
    }
}

impl Tap for KafkaStage {
    fn open(&self, peer: Peer) -> Box<dyn SessionTap> {
        self.run.journal.lock().trace.connected(1);
        self.run.journal.lock().connections += 1;
        let timing = TimingTap::new(self.run.timing.clone(), self.hidden_topics.clone(), peer);
        Box::new(Session {
            timing,
            server: self.clone(),
            peer,
            actor: Actor { tests: Arc::default(), stranger: None },
            produces: VecDeque::new(),
            scenarios: self.scenarios.iter().map(|scenario| scenario.clone().open(peer)).collect(),
        })
    }

    fn lost(&self, broker: &Endpoint) {
        *self.outage.lock() = Some(format!("the Kafka broker at {broker} went away"));
    }

    fn closed(&self, reason: String) {
        self.run.journal.lock().note(reason);
    }
}

struct Session {
    timing: TimingTap,
    server: KafkaStage,
    peer: Peer,
    /// Who sent the current request.
    actor: Actor,
    /// The topic of each produce that is under way, and when it came.
    produces: VecDeque<(Arc<str>, Instant)>,
    scenarios: Vec<Box<dyn SessionTap>>,
}

impl Session {
    fn follow(&mut self, event: &Event<'_>) {
        let run = &self.server.run;
        let traced = |kind, text: String, since| {
            TraceEvent::new(kind, &self.actor.tests, Some(self.peer.id), text.into(), since)
        };
        let has_ended = |tests: &[String]| matches!(tests, [test] if run.tracker.progress(test).ended.is_some());
        match event {
            Event::Request => self.actor = run.actor(&self.peer, &run.tracker.tests(&self.peer)),
            Event::Acknowledged if let Some((topic, since)) = self.produces.pop_front() => {
                run.journal.lock().trace.add(traced(TraceEventKind::Produce, format!("produced to {topic}"), since));
            }
            // A closed consumer's last fetch can be answered with the next test's record.
            Event::Delivered { .. } if has_ended(&self.actor.tests) => return,
            Event::Delivered { partition, foreign } => {
                let what = if foreign.is_none() { "records" } else { "foreign records" };
                let text = format!("got {what} from {}, partition {}", partition.topic, partition.index);
                run.journal.lock().trace.mark(traced(TraceEventKind::Delivery, text, Instant::now()));
            }
            _ => {}
        }
        self.server.log.lock().event(event, &self.actor, &self.server.run);
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        self.follow(&event);
        let model = &self.server.model;
        match event {
            Event::Request => self.server.run.journal.lock().add_traffic(ServerKind::Kafka, &self.actor.tests),
            Event::Read { topic } => model.lock().used(topic, &self.actor.tests).is_read = true,
            Event::UnrevealedOffset { topic } => model.lock().topic(topic).has_stored_offsets = true,
            Event::TopicCreated { topic } => model.lock().used(topic, &self.actor.tests).is_deleted = false,
            Event::TopicDeleted { topic } => model.lock().topic(topic).is_deleted = true,
            _ => {}
        }
        self.timing.event(&event, &self.actor.tests);
        self.scenarios.iter_mut().for_each(|scenario| scenario.event(event));
    }

    fn refused_as_too_old(&mut self) {
        self.server.run.journal.lock().hindered.insert(self.actor.tests.clone());
    }

    fn only_watches(&self) -> bool {
        self.server.run.is_quiet()
    }

    fn decide(&mut self, request: Request<'_>) -> Action {
        if let Request::Join { group, .. } | Request::Commit { group } = request {
            self.server.log.lock().joined(group, &self.actor);
            self.server.model.lock().groups.insert(group.into());
        }
        self.server.model.lock().restarts.record(request, &self.actor.tests);
        let mut actions = self.scenarios.iter_mut().map(|scenario| scenario.decide(request));
        let action = self.timing.gate(request, &self.actor.tests).map(Action::Hold);
        action.or_else(|| actions.find(|action| !matches!(action, Action::Forward))).unwrap_or_default()
    }

    fn decide_produce(&mut self, batches: &[Produced]) -> Action {
        let mut actions = self.scenarios.iter_mut().map(|scenario| scenario.decide_produce(batches));
        actions.find(|action| !matches!(action, Action::Forward)).unwrap_or_default()
    }

    fn withholds(&mut self, partition: &Partition) -> bool {
        self.timing.withholds(&partition.topic)
            || self.scenarios.iter_mut().any(|scenario| scenario.withholds(partition))
    }

    fn splits(&mut self, partition: &Partition) -> bool {
        self.timing.splits(&partition.topic)
    }

    fn lags(&mut self, topic: &str, change: Change) -> bool {
        self.scenarios.iter_mut().any(|scenario| scenario.lags(topic, change))
    }

    fn before_stale_answer(&mut self, topic: &str) -> Option<BoxFuture<'static, ()>> {
        self.scenarios.iter_mut().find_map(|scenario| scenario.before_stale_answer(topic))
    }

    fn is_taken(&mut self, name: Name<'_>) -> bool {
        self.scenarios.iter_mut().any(|scenario| scenario.is_taken(name))
    }

    fn before_read<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        partitions: &'a [Partition],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            for scenario in &mut self.scenarios {
                scenario.before_read(side_channel.reborrow(), partitions).await;
            }
        })
    }

    fn before_produce<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        batches: &'a mut [Produced],
    ) -> BoxFuture<'a, ()> {
        let tests = self.actor.tests.clone();
        self.produces.extend(batches.first().map(|produced| (produced.partition.topic.clone(), Instant::now())));
        batches.iter().for_each(|produced| self.server.log.lock().produced(produced, &self.actor));
        let hold = self.timing.before_produce(batches, &tests);
        batches.iter().for_each(|produced| self.server.model.lock().record(produced, &tests));
        Box::pin(async move {
            if let Some(hold) = hold {
                hold.await;
            }
            for scenario in &mut self.scenarios {
                scenario.before_produce(side_channel.reborrow(), batches).await;
            }
        })
    }

    fn after_produce<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        appended: &'a [Partition],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            for scenario in &mut self.scenarios {
                scenario.after_produce(side_channel.reborrow(), appended).await;
            }
        })
    }

    fn delivers_real_records(&mut self, partition: &Partition) {
        self.scenarios.iter_mut().for_each(|scenario| scenario.delivers_real_records(partition));
    }

    fn patience(&mut self, partitions: &[Partition]) -> Duration {
        self.scenarios.iter_mut().map(|scenario| scenario.patience(partitions)).min().unwrap_or(Duration::MAX)
    }

    /// Only the scenario that adds records has a say, and it comes first.
    fn idle<'a>(&'a mut self, side_channel: SideChannel<'a>, partitions: &'a [Partition]) -> BoxFuture<'a, Idle> {
        match self.scenarios.first_mut() {
            Some(scenario) => scenario.idle(side_channel, partitions),
            None => Box::pin(async { Idle::Reply }),
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.server.run.journal.lock().trace.connected(-1);
    }
}
