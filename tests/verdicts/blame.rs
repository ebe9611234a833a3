//! A finding names the place where its fix goes, and one cause is told once.

use cotenant_tests::Database;
use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use serde_json::{Value, json};

const ANYONE: &str = "check --scenario writer --neighbours anyone";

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
    let check = cotenant.run(ANYONE, &["pytest"]).judges_rightly("owns-table", 2, 12);
    let check = check.says("The statement is in the fixture existing, at test_it.py:9.").says("; 1 warning;");
    let check = check.says("The same cause affects 13 more tests").says("1 more resource");
    let starts = ["CAUGHT", "WARNED", "::error", "::warning"];
    let headings = check.output.lines().filter_map(|line| starts.into_iter().find(|start| line.starts_with(start)));
    assert_eq!(headings.collect::<Vec<_>>(), starts);

    let occurrences = |file: &str, text: &str| cotenant.read(&format!("cotenant.out/{file}")).matches(text).count();
    assert_eq!(occurrences("summary.md", "### Also caught\n\n- ` test_it.py::test_flawed[1] `"), 1);
    assert_eq!([occurrences("summary.md", "**Fix:**"), occurrences("report.html", "<article")], [2, 2]);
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

#[test]
fn a_stored_message_keeps_the_assertions_own_words() {
    let tests = r#"
def test_flawed():
    authors = " ".join(author for (author,) in sql("SELECT author_id FROM notes"))
    assert not count(), (
        f"strangers wrote notes here: {authors}")
def test_sound(): assert count() >= 0
"#;
    let check = pytest(tests).run("check --scenario writer", &["pytest"]).judges_rightly("owns-table", 1, 1);
    let message = check.finding("test_flawed")["message"].as_str().unwrap();
    assert!(message.contains("strangers wrote notes here: … assert not 2 + where 2 = count()"), "{message}");
}

#[test]
fn github_gets_the_ten_most_important_annotations_of_a_level() {
    let tables: String = (0..12).map(|n| format!("CREATE TABLE t{n} (n int);")).collect();
    let tests = r#"
@pytest.mark.parametrize("n", range(12))
def test_wipes(n): sql(f"DELETE FROM t{n}")
def test_wipes_the_last_too(): test_wipes(11)
def test_flawed(): assert count() == 0
"#;
    let database = Database::new(&format!("{NOTES}; {tables}"));
    let check = pytest_on(&database, tests).env("GITHUB_ACTIONS", "true").run(ANYONE, &["pytest"]);
    let annotations = |level: &str| check.output.lines().filter(|line| line.starts_with(level)).collect::<Vec<_>>();
    assert_eq!((annotations("::error").len(), annotations("::warning").len()), (1, 10), "{}", check.output);
    assert!(annotations("::warning")[0].contains("public.t11"), "{}", check.output);
}

#[test]
fn a_bare_name_means_the_table_that_the_connections_search_path_finds() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE SCHEMA old; CREATE TABLE old.notes (n int); CREATE TABLE kinds (n int);
        CREATE TABLE old.kinds AS SELECT 1 AS n"
    ));
    let tests = r#"
def in_old(query):
    db = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    assert db.execute("SELECT FROM kinds WHERE n = -1").rowcount == 0
    db.execute("SET search_path = old")
    return db.execute(query)
def test_flawed(): assert count() == 0
def test_sound_wiping(): sql("INSERT INTO notes (author_id) VALUES ('me')"); sql("DELETE FROM notes")
def test_sound_wiping_the_old(): in_old("DELETE FROM notes")
def test_sound_on_reference_data():
    sql("INSERT INTO kinds VALUES (2)"); sql("DELETE FROM kinds WHERE n = 2")
    assert in_old("SELECT FROM kinds").rowcount == 1
"#;
    let check = pytest_on(&database, tests).run("check --scenario writer", &["pytest"]);
    let check = check.judges_rightly("owns-table", 1, 3);
    let wipes = ["wiping table:public.notes", "wiping_the_old table:old.notes"];
    assert_eq!(check.findings()[1..], wipes.map(|wipe| format!("wipe test_it.py::test_sound_{wipe}")));
    assert_eq!(check.finding("test_flawed")["company"]["such_as"], json!(["test_it.py::test_sound_wiping"]));
}

#[test]
fn dropping_an_earlier_runs_scratch_schema_is_no_wipe() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE SCHEMA run_5f3a9c CREATE TABLE jobs (); CREATE TABLE jobs_5f3a9c ();
        CREATE SCHEMA app2024 CREATE TABLE users ()"
    ));
    let tests = r#"
def test_it():
    sql("DROP SCHEMA IF EXISTS run_5f3a9c CASCADE; DROP TABLE IF EXISTS jobs_5f3a9c")
    sql("DROP SCHEMA app2024 CASCADE; CREATE SCHEMA app2024 CREATE TABLE users ()")
"#;
    let check = pytest_on(&database, tests).run("check --scenario none", &["pytest"]).exits(0);
    assert_eq!(check.findings(), ["wipe test_it.py::test_it schema:app2024"]);
}
