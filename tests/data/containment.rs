//! What the rehearsal did not show is no way out: other databases, foreign servers, roles, and partial runs.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES, pytest_on};
use cotenant_tests::{Cotenant, Database, Postgres};

const EXPORTED: &str = "CREATE TABLE exported (ref text); INSERT INTO exported VALUES ('mine')";

/// Runs `commands` only where a foreign row is seen.
fn when_crowded(commands: &str) -> String {
    format!(r#"[ "$(sql "SELECT count(*) FROM notes")" = 0 ] || {{ {commands}; }}"#)
}

#[test]
fn foreign_data_names_no_outside_party() {
    let database = Database::new("CREATE TABLE outbox (id serial PRIMARY KEY, email text, phone text, url text)");
    let script = r#"sql "INSERT INTO outbox (email, phone, url)
        VALUES ('ann$$@acme.com', '+15005550006', 'http://127.0.0.1:8080/hook/3fa9c2d1')"
        sql "SELECT email, phone, url FROM outbox WHERE email NOT LIKE 'ann%'" "TRUNCATE outbox" >>contacted"#;
    let cotenant = Cotenant::on(&database);
    cotenant.shell("check --scenario writer", script).exits(0);
    let contacted = cotenant.read("contacted");
    assert!(!contacted.is_empty());
    for row in contacted.lines() {
        assert!(row.contains(".example.com|+15005550006|http://127.0.0.1:8080/"), "{row}");
    }
}

#[test]
fn a_database_that_only_a_later_run_uses_is_copied_first() {
    let (home, other) = (Database::new(NOTES), Database::new(EXPORTED));
    let export = r#"psql -Xq "$OTHER" -v ON_ERROR_STOP=1 -c "TRUNCATE exported""#;
    let check = Cotenant::on(&home).env("OTHER", &other.url()).shell("check", &when_crowded(export));
    check.exits(0).on_copies().says(&other.name).says("1 survived");
    assert_eq!((other.sql("TABLE exported"), other.copies()), ("mine".into(), vec![]));
}

#[test]
fn one_that_cannot_be_copied_is_refused_and_nobody_is_accused() {
    let server = Postgres::start();
    let home = server.database(NOTES);
    let other = server
        .database(&format!("{EXPORTED}; CREATE FUNCTION clear() RETURNS void LANGUAGE sql AS 'TRUNCATE exported'"));
    let _service = crate::no_copy::service(&other.url(), "SELECT");
    for statement in ["TRUNCATE exported", "SELECT clear()", "ALTER TABLE exported DROP ref"] {
        let export = format!(r#"psql -Xq "$OTHER" -v ON_ERROR_STOP=1 -c "{statement}""#);
        let check =
            Cotenant::on(&home).env("OTHER", &other.url()).shell("check --scenario writer", &when_crowded(&export));
        assert_eq!(check.exits(4).says(&format!("was refused the database {}", other.name)).findings(), [""; 0]);
        assert_eq!(other.sql("TABLE exported"), "mine");
    }
    let drop = format!("dropdb --force {}", other.name);
    Cotenant::on(&home).shell("check --scenario writer", &when_crowded(&drop)).exits(4).says("named the real database");
    assert_eq!(other.sql("TABLE exported"), "mine");
}

#[test]
fn a_test_is_caught_on_a_workers_database_that_the_rehearsal_left_unused() {
    let (first, second) = (Database::new(NOTES), Database::new(NOTES));
    let script = format!("[ ! -e rehearsed ] || DATABASE_URL=$OTHER; touch rehearsed; {COUNTS_ALL_NOTES}");
    let check = Cotenant::on(&first).env("OTHER", &second.url()).shell("check --scenario writer", &script);
    assert_eq!(check.exits(1).on_copies().finding("")["kind"], "owns-table");
    assert_eq!(second.sql("SELECT is_called FROM notes_id_seq"), "f");
}

#[test]
fn tests_that_build_on_each_other_are_never_run_in_part_on_the_real_database() {
    let database = Database::new("CREATE TABLE users (id serial PRIMARY KEY, name text NOT NULL UNIQUE)");
    let tests = r#"
def test_create(): sql("INSERT INTO users (name) VALUES ('ann')")
def test_read(): assert sql("SELECT count(*) FROM users WHERE name = 'ann'").fetchone()[0] == 1
def test_delete(): sql("DELETE FROM users WHERE name = 'ann'")
"#;
    let cotenant = pytest_on(&database, tests);
    cotenant.run("check --scenario none", &["pytest"]).exits(0);
    for (test, whole_runs) in [("test_delete", "1"), ("test_read", "2"), ("test_create", "3")] {
        let check = cotenant.run(&format!("check --scenario writer --only {test}"), &["pytest"]).exits(0);
        assert_eq!((check.findings(), database.dump()), (vec![], vec![]), "{}", check.output);
        assert_eq!(database.sql("SELECT last_value FROM users_id_seq"), whole_runs, "{}", check.output);
    }
}

#[test]
fn a_shard_whose_saved_rehearsal_does_not_do_makes_one_run_on_the_real_database() {
    let database = Database::new(&format!("{NOTES}; CREATE SEQUENCE runs"));
    let tests = r#"
sql("SELECT nextval('runs')")
seen = []
@pytest.mark.parametrize("n", range(8))
def test_step(n): seen.append(n); assert len(seen) == n + 1 + count() * 0
"#;
    let cotenant = pytest_on(&database, tests);
    cotenant.run("check --scenario none", &["pytest"]).exits(0);
    cotenant.run("check --scenario writer --shard 1/2", &["pytest"]).exits(0);
    assert_eq!(database.sql("SELECT last_value FROM runs"), "2");
}

#[test]
fn a_test_that_cannot_run_twice_costs_the_real_database_no_second_run() {
    let vouchers = "CREATE TABLE vouchers AS SELECT generate_series(1, 10) AS id";
    let database = Database::new(&format!("{vouchers}; CREATE TABLE product_catalog (sku text PRIMARY KEY)"));
    let tests = r#"
def test_redeem(): sql("SELECT current_database()"); sql("DELETE FROM vouchers WHERE id = (SELECT min(id) FROM vouchers)")
def test_add(): sql("INSERT INTO product_catalog VALUES ('A-1')")
"#;
    let check = pytest_on(&database, tests).run("check --scenario writer", &["pytest"]).exits(1).on_copies();
    assert_eq!(check.finding("test_add")["kind"], "leftovers");
    assert_eq!((database.sql("SELECT count(*) FROM vouchers"), database.copies()), ("9".into(), vec![]));
}

#[test]
fn nothing_foreign_travels_through_a_foreign_server() {
    let other = Database::new("CREATE TABLE indexed (ref text)");
    let database = Database::new(&format!(
        "{NOTES}; CREATE TABLE orders (id serial PRIMARY KEY, ref text NOT NULL); CREATE EXTENSION postgres_fdw;
        CREATE SERVER s FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host 'localhost', port '{}', dbname '{}');
        CREATE USER MAPPING FOR tester SERVER s OPTIONS (user 'tester', password '{}');
        CREATE FOREIGN TABLE indexed (ref text) SERVER s;
        CREATE FUNCTION mirror() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF TG_OP = 'INSERT' THEN INSERT INTO indexed VALUES (new.ref); ELSE DELETE FROM indexed WHERE ref = old.ref; END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER mirror AFTER INSERT OR DELETE ON orders FOR EACH ROW EXECUTE FUNCTION mirror()",
        other.server.port,
        other.name,
        cotenant_tests::PASSWORD
    ));
    let tests = r#"
def test_flawed(): assert count() == 0
def test_trigger():
    sql("INSERT INTO orders (ref) VALUES ('own')"); sql("TABLE orders"); sql("DELETE FROM orders WHERE ref = 'own'")
def test_statement(): sql("INSERT INTO indexed SELECT author_id FROM notes")
def test_application():
    for row in sql("SELECT author_id FROM notes").fetchall(): sql("UPDATE indexed SET ref = %s", row)
"#;
    other.sql("INSERT INTO indexed VALUES ('mine')");
    let check = pytest_on(&database, tests).run("check --scenario writer", &["pytest"]).exits(1).on_copies();
    assert_eq!(
        Vec::from_iter(check.verdicts().into_values()),
        ["unstable", "caught", "not-exercised", "not-exercised"]
    );
    assert_eq!(other.sql("TABLE indexed"), "mine");
}

#[test]
fn what_a_later_run_changes_for_the_whole_server_is_put_back_and_no_more() {
    let server = Postgres::start();
    let database = server.database(&format!(
        "{NOTES}; CREATE ROLE web LOGIN PASSWORD 'first'; CREATE ROLE readers; CREATE ROLE other; CREATE ROLE named; GRANT readers TO web;
        ALTER ROLE web SET search_path = \"A b\", public"
    ));
    database.sql(&format!(
        "CREATE FUNCTION tune() RETURNS void LANGUAGE plpgsql AS $$ BEGIN ALTER DATABASE {} SET work_mem = '77MB'; END $$",
        database.name
    ));
    let past_the_proxy = Database { server: &server, name: "postgres".into() };
    past_the_proxy.sql("ALTER SYSTEM SET temp_tablespaces = '', pg_default");
    let before = (server.shared_state(), database.sql("SELECT 'named'::regrole::oid"));
    let changes = r#"sql "SELECT tune()" "ALTER ROLE web NOLOGIN CONNECTION LIMIT 1 PASSWORD 'second'" "ALTER ROLE web RESET ALL" \
            "REVOKE readers FROM web" "GRANT pg_monitor TO web" "CREATE ROLE extra" "GRANT ALL ON notes TO extra" \
            "CREATE DATABASE extra OWNER extra" "ALTER SYSTEM SET work_mem = '9MB'" "DROP ROLE other" \
            "ALTER SYSTEM RESET temp_tablespaces" "ALTER ROLE named RENAME TO renamed" \
            "ALTER ROLE CURRENT_USER SET default_transaction_read_only = on"
        [ -e made ] || psql -Xq "$(cat url)" -c "SET default_transaction_read_only = off" -c "CREATE ROLE theirs"; touch made; false"#;
    let check = Cotenant::on(&database)
        .file("url", &past_the_proxy.url())
        .shell("check --scenario writer", &when_crowded(changes));
    let check = check.exits(1).on_copies().says("role:web was put back");
    assert_eq!(check.list("changed").len(), 0, "{}", check.output);
    past_the_proxy.sql("DROP ROLE theirs");
    assert_eq!((server.shared_state(), database.sql("SELECT 'named'::regrole::oid")), before);
}
