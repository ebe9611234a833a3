//! Tests that sleep are caught, and tests that wait are not. benches/sleeps.rs repeats this, with
//! the shortest and longest sleeps too, and checks the tolerances.

use cotenant_tests::Cotenant;
use cotenant_tests::fixtures::pytest;

const CHECK: &str = "check --scenario slow,late-join";

#[test]
fn python() {
    let command = ["pytest", "test_sleeps.py", "-k", "not worker[50 and not 1500"];
    let check = Cotenant::on_both("python").run(CHECK, &command).judges_rightly("sleep", 7, 12);
    let sleep = check.finding("test_flawed_autocommit_worker[200]");
    assert!(
        sleep["tolerance_ms"].is_u64() && sleep["evidence"].as_str().unwrap().contains("and never again"),
        "{sleep}"
    );
    assert_eq!(sleep["resource"], "table:public.order_views");
    let tight = check.finding("test_sound_signal_with_a_tight_timeout");
    assert_eq!((&tight["kind"], &tight["severity"]), (&"tight-timeout".into(), &"warning".into()));
}

#[test]
fn with_an_unrelated_poller() {
    let command =
        ["pytest", "test_sleeps.py", "-k", "200 or into_postgres or sound_poll or then_poll or signal or awaited"];
    Cotenant::on_both("python").env("POLLER", "1").run(CHECK, &command).judges_rightly("sleep", 2, 8);
}

#[test]
fn go() {
    Cotenant::on_both("go")
        .run(CHECK, &["go", "test", "./sleeps", "-skip", "Autocommit"])
        .judges_rightly("sleep", 4, 4);
}

#[test]
fn node() {
    Cotenant::on_both("node").run(CHECK, &["node", "--test", "sleeps.test.js"]).judges_rightly("sleep", 4, 4);
}

#[test]
fn an_offset_commit_is_held_too() {
    Cotenant::on_both("python")
        .run(CHECK, &["pytest", "test_more_waits.py", "-k", "offset"])
        .judges_rightly("sleep", 1, 1);
}

#[test]
fn a_poll_that_a_foreign_row_ends_gets_a_warning() {
    let check = Cotenant::on_both("python").run("check", &["pytest", "test_more_waits.py", "-k", "any_row"]).exits(0);
    assert_eq!(check.finding("test_poll_for_any_row")["kind"], "unkeyed-wait");
    assert!(
        Cotenant::on_both("python")
            .run("check", &["pytest", "test_sleeps.py", "-k", "sound_poll and 5000"])
            .exits(0)
            .findings()
            .is_empty()
    );
}

#[test]
fn bulk_set_up_is_not_held() {
    let check = Cotenant::on_both("python").run(CHECK, &["pytest", "test_more_waits.py", "-k", "bulk"]);
    assert!(check.list("tests")[0]["injections"].as_u64().unwrap() <= 2, "{}", check.output);
}

#[test]
fn a_fixed_delay_catches_only_a_shorter_sleep_and_a_sleep_can_be_replayed() {
    let (cotenant, command) = (Cotenant::on_both("python"), ["pytest", "test_sleeps.py", "-k", "1500"]);
    cotenant.run("run --scenario slow --delay 10ms", &command).exits(0);
    let run = cotenant.run("run --scenario slow --delay 10s", &command).exits(1);
    cotenant
        .run(&format!("replay {}", run.list("findings")[0]["id"].as_str().unwrap()), &[])
        .exits(1)
        .says("It recurred");
}

#[test]
fn a_hold_that_runs_into_a_statement_timeout_accuses_nobody() {
    let tests = r#"
import concurrent.futures
def test_sound():
    worker = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, options="-c statement_timeout=700")
    db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    author = os.urandom(8).hex()
    written = concurrent.futures.ThreadPoolExecutor().submit(worker.execute, "INSERT INTO notes (author_id) VALUES (%s)", [author])
    while True:
        time.sleep(1)
        assert not (written.done() and written.exception())
        if db.execute("SELECT FROM notes WHERE author_id = %s", [author]).rowcount: break
"#;
    let check = pytest(tests).run("check --scenario slow", &["pytest"]).exits(0);
    check.says("outlasted the statement_timeout").is_unstable("test_sound", "cotenant got in its way");
}
