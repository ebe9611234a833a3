//! A test that fails beside the neighbour ends as a finding, or as unstable with its reason.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Database, Service, wait_until};

const WRITER: &str = "check --scenario writer";

#[test]
fn a_name_that_is_new_in_each_run_is_caught_accepted_and_replayed() {
    let tests = r#"
import uuid
@pytest.mark.parametrize("order", [str(uuid.uuid4())])
def test_flawed(order): assert count() == 0
@pytest.mark.parametrize("order", [uuid.uuid4().hex, uuid.uuid4().hex])
def test_sound(order): assert count() >= 0
"#;
    let cotenant = pytest(tests);
    let check = cotenant.run(WRITER, &["pytest"]).judges_rightly("owns-table", 1, 2);
    let id = check.finding("test_flawed[*]")["id"].as_str().unwrap();
    cotenant.run(&format!("replay {id}"), &[]).exits(1).says("It recurred");
    let entry = "version = 1\n[[finding]]\ntest = 'test_it.py::test_flawed[*]'\nkind = 'owns-table'";
    let again = cotenant.file("cotenant.accepted.toml", entry).run(WRITER, &["pytest"]).exits(0);
    assert_eq!(again.says("1 flawed but allowed").finding("test_flawed[*]")["id"], id);
}

#[test]
fn a_command_that_runs_pytest_twice() {
    let tests = "def test_flawed(): assert count() == 0\ndef test_sound(): assert count() >= 0\n";
    let cotenant = pytest(tests).file("test_unit.py", "def test_offline(): assert 1 < 2\n");
    let check = cotenant.shell(WRITER, "pytest test_unit.py; pytest test_it.py");
    check.judges_rightly_sparing("owns-table", 1, 2, &["offline"]).says("control test_it.py::test_flawed passed");
}

#[test]
fn a_test_that_no_selection_reaches_is_confirmed_in_the_whole_suite() {
    let cotenant = pytest("def test_flawed(): assert count() == 0\ndef test_sound(): assert count() >= 0\n");
    for options in ["", "--shard 1/1"] {
        let script = r#"[ -z "$COTENANT_SELECTION" ] || exit 5; pytest"#;
        cotenant.shell(&format!("{WRITER} {options}"), script).judges_rightly("owns-table", 1, 1);
    }
}

#[test]
fn a_skipped_subtest_does_not_skip_its_test() {
    let tests = r#"
def some(subtests):
    with subtests.test("optional"): pytest.skip()
def test_flawed(subtests): some(subtests); assert count() == 0
def test_sound(subtests): some(subtests); assert count() >= 0
"#;
    pytest(tests).run(WRITER, &["pytest"]).judges_rightly("owns-table", 1, 1);
}

#[test]
fn tests_that_go_round_the_proxy_and_fail_make_the_check_inconclusive() {
    let database = Database::new(NOTES);
    let tests = r#"
def test_proxied(): assert count() >= 0
def test_direct():
    assert psycopg.connect(pathlib.Path("settings.ini").read_text()).execute("SELECT FROM notes").rowcount == 0
"#;
    let check = pytest_on(&database, tests).file("settings.ini", &database.url()).run(WRITER, &["pytest"]).exits(4);
    let check = check.says("such as test_it.py::test_direct").says("settings.ini:1 names the server");
    check.is_unstable("test_direct", "none of its own traffic goes through the proxy");
}

#[test]
fn junit_xml_counts_beside_a_followed_runner() {
    let script = r#"pytest --junitxml=py.xml || :
        [ "$(sql "SELECT count(*) FROM notes")" = 0 ] || failure="<failure/>"
        echo "<testsuite name='shell'><testcase name='flawed'>$failure</testcase></testsuite>" >shell.xml"#;
    let check = pytest("def test_sound(): assert count() >= 0\n").shell(&format!("{WRITER} --junit *.xml"), script);
    check.judges_rightly("owns-table", 1, 1);
}

#[test]
fn a_test_that_asserts_on_what_a_shared_fixture_read_is_no_bypass() {
    let tests = r#"
@pytest.fixture(scope="module")
def existing(): return count()
def test_sound(existing): assert existing >= 0
def test_flawed(existing): assert existing == 0
"#;
    let check = pytest(tests).run(WRITER, &["pytest"]).judges_rightly("owns-table", 1, 1);
    assert!(check.says("in the fixture existing").report["reason"].is_null());
}

#[test]
fn a_snapshot_that_parse_takes_does_not_hide_the_foreign_row() {
    let database = Database::new(NOTES);
    database.sql(&format!("ALTER DATABASE {} SET default_transaction_isolation = 'repeatable read'", database.name));
    let tests = r#"
import asyncio, asyncpg
async def fetch(*query): return await (await asyncpg.connect(os.environ["DATABASE_URL"])).fetch(*query)
def test_flawed_in_one_batch(): assert not sql("SELECT FROM notes WHERE id > %s", [0]).rowcount
def test_flawed_after_describing(): assert not asyncio.run(fetch("SELECT id FROM notes WHERE id > $1", 0))
def test_sound(): assert not asyncio.run(fetch("SELECT id FROM notes WHERE author_id = $1", "nobody"))
"#;
    pytest_on(&database, tests).run("check --scenario writer", &["pytest"]).judges_rightly("owns-table", 2, 1);
}

/// Its session stays open, so the server keeps its counts of writes back.
#[test]
fn a_table_that_only_a_standing_service_writes_is_not_reference_data() {
    let service = r#"
import os, socket, uuid, psycopg
db, listener = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True), socket.socket(socket.AF_UNIX)
listener.bind("starting"); listener.listen(); os.rename("starting", "service")
while client := listener.accept()[0]:
    db.execute("SELECT FROM notes LIMIT 1")
    db.execute("INSERT INTO notes (author_id) VALUES (%s)", [str(uuid.uuid4())])
    client.close()
"#;
    let tests = r#"
import socket
def added():
    before, service = count(), socket.socket(socket.AF_UNIX)
    service.connect("service"); service.recv(1)
    return count() - before
def test_flawed(): assert added() == 1
def test_sound(): assert added() >= 1
"#;
    let database = Database::new(&format!("{NOTES}; INSERT INTO notes (author_id) VALUES ('old')"));
    let cotenant = pytest_on(&database, tests);
    let _service = Service(cotenant.beside(&["python3", "-c", service]).spawn().unwrap());
    wait_until("the service listens", || cotenant.path("service").exists());
    cotenant.run("check --scenario writer", &["pytest"]).judges_rightly("owns-table", 1, 1);
}
