//! The basic pair with sqlx. The tests run side by side, so neither commits.

use sqlx::{Connection, PgConnection};

const INGEST: &str = "INSERT INTO batch_lines (batch_id, sku) SELECT gen_random_uuid(), $1 RETURNING batch_id::text";

async fn connect() -> PgConnection {
    PgConnection::connect(&std::env::var("DATABASE_URL").unwrap()).await.unwrap()
}

#[tokio::test]
async fn flawed_count() {
    let mut db = connect().await;
    let mut undone = db.begin().await.unwrap();
    sqlx::query(INGEST).bind("bolt").execute(&mut *undone).await.unwrap();
    let count: i64 = sqlx::query_scalar("SELECT count(*) FROM batch_lines").fetch_one(&mut *undone).await.unwrap();
    assert_eq!(count, 1);
}

#[tokio::test]
async fn sound_count() {
    let mut db = connect().await;
    let mut undone = db.begin().await.unwrap();
    let batch: String = sqlx::query_scalar(INGEST).bind("bolt").fetch_one(&mut *undone).await.unwrap();
    let mine = sqlx::query_scalar("SELECT count(*) FROM batch_lines WHERE batch_id = $1::uuid").bind(batch);
    let count: i64 = mine.fetch_one(&mut *undone).await.unwrap();
    assert_eq!(count, 1);
}
