//! The runs of one command, and the servers that they were on.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub what: String,
    pub count: u64,
    pub p50_ms: f64,
    pub p90_ms: f64,
    pub p99_ms: f64,
    pub max_ms: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunRecord {
    pub label: String,
    pub seconds: f64,
    pub log: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServerReport {
    pub kind: String,
    pub version: String,
    pub address: String,
    pub ephemeral: bool,
    /// Where the runs after the rehearsal went. It is null for Kafka, which is never copied.
    #[serde(default)]
    pub isolation: Option<Isolation>,
    /// Which databases were copied, or why none was and how to get a copy.
    #[serde(default)]
    pub isolation_reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    Copy,
    InPlace,
}

/// Seconds spent, over all runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Time {
    /// On starting servers, on `--setup` and `--reset`, and on preparing each run.
    pub startup_s: f64,
    pub tests_s: f64,
    /// For which the tests were held up.
    pub injection_s: f64,
    pub cleanup_s: f64,
}

impl Time {
    /// `held` is the part of `running` for which clients were kept waiting.
    pub fn add_run(&mut self, preparing: Duration, running: Duration, held: Duration, cleaning: Duration) {
        self.startup_s += preparing.as_secs_f64();
        self.injection_s += held.min(running).as_secs_f64();
        self.tests_s += running.saturating_sub(held).as_secs_f64();
        self.cleanup_s += cleaning.as_secs_f64();
    }

    pub fn add(&mut self, other: &Self) {
        self.startup_s += other.startup_s;
        self.tests_s += other.tests_s;
        self.injection_s += other.injection_s;
        self.cleanup_s += other.cleanup_s;
    }
}
