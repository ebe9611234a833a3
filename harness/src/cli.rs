//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::reach::Reach;
use crate::shard::Shard;

const EXAMPLES: &str = "\
Examples:
  cotenant demo
  cotenant check -- pytest tests/integration
  cotenant check --postgres ephemeral -- go test ./...
  cotenant check --junit 'reports/*.xml' -- bundle exec rspec
  cotenant check --kafka localhost:9092 --scenario flood -- npm test
  cotenant review --base origin/main -- go test ./...
  cotenant run --seed 7 -- pytest -k test_replay

Exit codes:
  0 clean   1 findings   2 usage or config   3 blocked by the environment
  4 inconclusive   70 cotenant's own fault";

/// Plays the neighbour that your integration tests forgot, so that a test with a hidden assumption
/// fails every time
#[derive(Parser)]
#[command(name = "cotenant", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a suite with a neighbour, and give each test a verdict
    #[command(
        after_help = "Examples:\n  cotenant check -- pytest tests/integration\n  cotenant check --accept -- go test ./...\n  cotenant check --shard 2/4 --scenario all -- npm test"
    )]
    Check {
        /// Record today's findings, so that only new ones fail
        #[arg(long)]
        accept: bool,
        /// Judge only this share of the tests; `report merge` joins the shares
        #[arg(long, value_name = "I/N")]
        shard: Option<Shard>,
        #[command(flatten)]
        suite: Suite,
    },
    /// Run a suite once with a neighbour, showing its output
    #[command(
        after_help = "Examples:\n  cotenant run -- pytest -k test_replay\n  cotenant run --scenario slow --delay 500ms -- go test ./orders"
    )]
    Run(Suite),
    /// Judge the sleeps that a change adds
    #[command(after_help = "Examples:\n  cotenant review --base origin/main -- go test ./...")]
    Review {
        /// The revision that the change started from, such as origin/main
        #[arg(long, value_name = "REV")]
        base: String,
        #[command(flatten)]
        suite: Suite,
    },
    /// Find out why a suite flakes
    #[command(after_help = "Examples:\n  cotenant diagnose --runs 20 -- pytest tests/integration")]
    Diagnose {
        /// How many quiet runs to learn from
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(2..=1000))]
        runs: u32,
        #[command(flatten)]
        suite: Suite,
    },
    /// Check that the servers and the command are ready, without running a test
    #[command(after_help = "Examples:\n  cotenant doctor\n  cotenant doctor --kafka ephemeral -- npm test")]
    Doctor {
        #[command(flatten)]
        options: Options,
        /// The command that runs the tests
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Force one finding of the last check again
    #[command(after_help = "Examples:\n  cotenant replay 4f1c\n  cotenant replay 4f1c --out downloaded/cotenant.out")]
    Replay {
        /// The finding's id, or the start of it
        finding_id: String,
        #[command(flatten)]
        options: Options,
    },
    /// Keep the proxies standing, for services that are up before the tests
    #[command(
        after_help = "Examples:\n  cotenant serve --listen postgres=6432 --listen kafka=19092\n  cotenant check --attach localhost:7683 -- pytest"
    )]
    Serve {
        /// Where the HTTP API listens. Off loopback, it needs a token in COTENANT_TOKEN
        #[arg(long, value_name = "[HOST:]PORT", default_value = "7683")]
        api: String,
        #[command(flatten)]
        options: Options,
    },
    /// Remove the copies and foreign rows that a killed cotenant left
    #[command(after_help = "Examples:\n  cotenant clean --out cotenant.out")]
    Clean(Options),
    /// Show the last report again, merge those of shards, or print a schema
    #[command(
        after_help = "Examples:\n  cotenant report\n  cotenant report merge shards/*\n  cotenant report schema config"
    )]
    Report {
        #[command(subcommand)]
        action: Option<ReportAction>,
        /// Where the report is, or where a merged one goes [default: cotenant.out]
        #[arg(long, value_name = "DIR", global = true)]
        out: Option<PathBuf>,
        /// The settings file [default: cotenant.toml, if there is one]
        #[arg(long, value_name = "FILE", global = true)]
        config: Option<PathBuf>,
    },
    /// Print completions for a shell
    #[command(
        after_help = "Examples:\n  cotenant completions bash > ~/.local/share/bash-completion/completions/cotenant"
    )]
    Completions { shell: clap_complete::Shell },
    /// Print the man page
    #[command(after_help = "Examples:\n  cotenant man | man -l -")]
    Man,
    /// Check a small built-in suite on a throwaway server
    Demo,
    #[command(hide = true)]
    DemoSuite,
    /// What `go test` runs in place of each test binary
    #[command(hide = true, disable_help_flag = true)]
    GoExec(TestBinary),
    /// The same for `cargo test` and nextest
    #[command(hide = true, disable_help_flag = true)]
    RustExec(TestBinary),
    /// Runs a command with its connections diverted. A file of routes comes ahead of it
    #[command(hide = true, disable_help_flag = true)]
    CaptureExec(TestBinary),
    /// Connects once, to show where that leads
    #[command(hide = true)]
    CaptureProbe { address: std::net::SocketAddr },
}

#[derive(Subcommand)]
pub enum ReportAction {
    /// Join the reports of all the shards of a check, and exit as one check would
    Merge {
        /// Each shard's report.json, or its directory
        #[arg(required = true, value_name = "REPORT")]
        reports: Vec<PathBuf>,
        /// Record the findings, so that only new ones fail
        #[arg(long)]
        accept: bool,
    },
    /// Print the JSON Schema of report.json or of cotenant.toml
    Schema {
        #[arg(value_enum, default_value = "report")]
        of: Document,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Report,
    Config,
}

#[derive(Args)]
pub struct TestBinary {
    /// The binary, then its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    pub words: Vec<OsString>,
}

#[derive(Args)]
pub struct Suite {
    #[command(flatten)]
    pub options: Options,
    /// The command that runs the tests
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(Args, Default)]
pub struct Options {
    /// The real server, or `ephemeral` for a throwaway one; repeatable [default: from DATABASE_URL or PG*]
    #[arg(long, value_name = "URL")]
    pub postgres: Vec<String>,
    /// The real brokers, or `ephemeral`; repeatable [default: from KAFKA_BOOTSTRAP_SERVERS or KAFKA_BROKERS]
    #[arg(long, value_name = "HOST:PORT[,...]")]
    pub kafka: Vec<String>,
    /// What the neighbour does: writer, flood, slow, late-join, shuffle, history, twin, all or none
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub scenario: Vec<String>,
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
    /// A shell command to run before each pass, for suites that need fresh state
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
    pub reach: Reach,
}
