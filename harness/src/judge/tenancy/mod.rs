//! Judges the passes in which a neighbour adds data, takes names or changes an order.

mod again;
mod blame;
mod faithful;
mod findings;
mod growth;
#[cfg(test)]
mod tests;
mod topic_pattern;
mod trace;

use std::collections::BTreeSet;
use std::time::Duration;

use cotenant_scenarios::tenancy::NeighbourLog;
use cotenant_scenarios::{Injection, Resource, ScenarioId};

use super::confirm::{Confirmation, Confirms, Round};
use super::history::{Cause, Entry, Histories, History, Records, Ruling, judge_anew};
use super::pass::{Explains, Judged};
use super::verdict::{self, unstable};
use crate::report::Finding;
use crate::runner::TestResult;
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial, TrialRunner};

const MADE_UP_ROWS: Ruling =
    unstable("it fails over rows that cotenant made up, and not over rows as a real run writes them");
const BACKLOG: Ruling = unstable("it fails only when foreign records come faster than the application handles them");
const ECHO: Ruling = unstable("it only repeats the failure of an earlier test, as over a fixture that they share");

#[derive(Clone)]
pub struct Tenancy;

#[derive(Clone, Default)]
pub struct Record {
    /// The injection that ended one of its polls early.
    unkeyed_wait: Option<(Resource, Injection)>,
    /// The tables and columns whose made-up value its failure quoted.
    quoted_columns: BTreeSet<(String, String)>,
    /// Its failure quoted the identity of a foreign record.
    quotes_foreign_record: bool,
    /// See [`TenancyRecord::unsorted`](cotenant_scenarios::tenancy::TenancyRecord::unsorted).
    had_unsorted_rows: bool,
}

/// Returns whether any test was left for the pass to run.
pub async fn judge(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    judged: &mut Judged,
    scenarios: &[ScenarioId],
) -> Result<bool, Failure> {
    let wanted = with_traffic(lab, rehearsal, &judged.open(rehearsal));
    let Some(histories) = judged.round(lab, &Tenancy, rehearsal, scenarios, wanted).await? else { return Ok(false) };
    again::try_further(lab, rehearsal, judged, scenarios, &histories).await.map(|()| true)
}

/// Those of `open` that a scenario can reach. `None` if one may meet foreign rows by a route past the proxy, which only
/// a run with it shows, or if the runner cannot select them.
fn with_traffic(lab: &Lab<'_>, rehearsal: &Trial, open: &[String]) -> Option<Vec<String>> {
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
    can_select.then(|| open.iter().filter(is_reached).cloned().collect())
}

impl Records for Tenancy {
    type Record = Record;
    type Conclusion = ();

    fn record(trial: &Trial, test: &str, result: &TestResult, _: Duration) -> Record {
        let message = result.message.as_deref().filter(|_| result.has_failed());
        let quoted = message.into_iter().flat_map(|message| trial.tenancy.quoted_guesses(message));
        Record {
            had_unsorted_rows: trial.tenancy.unsorted.contains(test),
            unkeyed_wait: trial.unkeyed_wait(test),
            quoted_columns: quoted.map(|guess| (guess.table.clone(), guess.column.clone())).collect(),
            quotes_foreign_record: message.is_some_and(|message| trial.tenancy.minted.is_quoted_in(message)),
        }
    }
}

impl History<Tenancy> {
    fn quoted_columns(&self) -> BTreeSet<(String, String)> {
        self.observations().flat_map(|it| it.record.quoted_columns.iter().cloned()).collect()
    }
}

impl Confirms for Tenancy {
    fn ruling(history: &History<Self>, others_left_data: bool) -> Ruling {
        verdict::unless_at_fault(history).unwrap_or_else(|| verdict::of_failures(history, others_left_data))
    }

    async fn investigate(trial_runner: &mut impl TrialRunner, round: Round<'_>) -> Result<Histories<Self>, Failure> {
        let Round { rehearsal, scenarios, tests, selects } = round;
        let (adding, others): (Vec<_>, Vec<_>) = scenarios.iter().partition(|scenario| scenario.adds_data());
        let mut confirmation = Confirmation::new(trial_runner, rehearsal, scenarios, tests);
        let mut failed = confirmation.pass(selects).await?;
        let mut traced = Histories::new();
        if !adding.is_empty() && !others.is_empty() {
            traced = confirmation.trace(&mut failed, [&adding, &others], selects).await?;
            confirmation.scenarios = &adding;
        }
        let mut histories = confirmation.confirm(&failed, selects).await?;
        judge_anew(&mut histories, traced);
        Ok(histories)
    }

    /// A fixture that many tests share fails them all in the same words, though only the first was injected into.
    fn set_aside(histories: &mut Histories<Self>, failed: &mut Vec<String>) {
        failed.sort_by_key(|test| histories[test].position());
        let mut seen = BTreeSet::new();
        failed.retain(|test| {
            let history = histories.entry(test.clone()).or_default();
            let words = history.failure().and_then(|it| Some((it.result.location.clone()?, it.result.message.clone())));
            let is_echo = words.is_some_and(|words| !seen.insert(words)) && history.injections() == 0;
            if is_echo {
                history.add(Entry::Excused(ECHO));
            }
            !is_echo
        });
    }

    fn fits_a_batch(history: &History<Self>) -> bool {
        history.quoted_columns().is_empty()
    }

    fn finding_after_pass(test: &str, history: &History<Self>, cause: &Cause, rehearsal: &Trial) -> Option<Finding> {
        Self::finding_so_far(test, history, Some(cause), Some(rehearsal))
    }

    async fn third_trial<R: TrialRunner>(
        confirmation: &mut Confirmation<'_, R, Self>,
        usual: &Plan,
        tests: &[String],
        control: &NeighbourLog,
    ) -> Result<Vec<String>, Failure> {
        confirmation.faithful_trial(usual, tests, control).await
    }
}
