//! What all methods know of one run of the suite: what it is asked to do, and the journal of what happened.

pub mod epoch;
mod faults;
mod finding;
mod foreign;
pub(crate) mod hold;
mod hook_reports;
mod injection;
mod journal;
pub(crate) mod maps;
mod method;
mod resource;
mod rules;
mod scenario;
mod state;
pub(crate) mod trace;
pub(crate) mod tracker;
pub(crate) mod usage_report;
pub(crate) mod users;

pub(crate) use faults::Rate;
pub use faults::{Fault, FaultError, FaultKind, Faults};
pub use finding::FindingId;
pub use foreign::{LeftRows, Records, RowCleanup};
pub use hook_reports::{Site, SleepEvent, SleepSite};
pub use injection::{Injection, Relevance};
pub use journal::{Journal, Skip, without_rejected_value};
pub(crate) use maps::hash;
pub use method::{Method, MethodRun};
pub use resource::{Resource, ResourceKind};
pub use rules::{Claim, ColumnRule, Rules, TableRule, TopicRule};
pub use scenario::{Held, RecordDelivery, RowTrigger, ScenarioFacts, ScenarioId, ServerKind};
pub use state::{CommonSpec, Run};
pub use trace::{Latencies, TraceEvent, TraceEventKind};
pub use tracker::{Activity, NO_TEST, NoTracker, Progress, TestTracker, Tests};
pub use usage_report::{Actor, Leak, Span, Symptom, UsageReport};
