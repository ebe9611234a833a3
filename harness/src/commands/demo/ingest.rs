//! A test that assumes it owns a table, and its fix.

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, NoTls};

use super::pair::{Fallible, Pair, expect};
use crate::runner::TestResult;

pub const PAIR: Pair = Pair {
    needs_kafka: false,
    story: "Two tests ingest a batch of two lines, and count them.\n\
        \x20 counts_the_whole_table   SELECT count(*) FROM batch_lines\n\
        \x20 counts_its_own_batch     SELECT count(*) FROM batch_lines WHERE batch_id = $1",
    flawed: ("counts_the_whole_table", || Box::pin(with_batch(counts_the_whole_table))),
    sound: ("counts_its_own_batch", || Box::pin(with_batch(counts_its_own_batch))),
};

static CONNECTIONS: Mutex<Vec<JoinHandle<Result<(), tokio_postgres::Error>>>> = Mutex::new(vec![]);

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS batch_lines (
    id bigserial PRIMARY KEY, batch_id text NOT NULL, sku text NOT NULL, quantity int NOT NULL)";

async fn counts_the_whole_table(db: &Client, _batch: &str) -> Fallible<TestResult> {
    let lines: i64 = db.query_one_scalar("SELECT count(*) FROM batch_lines", &[]).await?;
    Ok(expect(lines == 2, format!("lines = {lines}, want 2")))
}

async fn counts_its_own_batch(db: &Client, batch: &str) -> Fallible<TestResult> {
    let lines: i64 = db.query_one_scalar("SELECT count(*) FROM batch_lines WHERE batch_id = $1", &[&batch]).await?;
    Ok(expect(lines == 2, format!("lines = {lines}, want 2")))
}

pub async fn connect() -> Fallible<Client> {
    let (db, connection) = tokio_postgres::connect(&std::env::var("DATABASE_URL")?, NoTls).await?;
    CONNECTIONS.lock().push(tokio::spawn(connection));
    Ok(db)
}

/// Waits until each connection whose client has been dropped has said goodbye, so that none counts as leaked.
pub async fn finish_closing() {
    let connections = std::mem::take(&mut *CONNECTIONS.lock());
    for connection in connections {
        let _ = connection.await;
    }
}

/// Ingests a batch for `test`, and removes it afterwards.
async fn with_batch(test: impl AsyncFn(&Client, &str) -> Fallible<TestResult>) -> Fallible<TestResult> {
    let db = connect().await?;
    db.batch_execute(SCHEMA).await?;
    let batch = format!("batch-{:016x}", rand::random::<u64>());
    db.execute("INSERT INTO batch_lines (batch_id, sku, quantity) VALUES ($1, 'bolt', 40), ($1, 'nut', 40)", &[&batch])
        .await?;
    let result = test(&db, &batch).await;
    db.execute("DELETE FROM batch_lines WHERE batch_id = $1", &[&batch]).await?;
    result
}
