//! One run of the suite: what it is asked to do, and its journal of what happened.

mod active;
pub mod epoch;
mod experiment;
mod faults;
mod finding;
mod foreign;
mod injection;
mod journal;
pub(crate) mod maps;
mod minted;
mod released;
mod resource;
pub mod rivalry;
mod rules;
mod scenario;
pub(crate) mod schedule;
pub(crate) mod sleep_holds;
pub(crate) mod sleeps;
pub(crate) mod stalled;
pub(crate) mod timeline;
pub(crate) mod trace;
pub(crate) mod tracker;
pub(crate) mod usage_report;
pub(crate) mod users;
pub(crate) mod values;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use active::{ActivePass, Aims, Reach};
pub use experiment::{Experiment, NeighbourLog};
pub(crate) use faults::Rate;
pub use faults::{Fault, FaultError, FaultKind, Faults};
pub use finding::FindingId;
pub use foreign::{LeftRows, Records, RowCleanup};
pub use injection::{Injection, Relevance};
pub use journal::{Guess, Journal, Skip, without_rejected_value};
pub use minted::Minted;
pub use released::{FindingKind, Injections, Scenario};
pub use resource::{Resource, ResourceKind};
pub use rules::{Claim, ColumnRule, Rules, TableRule, TopicRule};
pub use scenario::{Held, RecordDelivery, RowTrigger, ScenarioFacts, ScenarioId, ServerKind};
use schedule::Schedule;
pub use sleep_holds::SleepPlan;
pub use sleeps::{SleepEvent, SleepSite};
use timeline::Gate;
pub use trace::{Latencies, TraceEvent, TraceEventKind};
pub(crate) use tracker::NO_TEST;
pub use tracker::{Activity, NoTracker, Progress, TestTracker, Tests};
pub use usage_report::{Actor, Leak, Span, Symptom, UsageReport};

/// One run of the suite.
#[derive(Serialize, Deserialize)]
pub struct Pass {
    pub seed: u64,
    /// Read only by the entry points of the first release. Other code uses [`ActivePass::enabled`].
    pub scenarios: Vec<Scenario>,
    /// If given, only these resources are injected into.
    pub focus: Option<BTreeSet<Resource>>,
    /// If given, foreign rows are added only ahead of this statement. Its literal values are masked.
    pub only_statement: Option<String>,
    /// If given, only this gate is held.
    pub only_gate: Option<Gate>,
    /// If given, a hold lasts this long whatever the test does.
    pub delay: Option<Duration>,
    /// Whether tables are counted before and after, which shows leaks and outside writers.
    pub counts_rows: bool,
    pub schedule: Arc<Schedule>,
    pub rules: Arc<Rules>,
    #[serde(skip, default = "NoTracker::witness")]
    pub witness: Arc<dyn TestTracker>,
    #[serde(skip)]
    pub journal: Mutex<Journal>,
}
