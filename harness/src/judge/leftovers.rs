//! A test that passed the rehearsal and fails a second quiet run: whether earlier data is to blame, and whose.

use std::collections::BTreeSet;

use cotenant_scenarios::Resource;
use cotenant_scenarios::tenancy::Order;

use super::confirm::Confirms;
use super::history::{Histories, History, Records, Ruling};
use super::verdict::ERRATIC;
use crate::report::{Culprit, Finding};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::pairs::Pairs;
use crate::trial::{Plan, Trial, TrialRunner};

/// The ruling on `test`, once the other explanations of a quiet failure have been tried.
pub async fn verify<M: Confirms>(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    test: &str,
    histories: &Histories<M>,
) -> Result<Ruling, Failure> {
    let (history, alone) = (&histories[test], [test.to_string()]);
    let is_selectable = rehearsal.followed.contains(test);
    let shuffle = lab.context.settings.shuffle();
    // The server's own order may have changed.
    if let Some(shuffle) = shuffle.filter(|_| is_selectable && lab.rehearsal.has_open_order(test)) {
        for order in [Order::Ascending, Order::Descending] {
            let trial = lab.run(Plan::new("control", &[shuffle]).only(&alone).in_order(order)).await?;
            if trial.outcome(test) == Some(Outcome::Passed) && trial.journal.injection_count() > 0 {
                return Ok(ERRATIC);
            }
        }
    }
    // A test that fails may skip its own clean-up, and what it leaves is not the next one's fault.
    let failed_earlier_on_same_table = |(other, earlier): (&String, &History<M>)| {
        earlier.quiet_failure().is_some()
            && earlier.position() < history.position()
            && !tables_of(lab, other).is_disjoint(&tables_of(lab, test))
    };
    let mut may_be_victim = histories.iter().any(failed_earlier_on_same_table);
    if may_be_victim && is_selectable {
        // Alone, it fails after the rehearsal and passes before it.
        let plan = Plan::new("control", &[]).only(&alone);
        may_be_victim = lab.run(plan.clone()).await?.outcome(test) != Some(Outcome::Failed)
            || lab.run(plan.unrehearsed()).await?.outcome(test) != Some(Outcome::Passed);
    }
    Ok(M::ruling(history, may_be_victim))
}

/// It names a resource in which the rehearsal left data, and the test that did so if only one other can have.
pub fn finding<M: Records>(lab: &Lab<'_>, rehearsal: &Trial, test: &str, history: &History<M>) -> Finding {
    let candidates = Pairs::of(rehearsal).candidates(test);
    let likeliest = candidates.first().map(|it| it.resource.clone());
    let finding =
        Finding::leftovers(test, history, likeliest.or_else(|| tables_of(lab, test).pop_first().map(Resource::table)));
    match &candidates[..] {
        [only] if only.test != test && !rehearsal.ran_before(only.test, test) => Finding {
            culprit: Some(Culprit { test: only.test.into(), file: None, line: None }),
            evidence: Some("This test passed ahead of that one, and fails in each run since.".into()),
            ..finding
        },
        _ => finding,
    }
}

fn tables_of<'a>(lab: &'a Lab<'_>, test: &str) -> BTreeSet<&'a str> {
    lab.rehearsal.models.postgres.values().flat_map(|model| model.tables_of(test)).collect()
}
