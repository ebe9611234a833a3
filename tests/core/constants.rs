//! Whose a value or a table is follows from who uses it, and not from what it is called.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, suite};

#[test]
fn a_constant_is_shared_if_two_tests_use_it() {
    let cotenant = Cotenant::on(&Database::new("SELECT")).within(suite("python"));
    cotenant.run("check --scenario writer", &["pytest", "test_constants.py"]).judges_rightly("owns-table", 6, 7);
}

#[test]
fn a_seeded_parent_is_shared_and_an_id_from_a_sequence_that_is_reset_is_not() {
    let tests = r#"
def on_shelf(shelf):
    [book] = sql("INSERT INTO books (shelf_id) VALUES (%s) RETURNING id", [shelf]).fetchone()
    try: return sql("SELECT id FROM books WHERE shelf_id = %s", [shelf]).fetchall() == [(book,)]
    finally: sql("DELETE FROM books WHERE id = %s", [book])
def test_sound_sibling(): on_shelf(1)
def test_flawed(): assert on_shelf(1)
def lend():
    sql("TRUNCATE readers, loans RESTART IDENTITY")
    [reader] = sql("INSERT INTO readers DEFAULT VALUES RETURNING id").fetchone()
    sql("INSERT INTO loans (reader_id) VALUES (%s)", [reader])
    assert sql("SELECT count(*) FROM loans WHERE reader_id = %s", [reader]).fetchone() == (1,)
def test_sound_drawn(): lend()
def test_sound_drawn_again(): lend()
"#;
    let database = Database::new(
        "CREATE TABLE shelves (id int PRIMARY KEY); INSERT INTO shelves VALUES (1), (2); ANALYZE shelves;
        CREATE TABLE books (id serial PRIMARY KEY, shelf_id int NOT NULL REFERENCES shelves);
        CREATE TABLE readers (id serial PRIMARY KEY); CREATE TABLE loans (reader_id int NOT NULL)",
    );
    pytest_on(&database, tests).run("check --scenario writer --neighbours anyone", &["pytest"]).judges_rightly(
        "owns-table",
        1,
        3,
    );
}

#[test]
fn a_part_of_a_tables_name_decides_nothing() {
    let tests = r#"
import uuid
def counts_one(table, where):
    key = str(uuid.uuid4())
    sql(f"INSERT INTO {table} VALUES (%s)", [key])
    try: assert sql(f"SELECT count(*) FROM {table} WHERE {where}", {"key": key}).fetchone() == (1,)
    finally: sql(f"DELETE FROM {table} WHERE id = %s", [key])
tables = pytest.mark.parametrize("table", ["immigration_cases", "bird_migrations", "pg_search_documents"])
@tables
def test_flawed(table): counts_one(table, "true")
@tables
def test_sound(table): counts_one(table, "id = %(key)s")
def test_sound_named_table(): counts_one("rows_of_test_sound_named_table", "true")
"#;
    let tables = ["immigration_cases", "bird_migrations", "pg_search_documents", "rows_of_test_sound_named_table"];
    let database = Database::new(&tables.map(|table| format!("CREATE TABLE {table} (id text PRIMARY KEY);")).concat());
    let check = pytest_on(&database, tests).run("check --scenario writer", &["pytest"]);
    check.on_copies().judges_rightly_sparing("owns-table", 3, 4, &["named_table"]).spares("named after the one test");
}

#[test]
fn a_table_in_a_database_that_the_run_creates_is_shared_if_the_user_says_so() {
    let database = Database::new("SELECT");
    let script = format!(
        r#"admin=$DATABASE_URL; sql "CREATE DATABASE {0}_run"; trap 'DATABASE_URL=$admin; sql "DROP DATABASE {0}_run"' EXIT
        DATABASE_URL=${{admin}}_run; sql "{NOTES}" "INSERT INTO notes (author_id) VALUES ('me')"
        [ "$(sql "SELECT count(*) FROM notes")" = 1 ]"#,
        database.name
    );
    let cotenant = Cotenant::on(&database).file("cotenant.toml", "[[table]]\nname = 'public.notes'\nshared = true");
    let check = cotenant.shell("check --scenario writer", &script).exits(1).says("assumes it owns public.notes");
    assert!(!check.output.contains("matches no table"), "{}", check.output);
}

#[test]
fn a_misspelt_column_is_refused_with_the_nearest_name() {
    let cotenant =
        pytest("def test_it(): count()").file("cotenant.toml", "[[table]]\nname = '*'\ncolumns.bodi = 'identity'");
    cotenant.run("check", &["pytest"]).exits(2).says("unknown column `bodi`; did you mean `body`?");
}

#[test]
fn a_row_sorts_first_even_if_a_test_uses_the_end_of_the_type() {
    let tests = r#"
import uuid
def take(queue, priority):
    job = uuid.uuid4()
    sql("INSERT INTO jobs VALUES (%s, %s, %s)", [job, queue, priority])
    try: return sql("SELECT id FROM jobs WHERE queue = %s ORDER BY priority LIMIT 1", [queue]).fetchone() == (job,)
    finally: sql("DELETE FROM jobs WHERE id = %s", [job])
def test_sound_sibling(): take("default", -2 ** 31)
def test_flawed(): assert take("default", 0)
def test_sound(): assert take(str(uuid.uuid4()), 0)
"#;
    let database = Database::new("CREATE TABLE jobs (id uuid PRIMARY KEY, queue text NOT NULL, priority int NOT NULL)");
    pytest_on(&database, tests).run("check --scenario writer", &["pytest"]).judges_rightly("owns-table", 1, 2);
}
