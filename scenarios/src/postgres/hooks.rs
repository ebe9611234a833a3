//! What a scenario is shown on Postgres, and what it can do about it.

use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Client, Row, Transaction};

use super::sql::{Analysis, Datum};
use crate::run::Tests;

/// The Postgres side of a scenario. It is shared by all the connections of a pass.
pub trait PostgresScenario: Send + Sync {
    fn decide(&self, observed: &ObservedStatement) -> Action;

    /// `rows` were returned or changed.
    fn succeeded(&self, _observed: &ObservedStatement, _rows: u64) {}

    /// A statement has been answered.
    fn finished(&self, _client: &Client) {}

    fn failed(&self, _observed: &ObservedStatement, _sqlstate: &str) {}

    /// The server has said that the connection is outside any transaction.
    fn ready(&self, _client: &Client) {}

    /// The connection is outside any transaction, or has closed.
    fn idle(&self, _client: &Client) {}

    fn closed(&self, _client: &Client) {}

    /// Whether [`Self::reorders`] is to be asked at all. If not, results stream through unread.
    fn may_reorder(&self) -> bool {
        false
    }

    /// Whether the statement's rows are to be gathered for [`Self::reorder`].
    fn reorders(&self, _observed: &ObservedStatement) -> bool {
        false
    }

    fn reorder(&self, _observed: &ObservedStatement, _columns: &[String], _rows: &mut [Row<'_>]) {}
}

/// A statement from the suite, with its analysis, its arguments and the tests that sent it.
#[derive(Clone)]
pub struct ObservedStatement {
    pub client: Arc<Client>,
    pub tests: Tests,
    pub sql: Arc<str>,
    pub analysis: Arc<Analysis>,
    pub arguments: Vec<Datum>,
    /// `arguments` are its parameters, and were not lifted out of its text.
    pub are_parameters: bool,
}

/// What happens on one connection. Each [`Observer`] gets the same events, in the order in which they happened.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// The statement with this number has come from the client.
    Asked(u64),
    Answered(Answer<'a>),
    /// The server is ready for the next statement.
    Ready(Transaction),
    /// A statement was forwarded unread.
    Unread,
    /// The client has said that it is leaving.
    Goodbye,
    Closed,
}

#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub observed: &'a ObservedStatement,
    pub number: u64,
    /// How many rows it returned or changed, or else the SQLSTATE of its error.
    pub rows: Result<u64, &'a str>,
    /// The client has asked for only some of the rows.
    pub is_suspended: bool,
    /// The data of a COPY FROM.
    pub copied: &'a [u8],
}

/// Follows one connection, and changes nothing on it.
pub trait Observer: Send {
    fn event(&mut self, event: Event<'_>);
}
