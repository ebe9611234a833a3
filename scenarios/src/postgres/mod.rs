//! The neighbour on Postgres.
//!
//! ```text
//! statement ─▶ sql ─▶ observe ─▶ model           every pass records what it sees
//!               └───▶ a scenario ─▶ neighbour    decides by the model whether to inject, and what
//!                                      └─▶ rows ─▶ client ─▶ the database, and the ledger
//!                                                  cleanup ◀──────────────────────┘
//! ```

pub(crate) mod cleanup;
pub(crate) mod client;
pub(crate) mod guard;
pub(crate) mod hooks;
pub(crate) mod model;
pub(crate) mod neighbour;
pub(crate) mod observe;
pub(crate) mod rows;
pub(crate) mod sql;

pub use client::ledger::{Entry, Ledger};
pub use client::server::{Cause, Connection, DbError, Server, literal, quote};
pub use client::server_state::ServerState;
pub(crate) use model::DatabaseModel;
pub use model::Model;
pub use sql::without_values;

pub use crate::legacy::postgres::*;
