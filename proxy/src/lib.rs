//! cotenant's proxies for Postgres and Kafka: framing, protocol state, events and the points where a tap can act.
//!
//! A proxy forwards the bytes it was given and decodes copies of the few messages that say what
//! the client is doing. What to make of them is up to the tap attached to it; this crate knows no
//! scenario. It serves the `cotenant` command alone, and any release may change its API.
//!
//! Each module imports only from those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `socket` | TCP and Unix sockets |
//! | `tls` | TLS on both sides |
//! | `net` | Listeners, and the tap that watches their connections |
//! | `postgres`, `kafka` | The two protocols |

#[cfg(any(test, feature = "fuzzing"))]
mod fuzz_support;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
pub mod kafka;
mod net;
pub mod postgres;
mod socket;
pub mod tls;

pub use net::listeners::MOST_CONNECTIONS;
pub use net::sniff;
pub use net::{ListenConfig, Upstream};
pub use socket::{Endpoint, Origin, Peer, Stream};

/// A future that a tap hands to the proxy.
pub type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
