//! `history`, `twin` and leaks: the suite's own other runs as its neighbour.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database};

#[test]
fn a_twin_takes_a_constant_key_and_leaves_a_minted_one() {
    let tests = r#"
import uuid
def register(name):
    sql("INSERT INTO members (id, role) VALUES (%s, 'admin')", [name])
    assert sql("DELETE FROM members WHERE id = %s", [name]).rowcount == 1
def test_flawed(): register("fixture-user")
def test_sound_minted(): register(f"user-{uuid.uuid4()}")
def test_sound_shares_its_key():
    try: register("shared-user")
    except psycopg.errors.UniqueViolation: pass
    assert sql("SELECT count(*) FROM members WHERE id = 'shared-user'").fetchone() <= (1,)
def test_sound_rolled_back():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        assert db.execute("INSERT INTO members (id, role) VALUES ('unseen', 'admin')").rowcount == 1
        db.rollback()
def test_sound_drawn(): register(str(sql("SELECT nextval('ids')").fetchone()[0]))
"#;
    let database = Database::new("CREATE TABLE members (id text PRIMARY KEY, role text NOT NULL); CREATE SEQUENCE ids");
    let check = pytest_on(&database, tests)
        .file("cotenant.toml", r#"reset = 'psql "$DATABASE_URL" -Xc "ALTER SEQUENCE ids RESTART"'"#)
        .run("check --scenario twin", &["pytest"])
        .judges_rightly_sparing("shared-name", 1, 4, &["minted", "rolled_back", "drawn"]);
    assert_eq!(check.finding("test_flawed")["resource"], "table:public.members");
    assert_eq!(database.sql("SELECT count(*) FROM members"), "0");
}

#[test]
fn many_old_rows_fail_a_test_that_scans_for_its_own() {
    let tests = r#"
import uuid
def finds_its_own(query):
    author = str(uuid.uuid4())
    sql("INSERT INTO notes (author_id) VALUES (%s)", [author])
    try: assert (author,) in sql(query, {"author": author}).fetchmany(100)
    finally: sql("DELETE FROM notes WHERE author_id = %s", [author])
def test_flawed(): finds_its_own("SELECT author_id FROM notes")
def test_sound(): finds_its_own("SELECT author_id FROM notes WHERE author_id = %(author)s")
"#;
    let database = Database::new(NOTES);
    pytest_on(&database, tests).run("check --scenario history", &["pytest"]).judges_rightly("leftovers", 1, 1);
    assert_eq!(database.sql("SELECT count(*) FROM notes"), "0");
}

#[test]
fn what_each_run_leaves_on_postgres_is_a_warning_with_its_growth() {
    let tests = r#"
import uuid
kept, tag = [], uuid.uuid4().hex
def test_connections(): kept.extend(sql("SELECT 1") for _ in range(3))
def test_rows(): sql("INSERT INTO notes (author_id) VALUES (%s), (%s)", [tag, tag])
def test_names(): sql(f"CREATE TABLE t_{tag} (); CREATE SCHEMA s_{tag}; CREATE TABLE IF NOT EXISTS constant ()")
def test_database(): sql(f"CREATE DATABASE d_{tag}")
def test_tidy(): sql(f"CREATE TABLE u_{tag} (); DROP TABLE u_{tag}")
"#;
    let cotenant = pytest(tests);
    let check = cotenant.run("check", &["pytest"]).exits(0);
    let leaks = check.list("findings").iter().filter(|finding| finding["kind"] == "leak");
    let mut leaks: Vec<_> =
        leaks.map(|leak| (leak["resource"].as_str().unwrap(), leak["growth"].as_u64().unwrap())).collect();
    leaks.sort();
    let expected =
        [("connections:", 3), ("database:d_", 1), ("schema:s_", 1), ("table:public.notes", 2), ("table:public.t_", 1)];
    let is_same =
        |(found, expected): (&(&str, u64), (&str, u64))| found.0.starts_with(expected.0) && found.1 == expected.1;
    assert!(leaks.len() == expected.len() && leaks.iter().zip(expected).all(is_same), "{leaks:?}\n{}", check.output);
}

#[test]
fn a_table_that_the_suite_empties_or_reads_from_its_own_start_has_no_history() {
    let wipes = r#"sql("TRUNCATE notes"); sql("INSERT INTO notes (author_id) VALUES ('me')"); assert count() == 1"#;
    let ranges = r#"start = sql("SELECT nextval('notes_id_seq')").fetchone(); assert not sql("SELECT FROM notes WHERE id > %s", start).rowcount"#;
    for test in [wipes, ranges] {
        let check = pytest(&format!("def test_sound(): {test}")).run("check --scenario history", &["pytest"]);
        check.exits(4).says("history");
    }
}

#[test]
fn a_command_that_breaks_before_it_sends_anything_has_not_met_earlier_data() {
    let cotenant = Cotenant::on(&Database::new(NOTES));
    cotenant.shell("check", r#"mkdir once; sql "TABLE notes""#).exits(4).says("no data is to blame");
}
