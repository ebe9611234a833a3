//! The `cotenant` command.
//!
//! Each module imports only from those above it in this list:
//!
//! | Module | Job |
//! |---|---|
//! | `support` | Errors, text, files and processes |
//! | `address` | Server addresses, and their rewriting |
//! | `settings` | Flags, cotenant.toml and the environment, merged |
//! | `report` | The result of a command, and its formats |
//! | `runner` | Results per test, from each test runner |
//! | `servers` | The real servers, their proxies and their copies |
//! | `trial` | One run of the suite |
//! | `judge` | From runs to verdicts and findings |
//! | `commands` | The command line |

mod address;
mod commands;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod judge;
mod report;
mod runner;
mod servers;
mod settings;
mod support;
mod trial;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;

use crate::commands::cli::{Cli, Command};
use crate::support::error::{Exit, Failure};

/// The whole program. It is a library only so that fuzzers can link to it.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let result = std::panic::catch_unwind(|| dispatch(command));
    let result = result.unwrap_or_else(|_| {
        Err(Failure::Internal("it crashed; `cotenant clean` removes any copies and foreign rows".into()))
    });
    let exit = result.unwrap_or_else(|failure| {
        let _ =
            writeln!(std::io::stderr(), "cotenant: {}", crate::support::text::printable_lines(&failure.to_string()));
        failure.exit()
    });
    exit.code().into()
}

fn dispatch(command: Command) -> Result<Exit, Failure> {
    // One thread: a relay is mostly system calls, and handing tasks between threads only adds latency.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(Failure::blocked("cannot start"))?.block_on(commands::execute(command))
}
