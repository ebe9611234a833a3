//! Tests that sleep are caught, and tests that wait are not. benches/sleeps.rs repeats this, with
//! the shortest and longest sleeps too, and checks the tolerances.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, Kafka, suite};

const CHECK: &str = "check --scenario slow,late-join";

#[test]
fn python() {
    let command = ["pytest", "test_sleeps.py", "-k", "not worker[50 and not 1500"];
    let check = Cotenant::on_both("python").run(CHECK, &command).judges_rightly("sleep", 7, 12);
    let sleep = check.finding("test_flawed_autocommit_worker[200]");
    assert!(sleep["tolerance_ms"].is_u64() && sleep["sleep"]["location"] == "test_sleeps.py:15", "{sleep}");
    let late = check.finding("test_flawed_listen");
    assert!(late["pattern"] == "late-subscriber" && late["sleep"]["ms"] == 200, "{late}");
    assert_eq!(sleep["resource"], "table:public.order_views");
    let joining = check.finding("test_flawed_partition_assignment");
    assert!(joining["resource"].as_str().unwrap().starts_with("topic:"), "{joining}");
    let tight = check.finding("test_sound_signal_with_a_tight_timeout");
    assert_eq!((&tight["kind"], &tight["severity"]), (&"tight-timeout".into(), &"warning".into()));
}

#[test]
fn from_traffic_alone_and_with_an_unrelated_poller() {
    let tests = "200 or into_postgres or sound_poll or then_poll or signal or awaited";
    let command = ["env", "COTENANT_SLEEPS=", "pytest", "test_sleeps.py", "-k", tests];
    let check = Cotenant::on_both("python").env("POLLER", "1").run(CHECK, &command).judges_rightly("sleep", 2, 8);
    check
        .says("It fails if `SELECT count(*) FROM order_views WHERE")
        .says("overtakes `INSERT INTO order_views")
        .says("judged from traffic alone");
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
    // Of its 2,001 writes, the eight before the sleep and the worker's, in up to two runs. A busy machine puts pauses into
    // the set-up, and the search then delays up to four single events.
    assert!(check.list("tests")[0]["injections"].as_u64().unwrap() <= 2 * 9 + 4, "{}", check.output);
}

#[test]
fn a_fixed_delay_catches_only_a_shorter_sleep_and_a_sleep_can_be_replayed() {
    let (cotenant, command) = (Cotenant::on_both("python"), ["pytest", "test_sleeps.py", "-k", "1500"]);
    cotenant.run("run --scenario slow --delay 10ms", &command).exits(0);
    let run = cotenant.run("run --delay 10s", &command).exits(1);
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
    let check = pytest(tests).run("check --scenario slow", &["pytest"]).exits(4);
    check.says("outlasted the statement_timeout").is_unstable("test_sound", "cotenant got in its way");
}

#[test]
fn a_race_is_told_as_one_and_only_tests_with_something_to_hold_run() {
    let tests = r#"
import queue, threading
@pytest.fixture
def steps():
    worker, steps = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True), queue.Queue()
    author, go = os.urandom(8).hex(), threading.Event()
    def work():
        go.wait()
        steps.put(author)
        worker.execute("INSERT INTO notes (author_id) VALUES (%s)", [author])
        steps.put(author)
    threading.Thread(target=work).start()
    go.set()
    return steps
def is_there(author): return sql("SELECT FROM notes WHERE author_id = %s", [author]).rowcount
def test_flawed(steps): assert is_there(steps.get())
def test_sound(steps): steps.get(); assert is_there(steps.get())
def test_idle(): assert count() >= 0
"#;
    let check = pytest(tests).run(CHECK, &["pytest"]).judges_rightly_sparing("sleep", 1, 2, &["idle"]);
    check.says("races with other work on public.notes").says("slow 1 passed, 1 failed");
}

#[test]
fn a_worker_that_holds_its_locks_and_commits_late_is_tried_too() {
    let tests = r#"
import threading
def late_child(waits):
    (parent,) = sql("INSERT INTO notes (author_id) VALUES ('me') RETURNING id").fetchone()
    db = psycopg.connect(os.environ["DATABASE_URL"])
    def reply():
        with db:
            db.execute("INSERT INTO replies SELECT id FROM notes WHERE id = %s", [parent])
    worker = threading.Thread(target=reply)
    worker.start()
    time.sleep(0.3)
    if waits: worker.join()
    sql("DELETE FROM replies WHERE note = %s", [parent])
    sql("DELETE FROM notes WHERE id = %s", [parent])
def test_flawed(): late_child(waits=False)
def test_sound(): late_child(waits=True)
"#;
    let database = Database::new(&format!("{NOTES}; CREATE TABLE replies (note int REFERENCES notes)"));
    let cotenant = pytest_on(&database, tests);
    let check = cotenant.run(CHECK, &["pytest"]).judges_rightly("sleep", 1, 1);
    cotenant.run(&format!("replay {}", check.finding("test_flawed")["id"].as_str().unwrap()), &[]).exits(1);
}

#[test]
fn a_write_to_a_partition_is_held_for_a_read_of_its_parent() {
    let tests = r#"
import threading
def write(): threading.Thread(target=sql, args=["INSERT INTO days_1 VALUES (1)"]).start()
def rows(): return sql("SELECT FROM days").rowcount
def test_flawed(): before = rows(); write(); time.sleep(0.3); assert rows() > before
def test_sound(): before = rows(); write(); time.sleep(0.3); until(lambda: rows() > before)
"#;
    let schema = "CREATE TABLE days (n int) PARTITION BY LIST (n); CREATE TABLE days_1 PARTITION OF days DEFAULT";
    pytest_on(&Database::new(schema), tests).run(CHECK, &["pytest"]).judges_rightly("sleep", 1, 1);
}

#[test]
fn legal_delivery_breaks_a_bet_on_an_unflushed_produce_one_poll_or_one_fetch() {
    let tests = r#"
import topics
def reads_only_the_later(flushes):
    topic, producer = topics.create(topics.named("bells")), topics.kafka.Producer(topics.settings(**{"linger.ms": 0}))
    producer.produce(topic, b"connect"); producer.flush(topics.PATIENCE)
    producer.produce(topic, b"before")
    if flushes: producer.flush(topics.PATIENCE)
    reader = topics.Reader(topic)
    producer.produce(topic, b"after")
    assert reader.next().value() == b"after"
def test_flawed(): reads_only_the_later(flushes=False)
def test_sound(): reads_only_the_later(flushes=True)
def test_one_poll():
    reader = topics.Reader(topics.create(topics.named("bells")))
    topics.produce(reader.topic, topics.new_key())
    assert reader.next(2.5)
def test_one_fetch():
    topic = topics.create(topics.named("chimes"))
    first, _ = (topics.produce(topic, topics.new_key()) for _ in range(2))
    reader = topics.Reader(topic, first)
    assert reader.next() and reader.next(0.1)
def test_one_batch():
    reader = topics.Reader(topics.create(topics.named("gongs")))
    producer = topics.kafka.Producer(topics.settings(**{"linger.ms": 5000}))
    for _ in range(2): producer.produce(reader.topic, b"dong", partition=0)
    producer.flush(topics.PATIENCE)
    assert reader.next() and reader.next(0.1)
"#;
    let cotenant = Cotenant::on_kafka(Kafka::shared()).env("PYTHONPATH", suite("python").to_str().unwrap());
    let check =
        cotenant.file("test_it.py", tests).run("check --scenario slow", &["pytest"]).judges_rightly("sleep", 1, 4);
    assert_eq!(["one_poll", "one_fetch", "one_batch"].map(|test| &check.finding(test)["kind"]), ["tight-timeout"; 3]);
    assert_eq!(check.findings().len(), 4);
    assert_eq!(check.finding("test_flawed")["pattern"], "race");
    assert!(!check.says("poll until all its records have come").output.contains("sleeps"));
}
