//! `run --slow` and `run --crowd` on tables.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, COUNTS_OWN_NOTES, NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, Serve};

const WAITS: &str = r#"
import threading, uuid
def start_worker():
    author = str(uuid.uuid4())
    worker = threading.Thread(target=sql, args=("INSERT INTO notes (author_id) VALUES (%s)", [author]))
    worker.start()
    return worker, lambda: sql("SELECT FROM notes WHERE author_id = %s", [author]).rowcount
def test_flawed():
    worker, is_there = start_worker()
    worker.join(0.2)
    assert is_there()
def test_sound():
    until(start_worker()[1])
"#;

#[test]
fn a_slow_table_fails_a_short_wait_in_one_run() {
    let run = pytest(WAITS).run("run --slow table:notes=2s", &["pytest"]).exits(1);
    assert_eq!((run.failed(), run.list("runs").len()), (vec!["test_it.py::test_flawed"], 1));
    assert_eq!(run.test("test_sound")["verdict"], "survived");
}

#[test]
fn a_crowded_table_gets_rows_on_a_copy_with_no_rehearsal_and_no_other_does() {
    let database = Database::new(&format!("{NOTES}; CREATE TABLE others (id serial)"));
    let cotenant = Cotenant::on(&database);
    let run = cotenant.shell("run --crowd table:notes", COUNTS_ALL_NOTES).exits(1).on_copies();
    assert_eq!(run.list("runs").len(), 1);
    let script = format!("{COUNTS_OWN_NOTES}\n[ $(sql 'SELECT count(*) FROM others') = 0 ]");
    cotenant.shell("run --crowd table:public.notes", &script).exits(0);
    assert!(database.copies().is_empty() && database.sql("SELECT is_called FROM notes_id_seq") == "f");
}

#[test]
fn a_table_that_the_run_creates_is_crowded_at_the_rate_in_the_config() {
    let tests = format!("def test_it():\n    sql('{NOTES}')\n    until(lambda: count() >= 200)\n");
    let cotenant = pytest_on(&Database::new(""), &tests).file("cotenant.toml", "crowd = 'table:notes=200/s'");
    let run = cotenant.run("run --timeout 1m", &["pytest"]).exits(0);
    let (rows, seconds) = (&run.report["foreign_rows"]["inserted"], &run.list("runs")[0]["seconds"]);
    assert!(
        (200.0..200.0 * (seconds.as_f64().unwrap() + 1.0)).contains(&rows.as_f64().unwrap()),
        "{rows} in {seconds}"
    );
}

#[test]
fn in_place_it_rehearses_first_and_takes_its_rows_back() {
    let database = Database::new(NOTES);
    let run = Cotenant::on(&database).shell("run --in-place --crowd table:notes", COUNTS_ALL_NOTES).exits(1);
    assert_eq!((run.list("runs").len(), database.sql("SELECT count(*) FROM notes")), (2, "0".into()));
}

#[test]
fn a_fault_that_never_fired_or_a_copy_that_was_missed_proves_nothing() {
    let database = Database::new(NOTES);
    let cotenant = Cotenant::on(&database).env("DIRECT_PORT", &database.server.port.to_string());
    cotenant.shell("run --slow table:nodes=1s", COUNTS_ALL_NOTES).exits(4).says("--slow table:nodes never fired");
    cotenant.shell("run --crowd table:notes --crowd table:nodes", COUNTS_OWN_NOTES).exits(4).says("never fired");
    let bypasses = format!(r#"psql -p "$DIRECT_PORT" -c 'SELECT 1'; {COUNTS_OWN_NOTES}"#);
    cotenant.shell("run --crowd table:notes", &bypasses).exits(4).says("past the proxy");
    cotenant.shell("run --crowd table:notes --scenario twin", "true").exits(2).says("--scenario");
}

#[test]
fn the_api_takes_faults() {
    let database = Database::new(NOTES);
    let host = Cotenant::on(&database);
    let serve = Serve::start(&host, "");
    let switch = |faults: &str| serve.request("PUT /v1/mode", "", &format!(r#"{{"mode": "faults"{faults}}}"#));
    assert_eq!((switch("").0, switch(r#", "crowd": ["table:notes"]"#).0), (400, 409));
    assert_eq!(switch(r#", "slow": ["table:notes=10ms", "table:nodes=10ms"]"#).1["mode"], "faults");
    host.directly(&["psql", &serve.url_of(&database), "-c", "INSERT INTO notes (author_id) VALUES ('me')"]);
    let pass = &serve.switch("idle")["pass"];
    assert_eq!(
        (&pass["injections"][0]["count"], pass["never_fired"].to_string()),
        (&1.into(), r#"["table:nodes"]"#.into())
    );
}

#[test]
fn a_second_database_gets_its_rows_on_a_copy() {
    let (database, other) = (Database::new(NOTES), Database::new(NOTES));
    let script = format!("psql -d {} -c 'SELECT count(*) FROM notes'", other.name);
    let run = Cotenant::on(&database).shell("run --crowd table:notes", &script).exits(0).on_copies();
    assert!(!run.report["warnings"].to_string().contains("refused"), "{}", run.output);
    assert_eq!(other.sql("SELECT is_called FROM notes_id_seq"), "f");
}
