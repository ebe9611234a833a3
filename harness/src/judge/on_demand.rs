//! What `cotenant run` does with faults on demand: one run with those faults, and no others.

use cotenant_scenarios::{Fault, FaultKind, Faults, ResourceKind};

use super::result::CommandResult;
use super::{coverage, inconclusive, single_pass};
use crate::report::Overall;
use crate::support::error::Failure;
use crate::support::progress;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial, TrialRunner};

pub async fn judge(lab: &mut Lab<'_>, faults: &Faults) -> Result<CommandResult, Failure> {
    let mut is_rehearsed = lab.recall().is_some();
    let adds_data = faults.change_data();
    let is_on_unrehearsed_copies = !is_rehearsed && adds_data && lab.copy_unrehearsed().await?;
    if !is_rehearsed && !is_on_unrehearsed_copies && lab.context.settings.adds_rows() {
        progress::line("no copy", "so it takes a rehearsal to keep the rows that are there safe");
        lab.rehearse().await?;
        is_rehearsed = true;
    }
    lab.rehearsal.forget_times();
    let plan = Plan {
        live: true,
        is_plain: !is_rehearsed && !adds_data,
        faults: Some(faults.clone()),
        ..Plan::new("run", &lab.context.settings.scenarios)
    };
    let trial = lab.run(plan).await?;

    let totals = &mut lab.context.totals;
    totals.spared.retain(|resource, _| faults.0.iter().any(|fault| fault.adds_data() && fault.covers(resource)));
    let (mut tests, _) =
        single_pass::unconfirmed_verdicts(&lab.context.settings.scenarios, &trial, None, &lab.rehearsal);
    coverage::describe(&mut tests, &trial, &lab.context.totals);
    let has_missed_copies =
        is_on_unrehearsed_copies && (!trial.journal.hindered.is_empty() || lab.are_copies_bypassed().await?);
    let reason = inconclusive::about_run(lab, &trial)
        .or_else(|| has_missed_copies.then(|| MISSED_COPIES.into()))
        .or_else(|| faults.never_fired(&trial.journal).next().map(|it| never_fired(it, &trial)));
    let verdict = match reason {
        Some(_) => Overall::Inconclusive,
        None if trial.succeeded => Overall::Clean,
        None => Overall::Findings,
    };
    Ok(CommandResult { verdict, reason, tests, ..CommandResult::default() })
}

const MISSED_COPIES: &str = "The run was on a copy of the database, and something named the real one or reached it past \
    the proxy. Run the same command with `cotenant run --scenario none` first, which shows what can be copied.";

fn never_fired(fault: &Fault, trial: &Trial) -> String {
    let mut skips = trial.journal.skips.keys().map(|skip| &skip.resource).chain(trial.journal.spared.keys());
    let why = match (fault.kind, fault.target.is(ResourceKind::Table)) {
        (FaultKind::Slow(_), false) => "no consumer found a record there",
        (FaultKind::Slow(_), true) => "no statement wrote to it by that name",
        (FaultKind::Crowd { .. } | FaultKind::Duplicate { .. }, _) if skips.any(|resource| fault.covers(resource)) => {
            "it took no foreign data, as the report says"
        }
        (FaultKind::Crowd { .. }, false) => "the suite produced no record there to model a foreign one on",
        (FaultKind::Crowd { .. }, true) => {
            "no statement read it or drew an id for it, in a database that was copied or new"
        }
        (FaultKind::Cut { is_applied: true, .. }, true) => {
            "too few statements named it, or their transaction never committed"
        }
        (_, true) => "too few statements named it",
        (_, false) if fault.target.is_topic() => "too few produces went there",
        (_, false) => "it committed too seldom",
    };
    format!("{} {} never fired: {why}. Check the name.", fault.kind.flag(), fault.target)
}
