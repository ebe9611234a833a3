//! A finding names the place where its fix goes, and one cause is told once.

use cotenant_tests::Database;
use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use serde_json::Value;

#[test]
fn a_shared_fixtures_teardown_is_not_blamed_on_the_last_test() {
    let tests = r#"
@pytest.fixture(scope="session", autouse=True)
def tidy():
    yield
    sql("TRUNCATE notes")
def test_reads(): assert count() >= 0
def test_offline(): assert 1 < 2
"#;
    let cotenant = pytest(tests);
    let check = cotenant.run("check --scenario writer", &["pytest"]).exits(0);
    assert_eq!(check.findings(), ["wipe fixture tidy table:public.notes"]);
    let finding = check.finding("fixture tidy");
    assert_eq!((&finding["file"], &finding["line"]), (&"test_it.py".into(), &7.into()));
    cotenant.run(&format!("replay {}", finding["id"].as_str().unwrap()), &[]).exits(1);
}

#[test]
fn one_cause_is_one_group_in_every_format_and_errors_come_first() {
    let tests = r#"
@pytest.fixture(autouse=True)
def empty(): sql("DELETE FROM drafts"); sql("DELETE FROM tags")
@pytest.fixture
def existing(): return count()
@pytest.mark.parametrize("n", range(2))
def test_flawed(existing, n): assert existing == 0
@pytest.mark.parametrize("n", range(12))
def test_sound(n): assert count() >= 0
"#;
    let database = Database::new(&format!("{NOTES}; CREATE TABLE drafts (n int); CREATE TABLE tags (n int)"));
    let cotenant = pytest_on(&database, tests).env("GITHUB_ACTIONS", "true");
    let check = cotenant.run("check --scenario writer", &["pytest"]).judges_rightly("owns-table", 2, 12);
    let check = check.says("The statement is in the fixture existing, at test_it.py:9.").says("; 1 warning;");
    let check = check.says("The same cause affects 13 more tests").says("1 more resource");
    let starts = ["CAUGHT", "WARNED", "::error", "::warning"];
    let headings = check.output.lines().filter_map(|line| starts.into_iter().find(|start| line.starts_with(start)));
    assert_eq!(headings.collect::<Vec<_>>(), starts);

    let occurrences = |file: &str, text: &str| cotenant.read(&format!("cotenant.out/{file}")).matches(text).count();
    assert_eq!([occurrences("summary.md", "### "), occurrences("report.html", "<article")], [2, 2]);
    assert_eq!([occurrences("junit.xml", "<failure"), occurrences("junit.xml", "Fix:")], [2, 2]);
    let sarif: Value = serde_json::from_str(&cotenant.read("cotenant.out/report.sarif")).unwrap();
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    assert_eq!(results.iter().map(|result| &result["level"]).collect::<Vec<_>>(), ["error", "warning"]);
}

#[test]
fn a_teardown_that_hangs_does_not_hide_the_assertion() {
    let tests = r#"
import threading
@pytest.fixture
def worker():
    done = threading.Event()
    yield done
    done.wait()
def test_it(worker): assert count() == 0, "there are strangers"; worker.set()
"#;
    let run = pytest(tests).run("run --scenario writer --timeout 8s", &["pytest"]).exits(1);
    assert!(run.test("test_it")["message"].as_str().unwrap().contains("AssertionError"), "{}", run.output);
    run.says("there are strangers");
}

#[test]
fn each_sarif_result_has_a_file_and_an_accepted_one_is_left_out() {
    let cotenant =
        pytest("import uuid\ndef test_a(): sql(f'CREATE TABLE t_{uuid.uuid4().hex}1 ()')\ndef test_b(): test_a()\n");
    let sarif = |line: &str| {
        cotenant.run(line, &["pytest"]).exits(0);
        serde_json::from_str::<Value>(&cotenant.read("cotenant.out/report.sarif")).unwrap()
    };
    let open = sarif("check --scenario none");
    let leak = &open["runs"][0]["results"][0];
    let has_file = leak["locations"][0]["physicalLocation"]["artifactLocation"]["uri"].is_string();
    assert!(leak["ruleId"] == "leak" && has_file && open["$schema"].is_string(), "{open:#}");
    assert_eq!(sarif("check --scenario none --accept")["runs"][0]["results"], Value::Array(vec![]));
}
