//! Warnings that need only the rehearsal, and what a finding says of its resource's other users.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, suite};

const READS: &str = r#"
def test_writes(): sql("INSERT INTO notes (author_id) VALUES ('me')"); sql("DELETE FROM notes WHERE author_id = 'me'")
def test_flawed(): assert count() == 0
def test_lower_bound(): assert count() >= 0
def test_keyed(): assert not sql("SELECT * FROM notes WHERE author_id = %s", ["nobody"]).fetchall()
"#;

#[test]
fn an_unkeyed_read_is_a_warning_until_a_neighbour_has_tried_it() {
    let cotenant = pytest(READS);
    let quiet = cotenant.run("check --scenario none", &["pytest"]).exits(0);
    let warned =
        ["test_flawed", "test_lower_bound"].map(|test| format!("unkeyed-read test_it.py::{test} table:public.notes"));
    assert_eq!(quiet.findings(), warned);
    assert_eq!(
        (&quiet.finding("test_flawed")["severity"], &quiet.finding("test_flawed")["line"]),
        (&"warning".into(), &3.into())
    );

    let check = cotenant.run("check", &["pytest"]).exits(1);
    assert_eq!(check.findings(), ["owns-table test_it.py::test_flawed table:public.notes"]);
    check.says("3 other tests use it too, such as test_it.py::test_keyed");
}

#[test]
fn a_wipe_is_blamed_on_the_test_that_issues_it() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("python"));
    let check = cotenant.run("check", &["pytest", "test_wipes.py"]).exits(0);
    let wipes = ["delete_everything", "truncate"]
        .map(|test| format!("wipe test_wipes.py::test_flawed_{test} table:public.staging"));
    assert_eq!(check.findings(), wipes);
    assert_eq!(check.verdicts()["test_wipes.py::test_sound_victim"], "survived");
    let id = check.finding("test_flawed_truncate")["id"].as_str().unwrap();
    cotenant.run(&format!("replay {id}"), &[]).exits(1).says("It recurred");
}

#[test]
fn config_makes_a_wipe_an_error_or_silences_it_and_so_does_a_claim() {
    let script =
        r#"sql "DROP TABLE notes" "CREATE TABLE notes (id int)" "CREATE TABLE mine (id int)" "DROP TABLE mine""#;
    let with = |config| {
        Cotenant::on(&Database::new(NOTES)).file("cotenant.toml", config).shell("check --scenario none", script)
    };
    assert_eq!(with("severity.wipe = 'error'").exits(1).says("wipes public.notes").findings().len(), 1);
    assert_eq!(with("severity.wipe = 'off'").exits(0).findings(), [""; 0]);
    assert_eq!(with("[[claim]]\nresource = 'table:*'\nowner = '*'").exits(0).findings(), [""; 0]);
}

#[test]
fn a_table_that_can_have_one_row_only_needs_no_key() {
    let tables = "CREATE TABLE single (id int PRIMARY KEY CHECK (id = 1)); CREATE TABLE many (id int PRIMARY KEY CHECK (id > 0))";
    let tests = r#"
def use(table): sql(f"INSERT INTO {table} VALUES (1)"); sql(f"SELECT id FROM {table}"); sql(f"DELETE FROM {table} WHERE id = 1")
def test_sound(): use("single")
def test_flawed(): use("many")
def test_other(): use("single"); use("many")
"#;
    let check = pytest_on(&Database::new(tables), tests).run("check --scenario none", &["pytest"]).exits(0);
    let warned = ["flawed", "other"].map(|test| format!("unkeyed-read test_it.py::test_{test} table:public.many"));
    assert_eq!(check.findings(), warned);
}
