//! A test that sleeps, and its fix.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_postgres::Client;

use super::ingest::connect;
use super::pair::{Fallible, Pair, expect};
use crate::runner::TestResult;

pub const PAIR: Pair = Pair {
    needs_kafka: false,
    story: "Two tests hand an order to a worker, and look for it in the read model.\n\
        \x20 sleeps_then_reads        sleeps for 300 ms, and reads once\n\
        \x20 polls_for_its_own_key    reads every 20 ms until its order is there",
    flawed: ("sleeps_then_reads", || Box::pin(with_worker(sleeps_then_reads))),
    sound: ("polls_for_its_own_key", || Box::pin(with_worker(polls_for_its_own_key))),
};

async fn sleeps_then_reads(db: &Client, order: &str) -> Fallible<TestResult> {
    sleep(Duration::from_millis(300)).await;
    Ok(expect(is_projected(db, order).await?, "the order is not there".into()))
}

async fn polls_for_its_own_key(db: &Client, order: &str) -> Fallible<TestResult> {
    let started = Instant::now();
    let mut is_there = false;
    while !is_there && started.elapsed() < Duration::from_secs(30) {
        sleep(Duration::from_millis(20)).await;
        is_there = is_projected(db, order).await?;
    }
    Ok(expect(is_there, "the order never came".into()))
}

async fn is_projected(db: &Client, order: &str) -> Fallible<bool> {
    Ok(db.query_one_scalar("SELECT EXISTS (SELECT FROM order_views WHERE order_id = $1)", &[&order]).await?)
}

async fn with_worker(test: impl AsyncFn(&Client, &str) -> Fallible<TestResult>) -> Fallible<TestResult> {
    let (db, worker) = (connect().await?, connect().await?);
    db.batch_execute("CREATE TABLE IF NOT EXISTS order_views (order_id text PRIMARY KEY)").await?;
    let order = format!("order-{:016x}", rand::random::<u64>());
    let project = async { worker.execute("INSERT INTO order_views VALUES ($1)", &[&order]).await };
    let (projected, result) = tokio::join!(project, test(&db, &order));
    projected?;
    db.execute("DELETE FROM order_views WHERE order_id = $1", &[&order]).await?;
    result
}
