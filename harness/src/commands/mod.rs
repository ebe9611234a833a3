//! The subcommands.

pub mod check;
mod clean;
mod inconclusive;
mod replay;
mod run;

use std::io::Write;

use crate::cli::{Command, Suite, TestBinary};
use crate::exit::{Exit, Failure};
use crate::lab::{Lab, Workplace};
use crate::report::{self, Judgement, Overall, Report};
use crate::settings::Settings;
use crate::{demo, out_dir, review, runner};

pub async fn execute(command: Command) -> Result<Exit, Failure> {
    let judged = async |Suite { options, command }, is_check: bool| {
        let settings = Settings::load(options, command)?;
        let report =
            if is_check { conduct(settings, check::judge).await? } else { conduct(settings, run::judge).await? };
        Ok(report.verdict.exit())
    };
    match command {
        Command::Check(suite) => judged(suite, true).await,
        Command::Run(suite) => judged(suite, false).await,
        Command::Review { base, suite } => review::review(&base, suite).await,
        Command::Replay { finding_id, options } => replay::replay(&finding_id, options).await,
        Command::Clean(options) => clean::clean(options).await,
        Command::Demo => demo::demo().await,
        Command::DemoSuite => demo::suite::run().await,
        Command::GoExec(TestBinary { mut words }) => Err(runner::go::exec(&words.remove(0), words)),
        Command::RustExec(TestBinary { mut words }) => Err(runner::rust::exec(&words.remove(0), words)),
    }
}

/// Opens a lab for `judge`, and reports.
pub async fn conduct(
    settings: Settings,
    judge: impl AsyncFnOnce(&mut Lab<'_>) -> Result<Judgement, Failure>,
) -> Result<Report, Failure> {
    let mut place = Workplace::open(settings)?;
    place.begin();
    let judged = async { judge(&mut Lab::open(&mut place).await?).await }.await;
    conclude(&place, judged)
}

/// Saves and shows the report, however the command went.
pub fn conclude(place: &Workplace, judged: Result<Judgement, Failure>) -> Result<Report, Failure> {
    let (judgement, failure) = match judged.map_err(|failure| failure.masked(&place.secrets)) {
        Ok(judgement) => (judgement, None),
        Err(failure @ Failure::Interrupted(_)) => {
            (Judgement::without_tests(Overall::Inconclusive, failure.to_string()), Some(failure))
        }
        Err(failure) => (Judgement::without_tests(Overall::Blocked, failure.to_string()), Some(failure)),
    };
    let report: Report = place.secrets.mask_all(&Report::new(place, judgement))?;
    let saved = place
        .out
        .save(out_dir::REPORT, &report, &place.secrets)
        .and_then(|()| place.out.write(out_dir::SUMMARY, &report::summary(&report)));
    match failure {
        None => show(&report::render(&report, place.settings.replay_options().as_deref())),
        Some(failure) => {
            clean::warn_of(&report.foreign_rows);
            return Err(failure);
        }
    }
    saved.map(|()| report)
}

/// A reader that has gone away is no error.
pub fn show(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}
