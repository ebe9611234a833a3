//! The `cotenant` command.
//!
//! ```text
//! cli + config ─▶ settings ─▶ commands ─▶ lab ─▶ trial ─▶ verdict ─▶ report
//!                                          ├─ venue      the proxies: its own services, or those of `serve`
//!                                          ├─ isolation  the copies of the databases that runs get
//!                                          └─ runner     the suite's process and its results
//! ```

mod accepted;
mod address;
mod capture;
mod claims;
mod cli;
mod commands;
mod config;
mod confirm;
mod demo;
mod diagnose;
mod environment;
mod exit;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod interrupt;
mod isolation;
mod lab;
mod out_dir;
mod process;
mod progress;
mod reach;
mod rehearsal;
mod report;
mod review;
mod runner;
mod secrets;
mod serve;
mod services;
mod settings;
mod shard;
mod supervise;
mod tells;
mod tolerance;
mod trial;
mod venue;
mod verdict;
mod watchdog;
mod workplace;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::cli::{Cli, Command};
use crate::exit::{Exit, Failure};

/// The whole program. It is a library only so that fuzzers can link to it.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let result = std::panic::catch_unwind(|| dispatch(command));
    let result = result.unwrap_or_else(|_| {
        Err(Failure::Internal("it crashed; `cotenant clean` removes any copies and foreign rows".into()))
    });
    let exit = result.unwrap_or_else(|failure| {
        let _ = writeln!(std::io::stderr(), "cotenant: {}", report::printable_lines(&failure.to_string()));
        failure.exit()
    });
    exit.code().into()
}

fn dispatch(command: Command) -> Result<Exit, Failure> {
    // One thread: a relay is mostly system calls, and handing tasks between threads only adds latency.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Failure::blocked("cannot start"))?.block_on(commands::execute(command))
}
