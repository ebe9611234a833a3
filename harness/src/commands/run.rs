//! `cotenant run`.

use cotenant_scenarios::Held;

use super::cli::Suite;
use super::finish::run_and_report;
use crate::judge::{on_demand, single_pass};
use crate::settings::Settings;
use crate::settings::faults::FaultOptions;
use crate::settings::file::Config;
use crate::support::environment::Environment;
use crate::support::error::{Exit, Failure};
use crate::trial::lab::Lab;

pub async fn run(flags: FaultOptions, Suite { mut options, command }: Suite) -> Result<Exit, Failure> {
    let config = Config::load(options.config.as_deref())?;
    if !flags.is_empty() && options.scenario.iter().any(|name| name != "none") {
        return Err(Failure::Usage("faults such as --slow take the place of --scenario, so leave that out".into()));
    }
    let faults = if flags.is_empty() && options.scenario.is_empty() { config.faults() } else { flags }.parse()?;
    if !faults.0.is_empty() {
        options.scenario = faults.scenarios().iter().map(ToString::to_string).collect();
    }
    let mut settings = Settings::merge(options, config, command, Environment::current())?;
    // Its one pass would otherwise be one that delays nothing.
    if settings.delay.is_some() && settings.named_scenarios.is_empty() {
        settings.scenarios.retain(|scenario| scenario.holds == Some(Held::Deliveries));
    }
    let judge = async |lab: &mut Lab<'_>| match faults.0.is_empty() {
        true => single_pass::judge(lab).await,
        false => on_demand::judge(lab, &faults).await,
    };
    Ok(run_and_report(settings, judge, |_| Ok(())).await?.verdict.exit())
}
