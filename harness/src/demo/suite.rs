//! The demo's suite. It is a process like any other suite's: it finds its database in
//! `DATABASE_URL`, and reports on the feed as the pytest plugin does.

use std::error::Error;
use std::io::Write;
use std::panic::Location;

use tokio_postgres::{Client, NoTls};

use crate::exit::{Exit, Failure};
use crate::runner::message::{self, Message};
use crate::runner::{self, TestResult};

type Fallible<T> = Result<T, Box<dyn Error>>;

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS batch_lines (
    id bigserial PRIMARY KEY, batch_id text NOT NULL, sku text NOT NULL, quantity int NOT NULL)";

async fn counts_the_whole_table(db: &Client, _batch: &str) -> Fallible<TestResult> {
    let lines = db.query_one("SELECT count(*) FROM batch_lines", &[]).await?;
    Ok(expect("lines", lines.try_get(0)?, 2))
}

async fn counts_its_own_batch(db: &Client, batch: &str) -> Fallible<TestResult> {
    let lines = db.query_one("SELECT count(*) FROM batch_lines WHERE batch_id = $1", &[&batch]).await?;
    Ok(expect("lines", lines.try_get(0)?, 2))
}

/// Ingests a batch for `test`, and removes it afterwards.
async fn with_batch(test: impl AsyncFn(&Client, &str) -> Fallible<TestResult>) -> Fallible<TestResult> {
    let (db, connection) = tokio_postgres::connect(&std::env::var("DATABASE_URL")?, NoTls).await?;
    tokio::spawn(connection);
    db.batch_execute(SCHEMA).await?;
    let batch = format!("batch-{:016x}", rand::random::<u64>());
    db.execute("INSERT INTO batch_lines (batch_id, sku, quantity) VALUES ($1, 'bolt', 40), ($1, 'nut', 40)", &[&batch])
        .await?;
    let result = test(&db, &batch).await;
    db.execute("DELETE FROM batch_lines WHERE batch_id = $1", &[&batch]).await?;
    result
}

#[track_caller]
fn expect(what: &str, got: i64, want: i64) -> TestResult {
    let location = Some(format!("demo/suite.rs:{}", Location::caller().line()));
    if got == want {
        TestResult::default()
    } else {
        TestResult { location, ..TestResult::failed(format!("{what} = {got}, want {want}")) }
    }
}

pub async fn run() -> Result<Exit, Failure> {
    let mut feed = message::connect(None, &[]).map_err(Failure::usage("this is for `cotenant demo` to start"))?;
    let mut tell =
        |message| writeln!(feed, "{}", serde_json::json!(message)).map_err(Failure::blocked("cannot report"));
    let (selection, mut exit) = (runner::selection(), Exit::Clean);
    let tests: [(&str, std::pin::Pin<Box<dyn Future<Output = _>>>); 2] = [
        ("counts_the_whole_table", Box::pin(with_batch(counts_the_whole_table))),
        ("counts_its_own_batch", Box::pin(with_batch(counts_its_own_batch))),
    ];
    for (name, test) in
        tests.into_iter().filter(|(name, _)| selection.iter().all(|only| only.iter().any(|wanted| wanted == name)))
    {
        tell(Message::Start { test: name.into(), parent: None })?;
        let result = test.await.unwrap_or_else(|error| TestResult::failed(error.to_string()));
        if result.has_failed() {
            exit = Exit::Findings;
        }
        tell(Message::Finish { test: name.into(), result })?;
    }
    Ok(exit)
}
