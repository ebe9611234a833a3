//! `cotenant replay`: one finding of the last report, forced again with the command's own output.

use cotenant_scenarios::Scenario;

use super::{clean, show};
use crate::cli::Options;
use crate::config::Config;
use crate::environment::Environment;
use crate::exit::{Exit, Failure};
use crate::lab::{Lab, Workplace};
use crate::out_dir;
use crate::report::{self, Finding, Report, printable};
use crate::runner::Outcome;
use crate::settings::{DEFAULT_OUT, Settings};
use crate::trial::{Bench, Plan};

pub async fn replay(id: &str, options: Options) -> Result<Exit, Failure> {
    let config = Config::load(options.config.as_deref())?;
    let path = options
        .out
        .as_ref()
        .or(config.out.as_ref())
        .map_or(DEFAULT_OUT.as_ref(), |out| out.as_path())
        .join(out_dir::REPORT);
    let unreadable = format!("cannot read {}, which `cotenant check` writes", path.display());
    let Report { schema, seed, scenarios, invocation, findings, .. } =
        out_dir::load(&path).map_err(Failure::usage(unreadable))?;
    if schema != report::SCHEMA {
        return Err(Failure::Usage(format!(
            "{} has schema {schema}, and this cotenant reads schema {}",
            path.display(),
            report::SCHEMA
        )));
    }
    let finding = match &findings.iter().filter(|finding| finding.id.starts_with(id)).collect::<Vec<_>>()[..] {
        [finding] => (*finding).clone(),
        matching => {
            return Err(Failure::Usage(format!(
                "{} has {} findings whose id starts with `{id}`",
                path.display(),
                matching.len()
            )));
        }
    };
    let options = Options {
        postgres: if options.postgres.is_empty() && config.postgres.is_empty() {
            invocation.postgres
        } else {
            options.postgres
        },
        kafka: if options.kafka.is_empty() && config.kafka.is_empty() { invocation.kafka } else { options.kafka },
        write_through: options.write_through || invocation.write_through,
        scenario: scenarios.iter().map(ToString::to_string).collect(),
        seed: options.seed.or(Some(seed)),
        junit: options.junit.or(invocation.junit),
        reset: options.reset.or(invocation.reset),
        env_file: options.env_file.or(invocation.env_file),
        ..options
    };
    let mut place = Workplace::open(Settings::merge(options, config, invocation.command, Environment::current())?)?;
    let outcome = async { force(&mut Lab::open(&mut place).await?, &finding).await }.await;
    clean::warn_of(&place.account.receipt);
    let (words, exit) = match outcome.map_err(|failure| failure.masked(&place.secrets))? {
        Some(Outcome::Failed) => ("It recurred: {} failed.", Exit::Findings),
        Some(Outcome::Passed) => ("It did not recur: {} passed.", Exit::Clean),
        _ => ("Inconclusive: {} did not run, or nothing was injected into it.", Exit::Inconclusive),
    };
    show(&format!("\n{}\n", words.replace("{}", &printable(&finding.test))));
    Ok(exit)
}

async fn force(lab: &mut Lab<'_>, finding: &Finding) -> Result<Option<Outcome>, Failure> {
    lab.recall_or_rehearse().await?;
    // Leftovers need no neighbour: an earlier run is enough.
    let scenarios = Vec::from_iter(finding.scenario);
    let (needs_neighbour, is_timing) = (finding.scenario.is_some(), finding.scenario.is_some_and(Scenario::is_timing));
    let mut plan = Plan { live: true, ..Plan::new("replay", &scenarios) };
    if let Some(resource) = finding.resource.as_ref().filter(|_| finding.resource_is_certain && !is_timing) {
        plan = plan.focused_on(resource);
    }
    if needs_neighbour && lab.rehearsal.duration_of(&finding.test).is_some() {
        plan = plan.only(std::slice::from_ref(&finding.test));
    }
    let trial = lab.run(plan).await?;
    Ok(trial.outcome(&finding.test).filter(|_| !needs_neighbour || trial.journal.injection_count() > 0))
}
