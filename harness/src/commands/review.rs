//! `cotenant review`: runs only the tests that a change's sleeps are in, and none if it adds no sleep.

use cotenant_scenarios::internal::ScenarioId;

use super::cli::Suite;
use super::finish::conclude;
use crate::judge::result::CommandResult;
use crate::judge::sleeps::scan::Sleep;
use crate::judge::sleeps::{change, judge, with_sleeps};
use crate::settings::Settings;
use crate::support::error::{Exit, Failure};
use crate::trial::context::Context;
use crate::trial::lab::Lab;

pub async fn review(base: &str, Suite { options, command }: Suite) -> Result<Exit, Failure> {
    let sleeps = change::added_sleeps(base)?;
    let mut settings = Settings::unchecked(options, command)?;
    settings.scenarios.retain(|scenario| scenario.is_timing());
    // The config's scenarios are meant for `check`.
    if settings.scenarios.is_empty() {
        settings.scenarios = ScenarioId::all().filter(|scenario| scenario.is_timing()).collect();
    }
    let needs_run = sleeps.iter().any(Sleep::is_suspect);
    if needs_run {
        settings.check()?;
    }
    let mut context = Context::open(settings)?;
    context.begin()?;
    let judged = if needs_run {
        Lab::with(&mut context, async |lab| judge(lab, &sleeps).await).await
    } else {
        Ok(with_sleeps(CommandResult::default(), &sleeps))
    };
    Ok(conclude(&context, judged, |_| Ok(()))?.verdict.exit())
}
