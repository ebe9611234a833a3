//! A suite for each cause of flakiness.

use cotenant_tests::fixtures::pytest;
use cotenant_tests::{Cotenant, Finished};

/// `RUN` counts the runs, and `DONE` the tests so far in this one.
const HEAD: &str = r#"
counter = pathlib.Path("runs")
RUN = int(counter.read_text()) + 1 if counter.exists() else 0
counter.write_text(str(RUN))
DONE = []
db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
@pytest.fixture(autouse=True)
def step():
    db.execute("SELECT 1")
    yield
    DONE.append(1)
def in_turn(names): return names[RUN % len(names):] + names[:RUN % len(names)]
"#;
const BROKEN: &str = "def test_broken(): assert len('two') == 2\n";
/// The third test of a run fails, whichever it is.
const THIRD_FAILS: &str =
    "@pytest.mark.parametrize('name', in_turn('abcd'))\ndef test_any(name): assert len(DONE) != 2\n";

/// The machine's own limits are kept out of it.
fn suite(tests: &str) -> Cotenant {
    pytest(&format!("{HEAD}{tests}")).env("COTENANT_CGROUP_DIR", "cgroup").env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
}

fn diagnose(cotenant: &Cotenant) -> Finished {
    cotenant.run("diagnose --runs 4", &["pytest"])
}

#[track_caller]
fn has_causes(run: Finished, expected: &[(&str, usize)]) -> Finished {
    let causes = run.report["diagnosis"]["causes"].as_array().unwrap_or_else(|| panic!("{}", run.output));
    let found: Vec<_> =
        causes.iter().map(|it| (it["cause"].as_str().unwrap(), it["tests"].as_array().unwrap().len())).collect();
    assert_eq!(found, expected, "\n{}", run.output);
    assert!(causes.iter().all(|it| it["evidence"][0].is_string() && it["remedy"].is_string()));
    run.exits(i32::from(!expected.is_empty()))
}

#[test]
fn a_healthy_suite_has_no_cause_and_its_rate_is_only_bounded() {
    let run = has_causes(diagnose(&suite("def test_a(): assert count() >= 0\ndef test_b(): assert DONE\n")), &[]);
    let rate = &run.report["diagnosis"]["rate"];
    assert!(rate["failures"] == 0 && (0.4..0.8).contains(&rate["high"].as_f64().unwrap()), "{rate}");
}

#[test]
fn a_plain_bug_and_a_place_in_the_list_are_told_apart_in_one_suite() {
    let run = diagnose(&suite(&format!("{THIRD_FAILS}{BROKEN}")));
    has_causes(run, &[("deterministic", 1), ("positional", 4)]).says("number 3").says("Alone it failed 3 of 3");
}

#[test]
fn failures_while_the_cgroup_is_throttled_are_the_hosts() {
    let tests = r#"
@pytest.mark.parametrize("n", range(5))
def test_any(n):
    time.sleep(0.06)
    if len(DONE) == 1 + RUN % 2 and RUN < 4:
        pathlib.Path("new").write_text(f"nr_periods 90\nnr_throttled 7\nthrottled_usec {(RUN + 1) * 400000}\n")
        os.replace("new", "cgroup/cpu.stat")
        time.sleep(0.06)
        pytest.fail("timed out")
"#;
    let cotenant = suite(tests).file("cgroup/cpu.stat", "nr_periods 1\nnr_throttled 0\nthrottled_usec 0\n");
    has_causes(diagnose(&cotenant), &[("host-ceiling", 2)]).says("throttled").says("bigger runner");
}

#[test]
fn connections_that_pile_up_are_accumulation() {
    let tests = r#"
kept = []
@pytest.mark.parametrize("n", range(9))
def test_any(n):
    kept.append(psycopg.connect(os.environ["DATABASE_URL"], autocommit=True))
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid = ANY(%s)"
    assert kept[-1].execute(query, [[it.info.backend_pid for it in kept]]).fetchone()[0] < 8
"#;
    has_causes(diagnose(&suite(tests)), &[("accumulation", 2)]).says("open connections").says("shard");
}

#[test]
fn whoever_pays_for_the_first_use_fails_of_a_cold_start() {
    let tests = r#"
cache = []
def route():
    if not cache: cache.append(db.execute("SELECT pg_sleep(0.8)"))
    db.execute("SELECT 2")
@pytest.mark.parametrize("n", range(3))
def test_any(n):
    was_warm = bool(cache)
    route()
    assert was_warm, "timed out"
"#;
    has_causes(diagnose(&suite(tests)), &[("cold-start", 1)]).says("warm up");
}

#[test]
fn a_test_that_fails_after_a_polluter_is_not_called_positional() {
    let tests = r#"
def test_leaves(): db.execute("INSERT INTO notes (author_id) VALUES (%s)", [os.urandom(16).hex()])
def test_counts(): assert count() == 0
"#;
    let run = has_causes(diagnose(&suite(tests)), &[("tenancy", 1)]);
    assert_eq!(run.finding("test_counts")["culprit"]["test"], "test_it.py::test_leaves");
}

#[test]
fn what_never_fails_here_is_forced_and_comes_with_a_replay() {
    let tests = r#"
import threading, uuid
def test_counts(): assert count() >= 0 and db.execute("SELECT count(*) FROM notes WHERE body IS NULL OR body <> 'done'").fetchone() == (0,)
def test_sleeps():
    author, worker = str(uuid.uuid4()), psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    threading.Thread(target=worker.execute, args=("INSERT INTO notes (author_id, body) VALUES (%s, 'done')", [author])).start()
    time.sleep(0.7)
    assert db.execute("SELECT FROM notes WHERE author_id = %s", [author]).rowcount == 1
"#;
    let cotenant = suite(tests);
    let run = has_causes(diagnose(&cotenant), &[("tenancy", 1), ("sleep", 1)]);
    let replay = format!("replay {}", run.finding("test_counts")["id"].as_str().unwrap());
    run.says(&format!("cotenant {replay}"));
    cotenant.run(&replay, &[]).exits(1);
}

#[test]
fn a_failure_that_follows_nothing_measured_is_unknown() {
    let run = diagnose(&suite("def test_a(): assert count() >= 0\ndef test_dice(): assert RUN != 1\n"));
    let run = has_causes(run, &[("unknown", 1)]);
    assert_eq!(run.report["diagnosis"]["tests"]["test_it.py::test_dice"]["failures"], 1);
}

#[test]
fn a_run_in_which_nothing_ran_is_not_counted_as_green() {
    diagnose(&suite("@pytest.mark.skipif(RUN == 1, reason='down')\ndef test_it(): assert count() >= 0\n"))
        .exits(4)
        .says("In run 2");
}
