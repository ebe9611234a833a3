//! `cotenant replay`: reproduces one finding of an earlier check, with as little interference as it takes.

use cotenant_scenarios::postgres::{shape_of, without_values};
use cotenant_scenarios::tenancy::{OnlyStatement, Order, TenancyRequest};
use cotenant_scenarios::{FindingId, NO_TEST, RowTrigger};

use super::clean;
use crate::judge::check;
use crate::report::{self, Culprit, Finding, REPORT_FILE, Report};
use crate::runner::Outcome;
use crate::settings::file::Config;
use crate::settings::options::Options;
use crate::settings::{DEFAULT_OUT, Neighbours, Settings};
use crate::support::environment::Environment;
use crate::support::error::{Exit, Failure};
use crate::support::progress;
use crate::support::secrets::MASK;
use crate::support::text::{command_line, printable, show};
use crate::trial::context::Context;
use crate::trial::lab::Lab;
use crate::trial::out_dir::reports_in;
use crate::trial::{Plan, TrialRunner};

pub async fn replay(id: &str, options: Options, command: Vec<String>) -> Result<Exit, Failure> {
    let config = Config::load(options.config.as_deref())?;
    let directory = options.out.as_ref().or(config.out.as_ref()).map_or(DEFAULT_OUT.as_ref(), |out| out.as_path());
    let path = directory.join(REPORT_FILE);
    let has_it = |report: &Report| report.findings.iter().any(|finding| finding.id.starts_with(id));
    let report = reports_in(directory).into_iter().find(has_it);
    let report = report.map_or_else(|| Report::load(&path), Ok)?;
    let finding = report.finding(id, &path)?.clone();
    let Report { seed, scenarios, invocation, .. } = report;
    if command.is_empty() && invocation.command.iter().any(|argument| argument.contains(MASK)) {
        return Err(masked("test command", &command_line(&invocation.command), "-- COMMAND"));
    }
    let command = if command.is_empty() { invocation.command } else { command };
    let options = Options {
        postgres: if options.postgres.is_empty() && config.postgres.is_empty() {
            invocation.postgres
        } else {
            options.postgres
        },
        kafka: if options.kafka.is_empty() && config.kafka.is_empty() { invocation.kafka } else { options.kafka },
        write_through: options.write_through || invocation.write_through,
        in_place: options.in_place || invocation.in_place,
        scenario: scenarios.iter().map(ToString::to_string).collect(),
        // The finding is known, so whether the suite isolates its resource no longer matters.
        neighbours: Some(Neighbours::Anyone),
        seed: options.seed.or(Some(seed)),
        junit: options.junit.or(invocation.junit),
        setup: script("--setup", options.setup, invocation.setup, &config.setup)?,
        backlog: options.backlog.or(Some(invocation.backlog)),
        reset: script("--reset", options.reset, invocation.reset, &config.reset)?,
        env_file: options.env_file.or(invocation.env_file),
        network: options.network.or(invocation.network),
        ..options
    };
    let mut context = Context::open(Settings::merge(options, config, command, Environment::current())?)?;
    context.start_debug_log()?;
    let outcome = Lab::with(&mut context, async |lab| force(lab, &finding).await).await;
    clean::warn_of(&context.totals, &context.secrets);
    let (words, exit) = match outcome.map_err(|failure| failure.masked(&context.secrets))? {
        Some(Outcome::Failed) => ("It recurred: {}.", Exit::Findings),
        Some(Outcome::Passed) => ("It did not recur: {}.", Exit::Clean),
        _ => ("Inconclusive: {} did not run, or nothing was injected into it.", Exit::Inconclusive),
    };
    show(&format!("\n{}\n", words.replace("{}", &printable(&finding.test))));
    Ok(exit)
}

/// The script to run for an option. The report's cannot be run if a secret in it is masked.
fn script(
    option: &str,
    given: Option<String>,
    stored: Option<String>,
    configured: &Option<String>,
) -> Result<Option<String>, Failure> {
    match stored {
        Some(stored) if given.is_none() && stored.contains(MASK) => {
            configured.clone().map(Some).ok_or_else(|| masked(option, &stored, &format!("{option} SCRIPT")))
        }
        stored => Ok(given.or(stored)),
    }
}

fn masked(what: &str, text: &str, arguments: &str) -> Failure {
    Failure::Usage(format!(
        "the report has the {what} with a secret masked: {}. Give it again, as in `cotenant replay ID {arguments}`",
        printable(text)
    ))
}

async fn force(lab: &mut Lab<'_>, finding: &Finding) -> Result<Option<Outcome>, Failure> {
    if finding.kind.is_from_rehearsal() {
        // A leak needs an earlier run to compare with, which shows which names are new.
        if finding.kind == FindingId::LEAK {
            lab.recall_or_rehearse().await?;
        }
        let rehearsal =
            lab.run(Plan { live: true, is_plain: finding.kind != FindingId::LEAK, ..Plan::new("replay", &[]) }).await?;
        lab.context.settings.scenarios.clear();
        lab.context.totals.later_leaks = Some(rehearsal.usage_report.leaks.clone());
        let recurs = check::from_rehearsal(lab, &rehearsal, &[]).await?.iter().any(|found| found.id == finding.id);
        return Ok((rehearsal.journal.traffic > 0).then_some(if recurs { Outcome::Failed } else { Outcome::Passed }));
    }
    if finding.kind == FindingId::GROWTH || finding.kind.is_in_application() {
        let rehearsal = lab.rehearse().await?;
        lab.context.settings.scenarios = Vec::from_iter(finding.scenario);
        let judged = check::judge_tests(lab, &rehearsal, Some([finding.test.clone()].into())).await?;
        let again = judged.findings.iter().find(|it| it.id == finding.id);
        for line in again.into_iter().flat_map(|it| report::side_by_side(it).into_iter().chain(it.values.clone())) {
            show(&format!("{}\n", printable(&lab.context.secrets.mask(&line))));
        }
        let outcome = if again.is_some() { Outcome::Failed } else { Outcome::Passed };
        let was_tried = judged.tests.iter().any(|test| test.name == finding.test && test.injections > 0);
        return Ok((judged.reason.is_none() && (was_tried || again.is_some())).then_some(outcome));
    }
    lab.recall_or_rehearse().await?;
    let mut outcome = None;
    for (what, mut plan) in replay_plans(finding) {
        let follows_another = !plan.after.is_empty();
        if finding.scenario.is_some() && lab.rehearsal.duration_of(&finding.test).is_some() {
            plan = plan.only(std::slice::from_ref(&finding.test));
        }
        progress::line("trying", &what);
        let trial = lab.run(plan).await?;
        let renamed = trial.stable_names.iter().find(|(_, stable)| **stable == finding.test);
        let test = renamed.map_or(&finding.test, |(rehearsed, _)| rehearsed);
        let has_failed = finding.kind == FindingId::UNKEYED_WAIT && trial.unkeyed_wait(test).is_some();
        let result = if has_failed { Some(Outcome::Failed) } else { trial.outcome(test) };
        let is_conclusive = finding.scenario.is_none() || follows_another || trial.journal.injection_count() > 0;
        if is_conclusive {
            outcome = result.or(outcome);
        }
        if outcome == Some(Outcome::Failed) {
            break;
        }
    }
    Ok(outcome)
}

/// The runs to try, each with a description, from the least interference to the most.
fn replay_plans(finding: &Finding) -> Vec<(String, Plan)> {
    let all = Plan { live: true, ..Plan::new("replay", &Vec::from_iter(finding.scenario)) };
    // Leftovers need no neighbour: an earlier run is enough.
    let Some(scenario) = finding.scenario else { return vec![("a quiet run".into(), all)] };
    if let Some(Culprit { test, .. }) = &finding.culprit {
        let (after, tenancy) = (vec![test.clone()], TenancyRequest::aimed_at_none());
        return vec![(format!("after {test}"), Plan { after, tenancy, ..all.unrehearsed() })];
    }
    let mut replay_plans = vec![];
    if let Some(gate) = finding.gate.clone().and_then(|gate| serde_json::from_value(gate).ok()) {
        replay_plans.push(("one hold".into(), all.clone().holding_only(gate)));
    } else if let Some(resource) = &finding.resource {
        let focused = all.clone().focused_on(resource);
        if scenario.adds_rows == Some(RowTrigger::EachUse)
            && let Some(sql) = finding.trigger.as_deref().map(without_values)
        {
            let only_statements =
                [(NO_TEST.into(), OnlyStatement { shape: shape_of(&sql), hidden_from: vec![] })].into();
            replay_plans.push((
                format!("rows in {resource}, only ahead of  {sql}"),
                Plan { tenancy: TenancyRequest { only_statements, ..Default::default() }, ..focused.clone() },
            ));
        }
        replay_plans.push((format!("`{scenario}` on {resource} alone"), focused));
    }
    replay_plans.push((format!("`{scenario}` on everything"), all.clone()));
    if finding.kind == FindingId::UNORDERED {
        let imposed = [("descending", Order::Descending), ("ascending", Order::Ascending)];
        replay_plans
            .extend(imposed.map(|(name, order)| (format!("rows in {name} order"), all.clone().in_order(order))));
    }
    replay_plans
}
