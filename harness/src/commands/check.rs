//! `cotenant check`: a verdict for every test.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::Resource;

use super::inconclusive;
use crate::confirm::investigate;
use crate::exit::Failure;
use crate::lab::Lab;
use crate::progress;
use crate::report::{Finding, Judgement, Overall, TestReport};
use crate::runner::Outcome;
use crate::trial::Trial;
use crate::verdict::{Case, Verdict};

pub async fn judge(lab: &mut Lab<'_>) -> Result<Judgement, Failure> {
    let rehearsal = lab.rehearse().await?;
    let scenarios = lab.place.settings.scenarios.clone();
    let unusable = inconclusive::about_run(lab, &rehearsal);
    let is_worth_a_pass =
        unusable.is_none() && !scenarios.is_empty() && rehearsal.tests(Outcome::Passed).next().is_some();
    let mut cases = BTreeMap::new();
    if is_worth_a_pass && lab.rehearsal.models.use_something_shared() {
        cases = investigate(lab, &rehearsal, &scenarios).await?;
    } else if is_worth_a_pass {
        progress::line("pass", "skipped, as there is nothing shared to inject into");
    }

    let (tests, findings) = verdicts(lab, &rehearsal, &cases);
    let never_ran = cases
        .iter()
        .filter(|(test, case)| {
            case.trials == 0 && rehearsal.results.get(*test).is_some_and(|result| !result.is_container)
        })
        .count();
    if never_ran > 0 {
        lab.place.account.warnings.insert(format!(
            "{} of the rehearsal did not run, or were skipped, with a neighbour.",
            progress::count(never_ran, "test")
        ));
    }
    let was_exercised = scenarios.is_empty() || tests.iter().any(|test| test.injections > 0);
    let red = inconclusive::about_red(lab, &rehearsal);
    let reason = match (red, unusable) {
        (Some(red), Some(unusable)) => Some(format!("{unusable}\n{red}")),
        (red, unusable) => red.or(unusable).or_else(|| (!was_exercised).then(inconclusive::about_no_injection)),
    };
    let verdict = match &reason {
        _ if !findings.is_empty() => Overall::Findings,
        Some(_) => Overall::Inconclusive,
        None => Overall::Clean,
    };
    Ok(Judgement { verdict, reason: reason.filter(|_| findings.is_empty()), tests, findings })
}

fn verdicts(lab: &Lab<'_>, rehearsal: &Trial, cases: &BTreeMap<String, Case>) -> (Vec<TestReport>, Vec<Finding>) {
    let (mut tests, mut findings) = (vec![], vec![]);
    let tables_of = |test: &str| -> BTreeSet<_> {
        lab.rehearsal.models.postgres.values().flat_map(|model| model.tables_of(test)).collect()
    };
    for (name, rehearsed) in &rehearsal.results {
        let case = cases.get(name).cloned().unwrap_or_default();
        // A test that fails may skip its own clean-up, and what it leaves is not the next one's fault.
        let is_earlier_mess = |(other, earlier): (&String, &Case)| {
            earlier.second_quiet_failure.is_some()
                && earlier.position < case.position
                && !tables_of(other).is_disjoint(&tables_of(name))
        };
        let others_left_data = lab.place.account.rows_were_left
            || (case.second_quiet_failure.is_some() && cases.iter().any(is_earlier_mess));
        let verdict = if rehearsed.has_failed() { Verdict::AlreadyFailing } else { case.verdict(others_left_data) };
        if rehearsed.is_container && matches!(verdict, Verdict::Survived | Verdict::NotExercised) {
            continue;
        }
        if verdict == Verdict::Caught {
            findings.push(match case.cause.as_ref().filter(|_| case.passed_control) {
                Some(cause) => Finding::caused_by(name, &case, cause),
                None => Finding::leftovers(name, &case, tables_of(name).pop_first().map(Resource::table)),
            });
        }
        tests.push(TestReport::new(name, verdict, &case, rehearsed));
    }
    (tests, findings)
}
