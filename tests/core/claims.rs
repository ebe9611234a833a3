//! A claim is checked against what really happens.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use cotenant_tests::fixtures::{NOTES, claim, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, Service, suite, tool};

const QUIET: &str = "check --scenario none";

fn owned(cotenant: Cotenant) -> Cotenant {
    cotenant.file("cotenant.toml", &claim("table:public.notes", "*owner"))
}

fn start_service(database: &Database<'_>, statement: &str) -> Service {
    let mut python = tool("python3");
    python.arg(suite("python/standing_service.py")).args([&database.url(), statement]).stdout(Stdio::piped());
    let mut service = Service(python.spawn().unwrap());
    BufReader::new(service.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    service
}

#[test]
fn two_owners_cannot_claim_one_resource() {
    let tests = "def test_a(): assert count() == 0\ndef test_b(): assert count() == 0\n";
    let with = |claims: [(&str, &str); 2]| {
        pytest(tests)
            .file("cotenant.toml", &claims.map(|(resource, owner)| claim(resource, owner)).concat())
            .run(QUIET, &["pytest"])
    };
    let check = with([("table:*.notes", "*_a"), ("table:public.no*", "*_b")]).exits(1).says("So does *_a");
    assert_eq!(check.findings(), ["claim-collision *_b table:public.notes"]);
    with([("table:*.notes", "*_a"), ("table:public.*", "*test_a")]).exits(0);
    with([("table:public.notes", "*_a"), ("table:public.other", "*_b")]).exits(0);
}

#[test]
fn another_test_may_use_it_before_or_after_its_owner_but_not_meanwhile() {
    let tests = r#"
def meet(mine, theirs):
    pathlib.Path(mine).touch()
    until(lambda: "MEET" not in os.environ or pathlib.Path(theirs).exists())
def test_before(): sql("SELECT FROM notes WHERE id = 0")
def test_owner(): assert count() == 0; meet("a", "b"); meet("a", "c")
def test_other(): meet("b", "a"); sql("SELECT FROM notes WHERE id = 0"); meet("c", "a")
"#;
    owned(pytest(tests)).run("check", &["pytest"]).exits(0);
    let check = owned(pytest(tests)).shell(QUIET, "export MEET=1; pytest -k owner & pytest -k other; wait").exits(1);
    assert_eq!(check.findings(), ["claim-collision test_it.py::test_owner table:public.notes"]);
    check.says("test_it.py::test_other used it at the same time");
}

#[test]
fn a_process_that_is_no_test_collides_but_a_tests_own_child_does_not() {
    let tests = r#"
def test_owner():
    count()
    pathlib.Path("go").touch()
    os.system(os.environ.get("CHILD", ""))
    until(pathlib.Path("done").exists)
"#;
    let reader = r#"psql "$DATABASE_URL" -Xc "SELECT FROM notes WHERE id = 0"; touch done"#;
    owned(pytest(tests)).env("CHILD", reader).run(QUIET, &["pytest"]).exits(0);
    let script = format!("(until [ -e go ]; do sleep 0.01; done; {reader}) & pytest");
    owned(pytest(tests)).shell(QUIET, &script).exits(1).says("A process that belongs to no test (psql)");
}

/// It writes and tidies up, and waits for the service to have done its part.
const WAKES_THE_SERVICE: &str = r#"
def test_owner():
    seen = lambda: sql("SELECT array_agg(body) FROM notes WHERE author_id = 'service'").fetchone()
    before = seen()
    sql("INSERT INTO notes (author_id) VALUES ('me'), ('me')")
    sql("DELETE FROM notes WHERE author_id = 'me'")
    if "ALONE" not in os.environ:
        sql("NOTIFY work")
        until(lambda: seen() != before)
"#;

#[test]
fn a_standing_service_that_writes_to_it_collides() {
    let database = Database::new(NOTES);
    let _service = start_service(&database, "INSERT INTO notes (author_id) VALUES ('service')");
    let check = owned(pytest_on(&database, WAKES_THE_SERVICE)).run("check", &["pytest"]).exits(1);
    assert_eq!(check.finding("*owner")["kind"], "claim-collision");
    check.says("Something outside the proxy made 1 write or more");
    // It wrote a moment ago, but not during this rehearsal.
    owned(pytest_on(&database, WAKES_THE_SERVICE)).env("ALONE", "1").run(QUIET, &["pytest"]).exits(0);
}

#[test]
fn what_the_suite_does_unseen_is_not_taken_for_an_outside_writer() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE TABLE replies (note int REFERENCES notes ON DELETE SET NULL); CREATE TABLE audit (n int); CREATE TABLE made (n int);
        CREATE TABLE many (n int UNIQUE); CREATE TABLE nested (n int);
        CREATE FUNCTION make() RETURNS void LANGUAGE sql AS 'INSERT INTO made VALUES (1)';
        CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit VALUES (1); RETURN NULL; END $$;
        CREATE TRIGGER log AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION log();
        INSERT INTO notes (author_id) VALUES ('old'); INSERT INTO replies VALUES (1)"
    ));
    let script = r#"sql "INSERT INTO notes (author_id) VALUES ('me')" "DELETE FROM notes WHERE id = 1" "SELECT make()" \
        "WITH w AS (INSERT INTO nested VALUES (1), (2) RETURNING n) SELECT count(*) FROM w" \
        BEGIN "SAVEPOINT s" "DELETE FROM notes WHERE id > 0" "ROLLBACK TO s" COMMIT BEGIN "TRUNCATE notes CASCADE" ROLLBACK
        sql "INSERT INTO many VALUES (1), (2), (2)" || :"#;
    Cotenant::on(&database).file("cotenant.toml", &claim("table:*", "*")).shell(QUIET, script).exits(0);
}

#[test]
fn a_test_that_already_fails_is_told_of_the_service_that_it_reads_beside() {
    let database = Database::new(NOTES);
    let _service = start_service(&database, "INSERT INTO notes (author_id) VALUES ('service')");
    let tests = format!("{WAKES_THE_SERVICE}    assert count() == 0\n");
    let check = pytest_on(&database, &tests).run("check", &["pytest"]).exits(4);
    assert_eq!(check.verdicts()["test_it.py::test_owner"], "already-failing");
    assert_eq!(check.finding("test_owner")["company"]["outside_writer"], true);
    check.says("It fails without a neighbour, and this read").says("Something outside the proxy writes to it");
}

#[test]
fn a_claim_that_matches_nothing_is_reported() {
    let claims = claim("table:notes", "*") + &claim("table:public.notes", "*renamed");
    let check = pytest("def test_it(): assert count() >= 0\n")
        .file("cotenant.toml", &claims)
        .run("check", &["pytest"])
        .exits(0);
    check.says("The claim on table:notes matches nothing that the suite shares").says("no test is called *renamed");
}
