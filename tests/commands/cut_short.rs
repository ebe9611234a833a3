//! A check that is cut short reports what it knows, and is never clean.

use cotenant_tests::fixtures::{NOTES, pytest_on};
use cotenant_tests::{Cotenant, Database, wait_until};

/// `test_stays` outlasts the first pass, and then stays in the next until it is stopped.
const STAYS_IN_HISTORY: &str = r#"
def test_stays():
    if count() > 100:
        pathlib.Path("staying").touch()
        until(lambda: False)
"#;
const FLAWED: &str = "def test_flawed(): assert count() == 0\n";
const CHECK: &str = "check --scenario writer,history --timeout 10m";

fn stopped_by(signal: &str, cotenant: &Cotenant) -> cotenant_tests::Finished {
    let running = cotenant.start(CHECK, &["pytest"]);
    wait_until("the second pass is under way", || cotenant.path("staying").exists());
    running.signal(signal);
    running.finish()
}

#[test]
fn a_signal_keeps_the_confirmed_findings() {
    let database = Database::new(NOTES);
    let cotenant = pytest_on(&database, &format!("{FLAWED}{STAYS_IN_HISTORY}"));
    let check = stopped_by("TERM", &cotenant).exits(143).says("CAUGHT").says("cut short");
    assert_eq!((check.findings().len(), &check.finding("test_flawed")["kind"]), (1, &"owns-table".into()));
    assert!(database.copies().is_empty());
}

#[test]
fn findings_are_on_disk_before_the_check_ends() {
    let cotenant = pytest_on(&Database::new(NOTES), &format!("{FLAWED}{STAYS_IN_HISTORY}"));
    let running = cotenant.start(CHECK, &["pytest"]);
    wait_until("the second pass is under way", || cotenant.path("staying").exists());
    let saved: serde_json::Value = serde_json::from_str(&cotenant.read("cotenant.out/report.json")).unwrap();
    running.signal("INT");
    running.finish().exits(130);
    assert_eq!((&saved["verdict"], &saved["findings"][0]["kind"]), (&"inconclusive".into(), &"owns-table".into()));
}

#[test]
fn a_check_that_is_cut_short_is_not_clean_and_calls_nothing_fixed() {
    let accepted = "def test_stays(): assert count() < 100\n";
    let database = Database::new(NOTES);
    let cotenant = pytest_on(&database, accepted);
    cotenant.run(&format!("{CHECK} --accept"), &["pytest"]).exits(0).says("1 finding accepted");
    let cotenant = cotenant.file("test_it.py", &pytest_on(&database, STAYS_IN_HISTORY).read("test_it.py"));
    let check = stopped_by("INT", &cotenant).exits(130);
    assert!(check.report["verdict"] == "inconclusive" && check.list("fixed").is_empty(), "{}", check.output);
}

#[test]
fn a_budget_ends_a_suite_that_never_would() {
    let database = Database::new(NOTES);
    let cotenant = pytest_on(&database, "def test_stays(): until(lambda: False)\n");
    cotenant.run("check --budget 2s", &["pytest"]).exits(4).says("--budget");
    assert!(database.copies().is_empty());
    cotenant.run("check --budget soon", &["pytest"]).exits(2).says("budget");
}

#[test]
fn a_finding_can_be_replayed_after_a_check_of_other_tests() {
    let cotenant = pytest_on(&Database::new(NOTES), &format!("{FLAWED}def test_sound(): assert count() >= 0\n"));
    let check = cotenant.run("check", &["pytest"]).exits(1);
    cotenant.run("check --only test_sound", &["pytest"]).exits(0);
    cotenant.run(&format!("replay {}", check.finding("test_flawed")["id"].as_str().unwrap()), &[]).exits(1);
}
