//! `--fail`, `--duplicate` and `--cut` on tables. What the server holds afterwards fits what the client was told.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, Serve};

const HEAD: &str = r#"
INSERT = "INSERT INTO notes (author_id) VALUES (%s)"
def connect(): return psycopg.connect(os.environ["DATABASE_URL"])
def test_it():
"#;

/// Returns how many notes there are after a test with this body has passed under the fault.
fn notes_after(fault: &str, body: &str) -> String {
    let database = Database::new(NOTES);
    pytest_on(&database, &format!("{HEAD}{body}")).run(&format!("run {fault}"), &["pytest"]).exits(0);
    database.sql("SELECT count(*) FROM notes")
}

#[test]
fn a_statement_that_fails_takes_its_transaction_with_it() {
    let body = r#"
    db = connect()
    db.execute(INSERT, ["a"])
    with pytest.raises(psycopg.errors.DeadlockDetected): db.execute(INSERT, ["b"])
    with pytest.raises(psycopg.errors.InFailedSqlTransaction): db.execute("SELECT 1")
    db.commit()
    db.execute(INSERT, ["c"])
    db.commit()
"#;
    assert_eq!(notes_after("--fail table:notes=40P01@2", body), "1");
}

#[test]
fn an_error_leaves_what_the_real_one_would() {
    let body = r#"
    db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    with pytest.raises(psycopg.errors.SerializationFailure): db.execute("BEGIN; INSERT INTO notes (author_id) VALUES ('a')")
    assert db.info.transaction_status.name == "INERROR"
    db.rollback()
    with pytest.raises(psycopg.errors.UniqueViolation, match='constraint "notes_pkey"') as unique: db.execute(INSERT, ["b"])
    assert (unique.value.diag.constraint_name, unique.value.diag.table_name) == ("notes_pkey", "notes")
    with pytest.raises(psycopg.errors.NotNullViolation) as null: db.execute(INSERT, ["c"])
    assert null.value.diag.column_name == "author_id"
    with pytest.raises(psycopg.errors.CheckViolation): db.execute(INSERT, ["d"])
    with pytest.raises(psycopg.errors.AdminShutdown) as shutdown: db.execute(INSERT, ["e"])
    assert shutdown.value.diag.severity == "FATAL" and db.closed
"#;
    let faults = ["40001@1", "23505@2", "23502@3", "23514@4", "57P01@5"].map(|it| format!("--fail table:notes={it}"));
    assert_eq!(notes_after(&faults.join(" "), body), "0");
}

#[test]
fn the_first_of_two_inserts_with_one_key_stays() {
    let body = "    with pytest.raises(psycopg.errors.UniqueViolation): sql('INSERT INTO notes VALUES (%s, %s)', [1, 'a'])\n    \
        assert count() == 1\n";
    pytest(&format!("{HEAD}{body}")).run("run --duplicate table:notes", &["pytest"]).exits(0);
}

#[test]
fn a_cut_comes_after_the_commit_and_before_its_answer() {
    let body = r#"
    db = connect()
    db.execute(INSERT, ["a"])
    with pytest.raises(psycopg.OperationalError): db.commit()
    assert count() == 1
"#;
    assert_eq!(notes_after("--cut table:notes", body), "1");
    let alone = "    with pytest.raises(psycopg.OperationalError): sql(INSERT, ['a'])\n";
    assert_eq!([notes_after("--cut table:notes", alone), notes_after("--cut table:notes=before", alone)], ["1", "0"]);
}

#[test]
fn a_cut_has_not_fired_if_its_transaction_failed() {
    let body = "    db = connect()\n    db.execute(INSERT, ['a'])\n    \
        with pytest.raises(psycopg.errors.DivisionByZero): db.execute('SELECT 1 / 0')\n    db.commit()\n";
    pytest(&format!("{HEAD}{body}")).run("run --cut table:notes", &["pytest"]).exits(4).says("never committed");
}

#[test]
fn a_write_is_duplicated_only_on_a_copy() {
    let database = Database::new(NOTES);
    let cotenant = pytest_on(&database, &format!("{HEAD}    sql(INSERT, ['a'])\n    assert count() == 2\n"));
    cotenant.run("run --duplicate table:notes", &["pytest"]).exits(0).on_copies();
    assert_eq!(database.sql("SELECT count(*) FROM notes"), "0");
    cotenant.run("run --duplicate table:notes --in-place", &["pytest"]).says("copy");
    assert_eq!(database.sql("SELECT count(*) FROM notes"), "1");
}

#[test]
fn a_duplicate_that_fails_shows_the_statements_own_error() {
    for parameters in ["", ", ['unused']"] {
        let value = if parameters.is_empty() { "NULL" } else { "nullif(%s, $$unused$$)" };
        let body = format!(
            "    sql(INSERT, ['a'])\n    with pytest.raises(psycopg.errors.NotNullViolation):\n        \
             connect().execute('INSERT INTO notes (author_id) VALUES ({value})'{parameters})\n"
        );
        pytest(&format!("{HEAD}{body}")).run("run --duplicate table:notes --timeout 1m", &["pytest"]).exits(0);
    }
}

#[test]
fn a_fault_that_never_fired_proves_nothing() {
    let cotenant = pytest(&format!("{HEAD}    count()\n"));
    for fault in ["--fail table:notes=40001@2", "--duplicate table:notes", "--cut table:nodes"] {
        cotenant.run(&format!("run {fault}"), &["pytest"]).exits(4).says("never fired");
    }
}

#[test]
fn the_api_takes_them() {
    let database = Database::new(NOTES);
    let host = Cotenant::on(&database);
    let serve = Serve::start(&host, "");
    let switch = |faults: &str| serve.request("PUT /v1/mode", "", &format!(r#"{{"mode": "faults", {faults}}}"#)).0;
    assert_eq!(switch(r#""fail": ["table:notes"]"#), 400);
    assert_eq!(switch(r#""fail": ["table:notes=53300"], "cut": ["table:nodes"]"#), 200);
    let insert = ["psql", &serve.url_of(&database), "-c", "INSERT INTO notes (author_id) VALUES ('me')"];
    let successes = [(); 2].map(|()| host.beside(&insert).output().unwrap().status.success());
    assert_eq!((successes, &*database.sql("SELECT count(*) FROM notes")), ([false, true], "1"));
    assert_eq!(serve.switch("idle")["pass"]["never_fired"].to_string(), r#"["table:nodes"]"#);
}
