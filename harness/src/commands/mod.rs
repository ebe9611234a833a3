//! The subcommands.

mod accept;
mod check;
mod clean;
pub mod cli;
mod demo;
mod doctor;
mod explain;
mod finish;
mod man;
mod replay;
mod report;
mod reproduce;
mod review;
mod run;
mod serve;

use crate::judge::diagnose;
use crate::runner;
use crate::servers::capture;
use crate::settings::Settings;
use crate::support::error::{Exit, Failure};
use crate::trial::lab::Lab;
use cli::{Command, Suite, TestBinary};
use finish::run_and_report;

pub async fn execute(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Check { accept, shard, scope, suite } => check::check(accept, shard, scope, suite).await,
        Command::Run { faults, suite } => run::run(faults, suite).await,
        Command::Diagnose { runs, suite: Suite { options, command } } => {
            let judge = async |lab: &mut Lab<'_>| diagnose::judge(lab, runs).await;
            Ok(run_and_report(Settings::load(options, command)?, judge, |_| Ok(())).await?.verdict.exit())
        }
        Command::Doctor { options, command } => doctor::doctor(options, command).await,
        Command::Review { base, suite } => review::review(&base, suite).await,
        Command::Replay { finding_id, options, command } => replay::replay(&finding_id, options, command).await,
        Command::Reproduce { test, failure, suite } => reproduce::reproduce(&test, failure.as_deref(), suite).await,
        Command::Explain { test, out, config } => explain::explain(&test, out, config.as_deref()),
        Command::Accept { ids, out, config } => accept::accept(&ids, out, config.as_deref()),
        Command::Serve { api, options } => serve::serve(&api, options).await,
        Command::Clean(options) => clean::clean(options).await,
        Command::Report { action, out, config } => report::execute(action, out, config.as_deref()),
        Command::Completions { shell } => man::completions(shell),
        Command::Man => man::man_page(),
        Command::Demo => demo::demo().await,
        Command::DemoSuite => demo::suite::run().await,
        Command::GoExec(TestBinary { mut words }) => Err(runner::go::exec(&words.remove(0), words)),
        Command::CaptureExec(TestBinary { words }) => Err(capture::exec(&words)),
        Command::CaptureProbe { address } => capture::probe(address),
        Command::RustExec(TestBinary { mut words }) => Err(runner::rust::exec(&words.remove(0), words)),
    }
}
