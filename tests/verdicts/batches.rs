//! Many failures are confirmed with few runs, and none is blamed on the wrong test.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Database, Finished};

fn with_verdict(check: &Finished, verdict: &str) -> usize {
    check.verdicts().values().filter(|it| **it == verdict).count()
}

#[test]
fn many_sleeps_are_confirmed_and_measured_together() {
    let tests = r#"
import threading, uuid
@pytest.mark.parametrize("n", range(8))
def test_flawed(n):
    author = str(uuid.uuid4())
    threading.Thread(target=sql, args=["INSERT INTO notes (author_id) VALUES (%s)", [author]]).start()
    time.sleep(0.4)
    assert sql("SELECT FROM notes WHERE author_id = %s", [author]).rowcount
"#;
    let check = pytest(tests).run("check --scenario slow", &["pytest"]).exits(1).says("tests together");
    let has_tolerance = |it: &&serde_json::Value| it["kind"] == "sleep" && it["tolerance_ms"].is_u64();
    assert_eq!(check.list("findings").iter().filter(has_tolerance).count(), 8, "{}", check.output);
    let shared = check.list("runs").iter().filter(|run| run["label"] == "tolerance");
    assert!(shared.count() <= 8, "{}", check.output);
}

#[test]
fn forty_failing_tests_take_at_most_twelve_runs() {
    let tests = r#"
@pytest.mark.parametrize("n", range(40))
def test_flawed(n): assert count() == 0
def test_sound(): assert count() >= 0
"#;
    let check = pytest(tests).run("check", &["pytest", "--tb=line"]).exits(1).judges_rightly("owns-table", 40, 1);
    assert!(check.list("runs").len() <= 12, "{}", check.output);
    assert!(check.list("tests").iter().all(|test| test["verdict"] != "caught" || test["failures"].as_u64() >= Some(3)));
}

#[test]
fn a_test_that_fails_only_after_another_has_is_not_blamed_in_a_batch() {
    let tests = r#"
unfinished = set()
@pytest.mark.parametrize("n", range(5))
def test_flawed(n):
    unfinished.add(n)
    assert count() == 0
    unfinished.remove(n)
def test_sound_after_the_first(): assert count() >= 0 and 0 not in unfinished
def test_sound_after_the_last(): assert count() >= 0 and 4 not in unfinished
def test_sound_after_any(): assert count() >= 0 and not unfinished
"#;
    let check = pytest(tests).run("check", &["pytest"]).exits(1).says("8 tests together");
    let caught = Vec::from_iter(check.verdicts().into_iter().filter(|(_, verdict)| *verdict == "caught"));
    assert!(caught.len() == 5 && caught.iter().all(|(test, _)| test.contains("flawed")), "{}", check.output);
}

#[test]
fn a_fixture_that_fails_for_sixty_tests_is_one_finding() {
    let tests = r#"
@pytest.fixture(scope="session")
def empty(): assert count() == 0
@pytest.mark.parametrize("n", range(60))
def test_it(empty, n): pass
"#;
    let check = pytest(tests).run("check", &["pytest", "--tb=line"]).exits(1);
    assert_eq!(
        (check.findings().len(), &check.finding("test_it[0]")["fixture"]),
        (1, &"empty, at test_it.py:7".into())
    );
    assert!(check.list("runs").len() <= 6, "{}", check.output);
    check.is_unstable("test_it[59]", "repeats the failure of an earlier test");
}

#[test]
fn a_pass_leaves_out_the_tests_that_use_no_server() {
    let tests = "def test_offline(): open('ran', 'a').write('x')\ndef test_sound(): assert count() >= 0\n";
    let cotenant = pytest_on(&Database::new(NOTES), tests);
    let check = cotenant.run("check", &["pytest"]).exits(0);
    assert_eq!((with_verdict(&check, "survived"), with_verdict(&check, "not-exercised")), (1, 1));
    assert_eq!(cotenant.read("ran"), "x");
}

#[test]
fn a_runner_that_stays_after_its_last_result_is_stopped() {
    let tests = r#"
import threading
def test_flawed():
    done = threading.Event()
    threading.Thread(target=done.wait).start()
    assert count() == 0
    done.set()
def test_sound(): assert count() >= 0
"#;
    let check = pytest(tests).run("check", &["pytest"]).exits(1).judges_rightly("owns-table", 1, 1);
    // The limit on a whole run is never below 20 s.
    let longest = check.list("runs").iter().map(|run| run["seconds"].as_f64().unwrap()).reduce(f64::max);
    assert!(longest.unwrap() < 20.0, "{}", check.output);
}

#[test]
fn a_list_of_thirty_thousand_values_is_judged() {
    let tests = r#"
IDS = range(10 ** 6, 10 ** 6 + 30_000)
def test_sound_literal(): assert count() >= sql(f"SELECT FROM notes WHERE id IN {tuple(IDS)}").rowcount
def test_sound_bound(): assert count() >= sql(f"SELECT FROM notes WHERE id IN ({','.join(['%s'] * len(IDS))})", list(IDS)).rowcount
"#;
    assert_eq!(with_verdict(&pytest(tests).run("check", &["pytest"]).exits(0), "survived"), 2);
}

#[test]
fn a_failed_test_whose_clean_up_waits_for_its_own_lock_is_set_free() {
    let tests = r#"
@pytest.fixture
def db():
    connection = psycopg.connect(os.environ["DATABASE_URL"])
    yield connection
    sql("TRUNCATE notes")
def test_flawed(db):
    assert db.execute("TABLE notes").rowcount == 0
    db.rollback()
def test_sound(db):
    import threading
    assert db.execute("TABLE notes").rowcount >= 0
    waiter = threading.Thread(target=sql, args=["TRUNCATE notes"])
    waiter.start()
    waiter.join(0.5)
    db.commit()
"#;
    let check = pytest(tests).run("check --scenario writer --neighbours anyone", &["pytest"]).judges_rightly(
        "owns-table",
        1,
        1,
    );
    assert!(check.list("runs").iter().all(|run| run["label"].as_str().unwrap() != "rerun"), "{}", check.output);
}
