//! What the proxy shows to a tap, and what a tap may do about it.

use super::{Aside, Statement};
use crate::{BoxFuture, Peer};

/// Watches the connections of one run.
pub trait Tap: Send + Sync {
    fn open(&self, client: Client) -> Box<dyn SessionTap>;

    /// The proxy could not serve a client, so a failure in this run may not be the test's fault.
    fn fault(&self, reason: String);
}

/// Watches one connection. It is dropped when the connection ends.
pub trait SessionTap: Send {
    /// The client is about to run `statement`: a simple query, or the Bind that fixes a prepared
    /// statement's snapshot.
    fn gate(&mut self, statement: &Statement) -> Option<Hold>;

    /// A notification is about to be delivered. It, and all behind it, waits for the future.
    fn notification(&mut self, channel: &str) -> Option<BoxFuture<'static, ()>>;

    fn event(&mut self, event: Event<'_>);
}

/// Work that a statement waits for. It starts once the server has answered everything that the
/// client sent before, and it is dropped unfinished if the client cancels the statement.
pub type Hold = Box<dyn FnOnce(Aside) -> BoxFuture<'static, ()> + Send>;

#[derive(Clone, Debug)]
pub struct Client {
    pub peer: Peer,
    pub database: String,
}

#[derive(Debug)]
pub enum Event<'a> {
    /// One for every statement that passed the gate and was answered, in the order of the answers.
    Finished { statement: &'a Statement, outcome: Outcome },
    /// The start of the data of a `COPY FROM STDIN`, in pieces.
    CopyData(&'a [u8]),
    /// The server is ready for the next query.
    Ready(Transaction),
    /// A statement was forwarded without passing the gate.
    Unread { reason: &'static str },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// `rows` were returned or changed, summed over the commands of a simple query.
    Done {
        rows: u64,
    },
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transaction {
    #[default]
    Idle,
    Open,
    Failed,
}
