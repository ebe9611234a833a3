//! cotenant's scenarios: the neighbour that adds rows and records, and the holds that delay what a test waits for.
//!
//! Every run of a suite is a [`Pass`]. The rehearsal, which is quiet, builds a model of what the suite writes and
//! reads. In later passes a scenario uses that model to interfere, and records what it did in the pass's [`Journal`].
//!
//! Each module imports only from those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `patterns` | Globs and regular expressions |
//! | `heuristics` | The guesses that can affect a verdict |
//! | `pass` | One run of the suite, and its journal |
//! | `mint` | New identities |
//! | `timing` | Holds, and what a test does under one |
//! | `postgres`, `kafka` | The model of the suite, and how foreign rows and records are made |
//! | `catalog` | The scenarios, and their table |
//! | `stage` | One server over one pass |

mod catalog;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod heuristics;
pub mod internal;
pub mod kafka;
mod legacy;
mod mint;
mod pass;
pub mod patterns;
pub mod postgres;
mod stage;
pub mod timing;

pub use legacy::root::*;
pub use pass::{
    Actor, Claim, ColumnRule, FindingKind, Guess, Injections, Journal, Latencies, Leak, Minted, NoTracker, Pass,
    Progress, Records, Relevance, Resource, RowCleanup, Rules, Scenario, Skip, Span, Symptom, TableRule, TestTracker,
    Tests, TopicRule, TraceEvent, TraceEventKind, UsageReport, epoch,
};
