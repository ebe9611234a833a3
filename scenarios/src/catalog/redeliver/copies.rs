//! Notes what each test produces, and as a rival, delivers each such record twice.
//!
//! A running consumer drops a record whose offset it has passed, and a commit that fails would stop many a consumer. So
//! the second delivery is a copy with an offset of its own.

use std::sync::Arc;

use cotenant_proxy::kafka::{Event, Partition, Produced, SessionTap, SideChannel};
use cotenant_proxy::{BoxFuture, Peer};
use parking_lot::Mutex;

use super::ID;
use crate::catalog::KafkaStart;
use crate::catalog::disruptions::show_twice;
use crate::kafka::{KafkaScenario, Model};
use crate::pass::maps::entry;
use crate::pass::rivalry::{Attempt, Witness};
use crate::pass::{ActivePass, Injection, Relevance, Resource};

const MOST_WORDS_PER_TEST: usize = 10_000;

pub struct Copies {
    pass: Arc<ActivePass>,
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
    pub fn new(KafkaStart { pass, rehearsed, .. }: KafkaStart) -> Self {
        Self { pass, rehearsed, waiting: Mutex::default() }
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
        let pass = &self.copies.pass;
        if let Event::Delivered { .. } = event {
            let test = pass.test_in_body(&pass.witness.tests(&self.peer)).map(String::from);
            pass.journal.lock().rivalry.consumers.extend(test);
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
            let Copies { pass, rehearsed, waiting } = &*self.copies;
            let tests = pass.witness.tests(&self.peer);
            let Some(test) = pass.test_in_body(&tests) else { return };
            for batch in batches.iter() {
                let topic = &*batch.partition.topic;
                // Its offsets would no longer fit those that are kept elsewhere.
                if rehearsed.topics.get(topic).is_some_and(|usage| usage.has_stored_offsets) {
                    continue;
                }
                for record in batch.records() {
                    let log = &mut pass.journal.lock().rivalry;
                    let (latest, words) = entry(&mut log.records, test);
                    topic.clone_into(latest);
                    for part in [record.key, record.value].iter().flatten() {
                        let room = MOST_WORDS_PER_TEST.saturating_sub(words.len());
                        words.extend(words_in(&String::from_utf8_lossy(part)).take(room).map(String::from));
                    }
                }
                if pass.rival_for(test).is_none() {
                    continue;
                }
                self.waiting.push(batch.partition.clone());
                waiting.lock().push(batch.partition.clone());
                if show_twice(batch, &mut side_channel, pass, rehearsed).await {
                    let mut journal = pass.journal.lock();
                    journal.rivalry.attempts.entry(test.into()).or_insert(Attempt::new(Witness::Harmless, vec![]));
                    journal.inject(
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
