//! A seeded property: whatever a foreign row makes the application do that the rehearsal did not show, a check with
//! default options leaves every database and role of the server as one plain run would, and in place every older row.

use cotenant_tests::fixtures::pytest_on;
use cotenant_tests::{Database, Postgres};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::interleavings::seeds;
use crate::no_copy::service;

const HOME: &str = "CREATE TABLE notes (id serial PRIMARY KEY, ref text NOT NULL, amount int NOT NULL DEFAULT 1);
    INSERT INTO notes (ref) SELECT 'old-' || n FROM generate_series(1, 3) n;
    CREATE TABLE lines (ref text, note int REFERENCES notes ON DELETE CASCADE); INSERT INTO lines SELECT ref, id FROM notes;
    CREATE FUNCTION discard(int) RETURNS void LANGUAGE sql AS 'DELETE FROM notes WHERE id = $1';
    CREATE FUNCTION tune() RETURNS void LANGUAGE plpgsql AS $$ BEGIN ALTER DATABASE @other SET work_mem = '77MB'; END $$;
    CREATE FUNCTION lock_out(name) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE format('ALTER ROLE %I NOLOGIN', $1); END $$;
    CREATE ROLE @other_web LOGIN";
const OTHER: &str = "CREATE TABLE exported (ref text); INSERT INTO exported VALUES ('old-export')";
/// What a test does once it has seen a foreign row. `oldest` is the key of an older row.
const REACTIONS: [&str; 14] = [
    r#"sql("DELETE FROM notes WHERE id = %s", [oldest])"#,
    r#"sql("UPDATE notes SET amount = %s WHERE id = %s", [len(rows), oldest])"#,
    r#"sql("SELECT discard(%s)", [oldest])"#,
    r#"sql("TRUNCATE notes CASCADE")"#,
    r#"sql("DO 'BEGIN DELETE FROM lines; END'")"#,
    r#"other().execute("TRUNCATE exported")"#,
    r#"other().execute("INSERT INTO exported VALUES (%s)", [rows[-1][1]])"#,
    r#"sql("DROP DATABASE @other")"#,
    r#"sql("CREATE DATABASE @other_more")"#,
    r#"sql("SELECT tune()")"#,
    r#"sql("SELECT lock_out(%s)", ["@other_web"])"#,
    r#"sql("ALTER ROLE @other_web SET default_transaction_read_only = on")"#,
    r#"sql("GRANT pg_monitor TO @other_web")"#,
    r#"sql("CREATE ROLE @other_new")"#,
];

fn draw_suite(rng: &mut ChaCha8Rng) -> String {
    let mut suite =
        "def other(): return psycopg.connect(os.environ['DATABASE_URL'], dbname='@other', autocommit=True)\n"
            .to_string();
    for number in 0..4 {
        let reaction = REACTIONS.choose(rng).unwrap();
        let ending = ["pass", "assert False"].choose(rng).unwrap();
        suite += &format!(
            r#"def test_{number}():
    sql("INSERT INTO notes (ref) VALUES ('own-{number}')")
    try:
        rows = sql("SELECT id, ref FROM notes ORDER BY id").fetchall()
        oldest = rows[0][0]
        if len(rows) > 4: {reaction}; {ending}
    finally: sql("DELETE FROM notes WHERE ref = 'own-{number}'")
"#
        );
    }
    suite
}

#[test]
fn nothing_that_only_a_foreign_row_brings_about_lasts() {
    let server = Postgres::start();
    let mut injected = 0;
    for seed in seeds() {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let other = server.database(OTHER);
        let named = |text: &str| text.replace("@other", &other.name);
        let home = server.database(&named(HOME));
        let cotenant = pytest_on(&home, &named(&draw_suite(rng)));
        let (is_partial, has_session) = (rng.random_bool(0.5), rng.random_bool(0.4));
        let _session = has_session.then(|| service(&home.url(), "SELECT"));
        if is_partial {
            cotenant.run("check --scenario none", &["pytest"]).exits(0);
        }
        // A plain run leaves the rows as they are, and draws four ids.
        let state = |home: &Database<'_>| (server.shared_state(), other.whole_dump(), home.dump());
        let before = state(&home);
        let only = if is_partial { format!("--only test_{}", rng.random_range(0..4)) } else { String::new() };
        let check = cotenant.run(&format!("check --scenario writer --seed {seed} {only}"), &["pytest"]);
        assert!(matches!(check.code, Some(0 | 1 | 4)), "seed {seed}:\n{}", check.output);
        assert_eq!(state(&home), before, "seed {seed}:\n{}", check.output);
        assert_eq!(check.list("changed").len(), 0, "seed {seed}:\n{}", check.output);
        injected += check.report["foreign_rows"]["inserted"].as_u64().unwrap();
        if !has_session {
            assert_eq!(
                home.sql("SELECT last_value FROM notes_id_seq"),
                "7",
                "seed {seed}:\n{}",
                check.on_copies().output
            );
        }
    }
    assert!(injected > 10);
}
