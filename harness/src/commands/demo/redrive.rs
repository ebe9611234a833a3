//! A test that assumes it owns a topic, and its fix.

use std::time::{Duration, Instant};

use cotenant_proxy::Upstream;
use cotenant_proxy::kafka::{Connection, Partition, Real, Record};

use super::pair::{Fallible, Pair, expect};
use crate::address::KafkaAddress;
use crate::runner::TestResult;

pub const PAIR: Pair = Pair {
    needs_kafka: true,
    story: "Two tests park a record on a dead-letter topic, and redrive it.\n\
        \x20 drains_until_idle        redrives until the topic has been quiet for 0.5 s\n\
        \x20 stops_at_its_own_record  redrives until it meets its own key",
    flawed: ("drains_until_idle", || Box::pin(drains_until_idle())),
    sound: ("stops_at_its_own_record", || Box::pin(stops_at_its_own_record())),
};

const QUIET: Duration = Duration::from_millis(500);
const DRAIN_BUDGET: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(30);

async fn drains_until_idle() -> Fallible<TestResult> {
    let mut queue = DeadLetters::with_one_parked().await?;
    let started = Instant::now();
    let mut latest = Instant::now();
    let mut redriven = 0;
    while latest.elapsed() < QUIET && started.elapsed() < DRAIN_BUDGET {
        for _ in queue.redrive().await? {
            latest = Instant::now();
            redriven += 1;
        }
    }
    Ok(expect(latest.elapsed() >= QUIET, format!("still draining after {redriven} records")))
}

async fn stops_at_its_own_record() -> Fallible<TestResult> {
    let mut queue = DeadLetters::with_one_parked().await?;
    let started = Instant::now();
    let mut is_found = false;
    while !is_found && started.elapsed() < TIMEOUT {
        is_found = queue.redrive().await?.iter().any(|record| record.key == queue.parked.key);
    }
    Ok(expect(is_found, "its record never came".into()))
}

struct DeadLetters {
    broker: Connection,
    position: Real,
    parked: Record,
}

impl DeadLetters {
    async fn with_one_parked() -> Fallible<Self> {
        let endpoint = KafkaAddress::parse(&std::env::var("KAFKA_BROKERS")?)?.brokers.remove(0);
        let mut broker = Connection::open(&Upstream { endpoint, tls: None }).await?;
        let started = Instant::now();
        while !(broker.want_topic("orders").await? && broker.want_topic("orders.dlq").await?)
            && started.elapsed() < TIMEOUT
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let position = broker.end_offset(&partition("orders.dlq")).await?;
        let key = format!("order-{:016x}", rand::random::<u64>());
        let parked = Record {
            value: Some(format!(r#"{{"id":"{key}","attempts":3}}"#).into()),
            key: Some(key.into()),
            headers: vec![],
        };
        broker.produce(&partition("orders.dlq"), &parked).await?;
        Ok(Self { broker, position, parked })
    }

    /// Moves what has arrived back to the main topic, and returns it.
    async fn redrive(&mut self) -> Fallible<Vec<Record>> {
        let records = self.broker.fetch(&partition("orders.dlq"), &mut self.position, 100).await?;
        for record in &records {
            self.broker.produce(&partition("orders"), record).await?;
        }
        Ok(records)
    }
}

fn partition(topic: &str) -> Partition {
    Partition { topic: topic.into(), index: 0 }
}
