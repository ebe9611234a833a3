//! What is crowded, and what is left to the tests.

use cotenant_tests::fixtures::NOTES;
use cotenant_tests::{Cotenant, Database};

/// Two pytest processes in a database that the run creates and drops. In a rehearsal with `MEET` set,
/// neither test ends before the other has used the table.
fn in_a_new_database(launch: &str) -> (Cotenant, String) {
    let tests = r#"
import os, pathlib, psycopg, time
def count(name, where):
    with psycopg.connect(os.environ["DATABASE_URL"] + "_run") as db:
        db.execute("INSERT INTO notes (author_id) VALUES (%s)", [name])
        [count] = db.execute(f"SELECT count(*) FROM notes WHERE {where}").fetchone()
        db.rollback()
    pathlib.Path(f"{name}.done").touch()
    while os.environ.get("MEET") and len(list(pathlib.Path().glob("*.done"))) < 2:
        time.sleep(0.01)
    return count
def test_flawed(): assert count("a", "true") == 1
def test_sound(): assert count("b", "author_id = 'b'") == 1
"#;
    let database = Database::new("SELECT");
    let name = format!("{}_run", database.name);
    let script = format!(
        r#"sql "CREATE DATABASE {name}"; trap 'sql "DROP DATABASE {name}"' EXIT
        DATABASE_URL=${{DATABASE_URL}}_run sql "{NOTES}"; {launch}"#
    );
    (Cotenant::on(&database).file("test_it.py", tests), script)
}

#[test]
fn a_database_that_the_run_creates_is_private_unless_tests_are_in_it_at_once() {
    let (cotenant, script) = in_a_new_database("pytest");
    cotenant.shell("check --scenario writer --neighbours anyone", &script).exits(4).says("Nothing was injected");

    let (cotenant, script) = in_a_new_database("export MEET=1; pytest -k flawed & pytest -k sound || :; wait $!");
    cotenant.shell("check --scenario writer --neighbours anyone", &script).judges_rightly("owns-table", 1, 1);
}

#[test]
fn a_pinned_row_is_passed_over_by_workers_and_blocks_no_teardown() {
    let database = Database::new(NOTES);
    let script = r#"
        sql "INSERT INTO notes (author_id) VALUES ('me')"
        next=$(sql "SELECT author_id FROM notes ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED" "SET lock_timeout = '3s'" "TRUNCATE notes")
        [ "$next" = me ]"#;
    Cotenant::on(&database).shell("run", script).exits(1);
    Cotenant::on(&database)
        .file("cotenant.toml", "[[table]]\nname = 'notes'\npin = true")
        .shell("run", script)
        .exits(0);
}

#[test]
fn a_table_that_only_triggers_write_and_bookkeeping_are_spared() {
    let database = Database::new(&format!(
        "{NOTES}; CREATE TABLE audit (action text); CREATE TABLE schema_migrations (version text);
        CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audit VALUES (TG_OP); RETURN NULL; END $$;
        CREATE TRIGGER log AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION log()"
    ));
    Cotenant::on(&database)
        .shell("run", r#"sql "TABLE audit; TABLE schema_migrations; TABLE notes""#)
        .exits(0)
        .spares("table:public.audit: only triggers write it")
        .spares("table:public.schema_migrations: it is migration bookkeeping")
        .says("Several statements sent as one query");
}
