//! In place, the rows that were there before a run are neither lost nor changed.

use cotenant_tests::{Cotenant, Database};

#[test]
fn an_old_row_that_a_trigger_points_at_a_foreign_one_is_kept() {
    for (key, old) in [("name text PRIMARY KEY", "'shop'"), ("id serial PRIMARY KEY", "1"), ("name text", "'shop'")] {
        let database = Database::new(&format!(
            "CREATE TABLE orders (id serial PRIMARY KEY, ref text NOT NULL, paid bool NOT NULL DEFAULT false);
            CREATE TABLE summary ({key}, total int, last_paid int REFERENCES orders ON DELETE SET NULL);
            INSERT INTO summary VALUES ({old}, 1000, NULL);
            CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                UPDATE summary SET last_paid = new.id;
                IF NOT FOUND THEN INSERT INTO summary VALUES ({old}, 0, new.id); END IF;
                RETURN NULL;
            END $$;
            CREATE TRIGGER note AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION note()"
        ));
        Cotenant::on(&database).in_place().shell("run", r#"sql "UPDATE orders SET paid = true""#).says("SOME LEFT");
        assert_eq!(database.sql("SELECT total FROM summary"), "1000");
    }
}

#[test]
fn new_rows_that_a_trigger_adds_beside_old_ones_are_removed() {
    let database = Database::new(
        "CREATE TABLE orders (id serial PRIMARY KEY, ref text NOT NULL, paid bool NOT NULL DEFAULT false);
        CREATE TABLE payments (what text, paid int REFERENCES orders);
        INSERT INTO payments VALUES ('old', NULL);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO payments VALUES ('new', new.id); RETURN NULL;
        END $$;
        CREATE TRIGGER note AFTER UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION note()",
    );
    Cotenant::on(&database).in_place().shell("run", r#"sql "UPDATE orders SET paid = true""#).says("none left");
    assert_eq!(database.sql("SELECT what FROM payments"), "old");
}

/// Any run adds one row of its own and takes it away again.
fn around(statements: &str) -> String {
    format!(r#"sql "INSERT INTO logs (ref) VALUES ('own')" {statements} "DELETE FROM logs WHERE ref = 'own'""#)
}

const LOGS: &str = "CREATE TABLE logs (id serial PRIMARY KEY, ref text NOT NULL, amount int NOT NULL DEFAULT 1);
    INSERT INTO logs (ref) SELECT 'old-' || n FROM generate_series(1, 9) n";
const KEEP_TEN: &str = "DELETE FROM logs WHERE id NOT IN (SELECT id FROM logs ORDER BY id DESC LIMIT 10)";

#[test]
fn a_table_gets_no_row_that_retention_or_a_total_would_act_on() {
    let routine = |kind| {
        format!("CREATE FUNCTION prune() RETURNS {kind} LANGUAGE plpgsql AS $$ BEGIN {KEEP_TEN}; RETURN NULL; END $$")
    };
    let trigger = format!(
        "CREATE TABLE ticks (n int); {}; CREATE TRIGGER prune AFTER UPDATE ON ticks EXECUTE FUNCTION prune()",
        routine("trigger")
    );
    for (schema, statement) in [
        ("", KEEP_TEN),
        (&routine("int"), "SELECT prune()"),
        (&trigger, "UPDATE ticks SET n = 1"),
        ("", &format!("DO 'BEGIN {KEEP_TEN}; END'")),
        (
            "CREATE TABLE totals AS SELECT 1 AS id, 10::int8 AS total",
            "UPDATE totals SET total = (SELECT sum(amount) FROM logs) WHERE id = 1",
        ),
    ] {
        let database = Database::new(&format!("{LOGS}; {schema}"));
        let before = database.dump();
        let script = around(&format!(r#""SELECT count(*) FROM logs" "{statement}""#));
        Cotenant::on(&database).in_place().shell("run", &script).says("could harm the older rows");
        assert_eq!(database.dump(), before, "{statement}");
    }
}

#[test]
fn rows_are_withdrawn_ahead_of_retention_that_the_rehearsal_did_not_show() {
    let database = Database::new(LOGS);
    let before = database.dump();
    let script = format!(
        r#"sql "INSERT INTO logs (ref) VALUES ('own')"
        [ "$(sql "SELECT count(*) FROM logs")" -le 10 ] || sql "{KEEP_TEN}"
        sql "DELETE FROM logs WHERE ref = 'own'""#
    );
    Cotenant::on(&database).in_place().shell("run", &script).exits(0).says("foreign rows put in");
    assert_eq!(database.dump(), before);
}

#[test]
fn a_table_with_older_rows_gets_no_page_and_still_shows_a_blanket_count() {
    let database = Database::new(LOGS);
    let script = format!(
        r#"[ "$({} | tail -1)" = 10 ]"#,
        around(r#""SELECT FROM logs ORDER BY id DESC LIMIT 500" "SELECT count(*) FROM logs""#)
    );
    let check = Cotenant::on(&database).in_place().shell("check --scenario writer", &script).exits(1).says("no pages");
    assert!(check.report["foreign_rows"]["inserted"].as_u64().unwrap() < 50);
}

#[test]
fn a_table_that_takes_an_insert_and_refuses_a_delete_gets_no_row() {
    let database = Database::new("CREATE TABLE events (ref text NOT NULL); CREATE PUBLICATION feed FOR TABLE events");
    Cotenant::on(&database)
        .in_place()
        .shell("run", r#"sql "SELECT * FROM events""#)
        .exits(4)
        .says("could not be taken back");
    assert_eq!(database.dump(), [""; 0]);
}

#[test]
fn a_filter_that_foreign_rows_meet_too_is_no_key() {
    let all_but_ten = |filter| format!("id IN (SELECT id FROM logs WHERE {filter} ORDER BY id DESC OFFSET 10)");
    for statement in [
        format!("DELETE FROM logs WHERE {}", all_but_ten("user_id = 1")),
        format!("DELETE FROM logs WHERE {}", all_but_ten("ref NOT LIKE 'pinned%'")),
        format!("DELETE FROM logs WHERE {}", all_but_ten("length(ref) > 0")),
        format!("UPDATE logs SET amount = 0 WHERE {}", all_but_ten("true")),
        "DELETE FROM logs WHERE id IN (SELECT overflow())".into(),
    ] {
        let database = Database::new(&format!(
            "{LOGS}; CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);
            ALTER TABLE logs ADD user_id int NOT NULL DEFAULT 1 REFERENCES users;
            CREATE FUNCTION overflow() RETURNS SETOF int LANGUAGE sql AS 'SELECT id FROM logs ORDER BY id DESC OFFSET 10'"
        ));
        let before = database.dump();
        let script = around(&format!(r#""SELECT count(*) FROM logs" "{statement}""#));
        Cotenant::on(&database).in_place().shell("run", &script).says("could harm the older rows");
        assert_eq!(database.dump(), before, "{statement}");
    }
}

#[test]
fn rows_that_tests_trim_by_a_constant_of_theirs_are_not_pushed_out() {
    let tests = r#"
def post():
    [own] = sql("INSERT INTO posts (channel) VALUES ('general') RETURNING id").fetchone()
    for [old] in sql("SELECT id FROM posts WHERE channel = 'general' ORDER BY id DESC").fetchall()[4:]:
        sql("DELETE FROM posts WHERE id = %s", [old])
    sql("DELETE FROM posts WHERE id = %s", [own])
def test_first(): post()
def test_second(): post()
"#;
    let database = Database::new(
        "CREATE TABLE posts (id serial PRIMARY KEY, channel text);
        INSERT INTO posts (channel) SELECT 'general' FROM generate_series(1, 3)",
    );
    let before = database.dump();
    let check = cotenant_tests::fixtures::pytest_on(&database, tests).in_place().run("check", &["pytest"]);
    check.exits(0).says("share only the values of categories");
    assert_eq!(database.dump(), before);
}
