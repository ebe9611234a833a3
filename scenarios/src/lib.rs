//! cotenant's scenarios. This library serves the `cotenant` command alone, and any release may change its API.
//!
//! Each run of a suite is an [`ActiveRun`], made from a [`RunSpec`]. The rehearsal, which is quiet, builds a model of what
//! the suite writes and reads. In later runs a scenario uses that model to interfere. Each scenario belongs to one of three
//! methods, which has its own request in the spec and its own record in the [`RunLog`].
//!
//! Each module imports only from those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `patterns` | Globs and regular expressions |
//! | `heuristics` | The guesses that can affect a verdict |
//! | `run` | What all methods know of a run, and its journal |
//! | `mint` | New identities |
//! | `postgres`, `kafka` | Parsing, the model of the suite, and how rows and records are written |
//! | `scenario` | What a scenario declares, and what it starts from |
//! | `tenancy`, `timing` | The methods that add a neighbour's data, and that hold what a test waits for |
//! | `races` | The method that puts a rival beside the application |
//! | `catalog` | The table of scenarios, and a run with all its methods |
//! | `stage` | One server over one run |

mod catalog;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
pub mod heuristics;
pub mod kafka;
mod mint;
pub mod patterns;
pub mod postgres;
pub mod races;
mod run;
mod scenario;
mod stage;
pub mod tenancy;
pub mod timing;

pub use catalog::{ActiveRun, RunLog, RunSpec};
pub use run::*;
pub use scenario::Rehearsed;
pub use stage::kafka::KafkaStage;
pub use stage::postgres::PostgresStage;
pub use stage::started::StartedPostgresStage;
