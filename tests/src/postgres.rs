//! A standing Postgres that asks for SCRAM, and a database of its own for each test.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::keeper::Keeper;
use crate::{certificate, free_port, output_of, suite, tool};

pub const PASSWORD: &str = "tr0ub4dor@3";
const ENCODED_PASSWORD: &str = "tr0ub4dor%403";

pub struct Postgres {
    pub port: u16,
    pub socket_directory: String,
    _keeper: Keeper,
}

pub struct Database<'a> {
    pub server: &'a Postgres,
    pub name: String,
}

impl Postgres {
    pub fn start() -> Self {
        Self::tuned("")
    }

    /// It takes only TLS, and knows the user `certified` by a certificate.
    pub fn with_tls() -> Self {
        Self::with(&[String::new(), certificate("")])
    }

    /// `options` are those of the `postgres` program.
    pub fn tuned(options: &str) -> Self {
        Self::with(&[options.into()])
    }

    /// As after a crash.
    pub fn restart(&self) {
        let directory = &self.socket_directory;
        output_of(
            tool("sh").args([
                "-c",
                "kill -s KILL $0",
                &Database { server: self, name: "postgres".into() }
                    .sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'"),
            ]),
        );
        crate::wait_until("Postgres has recovered", || {
            let log = std::fs::read_to_string(format!("{directory}/log")).unwrap();
            log.rsplit_once("reinitializing").is_some_and(|(_, since)| since.contains("ready to accept"))
        });
    }

    fn with(more: &[String]) -> Self {
        let port = free_port();
        let (keeper, socket_directory) =
            Keeper::start(include_str!("postgres.sh"), &[&[port.to_string(), PASSWORD.into()], more].concat());
        Self { port, socket_directory, _keeper: keeper }
    }

    /// Its roles with their passwords, memberships and settings, its databases with theirs, and its own settings.
    pub fn shared_state(&self) -> Vec<String> {
        let postgres = Database { server: self, name: "postgres".into() };
        let state = postgres.sql(
            "SELECT (to_jsonb(r) - 'oid')::text FROM pg_authid r
            UNION ALL SELECT concat_ws(' ', roleid::regrole, member::regrole, admin_option) FROM pg_auth_members
            UNION ALL SELECT concat_ws(' ', datname, datdba::regrole, datconnlimit, datacl) FROM pg_database
            UNION ALL SELECT concat_ws(' ', setdatabase, setrole::regrole, setconfig) FROM pg_db_role_setting
            UNION ALL SELECT name || setting FROM pg_file_settings ORDER BY 1",
        );
        state.lines().map(String::from).collect()
    }

    pub fn database(&self, schema: &str) -> Database<'_> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let database = Database { server: self, name: format!("db{}", MADE.fetch_add(1, Ordering::Relaxed)) };
        Database { server: self, name: "postgres".into() }.sql(&format!("CREATE DATABASE {}", database.name));
        database.sql(schema);
        database
    }
}

impl Database<'static> {
    /// On a server that the tests share. A suite whose later runs are the first to use the database `postgres`, as
    /// `dropdb` does, needs a server of its own: that database can be copied only while no other test is in it.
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

    /// A PgBouncer in transaction mode, for as long as the first result is kept, and the URL that leads through it.
    pub fn behind_pooler(&self, connections: u32) -> (impl Sized + use<>, String) {
        self.behind_pooler_with(connections, "")
    }

    /// `settings` are added to its line for every database.
    pub fn behind_pooler_with(&self, connections: u32, settings: &str) -> (impl Sized + use<>, String) {
        let (own, server) = (free_port().to_string(), self.server.port.to_string());
        let url = self.url().replace(&format!(":{server}/"), &format!(":{own}/"));
        let arguments = [own, server, PASSWORD.into(), connections.to_string(), settings.into()];
        (Keeper::start(include_str!("pgbouncer.sh"), &arguments), url)
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        output_of(tool("psql").args([&self.url(), "-XAtq", "-v", "ON_ERROR_STOP=1", "-c", sql]))
    }

    /// The names of the databases that look like cotenant's copies of it.
    pub fn copies(&self) -> Vec<String> {
        let names = format!(
            "SELECT datname FROM pg_database WHERE datname ~ '_cotenant_[0-9a-f]+_{}_?$' ORDER BY 1",
            self.name
        );
        self.sql(&names).lines().map(String::from).collect()
    }

    /// Its schema, rows and sequences.
    pub fn whole_dump(&self) -> Vec<String> {
        let dump = output_of(tool("pg_dump").arg(self.url()));
        dump.lines().filter(|line| !line.contains("restrict ")).map(String::from).collect()
    }

    /// Every row, without the sequences.
    pub fn dump(&self) -> Vec<String> {
        let dump = output_of(tool("pg_dump").args(["--data-only", "--inserts", &self.url()]));
        let mut rows: Vec<_> = dump.lines().filter(|line| line.starts_with("INSERT")).map(String::from).collect();
        rows.sort();
        rows
    }
}
