//! The neighbour on Postgres.
//!
//! ```text
//! statement ─▶ sql ─▶ tap ─▶ model                    every pass records what it sees
//!                      └───▶ scenario ─▶ neighbour    which decides by sharing, plans by
//!                                          │          recipe and row, writes by database,
//!                              sweep ◀── ledger       and checks effects
//! ```

mod census;
mod clock;
mod database;
mod derived;
mod effects;
mod injection;
mod ledger;
mod model;
pub(crate) mod neighbour;
pub(crate) mod recipe;
mod row;
mod server;
mod sharing;
pub(crate) mod sql;
mod stage;
mod sweep;
mod table;
pub(crate) mod tap;
mod values;

pub use ledger::{Entry, Ledger};
pub use model::Model;
pub use server::{Cause, Connection, DbError, Server, quote};
pub use stage::{Site, Stage};
