//! How each command that runs the suite ends: its report is built, saved and shown.

use std::path::PathBuf;

use super::clean;
use crate::judge::result::Judgement;
use crate::report::accepted::Accepted;
use crate::report::{self, Overall, Report};
use crate::settings::Settings;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::text::{count, show};
use crate::trial::context::Workplace;
use crate::trial::lab::Lab;

/// Sets the accepted findings aside. With a path, all of today's are accepted there.
pub fn weigh(report: &mut Report, accepted: &mut Accepted, path: Option<&PathBuf>) -> Result<(), Failure> {
    accepted.apply(report);
    match path {
        Some(_) if report.reason.is_some() => {
            progress::line("accept", "nothing was recorded, because this run is not conclusive")
        }
        Some(path) => {
            let findings = count(accepted.update(report, path)?, "finding");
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
    let saved = place.out.save_report(&stored);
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
