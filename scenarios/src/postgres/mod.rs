//! What every method needs of Postgres.
//!
//! ```text
//! statement ─▶ sql ─▶ guard ─▶ observe ─▶ model        every run records what it sees
//! a scenario ─▶ rows ─▶ client ─▶ the database, and the ledger ─▶ cleanup
//! ```

pub(crate) mod cleanup;
pub(crate) mod client;
pub(crate) mod guard;
pub(crate) mod hooks;
pub(crate) mod model;
pub(crate) mod observe;
pub(crate) mod routed_session;
pub(crate) mod rows;
pub(crate) mod sql;
mod state;

pub use client::ledger::{Entry, Ledger};
pub use client::routing::{Routing, Sightings, Touched};
pub use client::server::{Cause, Connection, DbError, Server, literal, quote};
pub(crate) use model::DatabaseModel;
pub use model::Model;
pub use routed_session::RoutingTap;
pub use rows::insert::Guess;
pub use sql::{abridged, shape_of, texts_beside_parameters, without_values};
pub use state::ServerState;
