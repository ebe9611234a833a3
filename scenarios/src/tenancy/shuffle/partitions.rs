//! `shuffle` on Kafka: the partition that a test produces to first stays hidden until the consumer has received a
//! record from another partition.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::kafka::{Event, Partition, Produced, SessionTap, SideChannel};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::ID;
use crate::kafka;
use crate::kafka::KafkaScenario;
use crate::run::{Injection, Relevance, Resource, Tests};
use crate::tenancy::TenancyRun;

/// How long a partition stays hidden if the test has produced to no other. A test that awaits each record before it
/// sends the next is delayed by no more than this.
const WAIT_FOR_A_RIVAL: Duration = Duration::from_secs(1);
const WAIT_TO_BE_OVERTAKEN: Duration = Duration::from_secs(3);
/// The time that a client gets to take in one reply, before the next can come on another connection.
const HEAD_START: Duration = Duration::from_millis(50);

pub struct Partitions {
    run: Arc<TenancyRun>,
    rehearsed: Arc<kafka::Model>,
    /// The partition that is being delayed, by topic.
    late: Mutex<HashMap<Arc<str>, Late>>,
}

struct Late {
    tests: Tests,
    partition: i32,
    has_rival: bool,
    /// When a fetch first found its records.
    hidden: Option<Instant>,
    /// When each connection first received a record from another partition.
    overtaken: HashMap<u64, Instant>,
}

struct Session {
    shuffle: Arc<Partitions>,
    peer: Peer,
    /// The partitions that the current fetch asks for.
    asked: Vec<Partition>,
    /// The partitions that the last reply had real records from. They count as received only at the next request, because a
    /// fetch can be answered after its consumer has closed.
    delivered: Vec<Partition>,
}

impl Partitions {
    pub fn new(run: Arc<TenancyRun>, rehearsed: Arc<kafka::Model>) -> Self {
        Self { run, rehearsed, late: Mutex::default() }
    }

    fn was_taken(&self, Partition { topic, index }: &Partition, connection: u64) {
        let mut late = self.late.lock();
        let is_overtaking = |late: &&mut Late| late.has_rival && late.partition != *index && !late.has_timed_out();
        let Some(late) = late.get_mut(topic).filter(is_overtaking) else { return };
        if late.overtaken.is_empty() {
            let trigger = format!("partition {} came after partition {index}", late.partition);
            let injection = Injection::one(ID, &trigger, Relevance::UnkeyedRead);
            self.run.journal.lock().inject(&late.tests, Resource::topic(topic), injection);
        }
        late.overtaken.entry(connection).or_insert_with(Instant::now);
    }
}

impl Late {
    fn has_timed_out(&self) -> bool {
        let patience = if self.has_rival { WAIT_TO_BE_OVERTAKEN } else { WAIT_FOR_A_RIVAL };
        self.hidden.is_some_and(|time| time.elapsed() > patience)
    }
}

impl KafkaScenario for Partitions {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session { shuffle: self, peer, asked: vec![], delivered: vec![] })
    }
}

impl SessionTap for Session {
    fn before_produce<'a>(&'a mut self, _: SideChannel<'a>, batches: &'a mut [Produced]) -> BoxFuture<'a, ()> {
        let Partitions { run, rehearsed, late } = &*self.shuffle;
        let tests = run.tracker.tests(&self.peer);
        let mut late = late.lock();
        for Partition { topic, index } in batches.iter().map(|produced| &produced.partition) {
            match late.get_mut(topic).filter(|late| late.tests == tests) {
                Some(late) => late.has_rival |= late.partition != *index,
                None if rehearsed.spreads(&tests) && run.is_aimed_at(&Resource::topic(topic), &tests) => {
                    let first = Late {
                        tests: tests.clone(),
                        partition: *index,
                        has_rival: false,
                        hidden: None,
                        overtaken: HashMap::new(),
                    };
                    late.insert(topic.clone(), first);
                }
                None => drop(late.remove(topic)),
            }
        }
        Box::pin(async {})
    }

    fn patience(&mut self, partitions: &[Partition]) -> Duration {
        partitions.clone_into(&mut self.asked);
        Duration::MAX
    }

    fn withholds(&mut self, partition: &Partition) -> bool {
        let mut late = self.shuffle.late.lock();
        let Some(late) = late.get_mut(&partition.topic).filter(|late| late.partition == partition.index) else {
            return false;
        };
        late.hidden.get_or_insert_with(Instant::now);
        // If this connection fetches only the hidden partition, the others come over other connections. Which of those
        // belong to the same consumer is not known, so any of them counts.
        let asks_for_others = self.asked.iter().any(|other| other.topic == partition.topic && other != partition);
        let mut overtaken =
            late.overtaken.iter().filter(|(connection, _)| !asks_for_others || **connection == self.peer.id);
        !late.has_timed_out() && !overtaken.any(|(_, time)| time.elapsed() > HEAD_START)
    }

    fn event(&mut self, event: Event<'_>) {
        if let Event::Request = event {
            self.delivered.drain(..).for_each(|partition| self.shuffle.was_taken(&partition, self.peer.id))
        }
    }

    fn delivers_real_records(&mut self, partition: &Partition) {
        self.delivered.push(partition.clone());
    }
}
