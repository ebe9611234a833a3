//! One pass of a check, from its runs to verdicts and findings.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::Resource;
use cotenant_scenarios::internal::{FindingId, ScenarioId};

use super::examination::{Examination, alone};
use super::result::CommandResult;
use super::rounds::{Round, Rounds};
use super::verdict::{Cause, Excuse, TestEvidence};
use super::weight::weigh;
use super::{growth, jobs, tolerance};
use crate::report::{Finding, Overall, Report, TestReport, Verdict};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::support::text::count;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial};

/// What the passes have shown so far.
#[derive(Default)]
pub struct Judged {
    pub tests: BTreeMap<String, TestReport>,
    pub findings: Vec<Finding>,
    /// The tests that meet foreign data by some route past the proxy.
    pub bypassing: BTreeSet<String>,
    /// `tests` are only some of the suite's.
    pub selects: bool,
    /// The tests that are caught for good. One that is caught only with a warning may still have a worse flaw.
    pub settled: BTreeSet<String>,
}

impl Judged {
    /// The tests that a further pass could catch.
    pub fn open(&self, rehearsal: &Trial) -> Vec<String> {
        let is_open = |test: &&TestReport| {
            rehearsal.outcome(&test.name) == Some(Outcome::Passed) && !self.settled.contains(&test.name)
        };
        self.tests.values().filter(is_open).map(|test| test.name.clone()).collect()
    }

    /// Returns whether any test was left for it to run.
    pub async fn pass(
        &mut self,
        lab: &mut Lab<'_>,
        rehearsal: &Trial,
        scenarios: &[ScenarioId],
    ) -> Result<bool, Failure> {
        let schedule = lab.rehearsal.schedule.clone();
        let mut rounds = Rounds::default();
        let mut has_run = false;
        for &round in Round::all(scenarios, &schedule, lab.context.settings.delay.is_some()) {
            let open = self.open(rehearsal);
            let wanted = rounds.tests(round, scenarios, &schedule, rehearsal, &open);
            let wanted = wanted.or_else(|| with_traffic(lab, rehearsal, scenarios, &open));
            let is_test = |test: &&String| !rehearsal.results[*test].is_container;
            let wanted_count = wanted.as_ref().unwrap_or(&open).iter().filter(is_test).count();
            if wanted_count == 0 {
                continue;
            }
            let selects = self.selects || (wanted.is_some() && wanted_count < rehearsal.tests(Outcome::Passed).count());
            let tests = wanted.filter(|_| selects).unwrap_or(open);
            let examination = Examination { round, rehearsal, scenarios };
            let evidence_by_test = jobs::examine(lab, &examination, &tests, selects).await?;
            rounds.note(&evidence_by_test);
            self.add(lab, rehearsal, scenarios, &evidence_by_test).await?;
            self.save(lab, rehearsal)?;
            has_run = true;
        }
        Ok(has_run)
    }

    /// Saves the findings so far, in case cotenant is killed.
    fn save(&self, lab: &Lab<'_>, rehearsal: &Trial) -> Result<(), Failure> {
        let mut findings = self.findings.clone();
        if findings.is_empty() {
            return Ok(());
        }
        weigh(&mut findings, lab, rehearsal);
        let unfinished = CommandResult::without_tests(Overall::Inconclusive, "The check did not finish.".into());
        let tests = self.tests.values().filter(|test| test.trials > 0 && !rehearsal.results[&test.name].is_container);
        let (report, assertions) =
            Report::masked(lab.context, CommandResult { findings, tests: tests.cloned().collect(), ..unfinished })?;
        lab.context.out.save_report(&report.to_store(lab.context, &assertions), lab.context.settings.shows_values)
    }

    async fn add(
        &mut self,
        lab: &mut Lab<'_>,
        rehearsal: &Trial,
        scenarios: &[ScenarioId],
        evidence_by_test: &BTreeMap<String, TestEvidence>,
    ) -> Result<(), Failure> {
        for (name, evidence) in evidence_by_test {
            let (verdict, rule) = evidence.verdict_and_rule(others_left_data(lab, name, evidence_by_test));
            tracing::debug!(
                test = name,
                ?scenarios,
                ?verdict,
                case.trials = evidence.trials,
                case.failures = evidence.failures,
                rule,
                "judged"
            );
            let only_warns = |cause: &Cause| lab.context.settings.only_warns(cause.injections.scenario);
            if verdict == Verdict::Caught && !evidence.cause.as_ref().is_some_and(only_warns) {
                self.settled.insert(name.clone());
            }
            if evidence.bypasses_the_proxy() {
                self.bypassing.insert(name.clone());
            }
            let warnings = &mut lab.context.totals.warnings;
            warnings.extend(advice_on_made_up_values(evidence));
            if evidence.excuse == Some(Excuse::Expiry) {
                warnings.insert(format!("{name} failed under a hold, and is not accused: {rule}, such as a lease."));
            }
            if let Some(found) = finding(lab, rehearsal, scenarios, name, evidence, verdict).await? {
                // Several rounds may meet the same tight timeout, and a later one may show that a sleep is behind it.
                let is_outdated = |it: &Finding| it.test == *name && it.kind == FindingId::TIGHT_TIMEOUT;
                self.findings.retain(|known| !(found.kind == FindingId::SLEEP && is_outdated(known)));
                if self.findings.iter().all(|known| known.id != found.id) {
                    self.findings.push(found);
                }
            }
            self.tests.entry(name.clone()).and_modify(|test| test.add(verdict, rule, evidence));
        }
        let never_ran = evidence_by_test
            .iter()
            .filter(|(test, evidence)| evidence.trials == 0 && !rehearsal.results[*test].is_container)
            .count();
        if never_ran > 0 {
            lab.context.totals.warnings.insert(format!(
                "{} of the rehearsal did not run, or were skipped, with a neighbour.",
                count(never_ran, "test")
            ));
        }
        Ok(())
    }
}

/// Those of `open` that a scenario can reach. `None` if one may meet foreign rows by a route past the proxy, which only
/// a run with it shows, or if the runner cannot select them.
fn with_traffic(lab: &Lab<'_>, rehearsal: &Trial, scenarios: &[ScenarioId], open: &[String]) -> Option<Vec<String>> {
    let is_selectable = |test: &String| rehearsal.followed.contains(test) || rehearsal.results[test].is_container;
    // What is sent between tests, or by a fixture that they share, can matter to any of them.
    let is_between_tests = rehearsal.journal.reached.values().flatten().any(|tests| tests.is_empty());
    let is_in_shared_fixture = rehearsal.fixtures.iter().any(|(test, fixtures)| {
        fixtures.iter().any(|(fixture, _)| fixture.is_shared)
            && rehearsal.statements_of_fixtures(test).iter().any(|(fixture, _)| fixture.is_shared)
    });
    let can_select = lab.rehearsal.rules_out_a_bypass()
        && !is_between_tests
        && !is_in_shared_fixture
        && open.iter().all(is_selectable);
    let is_reached =
        |test: &&String| rehearsal.followed.contains(*test) && !rehearsal.servers_reached_by(test).is_empty();
    (can_select && !scenarios.iter().any(|it| it.is_timing()))
        .then(|| open.iter().filter(is_reached).cloned().collect())
}

fn advice_on_made_up_values(evidence: &TestEvidence) -> impl Iterator<Item = String> {
    let rejected = evidence.quoted_columns.iter().filter(|_| evidence.excuse == Some(Excuse::MadeUpRows));
    rejected.map(|(table, column)| {
        format!(
            "The application rejected a value that cotenant made up for {table}.{column}. If that column has a fixed \
             set of values, say  columns.{column} = \"category\"  under a [[table]] in cotenant.toml."
        )
    })
}

async fn finding(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    scenarios: &[ScenarioId],
    test: &str,
    evidence: &TestEvidence,
    verdict: Verdict,
) -> Result<Option<Finding>, Failure> {
    let cause = if evidence.passed_control { evidence.cause.as_ref() } else { None };
    Ok(match (verdict, cause, evidence.reading()) {
        (Verdict::Caught, None, _) => {
            Some(Finding::leftovers(test, evidence, tables_of(lab, test).pop_first().map(Resource::table)))
        }
        (Verdict::Caught, Some(cause), Some(reading)) => {
            let plan = alone(Plan::new("tolerance", scenarios), rehearsal, test, evidence);
            let tolerance = Failure::unless_cut_short(tolerance::measure(lab, plan, test, reading).await)?;
            Some(Finding::timed(test, evidence, reading).with_tolerance(tolerance, cause.is_own))
        }
        (Verdict::Caught, Some(cause), None) => Some(Finding::caused_by(test, evidence, cause, Some(rehearsal))),
        (Verdict::Survived, _, Some(reading)) => Some(Finding::timed(test, evidence, reading)),
        (Verdict::Survived, ..)
            if let Some(growth) =
                Failure::unless_cut_short(growth::measure(lab, rehearsal, test, evidence).await)?.flatten() =>
        {
            Some(growth)
        }
        _ => evidence
            .unkeyed_wait
            .as_ref()
            .map(|(resource, injections)| Finding::unkeyed_wait(test, evidence, resource, injections)),
    })
}

fn tables_of<'a>(lab: &'a Lab<'_>, test: &str) -> BTreeSet<&'a str> {
    lab.rehearsal.models.postgres.values().flat_map(|model| model.tables_of(test)).collect()
}

/// Whether cotenant or an earlier test may have left the data that made `test` fail. A test that fails may skip its own
/// clean-up, and what it leaves is not the next one's fault.
fn others_left_data(lab: &Lab<'_>, test: &str, evidence_by_test: &BTreeMap<String, TestEvidence>) -> bool {
    let evidence = &evidence_by_test[test];
    let failed_earlier_on_same_table = |(other, earlier): (&String, &TestEvidence)| {
        earlier.second_quiet_failure.is_some()
            && earlier.position < evidence.position
            && !tables_of(lab, other).is_disjoint(&tables_of(lab, test))
    };
    lab.context.totals.has_left_data
        || (evidence.second_quiet_failure.is_some() && evidence_by_test.iter().any(failed_earlier_on_same_table))
}
