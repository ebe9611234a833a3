//! `cotenant reproduce`: tries everything on one test, until it fails.

use std::path::Path;

use cotenant_scenarios::{FindingId, ScenarioId};

use super::cli::Suite;
use super::finish::run_and_report;
use crate::judge::check::judge_tests;
use crate::judge::result::CommandResult;
use crate::report::Overall;
use crate::runner::known_failure::KnownFailure;
use crate::settings::Settings;
use crate::settings::file::SeverityOverride;
use crate::support::error::{Exit, Failure};
use crate::support::progress;
use crate::support::text::{printable, show};
use crate::trial::Trial;
use crate::trial::lab::{Lab, Reproduction};

const MOST_NAMED: usize = 5;
const OUT_OF_REACH: &str = "cotenant cannot imitate a race in memory, another server or the file system, a date, time \
    zone or locale, a random value, a lack of memory or ports, or a different version of anything.";

pub async fn reproduce(test: &str, file: Option<&Path>, Suite { options, command }: Suite) -> Result<Exit, Failure> {
    let failure = file.map(|file| KnownFailure::read(file, test)).transpose()?;
    let tries_all = options.scenario.is_empty();
    let mut settings = Settings::unchecked(options, command)?;
    if tries_all {
        let is_due = |it: &ScenarioId| {
            it.is_default || (!it.only_tries_the_application() && settings.permits(&[*it], false).is_ok())
        };
        settings.scenarios = ScenarioId::all().filter(is_due).collect();
        settings.named_scenarios.clear();
    }
    settings.check()?;
    // Whatever fails the test is the answer, however the user ranks it in a check.
    settings.named_scenarios = settings.scenarios.iter().map(ToString::to_string).collect();
    // A wait that ran out is an answer only if that is what happened in CI.
    settings.severities = failure.iter().map(|_| (FindingId::TIGHT_TIMEOUT, SeverityOverride::Error)).collect();
    let judge = async |lab: &mut Lab<'_>| {
        let rehearsal = lab.rehearse().await?;
        let test = named(&rehearsal, test)?;
        progress::line("test", &printable(&test));
        lab.reproduction = Some(Reproduction { test: test.clone(), failure });
        let mut result = judge_tests(lab, &rehearsal, Some([test.clone()].into())).await?;
        result.findings.retain(|finding| finding.test == test);
        crate::judge::weight::weigh(&mut result.findings, lab, &rehearsal);
        Ok(CommandResult { verdict: Overall::of(&result.findings, &result.reason), ..result })
    };
    let report = run_and_report(settings, judge, |_| Ok(())).await?;
    if !report.findings.iter().any(|finding| finding.fails_the_check()) {
        let tried = report
            .tests
            .iter()
            .flat_map(|test| &test.injected)
            .map(|it| format!("`{}` on {}", it.scenario, it.resource));
        let tried = Some(Vec::from_iter(tried).join(", ")).filter(|it| !it.is_empty());
        let tried =
            tried.map_or("No scenario had anything to try on it".into(), |tried| format!("It was tried with {tried}"));
        show(&format!("\nNot reproduced. {}.\n{OUT_OF_REACH}\n", printable(&tried)));
    }
    Ok(report.verdict.exit())
}

/// The test whose name is `part`, ends in it, or else has it.
fn named(rehearsal: &Trial, part: &str) -> Result<String, Failure> {
    let all = || rehearsal.results.keys().filter(|name| rehearsal.is_test(name) || rehearsal.followed.contains(*name));
    let ways: [&dyn Fn(&str) -> bool; 3] = [&|it| it == part, &|it| it.ends_with(part), &|it| it.contains(part)];
    let found = ways.iter().map(|fits| Vec::from_iter(all().filter(|name| fits(name)))).find(|found| !found.is_empty());
    let listed =
        |names: Vec<&String>| Vec::from_iter(names.into_iter().take(MOST_NAMED).map(|it| printable(it))).join(", ");
    match found {
        Some(found) if found.len() == 1 => Ok(found[0].clone()),
        Some(found) => {
            Err(Failure::Usage(format!("{} tests have `{part}` in their name, such as {}", found.len(), listed(found))))
        }
        None => Err(Failure::Usage(format!(
            "the command ran no test with `{part}` in its name. It ran {}",
            listed(all().collect())
        ))),
    }
}
