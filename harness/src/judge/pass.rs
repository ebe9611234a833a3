//! One round of a pass, from its runs to verdicts and findings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cotenant_scenarios::{FindingId, ScenarioId};

use super::confirm::Round;
use super::history::{Cause, Histories, History, Ruling};
use super::jobs::{self, Examines};
use super::leftovers;
use super::result::CommandResult;
use super::verdict::{ACCEPTED, CONFIRMED, CUT_SHORT, ERRATIC, bypasses_the_proxy};
use super::weight::{may_spend_on, weigh};
use crate::report::accepted::Accepted;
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

    /// Makes further runs for all the round's findings together, to say more exactly what is to blame.
    async fn narrow(
        _lab: &mut Lab<'_>,
        _round: Round<'_>,
        _histories: &Histories<Self>,
        _findings: Vec<&mut Finding>,
    ) -> Result<(), Failure> {
        Ok(())
    }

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
    /// The tests that are caught for good. One whose finding only warns, or is accepted, may still have a worse flaw.
    pub settled: BTreeSet<String>,
    /// The tests that seem to fail by themselves. They are judged last, so that they hold up no other verdict.
    pub flaky: BTreeSet<String>,
    /// If given, the only tests that are open, whether or not they passed the rehearsal.
    pub focus: Option<BTreeSet<String>>,
    pub accepted: Arc<Accepted>,
}

impl Judged {
    /// The tests that a further pass could catch.
    pub fn open(&self, rehearsal: &Trial) -> Vec<String> {
        let is_open = |test: &&TestReport| {
            let is_due = match &self.focus {
                Some(focus) => focus.contains(&test.name),
                None => rehearsal.outcome(&test.name) == Some(Outcome::Passed) && !self.flaky.contains(&test.name),
            };
            is_due && !self.settled.contains(&test.name)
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
        let selects = self.selects
            || self.focus.is_some()
            || (wanted.is_some() && wanted_count < rehearsal.tests(Outcome::Passed).count());
        let tests = if selects { wanted.unwrap_or(open) } else { open };
        self.examine(lab, method, Round { rehearsal, scenarios, tests: &tests, selects }).await.map(Some)
    }

    /// Tries the round's tests, open or not.
    pub async fn examine<M: Explains>(
        &mut self,
        lab: &mut Lab<'_>,
        method: &M,
        round: Round<'_>,
    ) -> Result<Histories<M>, Failure> {
        let histories = jobs::examine(lab, method, round).await?;
        self.add(lab, round, &histories).await?;
        Ok(histories)
    }

    pub fn is_accepted(&self, lab: &Lab<'_>, finding: &Finding) -> bool {
        lab.context.settings.accepts_all || self.accepted.covers(finding)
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

    pub async fn add<M: Explains>(
        &mut self,
        lab: &mut Lab<'_>,
        round: Round<'_>,
        histories: &Histories<M>,
    ) -> Result<(), Failure> {
        let mut to_narrow = BTreeSet::new();
        for (test, history) in histories {
            let mut ruling = M::ruling(history, lab.context.totals.has_left_data);
            let fails_quietly =
                |ruling: Ruling| ruling.verdict == Verdict::Caught && ![CONFIRMED, ACCEPTED].contains(&ruling);
            if fails_quietly(ruling) {
                let verified = leftovers::verify(lab, round.rehearsal, test, histories).await;
                ruling = Failure::unless_cut_short(verified)?.unwrap_or(CUT_SHORT);
                self.flaky.extend((ruling == ERRATIC).then(|| test.clone()));
            }
            let Ruling { verdict, rule } = ruling;
            let (trials, failures) = (history.trials(), history.failures());
            tracing::debug!(test, scenarios = ?round.scenarios, ?verdict, trials, failures, rule, "judged");
            if bypasses_the_proxy(history) {
                self.bypassing.insert(test.clone());
            }
            lab.context.totals.warnings.extend(M::notes(test, history));
            let finding = if fails_quietly(ruling) {
                Some(leftovers::finding(lab, round.rehearsal, test, history).await?)
            } else {
                M::finding(lab, round, test, history, ruling).await?
            };
            let may_hide_another = |found: &Finding| {
                found.scenario.is_some_and(|scenario| lab.context.settings.only_warns(scenario))
                    || (found.kind != FindingId::LEFTOVERS && self.is_accepted(lab, found))
            };
            if verdict == Verdict::Caught && !finding.as_ref().is_some_and(may_hide_another) {
                self.settled.insert(test.clone());
            }
            if let Some(found) = finding {
                self.findings.retain(|known| !M::replaces(&found, known));
                if self.findings.iter().all(|known| known.id != found.id) {
                    let is_due = ruling == CONFIRMED
                        && !self.is_accepted(lab, &found)
                        && may_spend_on(lab, found.kind, found.scenario);
                    to_narrow.extend(is_due.then(|| found.id.clone()));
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
        self.save(lab, round.rehearsal)?;
        let findings = self.findings.iter_mut().filter(|it| to_narrow.contains(&it.id)).collect();
        Failure::unless_given_up(M::narrow(lab, round, histories, findings).await).map(drop)
    }
}
