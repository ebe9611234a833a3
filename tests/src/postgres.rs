//! A standing Postgres that asks for SCRAM, and a database of its own for each test.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::{free_port, output_of, suite, tool};

pub const PASSWORD: &str = "tr0ub4dor@3";
const ENCODED_PASSWORD: &str = "tr0ub4dor%403";

/// It stops when it is dropped, or when this process ends.
pub struct Postgres {
    pub port: u16,
    pub socket_directory: String,
    keeper: Child,
}

pub struct Database<'a> {
    pub server: &'a Postgres,
    pub name: String,
}

impl Postgres {
    pub fn start() -> Self {
        let port = free_port();
        let mut keeper = tool("sh");
        keeper.args(["-c", include_str!("postgres.sh"), "postgres.sh", &port.to_string(), PASSWORD]);
        let mut keeper = keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let socket_directory =
            BufReader::new(keeper.stdout.take().unwrap()).lines().next().expect("Postgres did not start").unwrap();
        Self { port, socket_directory, keeper }
    }

    pub fn database(&self, schema: &str) -> Database<'_> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let database = Database { server: self, name: format!("db{}", MADE.fetch_add(1, Ordering::Relaxed)) };
        Database { server: self, name: "postgres".into() }.sql(&format!("CREATE DATABASE {}", database.name));
        database.sql(schema);
        database
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.keeper.wait();
    }
}

impl Database<'static> {
    pub fn new(schema: &str) -> Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        SHARED.database(schema)
    }

    /// With the schema of tests/suites.
    pub fn for_suites() -> Self {
        Self::new(&std::fs::read_to_string(suite("schema.sql")).unwrap())
    }
}

impl Database<'_> {
    pub fn url(&self) -> String {
        format!("postgres://tester:{ENCODED_PASSWORD}@localhost:{}/{}", self.server.port, self.name)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        output_of(tool("psql").args([&self.url(), "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql]))
    }

    /// Every row, without the sequences.
    pub fn dump(&self) -> Vec<String> {
        let dump = output_of(tool("pg_dump").args(["--data-only", "--inserts", &self.url()]));
        let mut rows: Vec<_> = dump.lines().filter(|line| line.starts_with("INSERT")).map(String::from).collect();
        rows.sort();
        rows
    }
}
