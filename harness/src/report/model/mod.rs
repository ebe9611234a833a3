//! The report's data, which every format renders. Serialized as it is, it is report.json.

mod declarations;
mod diagnosis;
mod finding;
mod group;
mod rate;
mod runs;
mod sleep;

use std::path::{Path, PathBuf};

use cotenant_scenarios::{Records, Resource, RowCleanup, ScenarioId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use declarations::{Acceptance, ClaimReport};
pub use diagnosis::{Cause, Diagnosis, Explanation};
pub use finding::{
    APPLICATION_LANE, ColumnValue, Culprit, Exposure, Finding, Moment, OtherUsers, Pattern, Place, RIVAL_LANE,
    SIBLING_LANE, Severity, SharedValue, SleepPlace,
};
pub use group::Group;
pub use rate::Rate;
pub use runs::{Isolation, Latency, RunRecord, ServerReport, Time};
pub use sleep::{SleepReport, SleepVerdict};

use crate::settings::network::NetworkOptions;
use crate::settings::shard::Shard;
use crate::support::error::{Exit, Failure};
use crate::support::files;

pub const SCHEMA: u32 = 1;
pub const REPORT_FILE: &str = "report.json";
/// See [`Report::suite`].
pub const SAVED_SUITE: &str = "saved";
/// A report's `reason` when nothing was injected.
pub const NO_INJECTION: &str = "Nothing was injected, so this run proves nothing. `cotenant explain TEST` says why for \
    each test. If a table or topic was spared, narrow its [[claim]]. If its name and its database's are the same in \
    each run, you can give it shared = true under a [[table]] or [[topic]] in cotenant.toml.";

/// What a run of cotenant found.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub verdict: Overall,
    /// Why it is blocked or inconclusive, and what to try.
    pub reason: Option<String>,
    pub seed: u64,
    pub scenarios: Vec<ScenarioId>,
    pub invocation: Invocation,
    /// The git commit that was tested, with `-dirty` if tracked files differed from it.
    pub revision: Option<String>,
    pub servers: Vec<ServerReport>,
    pub time: Time,
    pub tests: Vec<TestReport>,
    pub findings: Vec<Finding>,
    /// The scenarios that were asked for and had no pass.
    #[serde(default)]
    pub not_run: Vec<NotRun>,
    /// Accepted findings that are no longer found.
    pub fixed: Vec<Acceptance>,
    pub claims: Vec<ClaimReport>,
    pub shard: Option<Shard>,
    /// A hash of the names of all the suite's tests, by which shards know each other. It is `saved` for a shard that
    /// rehearsed only its own.
    pub suite: Option<String>,
    /// From `review` only.
    pub sleeps: Option<Vec<SleepReport>>,
    pub diagnosis: Option<Diagnosis>,
    /// What the suite isolates for every test that ran, and so got no foreign data.
    #[serde(default)]
    pub isolated: Vec<Isolated>,
    pub spared: Vec<Spared>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    /// The resources that are not as one plain run leaves them. `changes` tells how.
    #[serde(default)]
    pub changed: Vec<Resource>,
    #[serde(default)]
    pub changes: Vec<String>,
    pub foreign_rows: RowCleanup,
    pub foreign_records: Records,
    pub runs: Vec<RunRecord>,
    pub latencies: Vec<Latency>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Overall {
    #[default]
    Clean,
    Findings,
    Blocked,
    Inconclusive,
}

/// Enough to run the suite again, passwords aside.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Invocation {
    pub command: Vec<String>,
    pub postgres: Vec<String>,
    pub kafka: Vec<String>,
    pub write_through: bool,
    #[serde(default)]
    pub in_place: bool,
    /// `--changed` or `--only` left some tests out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    pub junit: Option<String>,
    pub setup: Option<String>,
    pub reset: Option<String>,
    pub backlog: usize,
    pub env_file: Option<PathBuf>,
    #[serde(flatten)]
    pub network: NetworkOptions,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TestReport {
    pub name: String,
    pub verdict: Verdict,
    pub injections: u64,
    /// False where some may have been meant for another test.
    pub injections_are_own: bool,
    pub trials: u32,
    pub failures: u32,
    /// By the runner, in the rehearsal.
    pub was_skipped: bool,
    /// It failed the rehearsal, with nothing injected.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub failed_rehearsal: bool,
    /// What it said when it last failed.
    pub message: Option<String>,
    /// Why it is `not-exercised` or `unstable`.
    #[serde(default)]
    pub reason: Option<String>,
    /// The kinds of server that it sent something to. Null in a report that did not record them.
    #[serde(default)]
    pub reached: Option<Vec<String>>,
    /// The shared tables, topics and groups that it used in the rehearsal.
    #[serde(default)]
    pub used: Vec<Resource>,
    /// What was injected into it or held back from it, in each scenario's pass.
    #[serde(default)]
    pub injected: Vec<Injected>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Injected {
    pub scenario: ScenarioId,
    pub resource: Resource,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NotRun {
    pub scenario: ScenarioId,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Caught,
    Survived,
    NotExercised,
    AlreadyFailing,
    Unstable,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Isolated {
    pub resource: Resource,
    pub how: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Spared {
    pub resource: Resource,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub resource: Resource,
    pub reason: String,
    pub count: u64,
}

impl Report {
    /// Whether it is inconclusive only because nothing was injected. A stored report records that only in the first
    /// sentence of `reason`.
    pub fn only_lacks_injections(&self) -> bool {
        self.reason.as_deref().and_then(|reason| reason.split('.').next()) == NO_INJECTION.split('.').next()
    }
}

impl Overall {
    /// `reason` is why the run proves nothing, if there is one.
    pub fn of(findings: &[Finding], reason: &Option<String>) -> Self {
        match reason {
            _ if findings.iter().any(Finding::fails_the_check) => Self::Findings,
            Some(_) => Self::Inconclusive,
            None => Self::Clean,
        }
    }

    pub fn exit(self) -> Exit {
        match self {
            Self::Clean => Exit::Clean,
            Self::Findings => Exit::Findings,
            Self::Blocked => Exit::Blocked,
            Self::Inconclusive => Exit::Inconclusive,
        }
    }
}

impl Report {
    /// The one whose id starts so. The report was read from `path`.
    pub fn finding(&self, id: &str, path: &Path) -> Result<&Finding, Failure> {
        match Vec::from_iter(self.findings.iter().filter(|finding| finding.id.starts_with(id)))[..] {
            [finding] => Ok(finding),
            ref all => Err(Failure::Usage(format!(
                "{} has {} findings whose id starts with `{id}`",
                path.display(),
                all.len()
            ))),
        }
    }

    pub fn load(path: &Path) -> Result<Self, Failure> {
        let unreadable = || Failure::usage(format!("cannot read {}, which `cotenant check` writes", path.display()));
        let document: serde_json::Value = files::load(path).map_err(unreadable())?;
        if let Some(schema) = document["schema"].as_u64().filter(|schema| *schema != u64::from(SCHEMA)) {
            return Err(Failure::Usage(format!(
                "{} has schema {schema}, and this cotenant reads schema {SCHEMA}",
                path.display()
            )));
        }
        serde_json::from_value(document).map_err(|error| unreadable()(error.to_string()))
    }
}
