//! Races with no sleep of the test's in them, which only delaying one event finds.

use cotenant_tests::fixtures::{NOTES, WAITING_TESTS, check_sound_suite, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, Kafka, suite};

const WORKERS: &str = r#"
import select, threading, uuid
def connect(): return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
def pause(seconds): select.select([], [], [], seconds)
def start(work, *arguments): (thread := threading.Thread(target=work, args=arguments)).start(); return thread
def own(db, author): return db.execute("SELECT FROM notes WHERE author_id = %s", [author]).rowcount
def add(db, author): return db.execute("INSERT INTO notes (author_id) VALUES (%s) RETURNING id", [author]).fetchone()[0]
"#;

#[test]
fn a_write_overtakes_a_write_and_a_worker_overtakes_a_teardown() {
    let tests = r#"
def forget(db, author): db.execute("SELECT forget(%s)", [author])
def forgets_then_adds(awaits):
    db, other, author = connect(), connect(), str(uuid.uuid4())
    forgetting = start(forget, other, author)
    forgetting.join() if awaits else pause(0.2)
    add(db, author)
    forgetting.join()
    assert own(db, author) == 1
def test_flawed_unawaited(): forgets_then_adds(awaits=False)
def test_sound_awaited(): forgets_then_adds(awaits=True)

@pytest.fixture
def replied_to(request):
    db, other, author = connect(), connect(), str(uuid.uuid4())
    add(db, author)
    def reply():
        pause(0.25)
        other.execute("INSERT INTO replies SELECT id FROM notes WHERE author_id = %s", [author])
    worker = start(reply)
    yield
    if "sound" in request.node.name: worker.join(); db.execute("DELETE FROM replies USING notes WHERE author_id = %s AND note = id", [author])
    db.execute("DELETE FROM notes WHERE author_id = %s", [author])
    worker.join()
def test_flawed_teardown(replied_to): pass
def test_sound_teardown(replied_to): pass
"#;
    let database = Database::new(&format!(
        "{NOTES}; CREATE TABLE replies (note int REFERENCES notes);
        CREATE FUNCTION forget(text) RETURNS void LANGUAGE sql AS 'DELETE FROM notes WHERE author_id = $1'"
    ));
    let cotenant = pytest_on(&database, &format!("{WORKERS}{tests}"));
    let check = cotenant.run("check --scenario slow", &["pytest"]).judges_rightly("sleep", 2, 2);
    assert_eq!(["unawaited", "flawed_teardown"].map(|test| &check.finding(test)["pattern"]), ["race"; 2]);
    let check = check.says("until the call that leads to test_it.py:14 is done: await it");
    let check = check.says("RETURNING id` (test_it.py:12) overtakes `SELECT forget($1)` (test_it.py:14).");
    cotenant.run(&format!("replay {}", check.finding("unawaited")["id"].as_str().unwrap()), &[]).exits(1);
}

#[test]
fn a_late_commit_is_told_by_what_it_commits() {
    let tests = r#"
def add_in_transaction(db, author):
    with db.transaction(): add(db, author)
def looks(waits):
    db, author = connect(), str(uuid.uuid4())
    worker = start(add_in_transaction, connect(), author)
    worker.join() if waits else pause(0.3)
    assert own(db, author)
def test_flawed(): looks(waits=False)
def test_sound(): looks(waits=True)
"#;
    let check = pytest(&format!("{WORKERS}{tests}")).run("check --scenario slow", &["pytest"]);
    check.judges_rightly("sleep", 1, 1).says("overtakes `the commit of INSERT INTO notes");
}

#[test]
fn a_produce_to_another_topic_does_not_overtake_a_consumers_start() {
    let tests = r#"
import topics
def subscribes(waits):
    out, audit, readers = topics.create(topics.named("out")), topics.create(topics.named("audit")), []
    joining = start(lambda: readers.append(topics.Reader(out)))
    joining.join() if waits else pause(1.5)
    for topic in audit, out: topics.produce(topic, topics.new_key())
    joining.join()
    assert readers[0].next(4)
def test_flawed(): subscribes(waits=False)
def test_sound(): subscribes(waits=True)
"#;
    let cotenant = Cotenant::on_kafka(Kafka::shared()).env("PYTHONPATH", suite("python").to_str().unwrap());
    let check = cotenant
        .file("test_it.py", &format!("import pytest{WORKERS}{tests}"))
        .run("check --scenario late-join", &["pytest"]);
    check.judges_rightly("sleep", 1, 1).says("out` overtakes `a look at the end of");
}

#[test]
fn a_poll_for_the_wrong_thing_is_told_from_one_that_ran_out_of_time() {
    let tests = r#"
def handled_in_background():
    db, other, author, handled = connect(), connect(), str(uuid.uuid4()), []
    worker = start(lambda: pause(0.15) or handled.append(add(other, author)))
    while not own(db, author): pause(0.1)
    pause(0.02)
    return worker, handled
def test_flawed(): assert handled_in_background()[1]
def test_sound(): worker, handled = handled_in_background(); worker.join(); assert handled
def test_sound_but_brief():
    db, other, author = connect(), connect(), str(uuid.uuid4())
    start(lambda: pause(0.25) or add(other, author))
    assert any(own(db, author) or pause(0.2) for _ in range(3))
"#;
    let check = pytest(&format!("{WORKERS}{tests}")).run("check --scenario slow", &["pytest"]);
    let check = check.judges_rightly("sleep", 1, 2).says("overtakes `the answer to INSERT INTO notes");
    assert_eq!(check.finding("but_brief")["kind"], "tight-timeout");
}

#[test]
fn the_start_and_the_close_of_a_connection_are_late_too() {
    let tests = r#"
def is_closed(db): return bool(select.select([db], [], [], 0)[0])
def terminated():
    sql("SELECT pg_terminate_backend(%s)", [(db := connect()).info.backend_pid])
    return db
def opened(): pool = []; start(lambda: pool.append(connect())); return pool
def test_flawed_close(): db = terminated(); time.sleep(0.2); assert is_closed(db)
def test_sound_close(): db = terminated(); time.sleep(0.2); until(lambda: is_closed(db))
def test_flawed_start(): count(); pool = opened(); pause(0.4); assert pool
def test_sound_start(): count(); pool = opened(); pause(0.4); until(lambda: pool)
"#;
    pytest(&format!("{WORKERS}{tests}")).run("check --scenario slow", &["pytest"]).judges_rightly("sleep", 2, 2);
}

#[test]
fn a_sample_of_the_generated_sound_tests_that_wait() {
    let check = check_sound_suite(WAITING_TESTS, 1, 6).exits(0);
    assert!(check.verdicts().into_values().all(|verdict| verdict == "survived"), "{}", check.output);
}
