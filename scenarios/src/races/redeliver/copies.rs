//! Notes what each test produces, and as a rival, delivers each such record twice.
//!
//! A running consumer drops a record whose offset it has passed, and a commit that fails would stop many a consumer. So
//! the second delivery is a copy with an offset of its own.

use std::sync::Arc;

use cotenant_proxy::kafka::{Event, Partition, Produced, SessionTap, SideChannel};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::ID;
use crate::kafka::{KafkaScenario, Model};
use crate::races::disruptions::show_twice;
use crate::races::record::{Attempt, Witness};
use crate::races::{KafkaStart, RaceRun};
use crate::run::maps::entry;
use crate::run::{Injection, Relevance, Resource};

const MOST_WORDS_PER_TEST: usize = 10_000;

pub struct Copies {
    run: Arc<RaceRun>,
    rehearsed: Arc<Model>,
    /// The partitions with a copy whose original has yet to arrive. The two are shown together.
    waiting: Mutex<Vec<Partition>>,
}

struct Session {
    copies: Arc<Copies>,
    peer: Peer,
    waiting: Vec<Partition>,
}

impl Copies {
    pub fn new(KafkaStart { run, rehearsed, .. }: KafkaStart) -> Self {
        Self { run, rehearsed, waiting: Mutex::default() }
    }
}

impl KafkaScenario for Copies {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session { copies: self, peer, waiting: vec![] })
    }
}

/// The runs of letters, digits and the signs that are inside an id or a number.
pub fn words_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"-_.@".contains(c)).filter(|word| !word.is_empty())
}

impl Session {
    fn release(&mut self) {
        self.copies.waiting.lock().retain(|partition| !self.waiting.contains(partition));
        self.waiting.clear();
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        let run = &self.copies.run;
        if let Event::Delivered { .. } = event {
            let test = run.test_in_body(&run.tracker.tests(&self.peer)).map(String::from);
            run.record.lock().consumers.extend(test);
        }
    }

    fn withholds(&mut self, partition: &Partition) -> bool {
        self.copies.waiting.lock().contains(partition)
    }

    fn before_produce<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        batches: &'a mut [Produced],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let Copies { run, rehearsed, waiting } = &*self.copies;
            let tests = run.tracker.tests(&self.peer);
            let Some(test) = run.test_in_body(&tests) else { return };
            for batch in batches.iter() {
                let topic = &*batch.partition.topic;
                // Its offsets would no longer fit those that are kept elsewhere.
                if rehearsed.topics.get(topic).is_some_and(|usage| usage.has_stored_offsets) {
                    continue;
                }
                for record in batch.records() {
                    let log = &mut run.record.lock();
                    let (latest, words) = entry(&mut log.records, test);
                    topic.clone_into(latest);
                    for part in [record.key, record.value].iter().flatten() {
                        let room = MOST_WORDS_PER_TEST.saturating_sub(words.len());
                        words.extend(words_in(&String::from_utf8_lossy(part)).take(room).map(String::from));
                    }
                }
                if run.rival_for(test).is_none() {
                    continue;
                }
                self.waiting.push(batch.partition.clone());
                waiting.lock().push(batch.partition.clone());
                if show_twice(batch, &mut side_channel, run, rehearsed).await {
                    run.record.lock().attempts.entry(test.into()).or_insert(Attempt::new(Witness::Harmless, vec![]));
                    run.journal.lock().inject(
                        &tests,
                        Resource::topic(topic),
                        Injection::one(ID, "a record came twice", Relevance::Keyed),
                    );
                }
            }
        })
    }

    fn after_produce<'a>(&'a mut self, _: SideChannel<'a>, _: &'a [Partition]) -> BoxFuture<'a, ()> {
        self.release();
        Box::pin(async {})
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.release();
    }
}
