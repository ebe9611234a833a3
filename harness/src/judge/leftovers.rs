//! A test that passed the rehearsal and fails a second quiet run: whether earlier data is to blame, and whose.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cotenant_scenarios::tenancy::{ForcedWipe, Order, TenancyRequest, WipeTime};
use cotenant_scenarios::{FindingId, Resource, ResourceKind, ScenarioId, Use, Uses};

use super::confirm::Confirms;
use super::findings::MOST_POSSIBLE;
use super::history::{Histories, History, Records, Ruling};
use super::verdict::{ERRATIC, unstable};
use super::weight::may_spend_on;
use crate::report::{Culprit, Finding, Pattern};
use crate::runner::{Outcome, TestResult};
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
    if !is_selectable && history.observations().all(|it| !it.has_traffic) {
        return Ok(unstable("after the rehearsal it fails before it sends anything, so no data is to blame"));
    }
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

/// It names where the rehearsal left the data, and the test that did so if only one other can have.
pub async fn finding<M: Records>(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    test: &str,
    history: &History<M>,
) -> Result<Finding, Failure> {
    let mut candidates = Pairs::of(rehearsal).candidates(test);
    let mut suspected = Vec::from_iter(candidates.iter().map(|it| it.resource.clone()));
    suspected.extend(tables_of(lab, test).into_iter().map(Resource::table));
    let uses_of = |resource: &Resource| rehearsal.usage_report.uses.get(resource).into_iter().flatten();
    let has_rows_left =
        |it: &Resource| rehearsal.usage_report.leaks.contains_key(it) || !uses_of(it).all(Uses::are_left_as_found);
    if !suspected.iter().any(has_rows_left) {
        // A sequence is all that a rollback or a clean-up leaves changed.
        let writes = |it: &Use| {
            rehearsal.concerns(test, &it.tests)
                && (it.first_commit.is_some() || it.rollback.is_some_and(|it| it.undoes_writes))
        };
        let counting =
            suspected.iter().find(|it| uses_of(it).any(|uses| uses.has_sequence && uses.by_tests.iter().any(writes)));
        let finding = Finding::leftovers(test, history, counting.or(suspected.first()).cloned());
        return Ok(Finding { pattern: counting.map(|_| Pattern::GeneratedId), ..finding });
    }
    let fails_alone = rehearsal.followed.contains(test) && history.has_failed_alone();
    let plan = fails_alone.then(Plan::default);
    let suspected = settle(lab, test, history.quiet_failure(), suspected, plan).await?;
    if let [confirmed] = &suspected[..] {
        candidates.retain(|it| it.resource == confirmed);
    }
    let finding = Finding::leftovers(test, history, suspected.first().cloned()).among(&suspected);
    Ok(match &candidates[..] {
        [only] if only.test != test && !rehearsal.ran_before(only.test, test) => Finding {
            culprit: Some(Culprit::at(only.test, None)),
            evidence: Some("This test passed ahead of that one, and fails in each run since.".into()),
            ..finding
        },
        _ => finding,
    })
}

/// Those of `suspected` in which the data that fails `test` may be, the likeliest first. It is known to fail a run like
/// `failing`. If it passes that with one table emptied, only that table is left.
pub async fn settle(
    lab: &mut Lab<'_>,
    test: &str,
    failure: Option<&TestResult>,
    mut suspected: Vec<Resource>,
    failing: Option<Plan>,
) -> Result<Vec<Resource>, Failure> {
    let mut seen = BTreeSet::new();
    suspected.retain(|it| seen.insert(it.clone()));
    // The server's error names the table, or a constraint that is named after it.
    let message = failure.and_then(|it| it.message.as_deref()).unwrap_or_default();
    let named = |it: &Resource| {
        it.name().rsplit('.').next().map(|name| name.trim_matches('"')).filter(|it| message.contains(it)).map(str::len)
    };
    suspected.sort_by_key(|it| Reverse(named(it)));
    let Some(failing) = failing.filter(|_| suspected.len() > 1 && may_spend_on(lab, FindingId::LEFTOVERS, None)) else {
        return Ok(suspected);
    };
    let confirmed = Failure::unless_given_up(table_that_matters(lab, test, &suspected, failing).await)?;
    Ok(confirmed.flatten().map_or(suspected, |table| vec![table]))
}

async fn table_that_matters(
    lab: &mut Lab<'_>,
    test: &str,
    suspected: &[Resource],
    failing: Plan,
) -> Result<Option<Resource>, Failure> {
    if !lab.has_copies().await? {
        return Ok(None);
    }
    for table in suspected.iter().filter(|it| it.is(ResourceKind::Table)).take(MOST_POSSIBLE) {
        let wipes = [(test.into(), ForcedWipe { table: table.clone(), when: WipeTime::First })].into();
        let tenancy = TenancyRequest { wipes, ..TenancyRequest::aimed_at_none() };
        let plan = Plan { label: "blame".into(), scenarios: vec![ScenarioId::SIBLINGS], tenancy, ..failing.clone() };
        let trial = lab.run(plan.only(&[test.into()])).await?;
        if trial.outcome(test) == Some(Outcome::Passed) && trial.journal.injection_count() > 0 {
            return Ok(Some(table.clone()));
        }
    }
    Ok(None)
}

impl Finding {
    /// Its resource is the first of `suspected`.
    pub fn among(self, suspected: &[Resource]) -> Self {
        let possible_resources = Vec::from_iter(suspected.iter().skip(1).take(MOST_POSSIBLE).cloned());
        Self { resource_is_certain: suspected.len() == 1, possible_resources, ..self }
    }
}

fn tables_of<'a>(lab: &'a Lab<'_>, test: &str) -> BTreeSet<&'a str> {
    lab.rehearsal.models.postgres.values().flat_map(|model| model.tables_of(test)).collect()
}
