//! The suite's own tests as the neighbour: the one that leaves or wipes the data is named.

use cotenant_tests::Database;
use cotenant_tests::fixtures::{NOTES, check_suite_with_polluter, pytest, pytest_on};

#[test]
fn the_test_and_the_line_that_left_the_row_are_named_and_replayed() {
    let tests = r#"
import uuid
def has(author): return sql("SELECT FROM notes WHERE author_id = %s", [author]).rowcount
def test_flawed(): assert not has("admin")
def test_sound_minted(): assert not has(str(uuid.uuid4()))
def test_leaves_its_own(): sql("INSERT INTO notes (author_id) VALUES (%s)", [uuid.uuid4()])
def test_leaves_a_constant():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db:
        db.execute("INSERT INTO notes (author_id) VALUES (%s)", ["admin"])
"#;
    let cotenant = pytest(tests);
    let check = cotenant.run("check --scenario siblings", &["pytest"]).exits(1);
    assert_eq!(check.findings(), ["leftovers test_it.py::test_flawed table:public.notes"], "{}", check.output);
    let finding = check.finding("test_flawed");
    let culprit = serde_json::json!({ "test": "test_it.py::test_leaves_a_constant", "file": "test_it.py", "line": 14 });
    assert_eq!(finding["culprit"], culprit);
    assert_eq!(check.test("test_sound_minted")["verdict"], "survived");
    cotenant.run(&format!("replay {}", finding["id"].as_str().unwrap()), &[]).exits(1).says("It recurred");
}

#[test]
fn a_test_that_fails_the_rehearsal_after_another_is_caught_and_one_that_always_fails_is_not() {
    let tests = r#"
def test_leaves(): sql("INSERT INTO notes (author_id) VALUES ('admin')")
def test_flawed(): assert count() == 0
def test_broken(): assert count() < 0
"#;
    let check = pytest(tests).run("check --scenario siblings", &["pytest"]).exits(1);
    assert_eq!(check.finding("test_flawed")["culprit"]["test"], "test_it.py::test_leaves");
    assert_eq!(check.test("test_broken")["verdict"], "already-failing");
}

#[test]
fn steps_of_one_story_are_not_put_in_another_order() {
    let tests = r#"
import uuid
AUTHOR = str(uuid.uuid4())
def own(): return sql("SELECT FROM notes WHERE author_id = %s", [AUTHOR]).rowcount
def test_absent(): assert own() == 0
def test_create(): sql("INSERT INTO notes (author_id) VALUES (%s)", [AUTHOR])
def test_present(): assert own() == 1
"#;
    assert_eq!(pytest(tests).run("check", &["pytest"]).exits(0).findings(), [""; 0]);
}

#[test]
fn a_count_that_builds_on_an_earlier_test_is_caught_though_a_foreign_row_can_stand_in_for_that() {
    let tests = r#"
def test_sound_create(): sql("INSERT INTO notes (author_id) VALUES ('me')")
def test_flawed(): assert count() == 1
def test_sound_delete(): sql("DELETE FROM notes WHERE author_id = 'me'")
"#;
    let check = pytest(tests).run("check --scenario writer", &["pytest"]).exits(1);
    assert_eq!(check.findings(), ["owns-table test_it.py::test_flawed table:public.notes"], "{}", check.output);
}

#[test]
fn two_tests_that_trip_over_their_own_leftovers_are_both_caught() {
    let tests = r#"
def test_flawed_first(): sql("INSERT INTO members VALUES ('first')")
def test_flawed_second(): sql("INSERT INTO members VALUES ('second')")
def test_sound(): sql("INSERT INTO members VALUES (gen_random_uuid())")
"#;
    let database = Database::new("CREATE TABLE members (id text PRIMARY KEY)");
    let check = pytest_on(&database, tests).run("check --scenario writer", &["pytest"]).exits(1);
    let verdicts = Vec::from_iter(check.verdicts().into_values().map(|verdict| verdict == "caught"));
    assert_eq!(verdicts, [true, true, false], "{}", check.output);
}

#[test]
fn a_wipe_is_an_error_only_if_its_victim_runs_beside_it() {
    let tests = r#"
import uuid
def meet(step):
    pathlib.Path(f"{os.getpid()}.{step}").touch()
    until(lambda: len(list(pathlib.Path().glob(f"*.{step}"))) >= 2 or "APART" in os.environ)
def test_reads_its_own():
    sql("SELECT FROM notes WHERE id = 0")
    meet("begun")
    meet("wiped")
    sql("INSERT INTO notes (author_id) VALUES (%s)", [author := str(uuid.uuid4())])
    assert sql("SELECT FROM notes WHERE author_id = %s", [author]).rowcount == 1
    sql("DELETE FROM notes WHERE author_id = %s", [author])
def test_wipes(): meet("begun"); sql("TRUNCATE notes"); meet("wiped")
"#;
    let together = r#"pytest -k wipes & pytest -k reads || failed=$?; wait $! || :; exit "${failed:-0}""#;
    let check = pytest_on(&Database::new(NOTES), tests).shell("check --scenario siblings", together).exits(1);
    assert_eq!(check.findings(), ["wipe test_it.py::test_wipes table:public.notes"], "{}", check.output);
    check.says("test_it.py::test_reads_its_own fails. The two run at the same time.");
    let apart = pytest(tests).env("APART", "1").run("check --scenario siblings", &["pytest"]).exits(0);
    assert_eq!(apart.says("test_it.py::test_reads_its_own fails.").finding("test_wipes")["severity"], "warning");
}

#[test]
fn a_sample_of_the_generated_suite_with_a_polluter() {
    let check = check_suite_with_polluter(1, 30, false);
    assert!(check.list("runs").len() <= 9, "{}", check.output);
}

#[test]
fn tests_that_take_turns_under_a_lock_do_not_run_beside_each_other() {
    let tests = r#"
import fcntl
@pytest.fixture(autouse=True)
def turn():
    pathlib.Path(f"{os.getpid()}.here").touch()
    until(lambda: len(list(pathlib.Path().glob("*.here"))) >= 2)
    with open("lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield sql("TRUNCATE notes")
@pytest.mark.parametrize("name", ["first", "second"])
def test_it(name): sql("INSERT INTO notes (author_id) VALUES ('me')"); assert count() == 1
"#;
    let check = pytest(tests).shell("check --scenario siblings,writer", "pytest -k first & pytest -k second; wait $!");
    assert_eq!(check.exits(0).says("is emptied for each test").findings(), [""; 0]);
}

#[test]
fn without_a_copy_from_before_the_rehearsal_no_test_meets_a_row_twice() {
    let tests = r#"
def test_sound(): assert count() < 2
def test_leaves(): sql("INSERT INTO notes (author_id) VALUES ('admin')")
"#;
    let database = Database::new(NOTES);
    database.sql(&format!("CREATE ROLE {0}_reader; GRANT SELECT ON notes TO {0}_reader", database.name));
    pytest_on(&database, tests)
        .run("check --scenario siblings", &["pytest"])
        .exits(4)
        .says("no copy of their database");
}

#[test]
fn a_listing_meets_the_tables_of_tests_that_run_beside_it() {
    let tests = r#"
import uuid
def meet(step):
    pathlib.Path(f"{os.getpid()}.{step}").touch()
    until(lambda: len(list(pathlib.Path().glob(f"*.{step}"))) >= 2 or pathlib.Path("met").exists())
def tables(): return {name for name, in sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")}
def test_makes_a_table():
    sql(f"CREATE TABLE scratch_{(name := uuid.uuid4().hex)} (id int)"); sql(f"DROP TABLE scratch_{name}")
    count(); meet("begun"); count(); meet("ended"); pathlib.Path("met").touch()
def test_flawed_listing():
    count(); meet("begun"); count(); meet("ended")
    assert tables() == tables()
"#;
    let together = r#"pytest -k makes & pytest -k listing || failed=$?; wait $! || :; exit "${failed:-0}""#;
    let check = pytest(tests).shell("check --scenario siblings", together).exits(1).says("tests that run beside it");
    assert_eq!(check.finding("test_flawed_listing")["kind"], "leftovers");
    let in_turns = pytest(tests).file("met", "").run("check --scenario siblings,writer", &["pytest"]);
    assert!(!in_turns.output.contains("tests that run beside it"), "{}", in_turns.output);
}
