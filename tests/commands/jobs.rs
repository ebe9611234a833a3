//! `--jobs` gives the verdicts of one job.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Database, wait_until};

const CHECK: &str = "check --scenario writer --jobs 2 --timeout 2m";
/// Beside a neighbour, the first test and the last can only finish if they run at the same time.
const MEETS: &str = r#"
def meet(mine, other):
    if count():
        pathlib.Path(mine).touch()
        until(lambda: os.path.exists(other))
def test_sound_first(): meet("first", "last")
def test_flawed_early(): assert count() == 0
def test_flawed_late(): assert count() == 0
def test_sound_last(): meet("last", "first")
"#;

#[test]
fn jobs_run_at_the_same_time_and_leave_the_database_as_it_was() {
    let database = Database::new(NOTES);
    let check = pytest_on(&database, MEETS).run(CHECK, &["pytest"]).judges_rightly("owns-table", 2, 2);
    let check = check.on_copies().says("in job 2");
    let logs = std::collections::BTreeSet::from_iter(check.list("runs").iter().map(|run| run["log"].to_string()));
    assert_eq!((logs.len(), check.list("warnings").len()), (check.list("runs").len(), 0), "{}", check.output);
    assert!(database.copies().is_empty() && database.sql("SELECT count(*) FROM notes") == "0");
}

#[test]
fn jobs_work_on_a_throwaway_server() {
    let config = format!("postgres = 'ephemeral'\njobs = 2\nsetup = \"psql -c '{NOTES}'\"\n");
    let check = pytest(MEETS).file("cotenant.toml", &config).run("check --scenario writer --timeout 2m", &["pytest"]);
    check.judges_rightly("owns-table", 2, 2);
}

#[test]
fn a_test_that_fails_every_trial_over_another_jobs_file_is_not_accused() {
    let tests = r#"
held, tries = pathlib.Path("held"), pathlib.Path("tries")
def test_sound_holds():
    if count():
        tries.touch()
        held.touch()
        until(lambda: len(tries.read_text()) >= 3)
        held.unlink()
def test_sound_needs():
    if count():
        until(lambda: held.exists() or (tries.exists() and tries.read_text()))
        is_held = held.exists()
        open(tries, "a").write("x")
        assert not is_held
"#;
    let check = pytest(tests).run(CHECK, &["pytest"]).judges_rightly("", 0, 2);
    check.says("one-job").says("test_sound_needs passes by itself");
}

#[test]
fn what_jobs_cannot_share_leaves_one_job() {
    let cotenant = pytest("def test_flawed(): assert count() == 0\ndef test_sound(): assert count() >= 0\n");
    for (option, why) in [("--in-place", "needs a copy"), ("--reset true", "could disturb")] {
        let check = cotenant.run(&format!("{CHECK} {option}"), &["pytest"]).judges_rightly("owns-table", 1, 1);
        assert!(!check.says(why).output.contains("in job"));
    }
    cotenant.run("check --jobs 0", &["pytest"]).exits(2).says("from 1 to");
}

#[test]
fn a_signal_drops_every_jobs_copy() {
    let tests = r#"
@pytest.mark.parametrize("name", "ab")
def test_stays(name):
    if count():
        pathlib.Path(name).touch()
        until(lambda: False)
"#;
    let database = Database::new(NOTES);
    let cotenant = pytest_on(&database, tests);
    let running = cotenant.start(CHECK, &["pytest"]);
    wait_until("both jobs are under way", || cotenant.path("a").exists() && cotenant.path("b").exists());
    running.signal("TERM");
    assert_eq!(running.finish().exits(143).report["verdict"], "inconclusive");
    assert!(database.copies().is_empty());
}
