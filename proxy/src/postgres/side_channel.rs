//! Queries that a tap sends on the client's own connection, unseen by the client.
//!
//! Only that connection knows what a table name means to it: search paths, temporary tables and
//! uncommitted schemas are all invisible from outside.

use std::io;

use bytes::{Buf, BytesMut};
use postgres_protocol::message::frontend;
use tokio::sync::{mpsc, oneshot};

use super::frames::{Frame, message};
use super::startup::fatal;
use super::{Statement, Transaction};

/// Named, so that the client's unnamed statement and portal survive.
const NAME: &str = "cotenant_aside";
/// The statement that a held Bind is led to, in place of its own.
pub(super) const SUBSTITUTE: &str = "cotenant_substitute";

/// The held connection, as a [`Hold`](super::Hold) may use it.
#[derive(Clone)]
pub struct SideChannel {
    pub(super) questions: mpsc::Sender<Question>,
    pub(super) transaction: Transaction,
    /// The backend's pid as the client was told it, if the batch has only prepared statements, outside a transaction.
    pub(super) preparing_backend: Option<i32>,
    /// `None` if it was too long to read whole.
    pub(super) held: Option<Statement>,
    pub(super) is_in_batch: bool,
}

impl SideChannel {
    /// Whether the client would be shown a question's error. The server then answers no further question.
    pub fn shows_errors(&self) -> bool {
        self.is_in_batch
    }

    pub fn transaction(&self) -> Transaction {
        self.transaction
    }

    /// The first column of each row of `sql`, as text.
    ///
    /// `sql` must change nothing and be unable to fail: an error would abort the client's
    /// transaction.
    pub async fn ask(&self, sql: &'static str, parameters: Vec<String>) -> Option<Vec<String>> {
        self.exchange(Query::Plain(sql.into(), parameters)).await
    }

    /// Like [`Self::ask`], for SQL that is not known beforehand.
    pub async fn ask_made(&self, sql: String) -> Option<Vec<String>> {
        self.exchange(Query::Plain(sql, vec![])).await
    }

    /// Runs `sql`, which has to fail, in place of the held statement. The client gets its error, with all that follows
    /// from one.
    pub async fn fail_with(&self, sql: String) {
        self.send(Query::Failing(sql)).await;
    }

    /// Ends the session with this error, and never runs the held statement.
    pub async fn terminate(&self, sqlstate: &str, message: &str) {
        self.send(Query::Fatal(fatal(sqlstate, message))).await;
    }

    /// Fails the held statement for lack of a right, and leaves the connection open.
    pub async fn forbid(&self, reason: &'static str) {
        let reason = reason.replace('\'', "''");
        self.fail_with(format!("DO $$ BEGIN RAISE 'cotenant: {reason}' USING ERRCODE = '42501'; END $$")).await;
    }

    /// Drops the connection without a word. The server first runs the held statement if `is_applied`.
    pub async fn cut(&self, is_applied: bool) {
        self.send(Query::Cut { is_applied }).await;
    }

    /// Like [`Self::ask`], with the parameters of the held statement. `sql` has to use them all.
    pub async fn ask_with_held_parameters(&self, sql: String) -> Option<Vec<String>> {
        self.exchange(Query::LikeHeld(sql, self.held.clone()?)).await
    }

    /// Has `sql` run in place of the held statement, and returns whether it will. It must take the same parameters and
    /// give the same columns.
    pub async fn substitute(&self, sql: String) -> bool {
        let Some(held) = self.held.clone() else { return false };
        self.exchange(Query::Substitute(sql, held)).await.is_some()
    }

    /// Whether the server has begun a transaction only to parse the held statement.
    pub fn has_only_prepared(&self) -> bool {
        self.preparing_backend.is_some()
    }

    /// Ends such a transaction, so that the statement gets a new snapshot. Behind a pooler it does nothing, since the
    /// client would lose its backend and the statement with it. A pooler gives clients a pid of its own making.
    pub async fn end_preparation(&self) {
        if let Some(pid) = self.preparing_backend
            && self.ask("SELECT pg_catalog.pg_backend_pid()", vec![]).await == Some(vec![pid.to_string()])
        {
            self.exchange(Query::EndOfBatch).await;
        }
    }

    async fn exchange(&self, query: Query) -> Option<Vec<String>> {
        if self.transaction == Transaction::Failed {
            return None;
        }
        self.send(query).await
    }

    async fn send(&self, query: Query) -> Option<Vec<String>> {
        let (answer, answered) = oneshot::channel();
        self.questions.send(Question { query, answer }).await.ok()?;
        answered.await.ok()
    }
}

pub(super) enum Query {
    Plain(String, Vec<String>),
    /// Its error is for the client.
    Failing(String),
    /// The last message to the client.
    Fatal(Vec<u8>),
    Cut {
        is_applied: bool,
    },
    LikeHeld(String, Statement),
    /// It is only prepared.
    Substitute(String, Statement),
    /// Only a Sync, which ends the client's batch.
    EndOfBatch,
}

pub(super) struct Question {
    pub query: Query,
    answer: oneshot::Sender<Vec<String>>,
}

impl Question {
    /// Answers it with no rows, and without the server.
    pub fn skip(self) {
        let _ = self.answer.send(vec![]);
    }

    /// The messages to send, and the reader of their replies. Inside the client's batch a Sync
    /// would commit its implicit transaction, so there they end with Flush.
    pub fn encode(self, in_batch: bool) -> io::Result<(BytesMut, Answer)> {
        let mut out = BytesMut::new();
        let mut closes_left = 4;
        match &self.query {
            Query::Plain(sql, parameters) => {
                prepare(NAME, sql, &[], &mut out)?;
                let text = |value: &String, out: &mut BytesMut| {
                    out.extend_from_slice(value.as_bytes());
                    Ok(postgres_protocol::IsNull::No)
                };
                frontend::bind(NAME, NAME, [], parameters, text, [], &mut out)
                    .map_err(|_| io::Error::other("parameters too long"))?;
                execute(&mut out)?;
            }
            Query::LikeHeld(sql, held) => {
                prepare(NAME, sql, &held.types, &mut out)?;
                let names = format!("{NAME}\0{NAME}\0");
                out.extend(message(b'B', &[names.as_bytes(), held.parameter_bytes(), b"\0\0"].concat()));
                execute(&mut out)?;
            }
            Query::Substitute(sql, held) => {
                prepare(SUBSTITUTE, sql, &held.types, &mut out)?;
                // Its reply marks the end.
                frontend::close(b'S', NAME, &mut out)?;
                closes_left = 3;
            }
            Query::Failing(sql) => {
                prepare(NAME, sql, &[], &mut out)?;
                out.extend(message(b'B', format!("{NAME}\0{NAME}\0\0\0\0\0\0\0").as_bytes()));
                execute(&mut out)?;
            }
            Query::EndOfBatch | Query::Cut { .. } | Query::Fatal(_) => {}
        }
        if in_batch {
            frontend::flush(&mut out)
        } else {
            frontend::sync(&mut out)
        }
        Ok((out, Answer { rows: Some(vec![]), closes_left, in_batch, answer: self.answer }))
    }
}

/// Closing first also clears what a cancelled or failed question left behind.
fn prepare(name: &str, sql: &str, types: &[u32], out: &mut BytesMut) -> io::Result<()> {
    frontend::close(b'P', NAME, out)?;
    frontend::close(b'S', name, out)?;
    frontend::parse(name, sql, types.iter().copied(), out)
}

fn execute(out: &mut BytesMut) -> io::Result<()> {
    frontend::execute(NAME, 0, out)?;
    frontend::close(b'P', NAME, out)?;
    frontend::close(b'S', NAME, out)
}

pub(super) struct Answer {
    /// `None` after an error.
    rows: Option<Vec<String>>,
    closes_left: u8,
    in_batch: bool,
    answer: oneshot::Sender<Vec<String>>,
}

pub(super) enum Heard {
    /// A notice, a notification or the like, which is for the client.
    Unrelated,
    Part,
    End,
    /// The server now discards the client's batch, so the client must be shown why.
    BatchFailed,
}

impl Answer {
    pub fn hear(&mut self, frame: Frame<'_>) -> Heard {
        match frame.tag {
            b'1' | b'2' | b'C' => {}
            b'D' => {
                let mut body = frame.body.get(2..).unwrap_or_default();
                let value = body.try_get_i32().ok().and_then(|length| body.get(..usize::try_from(length).ok()?));
                if let Some(rows) = &mut self.rows {
                    rows.push(String::from_utf8_lossy(value.unwrap_or_default()).into());
                }
            }
            b'3' => {
                self.closes_left = self.closes_left.saturating_sub(1);
                if self.in_batch && self.closes_left == 0 {
                    return Heard::End;
                }
            }
            b'E' if self.in_batch => return Heard::BatchFailed,
            b'E' => {
                self.rows = None;
                // A fatal error ends the session, so the client must see it.
                if frame.body.split(|&byte| byte == 0).any(|field| field == b"VFATAL") {
                    return Heard::Unrelated;
                }
            }
            b'Z' => return Heard::End,
            _ => return Heard::Unrelated,
        }
        Heard::Part
    }

    pub fn deliver(self) {
        if let Some(rows) = self.rows {
            let _ = self.answer.send(rows);
        }
    }
}
