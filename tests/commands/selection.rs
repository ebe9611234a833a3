//! `--only` and `--changed` judge some tests as the whole suite would.

use cotenant_tests::fixtures::{NOTES, pytest_on};
use cotenant_tests::{Cotenant, Database, Finished};

const CONFTEST: &str = r#"import pytest

@pytest.fixture
def most():
    return 1000
"#;
const TESTS: &str = r#"
def is_few():
    return count() < 1000

def test_old_flawed():
    open("ran", "a").write("x")
    assert count() == 0

def test_with_helper():
    assert is_few()

def test_with_fixture(most):
    assert count() < most
"#;

/// A repository whose suite has been checked once.
fn checked_repository() -> Cotenant {
    let cotenant = pytest_on(&Database::new(NOTES), TESTS).file("conftest.py", CONFTEST);
    cotenant.commit_all();
    cotenant.run("check --scenario none", &["pytest"]).exits(0);
    cotenant
}

fn edited(cotenant: Cotenant, file: &str, old: &str, new: &str) -> Cotenant {
    let text = cotenant.read(file).replacen(old, new, 1);
    cotenant.file(file, &text)
}

fn judged(check: &Finished) -> Vec<(&str, &str)> {
    check.verdicts().into_iter().map(|(test, verdict)| (test.rsplit("::").next().unwrap(), verdict)).collect()
}

#[test]
fn only_a_new_test_is_run_and_judged() {
    let added = "def test_new():\n    assert count() == 0\n\ndef test_with_helper";
    let cotenant = edited(checked_repository(), "test_it.py", "def test_with_helper", added);
    let check =
        cotenant.run("check --changed HEAD", &["pytest"]).exits(1).says("selected 1 test: test_it.py::test_new");
    assert_eq!(judged(&check), [("test_new", "caught")]);
    assert_eq!(cotenant.read("ran"), "x");
}

#[test]
fn a_changed_helper_or_fixture_selects_the_tests_that_use_it() {
    let cotenant = edited(checked_repository(), "test_it.py", "count() < 1000", "count() < 1");
    assert_eq!(judged(&cotenant.run("check --changed HEAD", &["pytest"]).exits(1)), [("test_with_helper", "caught")]);
    let cotenant = edited(edited(cotenant, "test_it.py", "count() < 1", "count() < 1000"), "conftest.py", "1000", "1");
    assert_eq!(judged(&cotenant.run("check --changed HEAD", &["pytest"]).exits(1)), [("test_with_fixture", "caught")]);
}

#[test]
fn without_a_saved_rehearsal_the_whole_suite_is_rehearsed_and_only_the_change_is_judged() {
    let cotenant = edited(checked_repository(), "test_it.py", "assert is_few()", "assert is_few() is True");
    std::fs::remove_file(cotenant.path("cotenant.out/rehearsal.json")).unwrap();
    assert_eq!(judged(&cotenant.run("check --changed HEAD", &["pytest"]).exits(0)), [("test_with_helper", "survived")]);
}

#[test]
fn a_change_that_touches_no_test_passes_and_says_so_but_a_failing_one_does_not() {
    let cotenant = checked_repository().file("README.md", "Notes\n");
    cotenant.run("check --changed HEAD", &["pytest"]).exits(0).says("No new or changed test");
    cotenant.run("check --changed nowhere", &["pytest"]).exits(2).says("--changed `nowhere`");
    let cotenant = edited(cotenant, "test_it.py", "assert is_few()", "assert not is_few()");
    cotenant.run("check --changed HEAD", &["pytest"]).exits(4);
    let cotenant = edited(cotenant, "test_it.py", "assert not is_few()", "assert (");
    cotenant.run("check --changed HEAD", &["pytest"]).exits(4);
}

#[test]
fn an_empty_selection_starts_no_runner_and_a_runners_complaint_of_it_does_not_count() {
    let cotenant = pytest_on(&Database::new(NOTES), TESTS).file("conftest.py", CONFTEST).with_pytest_plugins();
    cotenant.commit_all();
    cotenant.run("check --scenario none", &["pytest", "-n1"]).exits(0);
    let cotenant = cotenant.file("README.md", "Notes\n");
    assert!(cotenant.run("check --changed HEAD", &["pytest", "-n1"]).exits(0).list("runs").is_empty());
    let cotenant = edited(cotenant, "conftest.py", "import pytest\n", "import pytest\nimport json\n");
    assert_eq!(cotenant.run("check --changed HEAD", &["pytest", "-n1"]).exits(0).list("runs").len(), 1);
    assert_eq!(cotenant.read("ran"), "x");
}

#[test]
fn a_new_indentation_and_a_helper_under_another_name_select_their_tests() {
    let tests = "from helpers import most as limit\ndef test_renamed():\n    assert count() < limit()\n\
        def test_indented():\n    if 'NEVER' in os.environ:\n        pass\n        assert count() == 0\n\
        def test_other():\n    assert count() == 0\n";
    let cotenant = pytest_on(&Database::new(NOTES), tests).file("helpers.py", "def most():\n    return 1000\n");
    cotenant.commit_all();
    let cotenant = edited(edited(cotenant, "helpers.py", "1000", "1"), "test_it.py", "        assert", "    assert");
    let check = cotenant.run("check --changed HEAD --scenario writer", &["pytest"]).exits(1);
    assert_eq!(judged(&check), [("test_indented", "caught"), ("test_renamed", "caught")]);
}

#[test]
fn code_behind_a_shared_fixture_selects_every_test() {
    let application = "import os, psycopg\nclass App:\n    def load(self):\n        \
        psycopg.connect(os.environ['DATABASE_URL']).execute('TABLE notes')\n        return 1\n";
    let tests = "import app\n@pytest.fixture(scope='session')\ndef limit():\n    return getattr(app.App(), 'lo' + 'ad')()\n\
        def test_first(limit):\n    count()\ndef test_second(limit):\n    assert count() < limit\n";
    let cotenant = pytest_on(&Database::new(NOTES), tests).file("app.py", application);
    cotenant.commit_all();
    cotenant.run("check --scenario none", &["pytest"]).exits(0);
    edited(cotenant, "app.py", "return 1", "return 0")
        .run("check --changed HEAD --scenario none", &["pytest"])
        .exits(4);
}

#[test]
fn a_table_that_only_another_test_writes_is_still_shared_for_a_test_checked_alone() {
    let database = Database::new(&format!("{NOTES}; INSERT INTO notes (author_id) VALUES ('old')"));
    let tests = r#"
def test_writes(): sql("DELETE FROM notes WHERE id = %s", sql("INSERT INTO notes (author_id) VALUES ('me') RETURNING id").fetchone())
def test_flawed(): assert count() == 1
"#;
    let cotenant = pytest_on(&database, tests);
    for _first_and_from_the_saved_rehearsal in 0..2 {
        assert_eq!(judged(&cotenant.run("check --only test_fl*", &["pytest"]).exits(1)), [("test_flawed", "caught")]);
    }
    cotenant.run("check --only test_missing", &["pytest"]).exits(2).says("matches no test");
}

#[test]
fn a_line_that_is_removed_or_commented_out_selects_its_test() {
    let line = "    open(\"ran\", \"a\").write(\"x\")\n";
    for replacement in ["", "    # open()\n"] {
        let cotenant = edited(checked_repository(), "test_it.py", line, replacement);
        assert_eq!(
            judged(&cotenant.run("check --changed HEAD", &["pytest"]).exits(1)),
            [("test_old_flawed", "caught")]
        );
    }
}

#[test]
fn a_change_whose_tests_are_skipped_proves_nothing() {
    let cotenant = edited(checked_repository(), "test_it.py", "assert is_few()", "pytest.skip()");
    cotenant.run("check --changed HEAD", &["pytest"]).exits(4).says("all were skipped");
}

#[test]
fn accepting_the_findings_of_some_tests_keeps_those_of_the_whole_suite() {
    let cotenant = checked_repository();
    let leak = "version = 1\n\n[[finding]]\ntest = \"pytest\"\nkind = \"leak\"\nresource = \"table:public.notes\"\n";
    let cotenant = cotenant.file("cotenant.accepted.toml", leak);
    cotenant.run("check --only test_with_helper --accept", &["pytest"]).exits(0).says("1 finding in");
}

#[test]
fn a_new_test_is_not_taken_for_an_old_one_with_another_number() {
    let test = |name: &str| format!("def test_{name}():\n    assert count() >= 0\n\ndef is_few");
    let cotenant = edited(checked_repository(), "test_it.py", "def is_few", &test("100"));
    cotenant.run("check --only test_100", &["pytest"]).exits(0);
    let cotenant = edited(cotenant, "test_it.py", "def is_few", &test("101"));
    assert_eq!(judged(&cotenant.run("check --only test_101", &["pytest"]).exits(0)), [("test_101", "survived")]);
}

#[test]
fn a_new_test_gets_a_copy_of_its_own_database_and_may_not_bypass_the_proxy() {
    let (database, other) = (Database::new(NOTES), Database::new(NOTES));
    other.sql("INSERT INTO notes (author_id) VALUES ('older')");
    let cotenant = pytest_on(&database, TESTS).file("conftest.py", CONFTEST).env("OTHER", &other.name);
    cotenant.run("check --scenario none", &["pytest"]).exits(0);
    let new = "def connect(**where): return psycopg.connect(os.environ['DATABASE_URL'], autocommit=True, **where)\n\
        def test_other(): connect(dbname=os.environ['OTHER']).execute(\"INSERT INTO notes (author_id) VALUES ('me')\")\n\
        def is_few";
    let cotenant = edited(cotenant, "test_it.py", "def is_few", new);
    cotenant.run("check --only test_other", &["pytest"]).exits(0).on_copies();
    assert_eq!(other.sql("SELECT author_id FROM notes"), "older");

    cotenant.commit_all();
    let new =
        format!("def test_direct():\n    connect(port={}).execute('TABLE notes')\ndef is_few", database.server.port);
    let cotenant = edited(cotenant, "test_it.py", "def is_few", &new);
    cotenant.run("check --changed HEAD", &["pytest"]).exits(4).says("past the proxy");
}

#[test]
fn new_tests_are_judged_rightly_from_a_rehearsal_without_its_values() {
    let database = Database::new(&format!("{NOTES}; CREATE TABLE events (id serial PRIMARY KEY, span text NOT NULL)"));
    let tests = r#"
def with_note(author):
    own = sql("INSERT INTO notes (author_id) VALUES (%s) RETURNING id", [author]).fetchone()
    found = sql("SELECT count(*) FROM notes WHERE author_id = %s", [author]).fetchone()[0]
    sql("DELETE FROM notes WHERE id = %s", own)
    return found

def test_old_note():
    open("ran", "a").write("x")
    assert with_note("ann") > 0

def test_old_event():
    sql("DELETE FROM events WHERE id = %s", sql("INSERT INTO events (span) VALUES ('1 to 2') RETURNING id").fetchone())
"#;
    let cotenant = pytest_on(&database, tests);
    cotenant.commit_all();
    cotenant.run("check --scenario none", &["pytest"]).exits(0);
    std::fs::remove_file(cotenant.path("cotenant.out/private-values.json")).unwrap();
    let new = r#"
def test_flawed_shared_author():
    assert with_note("ann") == 1

def test_sound_own_author():
    assert with_note("bob") == 1

def test_sound_reader():
    assert all(" to " in span for span, in sql("SELECT span FROM events"))
"#;
    let all = cotenant.read("test_it.py") + new;
    let cotenant = cotenant.file("test_it.py", &all).file("ran", "");
    for _from_the_cached_file_and_from_the_one_that_this_saves in 0..2 {
        let check = cotenant.run("check --changed HEAD", &["pytest"]).says("of 1 more test");
        check.judges_rightly("owns-table", 1, 2);
    }
    assert_eq!(cotenant.read("ran"), "");
    cotenant.run("run", &["pytest"]);
    assert!(cotenant.path("cotenant.out/private-values.json").exists(), "a run rehearses the whole suite anew");
}

#[test]
fn values_are_used_only_with_the_rehearsal_that_they_belong_to() {
    let cotenant = checked_repository();
    let is_recalled = |cotenant: &Cotenant| cotenant.run("run", &["pytest"]).output.contains("to rehearse anew");
    let earlier = cotenant.read("cotenant.out/rehearsal.json");
    assert!(is_recalled(&cotenant));
    std::fs::remove_file(cotenant.path("cotenant.out/rehearsal.json")).unwrap();
    assert!(!is_recalled(&cotenant));
    assert!(!is_recalled(&cotenant.file("cotenant.out/rehearsal.json", &earlier)));
}
