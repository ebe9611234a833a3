//! Beside a standing service there is no copy. The user has not asked for that, so no older row may differ.

use cotenant_tests::fixtures::pytest_on;
use cotenant_tests::{Cotenant, Database, Finished};

use crate::no_copy::service;

const BACKUPS: &str =
    "CREATE TABLE notes (id serial PRIMARY KEY, name text NOT NULL UNIQUE, size int NOT NULL DEFAULT 0);
    INSERT INTO notes (name) SELECT 'old ' || n FROM generate_series(1, 4) n;
    CREATE VIEW listed AS TABLE notes;
    CREATE FUNCTION discard(int) RETURNS void LANGUAGE sql AS 'DELETE FROM notes WHERE id = $1'";
const OLDER: &str = "SELECT * FROM notes WHERE id <= 4 ORDER BY id";

fn check_beside_a_service(database: &Database<'_>, tests: &str) -> Finished {
    let _service = service(&database.url(), "SELECT");
    pytest_on(database, tests).run("check --scenario writer", &["pytest"]).in_place("in use by")
}

/// A test that keeps the newest five rows as an ORM does: it reads, and then acts by key.
fn retention(name: &str, first: &str, action: &str) -> String {
    format!(
        r#"
def test_{name}():
    own = os.urandom(8).hex()
    sql("INSERT INTO notes (name) VALUES (%s)", [own])
    try:
        {first}
        for row in sql("SELECT id FROM notes ORDER BY id DESC").fetchall()[5:]: sql("{action}", row)
    finally: sql("DELETE FROM notes WHERE name = %s", [own])
"#
    )
}

#[test]
fn no_way_of_acting_by_key_reaches_an_older_row_and_a_blanket_count_is_still_caught() {
    let mut tests = String::from("def test_flawed(): assert count() == 4\n");
    for (name, first, action) in [
        ("delete", "", "DELETE FROM notes WHERE id = %s"),
        ("update", "", "UPDATE notes n SET size = 9 WHERE n.id = %s RETURNING name"),
        ("view", "", "DELETE FROM listed WHERE id = %s"),
        ("routine", "", "SELECT discard(%s)"),
        ("upsert", "", "INSERT INTO notes VALUES (%s, 'new') ON CONFLICT (id) DO UPDATE SET size = 9"),
        ("nested", "", "WITH gone AS (DELETE FROM notes WHERE id = %s RETURNING id) TABLE gone"),
        ("touched_first", r#"sql("UPDATE notes SET size = 0")"#, "DELETE FROM notes WHERE id = %s"),
    ] {
        tests += &retention(name, first, action);
    }
    tests += "def test_wipe():\n    if count() > 4: sql('TRUNCATE notes')\n";
    let database = Database::new(BACKUPS);
    let before = database.dump();
    let check = check_beside_a_service(&database, &tests).exits(1).says("was kept from them");
    assert_eq!(check.findings(), ["owns-table test_it.py::test_flawed table:public.notes"], "{}", check.output);
    assert_eq!(database.dump(), before, "{}", check.output);
}

#[test]
fn later_runs_do_not_use_up_or_add_to_older_rows_as_the_rehearsal_did() {
    let tests = r#"
def test_redeem(): sql("DELETE FROM notes WHERE id = (SELECT min(id) FROM notes)")
def test_grow(): sql("UPDATE notes SET size = size + 1 WHERE id = 4")
def test_same_each_time(): assert sql("UPDATE notes SET size = 7 WHERE id = %s", [3]).rowcount == 1
"#;
    let database = Database::new(BACKUPS);
    let check = check_beside_a_service(&database, tests).says("was kept from them");
    assert_eq!(check.test("test_same_each_time")["failures"], 0);
    assert_eq!(database.sql(OLDER), "2|old 2|0\n3|old 3|7\n4|old 4|1");
}

#[test]
fn a_change_of_schema_that_a_failed_test_left_is_reported() {
    let database = Database::new(
        "CREATE TABLE notes (total int CONSTRAINT positive CHECK (total >= 0));
        CREATE TRIGGER guard BEFORE UPDATE ON notes FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    );
    let _service = service(&database.url(), "SELECT");
    let script = r#"sql "ALTER TABLE notes DROP CONSTRAINT IF EXISTS positive" "ALTER TABLE notes DISABLE TRIGGER guard"
        [ ! -e rehearsed ] || exit 1; touch rehearsed
        sql "TABLE notes" "ALTER TABLE notes ENABLE TRIGGER guard, ADD CONSTRAINT positive CHECK (total >= 0)""#;
    let check = Cotenant::on(&database).shell("check --scenario writer", script);
    assert_eq!(
        check.says("table:public.notes has other constraints and triggers").list("changed"),
        ["table:public.notes"]
    );
}

#[test]
fn a_test_whose_table_was_skipped_has_not_survived() {
    let database = Database::new(&format!("{BACKUPS}; CREATE TABLE audit (n int)"));
    let tests = r#"
def test_retention():
    sql("INSERT INTO notes (name) VALUES ('own')"); sql("DELETE FROM notes WHERE name = 'own'")
    sql("DELETE FROM notes WHERE id NOT IN (SELECT id FROM notes ORDER BY id DESC LIMIT 9)")
def test_count(): sql("TABLE audit"); assert count() == 4
"#;
    let check = check_beside_a_service(&database, tests).exits(4).says("No test could be judged");
    let test = check.test("test_count");
    assert!(
        test["injections"] != 0 && test["reason"].as_str().unwrap().contains("public.notes was left alone"),
        "{test}"
    );
}
