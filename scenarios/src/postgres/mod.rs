//! The neighbour on Postgres.
//!
//! ```text
//! statement ─▶ sql ─▶ tap ─▶ model                every pass records what it sees
//!                      └───▶ scenario ─▶ neighbour
//!                                           └─▶ visit        decides by sharing and want
//!                                                 ├─▶ ancestry, recipe
//!                                                 └─▶ injection ─▶ cook ─▶ row, repair
//!                            removal ◀─ sweep ◀─ ledger ◀─┘        checked by effects
//! ```

mod ancestry;
mod candidates;
mod cell;
mod census;
mod clock;
mod contention;
mod cook;
mod database;
mod derived;
mod effects;
mod injection;
mod leaks;
mod ledger;
mod model;
pub(crate) mod neighbour;
mod new_rows;
pub(crate) mod older_rows;
mod outsider;
mod recipe;
mod removal;
mod repair;
mod roles;
#[doc(hidden)]
pub mod routing;
mod row;
mod server;
pub(crate) mod sharing;
mod site;
pub(crate) mod sql;
mod stage;
mod sweep;
mod table;
pub(crate) mod tap;
mod tracks;
mod transport;
mod values;
mod visit;
pub(crate) mod want;

pub use ledger::{Entry, Ledger};
pub(crate) use model::DatabaseModel;
pub use model::Model;
pub use server::{Cause, Connection, DbError, Server, quote};
pub use site::Site;
pub use sql::without_values;
pub use stage::Stage;
