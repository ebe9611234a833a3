//! The subcommands.

mod bypass;
pub mod check;
mod clean;
mod doctor;
pub mod inconclusive;
mod manual;
mod replay;
mod run;
mod saved;

use std::io::Write;
use std::path::PathBuf;

use crate::accepted::Accepted;
use crate::cli::{Command, Suite, TestBinary};
use crate::exit::{Exit, Failure};
use crate::lab::Lab;
use crate::report::{self, Judgement, Overall, Report};
use crate::settings::Settings;
use crate::workplace::Workplace;
use crate::{capture, demo, diagnose, progress, review, runner, serve};

pub async fn execute(command: Command) -> Result<Exit, Failure> {
    match command {
        Command::Check { accept, shard, suite: Suite { options, command } } => {
            let settings = Settings { shard, ..Settings::load(options, command)? };
            let (path, mut accepted) = (settings.accepted.clone(), Accepted::load(&settings.accepted)?);
            let report =
                conduct(settings, check::judge, |report| weigh(report, &mut accepted, accept.then_some(&path))).await?;
            Ok(report.verdict.exit())
        }
        Command::Run(Suite { options, command }) => {
            Ok(conduct(Settings::load(options, command)?, run::judge, |_| Ok(())).await?.verdict.exit())
        }
        Command::Diagnose { runs, suite: Suite { options, command } } => {
            let judge = async |lab: &mut Lab<'_>| diagnose::judge(lab, runs).await;
            Ok(conduct(Settings::load(options, command)?, judge, |_| Ok(())).await?.verdict.exit())
        }
        Command::Doctor { options, command } => doctor::doctor(options, command).await,
        Command::Review { base, suite } => review::review(&base, suite).await,
        Command::Replay { finding_id, options } => replay::replay(&finding_id, options).await,
        Command::Serve { api, options } => serve::serve(&api, options).await,
        Command::Clean(options) => clean::clean(options).await,
        Command::Report { action, out, config } => saved::execute(action, out, config.as_deref()),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man_page(),
        Command::Demo => demo::demo().await,
        Command::DemoSuite => demo::suite::run().await,
        Command::GoExec(TestBinary { mut words }) => Err(runner::go::exec(&words.remove(0), words)),
        Command::CaptureExec(TestBinary { words }) => Err(capture::exec(&words)),
        Command::CaptureProbe { address } => capture::probe(address),
        Command::RustExec(TestBinary { mut words }) => Err(runner::rust::exec(&words.remove(0), words)),
    }
}

/// Sets the accepted findings aside. With a path, all of today's are accepted there.
fn weigh(report: &mut Report, accepted: &mut Accepted, path: Option<&PathBuf>) -> Result<(), Failure> {
    accepted.apply(report);
    match path {
        Some(_) if report.reason.is_some() => {
            progress::line("accept", "nothing was recorded, because this run is not conclusive")
        }
        Some(path) => {
            let findings = progress::count(accepted.update(report, path)?, "finding");
            progress::line("accepted", &format!("{findings} in {}; commit that file", path.display()));
        }
        None => {}
    }
    Ok(())
}

/// Opens a lab for `judge`, and reports.
pub async fn conduct(
    settings: Settings,
    judge: impl AsyncFnOnce(&mut Lab<'_>) -> Result<Judgement, Failure>,
    amend: impl FnOnce(&mut Report) -> Result<(), Failure>,
) -> Result<Report, Failure> {
    let mut place = Workplace::open(settings)?;
    place.begin();
    let judged = Lab::with(&mut place, judge).await;
    conclude(&place, judged, amend)
}

/// Saves and shows the report, however the command went.
pub fn conclude(
    place: &Workplace,
    judged: Result<Judgement, Failure>,
    amend: impl FnOnce(&mut Report) -> Result<(), Failure>,
) -> Result<Report, Failure> {
    let (mut judgement, failure) = match judged.map_err(|failure| failure.masked(&place.secrets)) {
        Ok(judgement) => (judgement, None),
        Err(failure @ Failure::Interrupted(_)) => {
            (Judgement::without_tests(Overall::Inconclusive, failure.to_string()), Some(failure))
        }
        Err(failure) => (Judgement::without_tests(Overall::Blocked, failure.to_string()), Some(failure)),
    };
    report::locate(&mut judgement.findings);
    let mut report: Report = place.secrets.mask_all(&Report::new(place, judgement))?;
    let amended = amend(&mut report);
    let stored = if place.settings.shows_values { report.clone() } else { report.without_values() };
    let saved = report::save(&stored, &place.out);
    if failure.is_none() {
        show(&report::render(&report, place.settings.replay_options().as_deref()));
    }
    if place.settings.can_replay {
        report::tell_github(&stored);
    }
    if let Some(failure) = failure {
        clean::warn_of(&place.account, &place.secrets);
        return Err(failure);
    }
    saved.and(amended).map(|()| report)
}

/// A reader that has gone away is no error.
pub fn show(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}
