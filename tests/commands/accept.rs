//! An old suite's findings are accepted once, and after that only new ones fail.

use cotenant_tests::fixtures::pytest;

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
fn accepting_turns_no_red_suite_green_and_overwrites_no_damaged_file() {
    let cotenant = pytest(&format!("{OLD}def test_broken(): assert count() < 0\n"));
    cotenant.run("check --accept", &["pytest"]).exits(1).says("nothing was recorded");
    cotenant.run("check --accept", &["pytest", "-k", "old"]).exits(0);
    cotenant.run("check", &["pytest"]).exits(4);

    let cotenant = cotenant.file("cotenant.accepted.toml", "version = 1\n<<<<<<< HEAD\n");
    cotenant.run("check --accept", &["pytest"]).exits(2).says("cotenant.accepted.toml: line 2");
    assert!(cotenant.read("cotenant.accepted.toml").contains("HEAD"));
}
