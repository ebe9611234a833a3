//! One round of a pass, from its runs to verdicts and findings.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::{Resource, ScenarioId};

use super::confirm::Round;
use super::history::{Cause, Histories, History, Records, Ruling};
use super::jobs::{self, Examines};
use super::result::CommandResult;
use super::verdict::{CONFIRMED, bypasses_the_proxy};
use super::weight::weigh;
use crate::report::{Finding, Overall, Report, TestReport, Verdict};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::support::text::count;
use crate::trial::Trial;
use crate::trial::lab::Lab;

/// A method's part in the report.
pub trait Explains: Examines {
    /// It may make further runs, to measure the flaw.
    async fn finding(
        lab: &mut Lab<'_>,
        round: Round<'_>,
        test: &str,
        history: &History<Self>,
        ruling: Ruling,
    ) -> Result<Option<Finding>, Failure>;

    /// What the test's failures so far point to. `rehearsal` is `None` where its model came from the cache.
    fn finding_so_far(
        test: &str,
        history: &History<Self>,
        cause: Option<&Cause>,
        rehearsal: Option<&Trial>,
    ) -> Option<Finding>;

    fn notes(test: &str, history: &History<Self>) -> Vec<String>;

    /// Whether a finding takes the place of one from an earlier round.
    fn replaces(_found: &Finding, _known: &Finding) -> bool {
        false
    }
}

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

    /// Tries the `wanted` tests, or all that are open. `None` if that leaves no test to run.
    pub async fn round<M: Explains>(
        &mut self,
        lab: &mut Lab<'_>,
        method: &M,
        rehearsal: &Trial,
        scenarios: &[ScenarioId],
        wanted: Option<Vec<String>>,
    ) -> Result<Option<Histories<M>>, Failure> {
        let open = self.open(rehearsal);
        let wanted_count = wanted.as_ref().unwrap_or(&open).iter().filter(|test| rehearsal.is_test(test)).count();
        if wanted_count == 0 {
            return Ok(None);
        }
        let selects = self.selects || (wanted.is_some() && wanted_count < rehearsal.tests(Outcome::Passed).count());
        let tests = if selects { wanted.unwrap_or(open) } else { open };
        let round = Round { rehearsal, scenarios, tests: &tests, selects };
        let histories = jobs::examine(lab, method, round).await?;
        self.add(lab, round, &histories).await?;
        self.save(lab, rehearsal)?;
        Ok(Some(histories))
    }

    /// Saves the findings so far, in case cotenant is killed.
    fn save(&self, lab: &Lab<'_>, rehearsal: &Trial) -> Result<(), Failure> {
        let mut findings = self.findings.clone();
        if findings.is_empty() {
            return Ok(());
        }
        weigh(&mut findings, lab, rehearsal);
        let unfinished = CommandResult::without_tests(Overall::Inconclusive, "The check did not finish.".into());
        let tests = self.tests.values().filter(|test| test.trials > 0 && rehearsal.is_test(&test.name));
        let (report, assertions) =
            Report::masked(lab.context, CommandResult { findings, tests: tests.cloned().collect(), ..unfinished })?;
        lab.context.out.save_report(&report.to_store(lab.context, &assertions), lab.context.settings.shows_values)
    }

    async fn add<M: Explains>(
        &mut self,
        lab: &mut Lab<'_>,
        round: Round<'_>,
        histories: &Histories<M>,
    ) -> Result<(), Failure> {
        for (test, history) in histories {
            let ruling = M::ruling(history, others_left_data(lab, test, histories));
            let Ruling { verdict, rule } = ruling;
            let (trials, failures) = (history.trials(), history.failures());
            tracing::debug!(test, scenarios = ?round.scenarios, ?verdict, trials, failures, rule, "judged");
            let only_warns = |cause: &Cause| lab.context.settings.only_warns(cause.injection.scenario);
            if verdict == Verdict::Caught && !history.cause().is_some_and(only_warns) {
                self.settled.insert(test.clone());
            }
            if bypasses_the_proxy(history) {
                self.bypassing.insert(test.clone());
            }
            lab.context.totals.warnings.extend(M::notes(test, history));
            let finding = if verdict == Verdict::Caught && ruling != CONFIRMED {
                Some(Finding::leftovers(test, history, tables_of(lab, test).pop_first().map(Resource::table)))
            } else {
                M::finding(lab, round, test, history, ruling).await?
            };
            if let Some(found) = finding {
                self.findings.retain(|known| !M::replaces(&found, known));
                if self.findings.iter().all(|known| known.id != found.id) {
                    self.findings.push(found);
                }
            }
            self.tests.entry(test.clone()).and_modify(|report| report.add(ruling, history));
        }
        let never_ran =
            histories.iter().filter(|(test, history)| history.trials() == 0 && round.rehearsal.is_test(test)).count();
        if never_ran > 0 {
            lab.context.totals.warnings.insert(format!(
                "{} of the rehearsal did not run, or were skipped, with a neighbour.",
                count(never_ran, "test")
            ));
        }
        Ok(())
    }
}

fn tables_of<'a>(lab: &'a Lab<'_>, test: &str) -> BTreeSet<&'a str> {
    lab.rehearsal.models.postgres.values().flat_map(|model| model.tables_of(test)).collect()
}

/// Whether cotenant or an earlier test may have left the data that made `test` fail. A test that fails may skip its own
/// clean-up, and what it leaves is not the next one's fault.
fn others_left_data<M: Records>(lab: &Lab<'_>, test: &str, histories: &Histories<M>) -> bool {
    let history = &histories[test];
    let failed_earlier_on_same_table = |(other, earlier): (&String, &History<M>)| {
        earlier.quiet_failure().is_some()
            && earlier.position() < history.position()
            && !tables_of(lab, other).is_disjoint(&tables_of(lab, test))
    };
    lab.context.totals.has_left_data
        || (history.quiet_failure().is_some() && histories.iter().any(failed_earlier_on_same_table))
}
