//! The real binary, with real servers and real clients.

mod accept;
mod capture;
mod claims;
mod clean_up;
mod clients;
mod copies;
mod derived_rows;
mod diagnose;
mod doctor;
mod dropping_copies;
mod earlier_runs;
mod ephemeral;
mod flood;
mod interleavings;
mod kafka_wire;
mod ledger;
mod mishaps;
mod no_copy;
mod older_rows;
mod outcomes;
mod postgres_wire;
mod random_schemas;
mod recipes;
mod reports;
mod runners;
mod schemas;
mod serve;
mod settings;
mod shards;
mod sharing;
mod shuffle;
mod tells;
mod tls;
mod writer;

use cotenant_tests::{Cotenant, Database};

/// A table for suites that are a few lines of shell.
const NOTES: &str = "CREATE TABLE notes (id serial PRIMARY KEY, author_id text NOT NULL, body text)";
/// Leaves nothing behind, whether it passes or fails.
const COUNTS_ALL_NOTES: &str = r#"
    sql "INSERT INTO notes (author_id, body) VALUES ('me', 'hello')"
    count=$(sql "SELECT count(*) FROM notes" "DELETE FROM notes WHERE author_id = 'me'")
    [ "$count" = 1 ]"#;
const COUNTS_OWN_NOTES: &str = r#"
    sql "INSERT INTO notes (author_id, body) VALUES ('me', 'hello')"
    count=$(sql "SELECT count(*) FROM notes WHERE author_id = 'me'" "DELETE FROM notes WHERE author_id = 'me'")
    [ "$count" = 1 ]"#;

/// A pytest suite in which `count()` is 0 unless there is a neighbour, and `sql` runs a statement.
fn pytest_on(database: &Database<'_>, tests: &str) -> Cotenant {
    let head = "import os, pathlib, psycopg, pytest, time\n\
        def sql(*query): return psycopg.connect(os.environ['DATABASE_URL'], autocommit=True).execute(*query)\n\
        def count(): return sql('SELECT count(*) FROM notes').fetchone()[0]\n\
        def until(is_so):\n    while not is_so(): time.sleep(0.01)\n";
    Cotenant::on(database).file("test_it.py", &format!("{head}{tests}"))
}

fn pytest(tests: &str) -> Cotenant {
    pytest_on(&Database::new(NOTES), tests)
}
