//! A finding names what an experiment showed, and its advice follows from that.

use cotenant_tests::Database;
use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use serde_json::json;

const TICKETS: &str = "
    CREATE TABLE agents (id uuid PRIMARY KEY);
    CREATE TABLE tickets (ref text PRIMARY KEY, agent_id uuid REFERENCES agents, desk_id text, state text);
    CREATE TABLE receipts (id serial PRIMARY KEY, note text)";
const HELP_DESK: &str = r#"def close_all(sql):
    closed = sql("UPDATE tickets SET state = 'closed' WHERE state = 'open' RETURNING ref").fetchall()
    sql("SELECT count(*) FROM tickets")
    return [ref for (ref,) in closed]
def load_of(sql, desk): return sql("SELECT FROM tickets WHERE desk_id = %s", [desk]).rowcount
"#;

#[test]
fn the_statement_its_line_and_the_fix_follow_from_what_the_foreign_row_met() {
    let tests = r#"
import desk, uuid
@pytest.fixture
def ticket():
    sql("INSERT INTO tickets (ref, desk_id, state) VALUES (%s, 'front', 'open')", [ref := str(uuid.uuid4())])
    yield ref
    sql("DELETE FROM tickets WHERE ref = %s", [ref])
def test_flawed_sweep(ticket): assert desk.close_all(sql) + desk.close_all(sql) == [ticket]
def test_sound_sweep(ticket): assert ticket in desk.close_all(sql)
def test_flawed_constant(ticket): assert desk.load_of(sql, "front") == 1
def test_flawed_own(ticket):
    assert sql("SELECT ref FROM tickets").fetchall() == [(ticket,)]
def claim(): return sql("UPDATE tickets SET state = 'taken' WHERE state = 'open' RETURNING ref").fetchall()
def test_flawed_claim(ticket): assert claim() == [(ticket,)]
def test_flawed_id():
    first, then = (sql("INSERT INTO receipts (note) VALUES ('paid') RETURNING id").fetchone()[0] for _ in range(2))
    sql("SELECT FROM receipts")
    assert then == first + 1
"#;
    let cotenant = pytest_on(&Database::new(TICKETS), tests).file("desk.py", HELP_DESK);
    let check = cotenant.run("check --scenario writer", &["pytest"]).judges_rightly("owns-table", 5, 1);
    let fix = |test| check.finding(test)["fix"].as_str().unwrap();
    let sweep = check.finding("flawed_sweep");
    assert_eq!((&sweep["source"], &sweep["possible_statements"]), (&json!({"file": "desk.py", "line": 2}), &json!([])));
    assert!(fix("flawed_sweep").starts_with("leave the application's query at desk.py:2 as it is"), "{}", check.output);
    assert!(fix("flawed_constant").starts_with("give this test its own desk_id"), "{}", check.output);
    assert!(fix("flawed_own").starts_with("scope the read") && check.finding("flawed_own")["source"].is_null());
    assert!(fix("flawed_claim").starts_with("assert only on the rows that this test made"), "{}", check.output);
    assert!(fix("flawed_id").starts_with("use the id that the INSERT returns"), "{}", check.output);
    assert!(
        !check.output.contains("count(*) FROM tickets") && !cotenant.read("cotenant.out/report.json").contains("front")
    );
    let check =
        check.says("desk.py:2   UPDATE tickets SET").says("Failed   test_it.py:13 ").says("Row      state = 'open'");
    check.says("desk_id = 'front', a constant that other tests use too, such as test_it.py::test_flawed_");
}

#[test]
fn a_test_that_compares_two_reports_is_blamed_on_the_statement_that_it_asserts_on() {
    let tests = r#"
def report(): return count(), sql("SELECT body FROM notes").rowcount
def test_flawed(): assert report()[0] == report()[0]
"#;
    let check = pytest(tests).run("check --scenario writer", &["pytest"]).exits(1);
    let finding = check.finding("test_flawed");
    assert_eq!(
        (&finding["trigger"], &finding["possible_statements"]),
        (&"SELECT count(*) FROM notes".into(), &json!([]))
    );
}

#[test]
fn statements_that_fail_a_test_only_together_are_shown_as_a_choice_in_every_format() {
    let tests = "def test_flawed(): assert count() + sql('SELECT id FROM notes').rowcount < 2";
    let cotenant = pytest(tests);
    let check =
        cotenant.run("check --scenario writer", &["pytest"]).exits(1).says("Or       SELECT count(*) FROM notes");
    assert_eq!(check.finding("test_flawed")["possible_statements"], json!(["SELECT count(*) FROM notes"]));
    for file in ["summary.md", "report.html", "junit.xml", "report.sarif"] {
        assert!(cotenant.read(&format!("cotenant.out/{file}")).contains("no run told this from"), "{file}");
    }
}

#[test]
fn the_table_with_the_leftovers_is_confirmed_on_a_copy_and_is_a_choice_in_place() {
    let tests = r#"
import uuid
def test_flawed():
    sql("INSERT INTO agents VALUES (%s)", [agent := uuid.uuid4()])
    assert sql("INSERT INTO tickets (ref, agent_id) VALUES ('T-1', %s) ON CONFLICT DO NOTHING", [agent]).rowcount
"#;
    let check = |line| pytest_on(&Database::new(TICKETS), tests).run(line, &["pytest"]).exits(1);
    let on_copies = check("check --scenario writer").says("left in public.tickets ");
    assert_eq!(on_copies.finding("test_flawed")["resource_is_certain"], true);
    check("check --scenario writer --in-place").says("left in one of public.tickets, public.agents");
}

#[test]
fn an_id_that_is_asserted_by_its_number_is_put_down_to_the_sequence() {
    let tests = r#"
def test_flawed():
    with psycopg.connect(os.environ["DATABASE_URL"]) as db, db.transaction(force_rollback=True):
        assert db.execute("INSERT INTO notes (author_id) VALUES ('me') RETURNING id").fetchone() == (1,)
"#;
    let check =
        pytest(tests).run("check --scenario writer", &["pytest"]).exits(1).says("the likeliest cause is its sequence");
    assert_eq!(check.finding("test_flawed")["pattern"], "generated-id");
}

#[test]
fn a_missing_order_is_told_from_a_tie_and_neither_speaks_of_foreign_data() {
    let tests = r#"
def authors(order): return [author for author, _ in sql("SELECT author_id, body FROM notes " + order)]
def test_flawed_no_order(): assert authors("") == ["ann", "bo"] and sql("SELECT body, id FROM notes").rowcount
def test_flawed_tie(): assert authors("ORDER BY body") == ["ann", "bo"]
def test_sound(): assert sorted(authors("")) == ["ann", "bo"]
"#;
    let database =
        Database::new(&format!("{NOTES}; INSERT INTO notes (author_id, body) VALUES ('ann', 'hi'), ('bo', 'hi')"));
    let check =
        pytest_on(&database, tests).run("check --scenario shuffle", &["pytest"]).judges_rightly("unordered", 2, 1);
    assert_eq!(["no_order", "flawed_tie"].map(|test| &check.finding(test)["pattern"]), ["no-order", "tie"]);
    assert!(!check.output.contains("foreign"), "{}", check.output);
    check.says("give the query an ORDER BY").says("end the ORDER BY with a unique column");
}

#[test]
fn a_leak_of_rows_is_shown_on_the_test_that_leaves_them() {
    let tests = "def test_tidy(): count()\ndef test_leaves(): sql(\"INSERT INTO notes (author_id) VALUES (%s)\", [os.urandom(16).hex()])";
    let check = pytest(tests).run("check --scenario writer", &["pytest"]).exits(0);
    check.says("WARNED  test_it.py::test_leaves  leaks table:public.notes");
}
