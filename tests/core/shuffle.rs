//! A test that expects an order which nothing promises is caught.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, suite};

#[test]
fn rows_are_reversed_where_their_order_is_open() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("python"));
    let check = cotenant.run("check --scenario shuffle", &["pytest", "test_order.py"]).judges_rightly_sparing(
        "unordered",
        5,
        9,
        &["function", "by_a_column", "too_large", "returning", "sound_ties", "sorted_page", "view"],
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

#[test]
fn a_limit_picks_other_rows_in_each_protocol() {
    let tests = r#"
import asyncio, asyncpg, os, psycopg
async def main():
    db = await asyncpg.connect(os.environ["DATABASE_URL"], statement_cache_size=0)
    async with db.transaction():
        found = [await db.fetchval("SELECT n FROM t WHERE n < $1 LIMIT $2", 4, 1) for _ in range(2)]
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, prepare_threshold=None) as db:
        found += db.execute("SELECT n FROM t LIMIT 1").fetchone()
        with db.pipeline():
            cursors = [db.execute("SELECT n FROM t WHERE n < %s LIMIT 1", [most]) for most in (2, 3)]
        print(found + [cursor.fetchone()[0] for cursor in cursors])
asyncio.run(main())"#;
    let database = Database::new("CREATE TABLE t AS SELECT generate_series(0, 4) n");
    let cotenant = Cotenant::on(&database).file("read.py", tests);
    cotenant.run("run --scenario shuffle", &["python3", "read.py"]).exits(0).says("[3, 3, 4, 1, 2]");
}

#[test]
fn by_default_a_failure_is_traced_to_order_or_to_foreign_rows() {
    let tests = r#"
import uuid
@pytest.fixture
def author():
    author = str(uuid.uuid4())
    sql("INSERT INTO notes (author_id, body) VALUES (%s, 'a'), (%s, 'b')", [author, author])
    yield author
    sql("DELETE FROM notes WHERE author_id = %s", [author])
def bodies(author): return [body for body, in sql("SELECT body FROM notes WHERE author_id = %s", [author])]
def test_flawed_order(author): assert bodies(author) == ["a", "b"]
def test_flawed_rows(author): assert len(sql("SELECT id FROM notes").fetchall()) == 2
def test_sound(author): assert sorted(bodies(author)) == ["a", "b"]
"#;
    let cotenant = pytest(tests);
    let check = cotenant.run("check", &["pytest"]).exits(1);
    let told = |test| ["kind", "severity"].map(|field| check.finding(test)[field].as_str().unwrap().to_string());
    assert_eq!([told("order"), told("rows")], [["unordered", "error"], ["owns-table", "error"]]);
    assert_eq!(check.test("test_sound")["verdict"], "survived");
    assert_eq!(check.list("runs")[1]["label"], "writer+shuffle");
    let cotenant = cotenant.file("cotenant.toml", "severity.unordered = 'warning'");
    cotenant.run("check", &["pytest", "-k", "order"]).exits(0).says("WARNED");
}

#[test]
fn a_query_that_fails_in_other_words_neither_accuses_its_test_nor_hides_a_flaw() {
    let tests = r#"
def first():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        # The server divides by zero only if it reads past the LIMIT.
        assert db.execute("SELECT n FROM numbers WHERE 1 / n = 1 LIMIT 1").fetchone() == (1,)
def test_sound(): first(); assert sorted(sql("SELECT n FROM numbers")) == [(0,), (1,)]; count()
def test_flawed(): first(); assert count() == 0
"#;
    let database = Database::new(&format!(
        "{NOTES}; CREATE TABLE numbers AS VALUES (1), (0); ALTER TABLE numbers RENAME column1 TO n"
    ));
    let check = pytest_on(&database, tests).run("check --scenario writer,shuffle", &["pytest"]);
    check.judges_rightly("owns-table", 1, 1).says("was then left alone");
}
