//! A flaw of order is found whatever else is wrong with its test, and whichever order the server happens to give.

use cotenant_tests::Database;
use cotenant_tests::fixtures::{pytest, pytest_on};

#[test]
fn a_failure_over_foreign_rows_does_not_hide_it() {
    let tests = r#"
def test_it():
    sql("INSERT INTO notes (author_id, body) VALUES ('me', 'a'), ('me', 'b')")
    try: assert sql("SELECT body FROM notes").fetchall() == [("a",), ("b",)]
    finally: sql("DELETE FROM notes WHERE author_id = 'me'")
"#;
    let check = pytest(tests).run("check", &["pytest"]).exits(1);
    assert_eq!(check.findings().len(), 2, "{}", check.output);
    // What can happen today comes first.
    assert!(check.output.find("assumes an order").unwrap() < check.output.find("assumes it owns").unwrap());
}

#[test]
fn rows_written_back_to_back_are_tied_on_a_clock_of_milliseconds() {
    let tests = r#"
import datetime, uuid
def now(): return datetime.datetime.now(datetime.timezone.utc)
def work(start):
    while now() - start < datetime.timedelta(milliseconds=2): pass
def latest_is_the_second(order, pause=work, clock=now, then="SELECT %s::text"):
    author = str(uuid.uuid4())
    with psycopg.connect(os.environ["DATABASE_URL"]) as db, db.transaction(force_rollback=True):
        for number in (0, 2):
            at = clock().isoformat(timespec="milliseconds")
            db.execute("INSERT INTO visits (author, number, at) VALUES (%s, %s, %s)", [author, number, at])
            pause(now())
        db.execute(then, [author])
        latest = db.execute(f"SELECT number FROM visits WHERE author = %s ORDER BY {order} LIMIT 1", [author])
        assert latest.fetchone() == (2,)
def test_flawed(): latest_is_the_second("at DESC")
def test_sound_with_a_key(): latest_is_the_second("at DESC, id DESC")
def test_sound_waits_for_the_clock(): latest_is_the_second("at DESC", lambda _: time.sleep(0.002))
def test_sound_moves_a_time():
    latest_is_the_second("at DESC", then="UPDATE visits SET at = at - interval '1 ms' WHERE number = 0 AND author = %s")
def test_sound_works_out_its_times():
    start = now()
    latest_is_the_second("at DESC", clock=iter([start, start + datetime.timedelta(milliseconds=2)]).__next__)
"#;
    let database =
        Database::new("CREATE TABLE visits (id serial PRIMARY KEY, author text, number int, at timestamptz)");
    let check = pytest_on(&database, tests).run("check --scenario shuffle", &["pytest"]).exits(1);
    assert_eq!(check.findings(), ["unordered test_it.py::test_flawed table:public.visits"], "{}", check.output);
}

#[test]
fn an_accepted_one_hides_no_other_and_a_warning_excuses_no_red_test() {
    let tests = r#"
def test_it():
    for table in os.environ["TABLES"].split(): assert sql(f"SELECT n FROM {table}").fetchall() == [(1,), (2,)]
"#;
    let tables = "CREATE TABLE a AS SELECT generate_series(1, 2) n; CREATE TABLE b AS TABLE a;
        CREATE TABLE backwards AS SELECT 3 - n AS n FROM a";
    let cotenant = pytest_on(&Database::new(tables), tests);
    cotenant.shell("check --scenario shuffle --accept", "TABLES=a pytest").exits(0);
    cotenant.shell("check --scenario shuffle", "TABLES='a b' pytest").exits(1).says("an order of public.b");
    let cotenant = cotenant.file("cotenant.toml", "severity.unordered = 'warning'");
    cotenant.shell("check --scenario shuffle", "TABLES=backwards pytest").exits(4).says("fails without a neighbour");
}
