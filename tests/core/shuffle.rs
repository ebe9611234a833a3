//! A test that expects an order which nothing promises is caught.

use cotenant_tests::{Cotenant, Database, suite};

#[test]
fn rows_are_reversed_where_their_order_is_open() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("python"));
    let check = cotenant.run("check --scenario shuffle", &["pytest", "test_order.py"]).judges_rightly_sparing(
        "unordered",
        2,
        7,
        &["function", "not_shown", "too_large", "returning", "sound_ties", "view"],
    );
    assert_eq!(check.finding("test_flawed_ties")["resource"], "table:public.tasks");
    check.says("end the ORDER BY with a unique column").says("A result of over 8 MiB kept its order");
}

#[test]
fn ties_are_found_in_a_statement_that_was_described_only_once() {
    let tests = r#"
import asyncio, asyncpg, os
async def twice():
    db = await asyncpg.connect(os.environ["DATABASE_URL"])
    return [[row["n"] for row in await db.fetch("SELECT * FROM t ORDER BY half")] for _ in range(2)]
print(asyncio.run(twice()))"#;
    let database = Database::new("CREATE TABLE t AS SELECT n, n / 2 AS half FROM generate_series(0, 4) n");
    let cotenant = Cotenant::on(&database).file("read.py", tests);
    cotenant.run("run --scenario shuffle", &["python3", "read.py"]).exits(0).says("[[1, 0, 3, 2, 4], [1, 0, 3, 2, 4]]");
}
