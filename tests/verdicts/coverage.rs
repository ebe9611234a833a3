//! Each summary says what was tried, and what was not and why.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database};

#[test]
fn the_summary_counts_what_was_tried_and_explain_tells_of_each_test() {
    let database = Database::new(&format!("{NOTES}; CREATE TABLE countries AS SELECT 'NZ' AS code"));
    let tests = r#"
def test_notes(): assert count() >= 0
def test_countries(): assert sql("SELECT FROM countries").rowcount == 1
def test_connects(): psycopg.connect(os.environ["DATABASE_URL"]).close()
def test_offline(): assert 1 < 2
@pytest.mark.skip
def test_skipped(): pass
"#;
    let cotenant = pytest_on(&database, tests);
    let tried = "2 of 5 tests reached postgres; writer exercised 1";
    let check = cotenant.run("check", &["pytest"]).exits(0).says(tried).says("nothing for ");
    for file in ["summary.md", "report.html"] {
        assert!(cotenant.read(&format!("cotenant.out/{file}")).contains(tried), "{file}");
    }
    let reasons = ["test_countries", "test_offline", "test_skipped"].map(|name| check.test(name)["reason"].clone());
    let spared = "table:public.countries was left alone: it is reference data: it has rows, and nobody writes it";
    assert_eq!(reasons, [spared, "it sent nothing through the proxy", "its runner skipped it"]);
    assert_eq!(check.test("test_connects")["reason"], "it connected, and sent no statement");

    let explain = |name: &str| cotenant.run(&format!("explain {name}"), &[]);
    explain("notes").exits(0).says("SURVIVED").says("writer: 1 foreign row in table:public.notes").says("late-join");
    explain("countries").exits(0).says("NOT EXERCISED").says("it is reference data");
    explain("missing").exits(2).says("none of the 5 tests");
}

#[test]
fn a_scenario_with_nothing_to_do_says_why() {
    let script = r#"sql "CREATE TABLE own (a int)" "SELECT FROM own" "DROP TABLE own""#;
    let check = Cotenant::on(&Database::new("")).shell("check --scenario writer", script).exits(4);
    check.says("Not run  writer: the suite uses no table that outlives a run");
}

#[test]
fn connections_that_send_nothing_are_told_from_none() {
    let connects = "import os, psycopg; psycopg.connect(os.environ['DATABASE_URL']).close()";
    let check = Cotenant::on(&Database::new("")).run("check", &["python3", "-c", connects]).exits(4);
    check.says("opened 1 connection through the proxy, and sent no statement");
}

#[test]
fn the_suites_own_error_comes_before_any_advice() {
    let output = pytest("import missing_module\n").run("check", &["pytest"]).exits(4).output;
    let reason = output.split_once("Inconclusive").unwrap().1;
    assert!(reason.find("missing_module").unwrap() < reason.find("Try this").unwrap(), "{output}");
}

#[test]
fn accepting_a_whole_command_is_warned_of_on_each_run() {
    let cotenant = Cotenant::on(&Database::new(NOTES));
    for line in ["check --scenario writer --accept", "check --scenario writer"] {
        cotenant.shell(line, COUNTS_ALL_NOTES).exits(0).says("also hides every new flaw");
    }
}
