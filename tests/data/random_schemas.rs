//! A seeded property: whatever the schema and the application, and wherever cotenant is killed, a check on copies
//! leaves what the rehearsal left, and one in place loses no older row and reports every difference.

use std::collections::BTreeSet;

use cotenant_tests::{Cotenant, Database, Finished, wait_until};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::interleavings::{ALONE, kill_soon, seeds};

/// Each is for the table `@`. A plain run takes no older row out of the database, and may be repeated.
const TABLES: [&str; 3] = [
    "CREATE TABLE @ (id serial PRIMARY KEY, ref text NOT NULL, done bool NOT NULL DEFAULT false, amount int NOT NULL DEFAULT 1)",
    "CREATE TABLE @ (id serial, ref text NOT NULL, done bool NOT NULL DEFAULT false, amount int NOT NULL DEFAULT 1)",
    "CREATE TABLE @ (id serial PRIMARY KEY, ref text NOT NULL, done bool NOT NULL DEFAULT false, amount int NOT NULL DEFAULT 1)
        PARTITION BY HASH (id);
    CREATE TABLE @_0 PARTITION OF @ FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE @_1 PARTITION OF @ FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
];
const AROUND: &str = "CREATE TABLE @_archive (LIKE @); CREATE TABLE @_report (LIKE @);
    CREATE TABLE @_total (name text PRIMARY KEY, total bigint); INSERT INTO @_total VALUES ('old-total', 0);
    CREATE VIEW @_open AS SELECT * FROM @ WHERE NOT done; CREATE MATERIALIZED VIEW @_list AS SELECT ref FROM @";
const OLD_ROWS: &str = "INSERT INTO @ (ref) SELECT 'old-@-' || n FROM generate_series(1, 5) n";
const TRIGGER: &str = "CREATE FUNCTION @_#() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN BODY; RETURN NULL; END $$;
    CREATE TRIGGER # AFTER INSERT OR UPDATE ON @ FOR EACH ROW EXECUTE FUNCTION @_#()";
const TRIGGER_BODIES: [(&str, &str); 3] = [
    ("audit", "INSERT INTO audit VALUES (new.ref)"),
    ("tally", "UPDATE @_total SET total = total + new.amount"),
    ("prune", RETENTION),
];
const NEEDS_KEY: [&str; 3] = [
    "CREATE TABLE @_lines (id serial PRIMARY KEY, ref text NOT NULL, parent int NOT NULL REFERENCES @ ON DELETE CASCADE);
    INSERT INTO @_lines (ref, parent) SELECT 'old-line-' || ref, id FROM @",
    "CREATE TABLE @_latest (name text PRIMARY KEY, parent int REFERENCES @ ON DELETE SET NULL);
    INSERT INTO @_latest VALUES ('old-latest-@', NULL);
    CREATE FUNCTION @_point() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO @_latest VALUES ('old-latest-@', new.id) ON CONFLICT (name) DO UPDATE SET parent = new.id; RETURN NULL;
    END $$;
    CREATE TRIGGER point AFTER UPDATE ON @ FOR EACH ROW EXECUTE FUNCTION @_point()",
    "CREATE PUBLICATION @_feed FOR TABLE @",
];
/// There are five older rows and one of the suite's, so one foreign row is enough to push an older one out.
const RETENTION: &str = "DELETE FROM @ WHERE id NOT IN (SELECT id FROM @ ORDER BY id DESC LIMIT 6)";
const STATEMENTS: [&str; 10] = [
    RETENTION,
    "WITH gone AS (DELETE FROM @ WHERE done RETURNING *) INSERT INTO @_archive TABLE gone",
    "UPDATE @_total SET total = (SELECT sum(amount) FROM @)",
    "MERGE INTO @_report r USING @ t ON r.ref = t.ref WHEN NOT MATCHED THEN INSERT VALUES (0, t.ref, false, t.amount)",
    "CREATE TABLE next AS SELECT 0 AS id, ref, done, amount FROM @ ORDER BY id DESC LIMIT 6; \
        DROP TABLE @_report; ALTER TABLE next RENAME TO @_report",
    "REFRESH MATERIALIZED VIEW @_list",
    "UPDATE @ SET done = true WHERE ref NOT LIKE 'old%'",
    "SELECT count(*) FROM @",
    "SELECT count(*) FROM @_open",
    "SELECT FROM @ ORDER BY id DESC LIMIT 20",
];
const EVERY_ROW: &str = "SELECT format('SELECT %L || t::text FROM ONLY %s t', 'table:public.' || relname || ' ', relname) \
    FROM pg_class WHERE relkind IN ('r', 'm') AND relnamespace = 'public'::regnamespace";

struct Case {
    schema: String,
    script: String,
}

fn draw(rng: &mut ChaCha8Rng) -> Case {
    let (mut schema, mut script) = ("CREATE TABLE audit (ref text)".to_string(), String::new());
    for name in ["a", "b", "c"] {
        let table = *TABLES.choose(rng).unwrap();
        let mut parts = vec![table.to_string()];
        parts.extend(rng.random_bool(0.6).then(|| OLD_ROWS.into()));
        parts.push(AROUND.into());
        let extras = NEEDS_KEY.iter().filter(|_| table.contains("PRIMARY KEY") && rng.random_bool(0.4));
        parts.extend(extras.map(|extra| extra.to_string()));
        let triggers = TRIGGER_BODIES.iter().filter(|_| rng.random_bool(0.25));
        parts.extend(triggers.map(|(name, body)| TRIGGER.replace('#', name).replace("BODY", body)));
        schema += &format!("; {}", parts.join("; ").replace('@', name));

        let mut statements: Vec<_> = STATEMENTS.into_iter().filter(|_| rng.random_bool(0.35)).collect();
        statements.shuffle(rng);
        statements.insert(0, "INSERT INTO @ (ref) VALUES ('own')");
        statements.push("DELETE FROM @ WHERE ref = 'own'");
        script.extend(statements.iter().map(|statement| format!("sql \"{}\"\n", statement.replace('@', name))));
    }
    // A published table without a key takes an INSERT and refuses a DELETE.
    schema += "; CREATE TABLE events (ref text); CREATE PUBLICATION feed FOR TABLE events";
    Case { schema, script: format!("[ ! -e rehearsed ] || touch again\nsql 'TABLE events'\n{script}touch rehearsed") }
}

fn rows(database: &Database<'_>) -> Vec<String> {
    let mut rows: Vec<_> =
        database.sql(&database.sql(EVERY_ROW).replace('\n', " UNION ALL ")).lines().map(String::from).collect();
    rows.sort();
    rows
}

/// Half of the checks are killed, at some moment from the end of the rehearsal on, and so is their first `clean`.
fn check(cotenant: &Cotenant, database: &Database<'_>, case: &Case, rng: &mut ChaCha8Rng) -> Option<Finished> {
    let running =
        cotenant.start_shell(&format!("check --scenario writer --seed {}", rng.random::<u16>()), &case.script);
    if rng.random() {
        return Some(running.finish());
    }
    let moment = *["rehearsed", "again"].choose(rng).unwrap();
    wait_until("the moment has come", || cotenant.path(moment).exists());
    kill_soon(running, 400_000, rng);
    wait_until("its connections have gone", || database.sql(ALONE) == "t");
    kill_soon(cotenant.start("clean", &[]), 80_000, rng);
    cotenant.run("clean", &[]);
    None
}

fn after_a_plain_run(case: &Case) -> Database<'static> {
    let database = Database::new(&case.schema);
    Cotenant::on(&database).shell("run --scenario none", &case.script).exits(0);
    database
}

#[test]
fn on_copies_the_real_database_is_as_the_rehearsal_left_it() {
    let mut injected = 0;
    for seed in seeds() {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let case = draw(&mut rng);
        let database = Database::new(&case.schema);
        if let Some(check) = check(&Cotenant::on(&database), &database, &case, &mut rng) {
            injected += check.report["foreign_rows"]["inserted"].as_u64().unwrap();
            assert_eq!(check.on_copies().list("changed").len(), 0, "seed {seed}");
        }
        assert_eq!(database.whole_dump(), after_a_plain_run(&case).whole_dump(), "seed {seed}");
        assert_eq!(database.copies(), [""; 0], "seed {seed}");
    }
    assert!(injected > 20);
}

#[test]
fn in_place_no_older_row_is_lost_and_every_difference_is_reported() {
    let mut injected = 0;
    for seed in seeds() {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let case = draw(&mut rng);
        let (database, plain) = (Database::new(&case.schema), rows(&after_a_plain_run(&case)));
        let check = check(&Cotenant::on(&database).in_place(), &database, &case, &mut rng);
        let now = rows(&database);
        // A row is known by its table and its name, whatever has been updated beside it.
        let older = |rows: &[String]| -> BTreeSet<String> {
            let name = |row: &String| {
                let name = row.split([',', '(', ')']).find(|value| value.starts_with("old-"))?;
                Some(format!("{} {name}", row.split(' ').next()?))
            };
            rows.iter().filter_map(name).collect()
        };
        let lost: Vec<_> = older(&plain).difference(&older(&now)).cloned().collect();
        assert!(lost.is_empty(), "seed {seed} lost {lost:?}");

        let Some(check) = check else { continue };
        injected += check.report["foreign_rows"]["inserted"].as_u64().unwrap();
        let of_table = |rows: &[String], table: &str| -> Vec<String> {
            rows.iter().filter(|row| row.starts_with(&format!("{table} "))).cloned().collect()
        };
        let tables: BTreeSet<_> = plain.iter().chain(&now).filter_map(|row| row.split(' ').next()).collect();
        let differing: Vec<_> = tables.into_iter().filter(|it| of_table(&plain, it) != of_table(&now, it)).collect();
        assert_eq!(check.list("changed"), differing, "seed {seed}:\n{}", check.output);
    }
    assert!(injected > 0);
}
