//! The real binary, with real servers and real clients.

mod clean_up;
mod clients;
mod ephemeral;
mod flood;
mod interleavings;
mod kafka_wire;
mod outcomes;
mod postgres_wire;
mod runners;
mod schemas;
mod settings;
mod sharing;
mod shuffle;
mod writer;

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
