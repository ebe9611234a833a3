//! Narrows a finding from its table to one statement, and finds the line that sends that.
//!
//! Each run injects at one statement of each test, and takes the rows out again ahead of the test's other suspects. The
//! latest is tried first, since a test mostly fails soon after it has noticed. These runs change no verdict.

use std::collections::VecDeque;

use cotenant_scenarios::postgres::shape_of;
use cotenant_scenarios::tenancy::{OnlyStatement, TenancyRequest};
use cotenant_scenarios::{Injection, MOST_SUSPECTS, NO_TEST, Relevance, Resource, RowTrigger, ScenarioId, Suspect};

use super::Tenancy;
use crate::judge::findings::{clipped, clipped_sql};
use crate::judge::history::{Histories, History};
use crate::report::{Finding, Moment, Place};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

/// For the tests that cannot be run alone.
const MOST_WHOLE_RUNS: usize = 3;

struct Open<'a> {
    finding: &'a mut Finding,
    history: &'a History<Tenancy>,
    scenario: ScenarioId,
    table: Resource,
    suspects: Vec<Suspect>,
    untried: VecDeque<Suspect>,
    runs_alone: bool,
}

pub async fn find_statements(
    trial_runner: &mut impl TrialRunner,
    rehearsal: &Trial,
    histories: &Histories<Tenancy>,
    findings: Vec<&mut Finding>,
) -> Result<(), Failure> {
    let mut open = Vec::from_iter(findings.into_iter().filter_map(|it| Open::of(it, histories, rehearsal)));
    let mut whole_runs = 0;
    while let Some(first) =
        open.iter().position(|it| !it.untried.is_empty() && (it.runs_alone || whole_runs < MOST_WHOLE_RUNS))
    {
        let is_due = Vec::from_iter(open.iter().map(|it| it.can_share_a_run_with(&open[first])));
        let mut due = Vec::from_iter(open.iter_mut().zip(is_due).filter_map(|(it, is_due)| is_due.then_some(it)));
        whole_runs += usize::from(!due[0].runs_alone);
        let trial = trial_runner.run(plan_for(&due)).await?;
        let is_alone = due.len() == 1 && due[0].runs_alone;
        due.iter_mut().for_each(|it| it.learn_from(&trial, rehearsal, is_alone));
    }
    Ok(())
}

/// The statements that could be to blame. One that selects by a key is among them only if there is no other.
fn suspects_of(injection: &Injection) -> Vec<Suspect> {
    let likely =
        Vec::from_iter(injection.suspects.iter().filter(|it| it.relevance > Relevance::Keyed || it.draws_id).cloned());
    if likely.is_empty() { injection.suspects.clone() } else { likely }
}

fn plan_for(due: &[&mut Open<'_>]) -> Plan {
    let plan = Plan { finds_places: true, ..Plan::new("blame", &[due[0].scenario]) };
    let tests = Vec::from_iter(due.iter().map(|it| it.finding.test.clone()));
    let shapes = due.iter().map(|it| it.next_statement());
    let plan = if due[0].runs_alone { plan.only(&tests) } else { plan };
    if due[0].runs_alone && due.len() > 1 {
        let aims = Some(due.iter().map(|it| (it.finding.test.clone(), Some(it.table.clone()))).collect());
        let only_statements = tests.into_iter().zip(shapes).collect();
        return Plan { tenancy: TenancyRequest { aims, only_statements, ..Default::default() }, ..plan };
    }
    // The statement may be sent by a parent test, or between tests.
    let only_statements = [NO_TEST.to_string()].into_iter().zip(shapes).collect();
    Plan { tenancy: TenancyRequest { only_statements, ..Default::default() }, ..plan.focused_on(&due[0].table) }
}

impl<'a> Open<'a> {
    /// Until a run shows better, the finding names all its suspects.
    fn of(finding: &'a mut Finding, histories: &'a Histories<Tenancy>, rehearsal: &Trial) -> Option<Self> {
        let history = histories.get(&finding.test)?;
        let cause = history.cause().filter(|it| Some(it.injection.scenario) == finding.scenario)?;
        let (scenario, suspects) = (cause.injection.scenario, suspects_of(&cause.injection));
        // Any other scenario adds its rows once, whichever statement then sees them.
        if scenario.adds_rows.is_some_and(|it| it != RowTrigger::EachUse) || finding.kind != scenario.finds {
            return None;
        }
        let likeliest = shape_of(&cause.injection.trigger);
        let others = suspects.iter().filter(|it| it.shape != likeliest);
        finding.possible_statements = others.map(|it| clipped_sql(&it.sql)).collect();
        finding.possible_statements.extend((suspects.len() == MOST_SUSPECTS).then(|| "an earlier statement".into()));
        // No advice may rest on a value that only the likeliest selects by.
        finding.shared.retain(|_| finding.possible_statements.is_empty());
        let runs_alone = rehearsal.followed.contains(&finding.test) && history.is_confirmed_alone();
        // One failure of a test that also fails by itself shows nothing.
        let is_flaky = history.has_failed_a_control() || rehearsal.outcome(&finding.test) == Some(Outcome::Failed);
        if is_flaky || (finding.possible_statements.is_empty() && !runs_alone) {
            return None;
        }
        let untried = suspects.iter().cloned().collect();
        Some(Self { finding, history, scenario, table: cause.resource.clone(), suspects, untried, runs_alone })
    }

    fn next_statement(&self) -> OnlyStatement {
        let shape = self.untried[0].shape.clone();
        let others = self.suspects.iter().filter(|it| it.shape != shape && !it.draws_id);
        OnlyStatement { hidden_from: others.map(|it| it.shape.clone()).collect(), shape }
    }

    fn can_share_a_run_with(&self, other: &Self) -> bool {
        !self.untried.is_empty()
            && (self.scenario, self.runs_alone) == (other.scenario, other.runs_alone)
            && (self.runs_alone || (self.table == other.table && self.next_statement() == other.next_statement()))
    }

    fn learn_from(&mut self, trial: &Trial, rehearsal: &Trial, is_alone: bool) {
        let (test, finding) = (&self.finding.test.clone(), &mut *self.finding);
        self.untried.pop_front();
        let injected = if is_alone { trial.injected_anywhere() } else { trial.injected_into(test) };
        let injection = injected.into_iter().find(|(table, it)| *table == self.table && !it.suspects.is_empty());
        // It may fail at a later assertion than when every statement met a row.
        let failure = trial.results.get(test).filter(|result| result.has_failed());
        if let Some(((_, injection), failure)) = injection.zip(failure) {
            if failure.location.is_some() && failure.location != finding.location {
                finding.location.clone_from(&failure.location);
                finding.message = failure.message.as_deref().map(clipped);
            }
            self.untried.clear();
            finding.timeline = Moment::all_of(trial, test);
            finding.show(&injection, self.history, Some(rehearsal));
            (finding.possible_statements, finding.possible_resources) = Default::default();
            finding.resource_is_certain = true;
            finding.trigger_is_own |= is_alone;
            finding.sent_from = trial.place_of(test, &injection.trigger).as_deref().and_then(Place::parse);
        } else if let Some(cause) = self.history.cause() {
            let place = trial.place_of(test, &cause.injection.trigger);
            finding.sent_from = place.as_deref().and_then(Place::parse).or(finding.sent_from.take());
        }
    }
}
