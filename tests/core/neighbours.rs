//! Live and latent findings, and `--neighbours this-suite`.

use cotenant_tests::Database;
use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};

const ADD: &str = r#"sql("INSERT INTO notes (author_id) VALUES ('me')")"#;

#[test]
fn a_serial_suite_that_wipes_has_only_latent_findings() {
    let test = |name| format!("def test_{name}(): sql('TRUNCATE notes'); {ADD}; assert count() == 1\n");
    let cotenant = pytest(&["first", "second"].map(test).concat());
    let check = cotenant.run("check --scenario writer --neighbours anyone", &["pytest"]).exits(1);
    let check = check.says("It is latent: none of the tests that ran does that");
    assert!(
        check.list("findings").iter().all(|it| (it["exposure"] == "latent") == (it["kind"] != "leak")),
        "{}",
        check.output
    );
    let check =
        cotenant.run("check --neighbours this-suite", &["pytest"]).exits(0).says("notes is emptied for each test");
    assert_eq!(check.findings(), [""; 0]);
    let lone = cotenant.run("check --neighbours this-suite", &["pytest", "-k", "first"]).exits(0);
    assert_eq!(lone.spares("nobody in this suite shares it").findings(), [""; 0]);
}

#[test]
fn a_finding_is_live_beside_a_test_that_leaves_rows_if_no_wipe_comes_between() {
    let tests = format!(
        "sql('TRUNCATE notes')\ndef test_sound(): {ADD}; count()\ndef test_flawed():\n try: assert count() == count()\n finally: sql('TRUNCATE notes')\n\
        def test_sound_alone(): assert sql('TABLE drafts').fetchall() == []"
    );
    let database = Database::new(&format!("{NOTES}; CREATE TABLE drafts (id int)"));
    let cotenant = pytest_on(&database, &tests).file("cotenant.toml", "neighbours = 'this-suite'");
    let check =
        cotenant.run("check --scenario writer", &["pytest"]).judges_rightly_sparing("owns-table", 1, 2, &["alone"]);
    assert_eq!(check.finding("test_flawed")["exposure"], "live");
}

#[test]
fn a_finding_is_live_beside_a_test_that_overlaps_it() {
    let tests = r#"
def meet(name):
    pathlib.Path(f"{name}.here").touch()
    until(lambda: len(list(pathlib.Path().glob("*.here"))) == 2)
def test_flawed(): found = count(); meet("a"); assert found == 0
def test_sound(): count(); meet("b")
"#;
    let script = "pytest -k flawed & pytest -k sound || :; wait $!";
    let check = pytest(tests).shell("check --scenario writer --neighbours this-suite", script);
    assert_eq!(check.judges_rightly("owns-table", 1, 1).finding("test_flawed")["exposure"], "live");
}
