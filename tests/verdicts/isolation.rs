//! What a suite isolates is said and left alone, and whoever breaks that is the error.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Database, tool, wait_until};

const ROLLS_BACK: &str = r#"
ADD = "INSERT INTO notes (author_id) VALUES ('me')"
@pytest.fixture
def db():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        yield db
        db.rollback()
def seen(db): return db.execute("SELECT count(*) FROM notes").fetchone()[0]
def test_none(db): assert seen(db) == 0
def test_one(db): db.execute(ADD); assert seen(db) == 1
def test_two(db): db.execute(ADD); db.execute(ADD); assert seen(db) == 2
"#;

#[test]
fn a_suite_that_rolls_back_is_clean_in_two_runs_unless_anyone_may_write() {
    let cotenant = pytest(ROLLS_BACK);
    let check = cotenant.run("check", &["pytest"]).exits(0).says("public.notes is rolled back after each test");
    assert_eq!(check.list("isolated")[0]["resource"], "table:public.notes");
    assert_eq!(check.list("runs").len(), 2, "{}", check.output);
    let check = cotenant.run("check --neighbours anyone --scenario writer", &["pytest", "-k", "not none"]).exits(1);
    assert!(check.list("isolated").is_empty() && check.findings().len() == 2, "{}", check.output);
}

#[test]
fn a_namesake_that_a_test_makes_in_a_new_schema_does_not_hide_the_isolation() {
    let namesake = "def test_tenant(): sql('CREATE SCHEMA IF NOT EXISTS a; CREATE TABLE IF NOT EXISTS a.notes ()')\n";
    let check = pytest(&format!("{ROLLS_BACK}{namesake}")).run("check", &["pytest"]).exits(0);
    check.says("public.notes is rolled back after each test");
}

#[test]
fn a_commit_that_outlives_the_rollback_is_named() {
    let cotenant = pytest(&format!("{ROLLS_BACK}def test_leaks(db): db.execute(ADD); db.commit()\n"));
    let check = cotenant.run("check", &["pytest"]).exits(1);
    assert_eq!(check.finding("test_one")["culprit"]["test"], "test_it.py::test_leaks", "{}", check.output);
}

#[test]
fn a_test_that_goes_without_the_suites_wipe_is_tried_and_the_others_are_not() {
    let tests = r#"
@pytest.fixture
def empty():
    yield
    sql("TRUNCATE notes")
def adds(): sql("INSERT INTO notes (author_id) VALUES ('me')"); assert count() == 1
def test_sound_spared(empty): adds()
def test_sound_spared_too(empty): adds()
def test_flawed(): assert count() == 0
def test_sound(): assert count() >= 0
"#;
    let check = pytest(tests).run("check --scenario writer", &["pytest"]).judges_rightly_sparing(
        "owns-table",
        1,
        3,
        &["spared"],
    );
    assert!(check.list("isolated").is_empty());
}

#[test]
fn a_session_past_the_proxy_breaks_the_isolation() {
    let database = Database::new(NOTES);
    let mut session = tool("psql").arg(database.url()).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()";
    wait_until("the session is there", || database.sql(sessions) == "2");
    let check = pytest_on(&database, ROLLS_BACK).run("check --scenario writer", &["pytest"]);
    session.kill().and_then(|()| session.wait()).unwrap();
    assert_eq!(check.exits(1).finding("test_one")["kind"], "owns-table");
}

#[test]
fn emptying_a_table_does_not_restart_its_sequence() {
    let tests = r#"
@pytest.fixture(autouse=True)
def empty(): sql("TRUNCATE notes")
def add(): return sql("INSERT INTO notes (author_id) VALUES ('me') RETURNING id").fetchone()[0]
def test_flawed(): assert add() == 1
def test_sound(): assert add() > 0
"#;
    let check = pytest(tests).run("check --scenario writer", &["pytest"]).exits(1);
    assert_eq!(check.findings(), ["leftovers test_it.py::test_flawed table:public.notes"], "{}", check.output);
}
