//! In place, the rows that an application derives from foreign records are removed or reported.

use cotenant_tests::{Cotenant, Database, Finished, Kafka, suite};

/// Notes each record up to its own with `write`, which is the call of an asyncpg method.
fn project(schema: &str, options: &str, write: &str) -> (Database<'static>, Finished) {
    let script = format!(
        r#"
import asyncio, os, asyncpg
from topics import *
async def main():
    db, topic, mine = await asyncpg.connect(os.environ["DATABASE_URL"]), create(named("orders")), new_key()
    reader = Reader(topic)
    produce(topic, mine)
    for record in reader.until_key(mine):
        await db.{write}
    await db.execute("DELETE FROM seen WHERE ref = $1", mine.decode())
    await db.close()
asyncio.run(main())
"#
    );
    let database = Database::new(schema);
    let cotenant = Cotenant::on_kafka(Kafka::shared()).env("DATABASE_URL", &database.url()).within(suite("python"));
    let check = cotenant.run(&format!("check --in-place {options}"), &["python3", "-c", &script]).exits(0);
    (database, check)
}

#[test]
fn a_row_from_an_insert_whose_reply_was_cut_short_is_removed() {
    let write = r#"fetchval("INSERT INTO seen (ref) VALUES ($1) RETURNING id", record.key().decode())"#;
    let (database, check) = project("CREATE TABLE seen (id serial PRIMARY KEY, ref text)", "--scenario flood", write);
    assert_ne!(check.says("none left").report["foreign_rows"]["derived"], 0);
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn a_later_pass_does_not_lose_the_warning_of_rows_that_stay() {
    let upsert = "INSERT INTO seen VALUES (hashtext($1), $1) ON CONFLICT (id) DO UPDATE SET ref = $1";
    let write = format!(r#"execute("{upsert}", record.key().decode())"#);
    let (database, check) = project("CREATE TABLE seen (id int PRIMARY KEY, ref text)", "", &write);
    assert!(check.list("runs").len() > 2 && !database.dump().is_empty(), "{}", check.output);
    check.says("SOME LEFT");
}
