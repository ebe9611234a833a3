//! The state of one connection: frames in, events out. It touches no socket.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::frames::{Frame, take_string};
use super::rows::{column_names, rearrange};
use super::statement::{Prepared, decode_types, take_sql};
use super::{Action, Event, Outcome, Reply, SessionTap, Source, Statement, Transaction};
use crate::BoxFuture;

/// A longer Query, Parse or Bind is streamed through unread.
const LONGEST_STATEMENT: usize = 8 << 20;
/// Enough of a `COPY FROM STDIN` to learn what its rows look like.
const COPY_SAMPLE: usize = 64 << 10;
const LONGEST_REPLY: usize = 256 << 10;
/// How much of an error to read. That is enough for its code, which the server puts ahead of the message.
const START_OF_ERROR: usize = 256;
const MOST_DESCRIPTIONS: usize = 4096;
const UNREADABLE: Event<'_> = Event::Unread { reason: "it is over 8 MiB or not UTF-8" };

type Name = Box<[u8]>;

/// A request that the server has yet to answer. It answers in order.
enum Pending {
    /// Defined at once, for the Bind that follows in the same batch, and undone on failure.
    Parse {
        name: Name,
        replaced: Option<Prepared>,
    },
    Bind(Option<Statement>),
    Describe {
        statement: Option<Name>,
        sql: Option<Arc<str>>,
    },
    Execute(Option<Statement>),
    Close,
    Sync,
    /// A simple query or a function call: both end with ReadyForQuery.
    Query {
        statement: Option<Statement>,
        outcome: Outcome,
    },
    /// Gets no answer. It marks where the server starts to heed Sync again.
    CopyEnd,
}

impl Pending {
    fn statement(&self) -> Option<&Statement> {
        match self {
            Self::Execute(statement) | Self::Query { statement, .. } => statement.as_ref(),
            _ => None,
        }
    }
}

pub(super) struct Session {
    tap: Box<dyn SessionTap>,
    prepared: HashMap<Name, Prepared>,
    portals: HashMap<Name, Statement>,
    pending: VecDeque<Pending>,
    statements: u64,
    transaction: Transaction,
    /// Extended-query messages have been sent since the last Sync.
    in_batch: bool,
    /// One of them was a Bind or an Execute.
    has_bound: bool,
    backend_pid: Option<i32>,
    /// After an error in a batch, the server discards everything up to Sync.
    discarding: bool,
    copying_in: bool,
    copy_sampled: usize,
    /// The names of each query's columns, for a tap that may reorder rows.
    columns: Option<HashMap<Arc<str>, Vec<String>>>,
}

impl Session {
    pub fn new(tap: Box<dyn SessionTap>) -> Self {
        Self {
            columns: tap.may_reorder().then(HashMap::new),
            tap,
            prepared: HashMap::new(),
            portals: HashMap::new(),
            // Start-up ends with a ReadyForQuery of its own.
            pending: VecDeque::from([Pending::Sync]),
            statements: 0,
            transaction: Transaction::Idle,
            in_batch: false,
            has_bound: false,
            backend_pid: None,
            discarding: false,
            copying_in: false,
            copy_sampled: 0,
        }
    }

    pub fn only_watches(&self) -> bool {
        self.tap.only_watches()
    }

    pub fn wanted_of_request(&self, tag: u8) -> usize {
        match tag {
            b'Q' | b'P' | b'B' | b'D' | b'E' | b'C' => LONGEST_STATEMENT,
            b'd' => COPY_SAMPLE - self.copy_sampled,
            _ => 0,
        }
    }

    pub fn wanted_of_reply(&self, tag: u8) -> usize {
        match tag {
            b'T' if self.columns.is_some() => LONGEST_REPLY,
            b'E' => START_OF_ERROR,
            b'A' | b'C' | b'K' | b'Z' | b't' => LONGEST_REPLY,
            _ => 0,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn in_batch(&self) -> bool {
        self.in_batch
    }

    /// The state that the next statement will run in, once the session is drained.
    pub fn transaction(&self) -> Transaction {
        if self.discarding { Transaction::Failed } else { self.transaction }
    }

    /// The backend's pid, if the open batch has only prepared statements, outside any transaction.
    pub fn preparing_backend(&self) -> Option<i32> {
        self.backend_pid.filter(|_| self.in_batch && !self.has_bound && self.transaction() == Transaction::Idle)
    }

    pub fn begin_batch(&mut self) {
        self.in_batch = true;
    }

    pub fn end_batch(&mut self) {
        (self.in_batch, self.has_bound) = (false, false);
    }

    pub fn is_discarding(&self) -> bool {
        self.discarding
    }

    /// An error that the session did not see has put the server in its discarding state.
    pub fn batch_failed(&mut self) {
        self.discarding = true;
    }

    /// Reads a frame from the client. It counts as sent only once it is passed to [`Self::send`].
    pub fn request(&mut self, frame: Frame<'_>) -> (Request, Action) {
        let body = frame.body;
        let pending = match frame.tag {
            b'S' if self.copying_in => None,
            b'S' => Some(Pending::Sync),
            b'X' => {
                self.tap.event(Event::Goodbye);
                None
            }
            _ if self.discarding => None,
            b'Q' => Some(self.query(body)),
            b'F' => Some(Pending::Query { statement: None, outcome: Outcome::Done { rows: 0 } }),
            b'P' => Some(self.parse(body)),
            b'B' => Some(Pending::Bind(self.bind(frame))),
            b'E' => Some(Pending::Execute(self.execute(body))),
            b'D' => Some(self.describe(body)),
            b'C' => {
                statement_name(body).and_then(|name| self.prepared.remove(name));
                Some(Pending::Close)
            }
            b'd' if !body.is_empty() => {
                self.copy_sampled += body.len();
                self.tap.event(Event::CopyData(body));
                None
            }
            b'c' | b'f' => {
                self.copying_in = false;
                self.copy_sampled = 0;
                (!self.pending.is_empty()).then_some(Pending::CopyEnd)
            }
            _ => None,
        };
        let action = match &pending {
            Some(Pending::Bind(Some(statement)) | Pending::Query { statement: Some(statement), .. }) => {
                self.tap.decide(statement)
            }
            Some(Pending::Query { statement: None, .. }) if frame.tag == b'Q' => {
                self.tap.decide_unread(up_to_nul(body))
            }
            Some(Pending::Parse { name, .. }) if self.prepared.get(name).is_some_and(|it| it.sql.is_none()) => {
                self.tap.decide_unread(up_to_nul(body.get(name.len() + 1..).unwrap_or_default()))
            }
            _ => Action::Forward,
        };
        (Request(pending), action)
    }

    pub fn send(&mut self, Request(pending): Request) {
        let Some(pending) = pending else { return };
        match pending {
            Pending::Sync => {
                self.end_batch();
                self.discarding = false;
            }
            // The batch failed while this request was held.
            _ if self.discarding => return self.abandon(pending),
            Pending::Query { .. } => self.end_batch(),
            Pending::CopyEnd => {}
            Pending::Bind(_) | Pending::Execute(_) => (self.in_batch, self.has_bound) = (true, true),
            _ => self.in_batch = true,
        }
        self.pending.push_back(pending);
    }

    fn statement(&mut self, source: Source, bind: &[u8], types: Arc<[u32]>) -> Statement {
        self.statements += 1;
        Statement {
            number: self.statements,
            source,
            bind: Bytes::copy_from_slice(bind),
            types,
            row_limit: 0,
            is_suspended: false,
            has_unread_parameters: false,
            sqlstate: None,
        }
    }

    fn query(&mut self, mut body: &[u8]) -> Pending {
        self.prepared.remove(&b""[..]);
        let statement = take_sql(&mut body).map(|sql| self.statement(Source::Sql(sql), &[], Arc::default()));
        if statement.is_none() {
            self.tap.event(UNREADABLE);
        }
        Pending::Query { statement, outcome: Outcome::Done { rows: 0 } }
    }

    fn parse(&mut self, mut body: &[u8]) -> Pending {
        let name = Name::from(take_string(&mut body).unwrap_or_default());
        let replaced = self.prepared.insert(name.clone(), Prepared::decode(body));
        Pending::Parse { name, replaced }
    }

    fn describe(&self, body: &[u8]) -> Pending {
        let statement = statement_name(body);
        let sql = self.columns.as_ref().and_then(|_| match statement {
            Some(name) => self.prepared.get(name)?.sql.clone(),
            None => self.portals.get(take_string(&mut body.get(1..)?)?)?.sql().cloned(),
        });
        Pending::Describe { statement: statement.map(Name::from), sql }
    }

    fn bind(&mut self, frame: Frame<'_>) -> Option<Statement> {
        let mut body = frame.body;
        let (portal, name) = (take_string(&mut body)?, take_string(&mut body)?);
        let (source, types) = match self.prepared.get(name) {
            Some(Prepared { sql: Some(sql), types }) => (Source::Sql(sql.clone()), types.clone()),
            Some(Prepared { sql: None, .. }) => {
                self.portals.remove(portal);
                self.tap.event(UNREADABLE);
                return None;
            }
            None => (Source::Prepared(String::from_utf8_lossy(name).into()), Arc::default()),
        };
        let mut statement = self.statement(source, if frame.truncated { &[] } else { body }, types);
        statement.has_unread_parameters = frame.truncated;
        self.portals.insert(portal.into(), statement.clone());
        Some(statement)
    }

    fn execute(&mut self, mut body: &[u8]) -> Option<Statement> {
        let statement = self.portals.remove(take_string(&mut body)?)?;
        Some(Statement { row_limit: body.try_get_u32().unwrap_or(0), ..statement })
    }

    pub fn opening(&mut self) -> Option<BoxFuture<'static, ()>> {
        self.tap.opening()
    }

    /// Reads a frame from the server, and returns what it has to wait for.
    pub fn reply_or_hold(&mut self, frame: Frame<'_>) -> Option<BoxFuture<'static, ()>> {
        let is_unasked = self.is_drained();
        self.reply(frame);
        match frame.tag {
            b'A' => {
                let channel = &String::from_utf8_lossy(take_string(&mut frame.body.get(4..)?)?);
                self.tap.before_reply(Reply::Notification { channel })
            }
            b'Z' => self.tap.before_reply(Reply::Ready),
            b'E' if is_unasked && !self.in_batch => self.tap.before_reply(Reply::Fatal),
            _ => None,
        }
    }

    /// Whether the rows that have begun to arrive are to be gathered.
    pub fn gathers_rows(&mut self) -> bool {
        self.columns.is_some()
            && self.pending.front().and_then(Pending::statement).is_some_and(|it| self.tap.reorders(it))
    }

    /// `messages` are the rows that were gathered, or `None` if there were too many.
    pub fn reorder(&mut self, messages: Option<&mut [u8]>) {
        let Some(statement) = self.pending.front().and_then(Pending::statement) else { return };
        let Some(messages) = messages else { return self.tap.event(Event::TooLargeToReorder) };
        let columns = self.columns.as_ref().and_then(|columns| columns.get(statement.sql()?));
        rearrange(messages, |rows| self.tap.reorder(statement, columns.map_or(&[], Vec::as_slice), rows));
    }

    fn described(&mut self, body: &[u8]) {
        let sql = match self.pending.front() {
            Some(Pending::Describe { sql, .. }) => sql.as_ref(),
            other => other.and_then(Pending::statement).and_then(Statement::sql),
        };
        if let (Some(columns), Some(sql)) = (&mut self.columns, sql) {
            if columns.len() >= MOST_DESCRIPTIONS {
                columns.clear();
            }
            columns.insert(sql.clone(), column_names(body));
        }
    }

    /// Reads a frame from the server.
    pub fn reply(&mut self, frame: Frame<'_>) {
        if frame.tag == b'T' {
            self.described(frame.body);
        }
        match (frame.tag, self.pending.front_mut()) {
            (b'Z', _) => self.ready(frame.body),
            (b'K', _) => self.backend_pid = frame.body.first_chunk().copied().map(i32::from_be_bytes),
            (b'G', _) => self.copy_in_began(),
            (b'E', _) => self.error(frame.body),
            (b'C', _) => self.command_complete(frame.body),
            (b's', Some(Pending::Execute(Some(statement)))) => {
                statement.is_suspended = true;
                let rows = statement.row_limit.into();
                self.answered(Outcome::Done { rows });
            }
            (b'I' | b's', Some(Pending::Execute(_))) => self.answered(Outcome::Done { rows: 0 }),
            (b't', Some(Pending::Describe { statement: Some(name), .. })) => {
                if let Some(prepared) = self.prepared.get_mut(name) {
                    prepared.types = decode_types(frame.body);
                }
            }
            (b'1', Some(Pending::Parse { .. }))
            | (b'2', Some(Pending::Bind(_)))
            | (b'3', Some(Pending::Close))
            | (b'T' | b'n', Some(Pending::Describe { .. })) => {
                self.pop();
            }
            _ => {}
        }
    }

    fn pop(&mut self) -> Option<Pending> {
        let front = self.pending.pop_front();
        while self.pending.pop_front_if(|next| matches!(next, Pending::CopyEnd)).is_some() {}
        front
    }

    fn answered(&mut self, outcome: Outcome) {
        if let Some(Pending::Execute(Some(statement))) = self.pop() {
            self.tap.event(Event::Finished { statement: &statement, outcome });
        }
    }

    fn command_complete(&mut self, mut body: &[u8]) {
        let tag = take_string(&mut body).and_then(|tag| str::from_utf8(tag).ok()).unwrap_or_default();
        if matches!(tag, "DEALLOCATE ALL" | "DISCARD ALL") {
            // Statements parsed later in the pipeline are still to come, and so is the unnamed one.
            let pending = &self.pending;
            self.prepared.retain(|kept, _| {
                kept.is_empty()
                    || pending.iter().any(|request| matches!(request, Pending::Parse { name, .. } if name == kept))
            });
        }
        let count = tag.rsplit(' ').next().and_then(|count| count.parse().ok()).unwrap_or(0);
        match self.pending.front_mut() {
            Some(Pending::Execute(_)) => self.answered(Outcome::Done { rows: count }),
            Some(Pending::Query { outcome: Outcome::Done { rows }, .. }) => *rows = rows.saturating_add(count),
            _ => {}
        }
    }

    /// The server ignores Sync until the copy ends, and clients do send one ahead of the data.
    fn copy_in_began(&mut self) {
        let mut copying = true;
        self.pending.retain(|request| {
            copying &= !matches!(request, Pending::CopyEnd);
            !(copying && matches!(request, Pending::Sync))
        });
        self.copying_in = copying;
        if copying && matches!(self.pending.front(), Some(Pending::Execute(_))) {
            (self.in_batch, self.has_bound) = (true, true);
        }
    }

    fn error(&mut self, body: &[u8]) {
        self.copying_in = false;
        let code = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"C"));
        self.tap.error(&String::from_utf8_lossy(code.unwrap_or_default()));
        if let Some(Pending::Execute(Some(statement)) | Pending::Query { statement: Some(statement), .. }) =
            self.pending.front_mut()
        {
            statement.sqlstate = code.and_then(|code| code.try_into().ok());
        }
        match self.pending.front_mut() {
            None | Some(Pending::Sync) => {}
            Some(Pending::Query { outcome, .. }) => *outcome = Outcome::Failed,
            Some(_) => {
                let sync = self.pending.iter().position(|request| matches!(request, Pending::Sync));
                self.discarding = sync.is_none();
                let lost: Vec<_> = self.pending.drain(..sync.unwrap_or(self.pending.len())).collect();
                // Last first, so that each Parse restores what stood before it.
                lost.into_iter().rev().for_each(|request| self.abandon(request));
            }
        }
    }

    fn abandon(&mut self, request: Pending) {
        match request {
            Pending::Parse { name, replaced: Some(earlier) } if !name.is_empty() => {
                self.prepared.insert(name, earlier);
            }
            // The unnamed statement may have been parsed anew in a later batch.
            Pending::Parse { name, .. } if !name.is_empty() => {
                self.prepared.remove(&name);
            }
            Pending::Execute(Some(statement)) | Pending::Query { statement: Some(statement), .. } => {
                self.tap.event(Event::Finished { statement: &statement, outcome: Outcome::Failed });
            }
            _ => {}
        }
    }

    fn ready(&mut self, mut body: &[u8]) {
        self.transaction = match body.try_get_u8() {
            Ok(b'T') => Transaction::Open,
            Ok(b'E') => Transaction::Failed,
            _ => Transaction::Idle,
        };
        while let Some(request) = self.pop() {
            match request {
                Pending::Query { statement: Some(statement), outcome } => {
                    self.tap.event(Event::Finished { statement: &statement, outcome })
                }
                Pending::Query { .. } | Pending::Sync => {}
                _ => continue,
            }
            break;
        }
        if self.transaction == Transaction::Idle && self.pending.is_empty() {
            self.portals.clear();
        }
        self.tap.event(Event::Ready(self.transaction));
    }
}

/// A frame from the client that has been read but not yet sent on.
pub(super) struct Request(Option<Pending>);

impl Request {
    pub fn is_simple_query(&self) -> bool {
        matches!(self.0, Some(Pending::Query { .. }))
    }

    /// Its statement, if all of that was read.
    pub fn whole_statement(&self) -> Option<&Statement> {
        match self.0.as_ref()? {
            Pending::Bind(statement) => statement.as_ref().filter(|statement| !statement.bind.is_empty()),
            other => other.statement(),
        }
    }
}

fn up_to_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// The name in a Describe or Close, if it names a statement rather than a portal.
fn statement_name(body: &[u8]) -> Option<&[u8]> {
    take_string(&mut body.strip_prefix(b"S")?)
}

#[cfg(test)]
mod tests;
