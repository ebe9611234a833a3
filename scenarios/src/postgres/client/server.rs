//! cotenant's own connections to the real server.

use std::error::Error as _;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::BytesMut;
use cotenant_proxy::tls::{Connector, TlsError};
use cotenant_proxy::{Endpoint, Upstream};
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Format, IsNull, Kind, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config, Row};

use super::transport::Dialled;
use crate::postgres::sql::Datum;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const LONGEST_PARSE: Duration = Duration::from_millis(200);

/// Every setting is local to its transaction: behind a pooler, the next one may be a test's.
const SETTINGS: &str = "SET LOCAL statement_timeout = '30s'; SET LOCAL DateStyle = ISO; SET LOCAL jit = off";
/// The neighbour waits only briefly for a test's lock. The proxy is holding that test, so a long wait would be a
/// deadlock that Postgres cannot detect. The same goes for a wait for a pooler's last connection.
const BRIEF: Waits = Waits { lock: "30ms", pool: Duration::from_secs(5) };
const PATIENT: Waits = Waits { lock: "5s", pool: Duration::from_secs(30) };

struct Waits {
    lock: &'static str,
    pool: Duration,
}

/// A real server and the credentials to use on it.
#[derive(Clone)]
pub struct Server {
    /// Names the server in the ledger and the rehearsal. It holds no secret.
    pub id: String,
    pub endpoint: Endpoint,
    pub tls: Option<Connector>,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub options: Option<String>,
}

impl Server {
    pub fn upstream(&self) -> Upstream {
        Upstream { endpoint: self.endpoint.clone(), tls: self.tls.clone() }
    }

    pub async fn connect(&self, database: &str) -> Result<Connection, DbError> {
        self.connect_as("cotenant", database).await
    }

    pub(crate) async fn connect_as(&self, application: &str, database: &str) -> Result<Connection, DbError> {
        let mut config = Config::new();
        config.user(&self.user).dbname(database).application_name(application);
        if let Some(password) = &self.password {
            config.password(password);
        }
        if let Some(options) = &self.options {
            config.options(options);
        }
        // The socket is already connected, with TLS if there is any. These two settings make the driver use it without
        // negotiating, and still do channel binding when it logs in.
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        let connecting = tokio::time::timeout(CONNECT_TIMEOUT, async {
            let (stream, binding) = cotenant_proxy::postgres::connect(&self.upstream()).await?;
            Ok::<_, DbError>(config.connect_raw(stream, Dialled { binding }).await?)
        })
        .await;
        let (client, connection) =
            connecting.map_err(|_| DbError::lost(format!("no answer within {CONNECT_TIMEOUT:?}")))??;
        tokio::spawn(connection);
        Ok(Connection {
            client,
            waits: BRIEF,
            in_transaction: AtomicBool::new(false),
            is_abandoned: AtomicBool::new(false),
        })
    }
}

/// Passes every value as a parameter in text form and reads every result as text, so that one
/// code path serves all column types.
pub struct Connection {
    client: Client,
    waits: Waits,
    in_transaction: AtomicBool,
    /// A request was given up on, and may still be answered.
    is_abandoned: AtomicBool,
}

impl Connection {
    pub async fn run(&self, sql: &str) -> Result<(), DbError> {
        Ok(self.client.batch_execute(sql).await?)
    }

    /// Allows long waits for locks. Use it only when no test is being held, so that waiting cannot deadlock.
    pub fn be_patient(&mut self) {
        self.waits = PATIENT;
    }

    pub(crate) fn be_brief(&mut self) {
        self.waits = BRIEF;
    }

    /// Uses READ COMMITTED whatever the database's default, to stay out of the conflicts of serializable transactions.
    pub(crate) async fn begin(&self) -> Result<(), DbError> {
        self.begin_at("READ COMMITTED").await
    }

    pub(crate) async fn begin_at(&self, isolation: &str) -> Result<(), DbError> {
        let sql =
            format!("BEGIN ISOLATION LEVEL {isolation}; SET LOCAL lock_timeout = '{}'; {SETTINGS}", self.waits.lock);
        let Ok(begun) = tokio::time::timeout(self.waits.pool, self.run(&sql)).await else {
            self.is_abandoned.store(true, Relaxed);
            let message = "the server did not answer, as when the tests hold all the connections of a pooler";
            return Err(DbError { cause: Cause::Busy, ..DbError::refused(message) });
        };
        self.in_transaction.store(true, Relaxed);
        begun
    }

    pub(crate) async fn commit(&self) -> Result<(), DbError> {
        self.in_transaction.store(false, Relaxed);
        self.run("COMMIT").await
    }

    /// Commits without waiting for the disk. That is safe for inserting a foreign row, but not for removing one: a
    /// crash could undo the removal after the ledger had dropped the entry.
    pub(crate) async fn commit_lightly(&self) -> Result<(), DbError> {
        self.in_transaction.store(false, Relaxed);
        self.run("SET LOCAL synchronous_commit = off; COMMIT").await
    }

    pub(crate) async fn roll_back(&self) -> Result<(), DbError> {
        if self.in_transaction.swap(false, Relaxed) { self.run("ROLLBACK").await } else { Ok(()) }
    }

    /// Gives `query` a transaction of its own unless one is open, all in one round trip.
    async fn enclosed<T>(&self, query: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, DbError> {
        if self.in_transaction.load(Relaxed) {
            return Ok(query.await?);
        }
        let ended = tokio::try_join!(biased; self.begin(), async { Ok(query.await) }, self.run("COMMIT"));
        self.in_transaction.store(false, Relaxed);
        Ok(ended?.1?)
    }

    /// Every column of `sql` must be of type text.
    pub async fn rows(&self, sql: &str, parameters: &[String]) -> Result<Vec<Vec<Option<String>>>, DbError> {
        let wire: Vec<_> = parameters.iter().map(|text| Wire(Format::Text, text.as_bytes())).collect();
        let typed: Vec<_> = wire.iter().map(|value| (value as &(dyn ToSql + Sync), Type::UNKNOWN)).collect();
        self.enclosed(self.client.query_typed(sql, &typed)).await?.iter().map(texts).collect()
    }

    /// Runs one of the suite's statements, with its parameters as the suite sent them. Returns how many rows it changed.
    pub(crate) async fn repeat(&self, sql: &str, parameters: &[Datum]) -> Result<u64, DbError> {
        let wire = parameters.iter().map(|parameter| match parameter {
            Datum::Text(text) => (Some(Wire(Format::Text, text.as_bytes())), 0),
            Datum::Binary { type_oid, bytes } => (Some(Wire(Format::Binary, bytes)), *type_oid),
            _ => (None, 0),
        });
        let wire: Vec<_> = wire.collect();
        let of_type = |oid| Type::new(String::new(), oid, Kind::Simple, String::new());
        let typed: Vec<_> = wire.iter().map(|(value, oid)| (value as &(dyn ToSql + Sync), of_type(*oid))).collect();
        self.enclosed(self.client.execute_typed(sql, &typed)).await
    }

    /// Has the server list `sql` as this session's statement, without running it.
    pub(crate) async fn show_as_statement(&self, sql: &str) {
        // Parsing can wait for a lock of the test that is being held.
        let _ = tokio::time::timeout(LONGEST_PARSE, self.client.prepare(sql)).await;
    }

    /// The first column of the first row.
    pub async fn value(&self, sql: &str, parameters: &[String]) -> Result<Option<String>, DbError> {
        Ok(self.rows(sql, parameters).await?.into_iter().flatten().next().flatten())
    }

    /// The result of a query that builds one JSON document, or none.
    pub async fn document<T: serde::de::DeserializeOwned>(
        &self,
        sql: &str,
        parameters: &[String],
    ) -> Result<Option<T>, DbError> {
        let text = self.value(sql, parameters).await?;
        text.map(|text| serde_json::from_str(&text))
            .transpose()
            .map_err(|error| DbError::refused(format!("unexpected catalog: {error}")))
    }

    /// Has the server turn a value in binary format into text.
    pub(crate) async fn text_of(&self, type_oid: u32, bytes: &[u8]) -> Result<Option<String>, DbError> {
        let of_type = Type::new(String::new(), type_oid, Kind::Simple, String::new());
        let row = self
            .enclosed(self.client.query_typed_one("SELECT $1::text", &[(&Wire(Format::Binary, bytes), of_type)]))
            .await?;
        Ok(row.try_get(0)?)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.client.is_closed() || self.is_abandoned.load(Relaxed)
    }
}

fn texts(row: &Row) -> Result<Vec<Option<String>>, DbError> {
    (0..row.len()).map(|column| Ok(row.try_get(column)?)).collect()
}

pub fn quote(identifier: &str) -> String {
    format!("\"{}\"", identifier.replace('"', "\"\""))
}

pub fn literal(text: &str) -> String {
    format!("E'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// Collects a statement's parameters while its text is built.
#[derive(Default)]
pub(crate) struct Parameters(pub Vec<String>);

impl Parameters {
    /// Returns the placeholder for `value`.
    pub fn add(&mut self, value: &str) -> String {
        self.0.push(value.into());
        format!("${}", self.0.len())
    }
}

#[derive(Debug)]
struct Wire<'a>(Format, &'a [u8]);

impl ToSql for Wire<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.1);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.0
    }

    to_sql_checked!();
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct DbError {
    pub cause: Cause,
    message: String,
    is_not_ready: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The server cannot be reached or has gone.
    Lost,
    Tls,
    Credentials,
    NoDatabase,
    Locked,
    /// A pooler has no connection to spare.
    Busy,
    /// A value broke a constraint or did not fit its type. Another might do.
    BadValue,
    /// Anything else that the server, or cotenant's own caution, ruled out.
    Refused,
}

impl DbError {
    pub(crate) fn lost(message: String) -> Self {
        Self { cause: Cause::Lost, ..Self::refused(message) }
    }

    pub(crate) fn refused(message: impl Into<String>) -> Self {
        Self { cause: Cause::Refused, message: message.into(), is_not_ready: false }
    }

    /// Whether the server is there, and is starting up or shutting down.
    pub fn is_not_ready(&self) -> bool {
        self.is_not_ready
    }
}

impl From<std::io::Error> for DbError {
    fn from(error: std::io::Error) -> Self {
        Self {
            cause: if TlsError::is_cause_of(&error) { Cause::Tls } else { Cause::Lost },
            ..Self::refused(error.to_string())
        }
    }
}

impl From<tokio_postgres::Error> for DbError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(reply) = error.as_db_error() else {
            let message = error.source().map_or_else(|| error.to_string(), ToString::to_string);
            return Self {
                cause: if message.contains("password") { Cause::Credentials } else { Cause::Lost },
                ..Self::refused(message)
            };
        };
        let cause = match reply.code() {
            &SqlState::LOCK_NOT_AVAILABLE | &SqlState::T_R_DEADLOCK_DETECTED => Cause::Locked,
            &SqlState::INVALID_CATALOG_NAME => Cause::NoDatabase,
            &SqlState::QUERY_CANCELED => Cause::Refused,
            code => match code.code().get(..2) {
                Some("22" | "23") => Cause::BadValue,
                Some("28") => Cause::Credentials,
                Some("08" | "53" | "57") => Cause::Lost,
                _ => Cause::Refused,
            },
        };
        // These two can quote a row, so they take the form that `without_rejected_value` cuts.
        let message = match (reply.routine(), reply.code().code()) {
            (Some("exec_stmt_raise"), _) => format!("a trigger or function raised an error: \"{}\"", reply.message()),
            (_, code) if code.starts_with("22") => format!("a value was refused with {code}: \"{}\"", reply.message()),
            _ => reply.message().into(),
        };
        Self { cause, message, is_not_ready: *reply.code() == SqlState::CANNOT_CONNECT_NOW }
    }
}
