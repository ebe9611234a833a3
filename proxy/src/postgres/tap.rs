//! What the proxy shows to a tap, and what a tap may do about it.

use super::{Row, SideChannel, Statement, Transaction};
use crate::BoxFuture;
use crate::socket::Peer;

/// Watches the connections of one run.
pub trait Tap: Send + Sync {
    /// Asked first, for each connection. A replication connection is then relayed unread, and never opened.
    fn route(&self, _database: &str, _is_replication: bool) -> Route {
        Route::AsAsked
    }

    fn open(&self, client: Client) -> Box<dyn SessionTap>;

    /// The proxy could not serve a client, so a failure in this run may not be the test's fault.
    fn fault(&self, reason: String);

    /// A client gave up on the proxy, which may be just what its test wanted.
    fn note(&self, sentence: String);
}

/// Watches one connection. It is dropped when the connection ends.
pub trait SessionTap: Send {
    /// The client is about to run `statement`: a simple query, or the Bind that fixes a prepared
    /// statement's snapshot.
    fn decide(&mut self, statement: &Statement) -> Action;

    /// Like [`Self::decide`], for a statement that is too long to read or is not UTF-8. `sql` is the part that has
    /// arrived.
    fn decide_unread(&mut self, _sql: &[u8]) -> Action {
        Action::Forward
    }

    /// The client has asked to connect. Its login waits for the future.
    fn opening(&mut self) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// This is about to be sent to the client. It, and all behind it, waits for the future.
    fn before_reply(&mut self, _reply: Reply<'_>) -> Option<BoxFuture<'static, ()>> {
        None
    }

    /// Whether it will neither hold nor refuse any statement. It is asked once, and if so, the server gets each request
    /// before the tap does. The tap still sees a request before its reply.
    fn only_watches(&self) -> bool {
        false
    }

    /// Whether this tap may reorder rows. It is asked once, and if not, results stream through unread.
    fn may_reorder(&self) -> bool {
        false
    }

    /// Whether the statement's rows, which have begun to arrive, are to be gathered for [`Self::reorder`].
    fn reorders(&mut self, _statement: &Statement) -> bool {
        false
    }

    /// The client gets the rows in the order that this leaves them in. `columns` is empty if it never
    /// asked what they are called.
    fn reorder(&mut self, _statement: &Statement, _columns: &[String], _rows: &mut [Row<'_>]) {}

    /// The server has sent an error. It may do so while a statement is held, as when a timeout expires.
    fn error(&mut self, _sqlstate: &str) {}

    fn event(&mut self, event: Event<'_>);
}

/// A message from the server that can be held.
#[derive(Clone, Copy, Debug)]
pub enum Reply<'a> {
    Notification {
        channel: &'a str,
    },
    /// The end of an answer. What the request committed is visible by then.
    Ready,
    /// An error that answers no request. The server then closes the connection.
    Fatal,
}

/// What the proxy does with a statement.
#[derive(Default)]
#[non_exhaustive]
pub enum Action {
    #[default]
    Forward,
    /// It is forwarded once this is done.
    Hold(Hold),
    /// It is never sent. The client gets the replies that it is owed, then this reason as an error, and the
    /// connection ends.
    Refuse(String),
}

impl From<Option<Hold>> for Action {
    fn from(hold: Option<Hold>) -> Self {
        hold.map_or(Self::Forward, Self::Hold)
    }
}

/// Work that a statement waits for. It starts once the server has answered everything that the
/// client sent before, and it is dropped unfinished if the client cancels the statement.
pub type Hold = Box<dyn FnOnce(SideChannel) -> BoxFuture<'static, ()> + Send>;

/// Which database a client is connected to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    AsAsked,
    To(String),
    /// The connection is refused, for this reason.
    Refused(String),
}

#[derive(Clone, Debug)]
pub struct Client {
    pub peer: Peer,
    /// The database that it asked for, whatever its [`Route`].
    pub database: String,
}

#[derive(Debug)]
pub enum Event<'a> {
    /// One for every statement that passed the gate and was answered, in the order of the answers.
    Finished { statement: &'a Statement, outcome: Outcome },
    /// The start of the data of a `COPY FROM STDIN`, in pieces.
    CopyData(&'a [u8]),
    /// The client has said that it is leaving.
    Goodbye,
    /// The server is ready for the next query.
    Ready(Transaction),
    /// A statement was forwarded without passing the gate.
    Unread { reason: &'static str },
    /// Rows that were being gathered came to over 8 MiB, and were sent on as they were.
    TooLargeToReorder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `rows` were returned or changed, summed over the commands of a simple query. See also
    /// [`Statement::is_suspended`].
    Done {
        rows: u64,
    },
    Failed,
}
