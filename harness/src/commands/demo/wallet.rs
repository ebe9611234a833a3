//! Code that loses an update, and its fix. Their tests are both sound.

use tokio_postgres::Client;

use super::ingest::connect;
use super::pair::{Fallible, Pair, expect};
use crate::runner::TestResult;

pub const PAIR: Pair = Pair {
    needs_kafka: false,
    story: "Two tests withdraw 30 from a wallet. Here the flaw is in the application, which they only call.\n\
        \x20 withdraws_unlocked       SELECT balance …, and then UPDATE wallets SET balance = $1\n\
        \x20 withdraws_under_a_lock   SELECT balance … FOR UPDATE, and then the same",
    flawed: ("withdraws_unlocked", || Box::pin(withdraws("SELECT balance FROM wallets WHERE id = $1"))),
    sound: ("withdraws_under_a_lock", || Box::pin(withdraws("SELECT balance FROM wallets WHERE id = $1 FOR UPDATE"))),
};

const SCHEMA: &str = "CREATE TABLE IF NOT EXISTS wallets (id text PRIMARY KEY, balance int NOT NULL)";

/// The application. Returns the new balance.
async fn withdraw(db: &mut Client, read: &str, wallet: &str, amount: i32) -> Fallible<i32> {
    let transaction = db.transaction().await?;
    let balance = transaction.query_one(read, &[&wallet]).await?.get::<_, i32>(0) - amount;
    transaction.execute("UPDATE wallets SET balance = $1 WHERE id = $2", &[&balance, &wallet]).await?;
    transaction.commit().await?;
    Ok(balance)
}

async fn withdraws(read: &str) -> Fallible<TestResult> {
    let mut db = connect().await?;
    db.batch_execute(SCHEMA).await?;
    let wallet = format!("wallet-{:016x}", rand::random::<u64>());
    db.execute("INSERT INTO wallets VALUES ($1, 100)", &[&wallet]).await?;
    let balance = withdraw(&mut db, read, &wallet, 30).await?;
    db.execute("DELETE FROM wallets WHERE id = $1", &[&wallet]).await?;
    Ok(expect(balance == 70, format!("balance = {balance}, want 70")))
}
