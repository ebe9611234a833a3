//! An old suite's findings are accepted once, and after that only new ones fail.

use cotenant_tests::Database;
use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};

const OLD: &str = "@pytest.mark.skipif('SKIP' in os.environ, reason='told')\n\
    def test_old(): assert count() == 0 or 'FIXED' in os.environ\n";

#[test]
fn only_new_findings_fail_and_fixed_ones_are_pointed_out() {
    let cotenant =
        pytest(&format!("{OLD}def test_new(): assert count() == 0\ndef test_sound(): assert count() >= 0\n"));
    cotenant.run("check --accept", &["pytest", "-k", "not new"]).exits(0).says("1 finding in cotenant.accepted.toml");
    let file = cotenant.read("cotenant.accepted.toml") + "note = \"until the rewrite\"\n";
    let cotenant = cotenant.file("cotenant.accepted.toml", &format!("\u{feff}{}", file.replace('\n', "\r\n")));

    let check =
        cotenant.run("check", &["pytest"]).exits(1).says("CAUGHT  test_it.py::test_new").says("1 finding accepted");
    assert!(check.finding("test_old")["accepted"] == true && !check.output.contains("CAUGHT  test_it.py::test_old"));
    assert_eq!([&check.finding("test_old")["trials"], &check.finding("test_new")["trials"]], [1, 3]);
    assert_eq!(cotenant.read("cotenant.out/junit.xml").matches("<failure").count(), 1);

    // A test that did not run is neither fixed nor forgotten.
    assert!(cotenant.run("check --accept", &["pytest", "-k", "sound"]).exits(0).list("fixed").is_empty());
    cotenant.shell("check --accept", "SKIP=1 pytest -k 'not new'").exits(0).says("1 finding in");
    assert_eq!(cotenant.read("cotenant.accepted.toml"), file);

    let cotenant = cotenant.env("FIXED", "1");
    cotenant.run("check", &["pytest", "-k", "not new"]).exits(0).says("Fixed    test_it.py::test_old");
    cotenant.run("check --accept", &["pytest", "-k", "not new"]).exits(0);
    assert!(!cotenant.read("cotenant.accepted.toml").contains("test_old"));
}

#[test]
fn a_red_test_blocks_a_check_until_it_is_accepted_and_no_damaged_file_is_overwritten() {
    let cotenant = pytest(&format!("{OLD}def test_broken(): assert count() < 0\n"));
    cotenant.run("check --accept", &["pytest", "-k", "old"]).exits(0);
    cotenant.run("check", &["pytest"]).exits(4);
    cotenant.run("check --accept", &["pytest"]).exits(0);
    assert!(cotenant.read("cotenant.accepted.toml").contains("[[failing]]\ntest = \"test_it.py::test_broken\""));
    cotenant.run("check", &["pytest"]).exits(0);

    let cotenant = cotenant.file("cotenant.accepted.toml", "version = 1\n<<<<<<< HEAD\n");
    cotenant.run("check --accept", &["pytest"]).exits(2).says("cotenant.accepted.toml: line 2");
    assert!(cotenant.read("cotenant.accepted.toml").contains("HEAD"));
}

#[test]
fn an_accepted_finding_hides_no_later_flaw_of_its_test() {
    let database = Database::new(&format!("{NOTES}; CREATE TABLE drafts (id serial)"));
    let tests = "def test_it():\n    assert count() == 0\n";
    let cotenant = pytest_on(&database, tests);
    cotenant.run("check --scenario writer --accept", &["pytest"]).exits(0);
    let grown = cotenant.read("test_it.py") + "    assert not sql('TABLE drafts').rowcount\n";
    let check = cotenant.file("test_it.py", &grown).run("check --scenario writer", &["pytest"]).exits(1);
    let is_new = |finding: &&serde_json::Value| finding["accepted"] == false && finding["severity"] == "error";
    let new = Vec::from_iter(check.list("findings").iter().filter(is_new).map(|it| &it["resource"]));
    assert_eq!(new, ["table:public.drafts"], "{}", check.output);
}

#[test]
fn an_accepted_failure_hides_no_other_test_and_no_other_failure() {
    let tests =
        "def test_sound(): assert count() >= 0\ndef test_broken(): assert count() < 0\ndef test_late(): count()\n";
    let cotenant =
        pytest(tests).file("cotenant.accepted.toml", "version = 1\n[[failing]]\ntest = 'test_it.py::test_broken'\n");
    let check = |script| cotenant.shell("check --scenario writer", script);
    check("pytest -x").exits(4).says("keeps 1 test from running, such as test_it.py::test_late");
    check("pytest || :; exit 7").exits(4).says("also fails without");
    check("pytest -k broken").exits(4);
}

#[test]
fn findings_of_the_last_report_are_accepted_with_no_run() {
    let tests = "def test_one(): assert count() == 0\ndef test_two(): assert not sql('TABLE notes').rowcount";
    let cotenant = pytest(tests);
    cotenant.run("accept", &[]).exits(2).says("cannot read");
    let check = cotenant.run("check --scenario writer", &["pytest"]).exits(1);
    cotenant.run("accept nothing", &[]).exits(2).says("0 findings whose id starts with `nothing`");
    cotenant.run(&format!("accept {}", check.finding("test_one")["id"].as_str().unwrap()), &[]).exits(0);
    let accepted = || cotenant.read("cotenant.accepted.toml");
    assert!(accepted().contains("test_one") && !accepted().contains("test_two"), "{}", accepted());
    cotenant.run("accept", &[]).exits(0).says("2 findings in");
    cotenant.run("check --scenario writer", &["pytest"]).exits(0).says("2 findings accepted");
    cotenant.run("run --scenario none", &["pytest", "-k", "one"]).exits(0);
    cotenant.run("accept", &[]).exits(0);
    assert!(accepted().contains("test_one") && accepted().contains("test_two"), "{}", accepted());
}
