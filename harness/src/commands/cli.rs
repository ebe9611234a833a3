//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::settings::faults::FaultOptions;
use crate::settings::options::Options;
use crate::settings::scope::ScopeOptions;
use crate::settings::shard::Shard;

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
        after_help = "Examples:\n  cotenant check -- pytest tests/integration\n  cotenant check --accept -- go test ./...\n  cotenant check --changed origin/main --budget 5m -- pytest\n  cotenant check --shard 2/4 --scenario all -- npm test"
    )]
    Check {
        /// Record today's findings, so that only new ones fail
        #[arg(long)]
        accept: bool,
        /// Judge only this share of the tests; `report merge` joins the shares
        #[arg(long, value_name = "I/N")]
        shard: Option<Shard>,
        #[command(flatten)]
        scope: ScopeOptions,
        #[command(flatten)]
        suite: Suite,
    },
    /// Run a suite once with a neighbour, showing its output
    #[command(
        after_help = "Examples:\n  cotenant run -- pytest -k test_replay\n  cotenant run --scenario slow --delay 500ms -- go test ./orders\n  cotenant run --crowd table:jobs --slow topic:orders=500ms -- pytest"
    )]
    Run {
        #[command(flatten)]
        faults: FaultOptions,
        #[command(flatten)]
        suite: Suite,
    },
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
    /// Try everything on one test, until it fails
    #[command(
        after_help = "Examples:\n  cotenant reproduce test_replay -- pytest tests/integration\n  cotenant reproduce TestIngest --failure ci.log -- go test ./..."
    )]
    Reproduce {
        /// The test's name, or the end of it
        test: String,
        /// A CI log or JUnit XML; only the test's failure in it then counts
        #[arg(long, value_name = "FILE")]
        failure: Option<PathBuf>,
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
    /// Force one finding of an earlier check again
    #[command(after_help = "Examples:\n  cotenant replay 4f1c\n  cotenant replay 4f1c --out downloaded/cotenant.out")]
    Replay {
        /// The finding's id, or the start of it
        finding_id: String,
        #[command(flatten)]
        options: Options,
        /// The command that runs the tests [default: the one in the report]
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Say what the last check did to a test, and what it did not and why
    #[command(
        after_help = "Examples:\n  cotenant explain test_replay\n  cotenant explain --out downloaded/cotenant.out TestIngest"
    )]
    Explain {
        /// The test's name, or a part of it
        test: String,
        /// Where the report is [default: cotenant.out]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// The settings file [default: cotenant.toml, if there is one]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Accept findings of the last report, so that they no longer fail the check
    #[command(after_help = "Examples:\n  cotenant accept\n  cotenant accept 4f1c 90ab")]
    Accept {
        /// The ids of the findings, or their starts [default: all of them]
        #[arg(value_name = "ID")]
        ids: Vec<String>,
        /// Where the report is [default: cotenant.out]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// The settings file [default: cotenant.toml, if there is one]
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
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
