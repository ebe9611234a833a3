//! The one value that every output renders. Saved as it is, it is report.json.

mod account;
mod finding;
mod github;
mod html;
mod junit;
mod locate;
mod markdown;
mod merge;
mod privacy;
mod sarif;
mod terminal;
#[cfg(test)]
mod tests;
mod timeline;
mod wording;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cotenant_scenarios::{Receipt, Records, Resource, Scenario};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use account::{Account, Isolation, Latency, RunRecord, ServerReport, Time};
pub use finding::{Company, Finding, Pattern, Severity};
pub use github::tell_github;
pub use locate::locate;
pub use merge::merge;
pub use terminal::{last_lines, printable, printable_lines, render};
pub use timeline::Moment;
pub use wording::receipt;

use crate::accepted::Acceptance;
use crate::address::{KafkaAddress, PostgresAddress};
use crate::claims::ClaimReport;
use crate::diagnose::Diagnosis;
use crate::exit::{Exit, Failure};
use crate::out_dir::{self, OutDir};
use crate::reach::Reach;
use crate::review::SleepReport;
use crate::runner::TestResult;
use crate::settings::EPHEMERAL;
use crate::shard::Shard;
use crate::verdict::{Case, Verdict};
use crate::workplace::Workplace;

type Format = (&'static str, fn(&Report) -> String);

/// Each file that a report is saved as.
pub const FORMATS: [Format; 5] = [
    (out_dir::REPORT, |report| format!("{:#}\n", serde_json::json!(report))),
    ("summary.md", markdown::render),
    ("junit.xml", junit::render),
    ("report.sarif", sarif::render),
    ("report.html", html::render),
];
const SCHEMA: u32 = 1;

/// What a run of cotenant found.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub schema: u32,
    pub verdict: Overall,
    /// Why it is blocked or inconclusive, and what to try.
    pub reason: Option<String>,
    pub seed: u64,
    pub scenarios: Vec<Scenario>,
    pub invocation: Invocation,
    /// The git commit that was tested, with `-dirty` if tracked files differed from it.
    pub revision: Option<String>,
    pub servers: Vec<ServerReport>,
    pub time: Time,
    pub tests: Vec<TestReport>,
    pub findings: Vec<Finding>,
    /// Accepted findings that are no longer found.
    pub fixed: Vec<Acceptance>,
    pub claims: Vec<ClaimReport>,
    pub shard: Option<Shard>,
    /// A hash of the names of all the suite's tests, by which shards know each other.
    pub suite: Option<String>,
    /// From `review` only.
    pub sleeps: Option<Vec<SleepReport>>,
    pub diagnosis: Option<Diagnosis>,
    pub spared: Vec<Spared>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    /// The resources that are not as one plain run leaves them. `changes` tells how.
    #[serde(default)]
    pub changed: Vec<Resource>,
    #[serde(default)]
    pub changes: Vec<String>,
    pub foreign_rows: Receipt,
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
    pub junit: Option<String>,
    pub setup: Option<String>,
    pub reset: Option<String>,
    pub backlog: usize,
    pub env_file: Option<PathBuf>,
    #[serde(flatten)]
    pub reach: Reach,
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
    /// What it said when it last failed.
    pub message: Option<String>,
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

/// What a command concluded.
#[derive(Default)]
pub struct Judgement {
    pub verdict: Overall,
    pub reason: Option<String>,
    pub tests: Vec<TestReport>,
    pub findings: Vec<Finding>,
    pub sleeps: Option<Vec<SleepReport>>,
    pub claims: Vec<ClaimReport>,
    pub suite: Option<String>,
    pub diagnosis: Option<Diagnosis>,
}

impl TestReport {
    pub fn new(name: &str, verdict: Verdict, case: &Case, baseline: &TestResult) -> Self {
        let message = case.failure.as_ref().unwrap_or(baseline).message.clone();
        Self {
            name: name.into(),
            verdict,
            injections: case.injections,
            injections_are_own: case.injections_are_own || case.injections == 0,
            trials: case.trials,
            failures: case.failures,
            was_skipped: baseline.outcome == crate::runner::Outcome::Skipped,
            message,
        }
    }

    /// Takes in one more pass. The gravest verdict stands.
    pub fn add(&mut self, verdict: Verdict, case: &Case) {
        let gravity = |verdict| {
            [Verdict::NotExercised, Verdict::Survived, Verdict::Unstable, Verdict::Caught]
                .iter()
                .position(|known| *known == verdict)
        };
        self.injections += case.injections;
        self.injections_are_own &= case.injections_are_own || case.injections == 0;
        if gravity(verdict) >= gravity(self.verdict) {
            (self.verdict, self.trials, self.failures) = (verdict, case.trials, case.failures);
            self.message = case.failure.as_ref().and_then(|failure| failure.message.clone());
        }
    }
}

impl Judgement {
    pub fn without_tests(verdict: Overall, reason: String) -> Self {
        Self { verdict, reason: Some(reason), ..Self::default() }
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

fn revision() -> Option<String> {
    let described = std::process::Command::new("git")
        .args(["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"])
        .output()
        .ok()?;
    described.status.success().then(|| String::from_utf8_lossy(&described.stdout).trim().into())
}

pub fn save(report: &Report, out: &OutDir) -> Result<(), Failure> {
    FORMATS.iter().try_for_each(|(name, render)| out.write(name, &render(report)))
}

impl Report {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let unreadable = || Failure::usage(format!("cannot read {}, which `cotenant check` writes", path.display()));
        let document: serde_json::Value = out_dir::load(path).map_err(unreadable())?;
        if let Some(schema) = document["schema"].as_u64().filter(|schema| *schema != u64::from(SCHEMA)) {
            return Err(Failure::Usage(format!(
                "{} has schema {schema}, and this cotenant reads schema {SCHEMA}",
                path.display()
            )));
        }
        serde_json::from_value(document).map_err(|error| unreadable()(error.to_string()))
    }

    pub fn new(
        Workplace { settings, account, .. }: &Workplace,
        Judgement { verdict, reason, tests, findings, sleeps, claims, suite, diagnosis }: Judgement,
    ) -> Self {
        let or_ephemeral = |address: Option<String>| address.unwrap_or_else(|| EPHEMERAL.into());
        Self {
            schema: SCHEMA,
            verdict,
            reason,
            seed: settings.seed,
            scenarios: settings.scenarios.clone(),
            invocation: Invocation {
                command: settings.command.clone(),
                postgres: settings
                    .postgres
                    .iter()
                    .map(|source| or_ephemeral(source.real().map(PostgresAddress::url_without_password)))
                    .collect(),
                kafka: settings
                    .kafka
                    .iter()
                    .map(|source| or_ephemeral(source.real().map(KafkaAddress::with_scheme)))
                    .collect(),
                write_through: settings.rules.writes_through,
                in_place: settings.in_place,
                junit: settings.junit.clone(),
                setup: settings.setup.clone(),
                backlog: settings.rules.backlog,
                reset: settings.reset.clone(),
                env_file: settings.env_file.clone(),
                reach: settings.reach.clone(),
            },
            tests,
            findings,
            sleeps,
            fixed: vec![],
            shard: settings.shard,
            suite,
            diagnosis,
            revision: revision(),
            servers: account.servers.clone(),
            time: account.time.clone(),
            spared: account
                .spared
                .iter()
                .map(|(resource, reason)| Spared { resource: resource.clone(), reason: reason.clone() })
                .collect(),
            skipped: account
                .skips
                .iter()
                .map(|(skip, count)| Skipped {
                    resource: skip.resource.clone(),
                    reason: skip.reason.clone(),
                    count: *count,
                })
                .collect(),
            warnings: account.warnings.iter().cloned().chain(claims.iter().filter_map(ClaimReport::warning)).collect(),
            claims,
            changed: Vec::from_iter(BTreeSet::from_iter(account.changed.iter().map(|(resource, _)| resource.clone()))),
            changes: account.changed.iter().map(|(resource, how)| format!("{resource} {how}")).collect(),
            foreign_rows: account.receipt.clone(),
            foreign_records: account.records.clone(),
            runs: account.runs.clone(),
            latencies: account.latencies(),
        }
    }
}
