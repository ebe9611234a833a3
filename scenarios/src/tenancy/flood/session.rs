//! When one connection's requests get foreign records.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cotenant_proxy::kafka::{Event, Idle, Partition, Produced, SessionTap, SideChannel};
use cotenant_proxy::{BoxFuture, Peer};

use super::{Flood, ID};
use crate::kafka::KafkaScenario;
use crate::kafka::records::builder::describe;
use crate::run::{Injection, Relevance, Resource, Tests};

/// The gap between records for an idle consumer. In each gap the consumer is told once that it has caught up. Otherwise
/// a test that reads to the end of the topic would never finish.
const PACE: Duration = Duration::from_millis(100);
/// A producer that never pauses must not starve its consumers.
const LONGEST_WITHHOLDING: Duration = Duration::from_millis(250);

struct Session {
    flood: Arc<Flood>,
    peer: Peer,
    /// The consumer has had records since it was last told that it had caught up, so it is due an empty reply.
    is_due_empty_reply: bool,
    /// The tests that sent the current request. A long poll can outlast them.
    asked_by: Tests,
    not_before: Instant,
    /// Since when records have been kept from this consumer.
    withheld_since: Option<Instant>,
}

impl KafkaScenario for Flood {
    fn open(self: Arc<Self>, peer: Peer) -> Box<dyn SessionTap> {
        Box::new(Session {
            flood: self,
            peer,
            is_due_empty_reply: false,
            asked_by: Tests::default(),
            not_before: Instant::now(),
            withheld_since: None,
        })
    }
}

impl Session {
    fn tests(&self) -> Tests {
        self.flood.run.tracker.tests(&self.peer)
    }

    /// For each topic among `partitions` that can be flooded, when its next record is due and the
    /// partition that has waited longest.
    fn due<'a>(&self, partitions: &'a [Partition], tests: &Tests) -> Vec<(Instant, &'a Partition)> {
        let of_topic = |partitions: &'a [Partition]| {
            let name = &partitions.first().filter(|first| self.flood.is_open(&first.topic, tests))?.topic;
            if self.flood.would_build_a_backlog(name, tests) {
                return None;
            }
            let topics = self.flood.topics.lock();
            let latest =
                |partition: &Partition| topics.get(name).and_then(|topic| topic.latest.get(&partition.index).copied());
            let due = partitions
                .iter()
                .filter_map(latest)
                .max()
                .map_or(self.not_before, |latest| self.not_before.max(latest + PACE));
            Some((due, partitions.iter().min_by_key(|partition| latest(partition))?))
        };
        partitions.chunk_by(|a, b| a.topic == b.topic).filter_map(of_topic).collect()
    }
}

impl SessionTap for Session {
    fn event(&mut self, event: Event<'_>) {
        match event {
            Event::Request => self.asked_by = self.tests(),
            Event::Delivered { partition, foreign } => {
                self.is_due_empty_reply = true;
                self.withheld_since = None;
                if let Some(first) = foreign {
                    let delivery = Injection::one(ID, &describe(first), Relevance::UnkeyedRead);
                    self.flood.note(&self.asked_by, &partition.topic, Injection { count: 0, ..delivery });
                }
            }
            Event::UnrevealedOffset { topic }
                if self.flood.topics.lock().get(topic).is_some_and(|topic| !topic.latest.is_empty()) =>
            {
                let warning = format!(
                    "A consumer of {topic} started at an offset from outside the proxy, and may have skipped or repeated records. --write-through avoids that."
                );
                self.flood.run.journal.lock().note(warning);
            }
            _ => {}
        }
    }

    fn before_produce<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        batches: &'a mut [Produced],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let tests = self.tests();
            for produced in batches {
                let own_records = self.flood.mark_derived(produced);
                let topic = Resource::topic(&produced.partition.topic);
                self.flood.run.record.lock().neighbour_log.add_produced(&topic, &tests, own_records);
                if own_records == 0 || !self.flood.is_open(&produced.partition.topic, &tests) {
                    continue;
                }
                let shared = self.flood.shared_parts(produced);
                if let Some(injection) =
                    self.flood.add_due(&mut side_channel, &produced.partition, &tests, &shared).await
                {
                    self.flood.note(&tests, &produced.partition.topic, Injection { own_records, ..injection });
                    self.flood
                        .under_way
                        .lock()
                        .entry(self.peer.id)
                        .or_default()
                        .push((produced.partition.clone(), shared));
                }
            }
        })
    }

    fn after_produce<'a>(
        &'a mut self,
        mut side_channel: SideChannel<'a>,
        appended: &'a [Partition],
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let (flood, tests) = (&self.flood, &self.asked_by);
            let batches = flood.under_way.lock().get(&self.peer.id).cloned().unwrap_or_default();
            for (partition, shared) in batches.iter().filter(|(partition, _)| appended.contains(partition)) {
                if !flood.would_build_a_backlog(&partition.topic, tests)
                    && let Some(injection) = flood.add_due(&mut side_channel, partition, tests, shared).await
                {
                    flood.note(tests, &partition.topic, injection);
                }
            }
            flood.under_way.lock().remove(&self.peer.id);
        })
    }

    /// A consumer gets a record together with the foreign one after it, so that the test cannot look in between.
    fn withholds(&mut self, partition: &Partition) -> bool {
        let is_under_way = self.flood.under_way.lock().values().flatten().any(|(other, _)| other == partition);
        is_under_way && self.withheld_since.get_or_insert_with(Instant::now).elapsed() < LONGEST_WITHHOLDING
    }

    fn patience(&mut self, partitions: &[Partition]) -> Duration {
        match self.due(partitions, &self.tests()).into_iter().map(|(due, _)| due).min() {
            None => Duration::MAX,
            Some(_) if self.is_due_empty_reply => Duration::ZERO,
            Some(due) => due.saturating_duration_since(Instant::now()),
        }
    }

    fn idle<'a>(&'a mut self, mut side_channel: SideChannel<'a>, partitions: &'a [Partition]) -> BoxFuture<'a, Idle> {
        Box::pin(async move {
            if std::mem::take(&mut self.is_due_empty_reply) {
                return Idle::Reply;
            }
            let tests = self.tests();
            let mut outcome = Idle::Wait;
            let due = self.due(partitions, &tests);
            for (_, partition) in due.iter().filter(|(due, _)| *due <= Instant::now()) {
                self.not_before = Instant::now() + PACE;
                if let Some(injection) = self.flood.add_due(&mut side_channel, partition, &tests, &[]).await {
                    let while_idle = injection.count;
                    self.flood.note(&self.asked_by, &partition.topic, Injection { while_idle, ..injection });
                    outcome = Idle::Retry;
                }
            }
            // Nothing can be added yet, as behind an open transaction. That must not become a busy loop.
            if due.is_empty() {
                self.not_before = Instant::now() + PACE;
            }
            outcome
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.flood.under_way.lock().remove(&self.peer.id);
    }
}
