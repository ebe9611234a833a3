//! The wire under cotenant: framing, protocol state, events and gate points.
//!
//! A proxy forwards the bytes it was given and decodes copies of the few messages that say what
//! the client is doing. What to make of them is up to the tap attached to it; this crate knows no
//! scenario.

#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
pub mod kafka;
mod net;
pub mod postgres;
mod standing;
mod switchboard;
pub mod tls;

pub use net::{Endpoint, Front, Origin, Peer, Stream, Upstream};
pub use switchboard::MOST_CONNECTIONS;

/// A future that a tap hands to the proxy.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
