//! The one value that every output renders. Saved as it is, it is report.json.

mod account;
mod finding;
mod markdown;
mod terminal;
mod wording;

use std::path::PathBuf;

use cotenant_scenarios::{Receipt, Records, Resource, Scenario};
use serde::{Deserialize, Serialize};

pub use account::{Account, RunRecord};
pub use finding::{Finding, Pattern, Severity};
pub use markdown::render as summary;
pub use terminal::{last_lines, printable, printable_lines, render};
pub use wording::receipt;

use crate::address::PostgresAddress;
use crate::exit::Exit;
use crate::lab::Workplace;
use crate::review::SleepReport;
use crate::runner::TestResult;
use crate::settings::EPHEMERAL;
use crate::verdict::{Case, Verdict};

pub const SCHEMA: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    pub verdict: Overall,
    /// Why it is blocked or inconclusive, and what to try.
    pub reason: Option<String>,
    pub seed: u64,
    pub scenarios: Vec<Scenario>,
    pub invocation: Invocation,
    pub tests: Vec<TestReport>,
    pub findings: Vec<Finding>,
    /// From `review` only.
    pub sleeps: Option<Vec<SleepReport>>,
    pub diagnosis: Option<serde_json::Value>,
    pub spared: Vec<Spared>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
    pub foreign_rows: Receipt,
    pub foreign_records: Records,
    pub runs: Vec<RunRecord>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Overall {
    Clean,
    Findings,
    Blocked,
    Inconclusive,
}

/// Enough to run the suite again, passwords aside.
#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub command: Vec<String>,
    pub postgres: Vec<String>,
    pub kafka: Vec<String>,
    pub write_through: bool,
    pub junit: Option<String>,
    pub reset: Option<String>,
    pub env_file: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TestReport {
    pub name: String,
    pub verdict: Verdict,
    pub injections: u64,
    /// False where some may have been meant for another test.
    pub injections_are_own: bool,
    pub trials: u32,
    pub failures: u32,
    /// What it said when it last failed.
    pub message: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Spared {
    pub resource: Resource,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Skipped {
    pub resource: Resource,
    pub reason: String,
    pub count: u64,
}

/// What a command concluded.
pub struct Judgement {
    pub verdict: Overall,
    pub reason: Option<String>,
    pub tests: Vec<TestReport>,
    pub findings: Vec<Finding>,
    pub sleeps: Option<Vec<SleepReport>>,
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
        Self { verdict, reason: Some(reason), tests: vec![], findings: vec![], sleeps: None }
    }
}

impl Overall {
    /// `reason` is why the run proves nothing, if there is one.
    pub fn of(findings: &[Finding], reason: &Option<String>) -> Self {
        match reason {
            _ if findings.iter().any(|finding| finding.severity == Severity::Error) => Self::Findings,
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
    pub fn new(
        Workplace { settings, account, .. }: &Workplace,
        Judgement { verdict, reason, tests, findings, sleeps }: Judgement,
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
                    .map(|source| or_ephemeral(source.real().map(ToString::to_string)))
                    .collect(),
                write_through: settings.rules.writes_through,
                junit: settings.junit.clone(),
                reset: settings.reset.clone(),
                env_file: settings.env_file.clone(),
            },
            tests,
            findings,
            sleeps,
            diagnosis: None,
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
            warnings: account.warnings.iter().cloned().collect(),
            foreign_rows: account.receipt.clone(),
            foreign_records: account.records.clone(),
            runs: account.runs.clone(),
        }
    }
}
