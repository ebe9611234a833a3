//! `cotenant review`: tries only the tests that a change touches or makes sleep, and none if it changes no code.

use cotenant_scenarios::ScenarioId;

use super::cli::Suite;
use super::finish::conclude;
use crate::judge::change;
use crate::judge::change::scan::Sleep;
use crate::judge::result::CommandResult;
use crate::judge::sleeps::{judge, with_sleeps};
use crate::settings::Settings;
use crate::support::error::{Exit, Failure};
use crate::trial::context::Context;
use crate::trial::lab::Lab;

pub async fn review(base: &str, Suite { options, command }: Suite) -> Result<Exit, Failure> {
    let change = change::since("--base", base)?;
    let mut settings = Settings::unchecked(options, command)?;
    settings.scenarios.retain(|scenario| scenario.is_timing());
    // The config's scenarios are meant for `check`.
    if settings.scenarios.is_empty() {
        settings.scenarios = ScenarioId::all().filter(|scenario| scenario.is_timing()).collect();
    }
    let shows_a_sleep = change.added_sleeps.iter().any(Sleep::is_suspect);
    let (mut needs_run, mut unjudged) = (shows_a_sleep || !change.lines.is_empty(), None);
    if needs_run && let Err(failure) = settings.check() {
        if shows_a_sleep {
            return Err(failure);
        }
        // A job that has no servers until a change needs them keeps working.
        (needs_run, unjudged) = (false, Some(failure));
    }
    let mut context = Context::open(settings)?;
    context.begin()?;
    let note =
        |why| format!("Only the change's text was read, which shows no sleep behind a helper or a constant: {why}");
    context.totals.warnings.extend(unjudged.map(note));
    let judged = if needs_run {
        Lab::with(&mut context, async |lab| judge(lab, &change).await).await
    } else {
        Ok(with_sleeps(CommandResult::default(), &change.added_sleeps))
    };
    Ok(conclude(&context, judged, |_| Ok(()))?.verdict.exit())
}
