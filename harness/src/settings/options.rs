//! The options that the commands share.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::Deserialize;

use super::network::NetworkOptions;

/// Who else may use the servers.
#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Neighbours {
    #[default]
    Auto,
    Anyone,
    ThisSuite,
}

#[derive(Args, Default)]
pub struct Options {
    /// The real server, or `ephemeral` for a throwaway one; repeatable [default: from DATABASE_URL, PG* or the like]
    #[arg(long, value_name = "URL")]
    pub postgres: Vec<String>,
    /// The real brokers, or `ephemeral`; repeatable [default: from KAFKA_BOOTSTRAP_SERVERS or the like]
    #[arg(long, value_name = "HOST:PORT[,...]")]
    pub kafka: Vec<String>,
    /// What the neighbour does: siblings, writer, flood, slow, late-join, lag, shuffle, history, twin, redeliver, race, retry, all or none
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub scenario: Vec<String>,
    /// Who else may use the servers. `auto` spares what the suite isolates, and with `this-suite` only what can happen today counts [default: auto]
    #[arg(long, value_name = "WHO")]
    pub neighbours: Option<Neighbours>,
    /// Fail the check on `growth`, and on all that `--scenario all` finds
    #[arg(long)]
    pub strict: bool,
    /// Hold things for this long in the timing scenarios, instead of until the test has looked
    #[arg(long, value_name = "DURATION")]
    pub delay: Option<String>,
    /// Fixes every choice that cotenant makes [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Where reports, logs, the rehearsal and the ledger go [default: cotenant.out]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Where the command leaves JUnit XML, if its runner is not one that cotenant follows
    #[arg(long, value_name = "GLOB")]
    pub junit: Option<String>,
    /// Read variables from a dotenv file, as if they were set
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// A shell command to run once the servers are up, for migrations and seed data
    #[arg(long, value_name = "COMMAND")]
    pub setup: Option<String>,
    /// How many records `history` puts on each topic [default: 250000]
    #[arg(long, value_name = "N")]
    pub backlog: Option<usize>,
    /// A shell command to run before each run, for suites that need fresh state
    #[arg(long, value_name = "COMMAND")]
    pub reset: Option<String>,
    /// Stop any run that takes longer, the rehearsal included [default: derived from the rehearsal]
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<String>,
    /// Really produce flood's records, for services that do not connect through the proxy
    #[arg(long)]
    pub write_through: bool,
    /// Put foreign rows in the real database, and make no copy of it
    #[arg(long)]
    pub in_place: bool,
    /// Keep the values in statements, records and failure messages in the saved reports
    #[arg(long)]
    pub show_values: bool,
    /// Write to servers that are not on this machine
    #[arg(long)]
    pub allow_remote: bool,
    /// The settings file [default: cotenant.toml, if there is one]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Reaching the suite")]
    pub network: NetworkOptions,
}
