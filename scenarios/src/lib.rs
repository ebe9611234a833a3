//! The neighbour that the tests forgot.
//!
//! Every run of a suite is a [`Pass`]. A quiet one, the rehearsal, teaches a model of what the
//! suite writes and reads. In the others a [`Scenario`] uses that model to interfere, and writes
//! what it did in the pass's [`Journal`].

pub mod epoch;
mod flood;
mod footprint;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod history;
mod journal;
pub mod kafka;
mod maps;
mod mint;
mod minted;
mod pass;
pub mod postgres;
mod rules;
mod scenario;
mod shuffle;
pub mod timing;
mod trace;
mod twin;
mod writer;

pub use footprint::{Footprint, Leak, Span, Tell, User};
pub use journal::{Guess, Injections, Journal, Receipt, Records, Relevance, Resource, Skip};
pub use minted::Minted;
pub use pass::{Nobody, Pass, Progress, Tests, Witness};
pub use rules::{Claim, ColumnRule, Rules, TableRule, TopicRule};
pub use scenario::{FindingKind, Scenario};
pub use trace::{Beat, BeatKind, Latencies};
