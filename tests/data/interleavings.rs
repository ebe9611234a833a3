//! A seeded property: whatever the user does among the injections, and wherever cotenant is killed,
//! clean-up removes and changes none of the user's rows.

use std::time::Instant;

use cotenant_tests::{Cotenant, Database, wait_until};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

const TABLES: [&str; 5] = ["parents", "children", "followers", "counters", "log"];
/// The column `mine` is the oracle. Nothing in cotenant knows what it means.
const SCHEMA: &str = "
    CREATE DOMAIN origin AS bool DEFAULT current_setting('application_name') <> 'cotenant';
    CREATE TABLE parents (id serial PRIMARY KEY, name text NOT NULL, hits int NOT NULL DEFAULT 0, mine origin);
    CREATE TABLE children (id serial PRIMARY KEY, parent int NOT NULL REFERENCES parents ON DELETE CASCADE, mine origin);
    CREATE TABLE followers (parent int REFERENCES parents ON DELETE SET NULL, mine origin);
    CREATE TABLE counters (id serial PRIMARY KEY, hits int NOT NULL DEFAULT 0, mine origin);
    CREATE TABLE log (name text NOT NULL, hits int NOT NULL DEFAULT 0, mine origin)";
const STEPS: [&str; 20] = [
    "INSERT INTO parents (name) VALUES ('ann'), ('bob')",
    "INSERT INTO counters DEFAULT VALUES",
    "INSERT INTO log (name) VALUES ('ann')",
    "INSERT INTO children (parent) SELECT max(id) FROM parents HAVING count(*) > 0",
    "INSERT INTO followers (parent) SELECT min(id) FROM parents",
    "INSERT INTO parents (name) SELECT name FROM parents ORDER BY id DESC LIMIT 2",
    // Without a key, nothing tells a copy of a foreign row from the row itself.
    "INSERT INTO log (name, mine) SELECT name, mine FROM log ORDER BY hits LIMIT 2",
    "UPDATE parents SET hits = hits + 1",
    "UPDATE counters SET hits = hits + 1",
    "UPDATE log SET hits = hits + 1",
    "DELETE FROM parents WHERE hits > 1",
    "DELETE FROM log WHERE hits > 1",
    "TRUNCATE parents RESTART IDENTITY CASCADE; INSERT INTO parents (name) VALUES ('cy'), ('di')",
    "TRUNCATE counters RESTART IDENTITY; INSERT INTO counters (hits) VALUES (0), (0), (0)",
    "DELETE FROM counters; ALTER SEQUENCE counters_id_seq RESTART; INSERT INTO counters DEFAULT VALUES",
    "SELECT count(*) FROM children",
    "SELECT count(*) FROM followers",
    "SELECT count(*) FROM counters",
    "SELECT count(*) FROM log",
    "SELECT FROM parents ORDER BY id DESC LIMIT 40",
];
pub const ALONE: &str =
    "SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'";

fn rows_where(condition: &str) -> String {
    let tables = TABLES.map(|table| format!("SELECT '{table}' || t::text FROM {table} t WHERE {condition}"));
    format!("{} ORDER BY 1", tables.join(" UNION ALL "))
}

/// Kills the process within `most_micros`. This picks a moment, and waits for nothing.
pub fn kill_soon(mut running: cotenant_tests::Running<'_>, most_micros: u128, rng: &mut ChaCha8Rng) {
    let (since, micros) = (Instant::now(), rng.random_range(0..most_micros));
    while since.elapsed().as_micros() < micros {
        std::thread::yield_now();
    }
    let _ = running.child.kill();
    running.finish();
}

/// Returns how many foreign rows there were to clean up.
fn play(seed: u64) -> usize {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let database = Database::new(SCHEMA);
    let mut steps = |count| (0..count).map(|_| *STEPS.choose(&mut rng).unwrap()).collect::<Vec<_>>();
    let quoted = |steps: Vec<&str>| steps.iter().map(|step| format!(" \"{step}\"")).collect::<String>();
    let (early, late, afterwards) = (quoted(steps(25)), quoted(steps(25)), steps(4));
    // The first run is the rehearsal. The second never ends by itself.
    let script = format!(
        "sql{early}; [ ! -e rehearsed ] || touch midway; sql{late}; [ ! -e rehearsed ] || sleep 600; touch rehearsed"
    );
    // Tables that begin a run with rows would be spared most of this.
    let reset = format!("reset = 'psql $DATABASE_URL -qc \"TRUNCATE {}\"'", TABLES.join(", "));
    let cotenant = Cotenant::on(&database).in_place().file("cotenant.toml", &reset);
    let running = cotenant.start_shell(&format!("run --scenario writer --seed {seed}"), &script);
    wait_until("the pass is under way", || cotenant.path("midway").exists());
    kill_soon(running, 80_000, &mut rng);
    wait_until("its connections have gone", || database.sql(ALONE) == "t");
    database.sql(&afterwards[..rng.random_range(1..=4)].join("; "));

    let (mine, foreign) = (database.sql(&rows_where("mine")), database.sql(&rows_where("NOT mine")));
    kill_soon(cotenant.start("clean", &[]), 80_000, &mut rng);
    let clean = cotenant.run("clean", &[]);
    assert_eq!(database.sql(&rows_where("mine")), mine, "seed {seed}:\n{}", clean.output);

    // What stays is a parent of the user's rows, or has been copied or updated beyond recognition.
    let unexplained = "NOT mine AND tableoid NOT IN ('log'::regclass, 'parents'::regclass, 'counters'::regclass)";
    let childless = "SELECT p FROM parents p WHERE NOT mine AND id NOT IN (SELECT parent FROM children UNION SELECT coalesce(parent, 0) FROM followers)";
    assert_eq!(
        [database.sql(&rows_where(unexplained)), database.sql(childless)].concat(),
        "",
        "seed {seed}:\n{}",
        clean.output
    );
    foreign.lines().count()
}

/// `COTENANT_SEEDS` asks for more.
pub fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("COTENANT_SEEDS").map_or(10, |seeds| seeds.parse().unwrap())
}

#[test]
fn clean_up_never_removes_or_changes_a_users_row() {
    assert!(seeds().map(play).sum::<usize>() > 100);
}
