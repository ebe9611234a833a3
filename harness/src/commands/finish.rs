//! How each command that runs the suite ends: its report is built, saved and shown.

use std::path::PathBuf;

use super::clean;
use crate::judge::result::CommandResult;
use crate::report::accepted::Accepted;
use crate::report::{self, Overall, Report};
use crate::settings::Settings;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::text::show;
use crate::trial::context::Context;
use crate::trial::lab::Lab;

/// Marks the accepted findings. With a `path`, it also accepts all the report's findings and saves them there.
pub fn apply_accepted(report: &mut Report, accepted: &mut Accepted, path: Option<&PathBuf>) -> Result<(), Failure> {
    accepted.apply(report);
    match path {
        Some(_) if report.reason.is_some() => {
            progress::line("accept", "nothing was recorded, because this run is not conclusive")
        }
        Some(path) => {
            let findings = accepted.update(report, path)?;
            progress::line("accepted", &format!("{findings} in {}; commit that file", path.display()));
        }
        None => {}
    }
    Ok(())
}

/// Opens a lab for `judge`, and reports.
pub async fn run_and_report(
    settings: Settings,
    judge: impl AsyncFnOnce(&mut Lab<'_>) -> Result<CommandResult, Failure>,
    amend: impl FnOnce(&mut Report) -> Result<(), Failure>,
) -> Result<Report, Failure> {
    let mut context = Context::open(settings)?;
    context.begin()?;
    let judged = Lab::with(&mut context, judge).await;
    conclude(&context, judged, amend)
}

/// Saves and shows the report, however the command went.
pub fn conclude(
    context: &Context,
    judged: Result<CommandResult, Failure>,
    amend: impl FnOnce(&mut Report) -> Result<(), Failure>,
) -> Result<Report, Failure> {
    let (command_result, failure) = match judged.map_err(|failure| failure.masked(&context.secrets)) {
        Ok(command_result) => (command_result, None),
        Err(failure) if failure.cuts_short() => {
            (CommandResult::without_tests(Overall::Inconclusive, failure.to_string()), Some(failure))
        }
        Err(failure) => (CommandResult::without_tests(Overall::Blocked, failure.to_string()), Some(failure)),
    };
    let (mut report, assertions) = Report::masked(context, command_result)?;
    let amended = amend(&mut report);
    let stored = report.to_store(context, &assertions);
    let saved = context.out.save_report(&stored, context.settings.shows_values);
    if failure.is_none() {
        show(&report::render(&report, context.settings.replay_options().as_deref()));
    }
    if context.settings.can_replay {
        report::annotate_for_github(&stored);
    }
    if let Some(failure) = failure {
        clean::warn_of(&context.totals, &context.secrets);
        return Err(failure);
    }
    match &context.totals.cut_short {
        Some(signal @ Failure::Interrupted(_)) => Err(signal.clone()),
        _ => saved.and(amended).map(|()| report),
    }
}
