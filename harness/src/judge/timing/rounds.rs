//! The rounds of one pass. Each runs only the tests that still have something to hold, and holds the next thing for each.

use std::collections::BTreeSet;

use cotenant_scenarios::ScenarioId;
use cotenant_scenarios::heuristics::test_names::TestName;

use super::controls::explain;
use super::sleep::find_sleep;
use super::{EXPIRY, Timing};
use crate::judge::confirm::{Confirms, Round, alone};
use crate::judge::history::{Entry, Histories};
use crate::judge::jobs::Examines;
use crate::judge::pass::Judged;
use crate::judge::verdict::{CUT_SHORT, TRIALS, is_erratic};
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::{Conditions, Plan, Trial, TrialRunner};

/// How many of each test's candidates a check of the whole suite tries.
const CANDIDATES_IN_A_WHOLE_CHECK: usize = 4;

/// Makes a round's trials hold what the round does.
struct InRound<'a, R>(&'a mut R, Timing);

/// Returns whether any test was left for the pass to run.
pub async fn judge(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    judged: &mut Judged,
    scenarios: &[ScenarioId],
) -> Result<bool, Failure> {
    let Some(held) = scenarios.iter().find_map(|scenario| scenario.holds) else { return Ok(false) };
    let (schedule, settings) = (lab.rehearsal.schedule.clone(), &lab.context.settings);
    let is_whole = !judged.selects || settings.shard.is_some();
    let (most, follows_sleeps) =
        (if is_whole { CANDIDATES_IN_A_WHOLE_CHECK } else { usize::MAX }, settings.delay.is_none());
    let (mut round, mut guessed, mut excused, mut has_run) =
        (Timing::default(), BTreeSet::new(), BTreeSet::new(), false);
    loop {
        let turns = schedule.turns(held, round.turn, follows_sleeps);
        if turns.is_empty() {
            return Ok(has_run);
        }
        let is_due = |(test, turn): &(&str, Option<usize>)| {
            turn.is_none_or(|turn| turn < most)
                && !excused.contains(*test)
                && (!round.oldest_first || guessed.contains(*test))
        };
        let due = BTreeSet::from_iter(turns.into_iter().filter(is_due).map(|(test, _)| test));
        let mut open = judged.open(rehearsal);
        open.retain(|test| TestName(test).with_parents().any(|name| due.contains(name)));
        // What happens between tests, as in a suite's own set-up, can matter to any of them.
        let wanted = due.iter().all(|test| rehearsal.followed.contains(*test)).then_some(open);
        let histories = judged.round(lab, &round, rehearsal, scenarios, wanted).await?;
        has_run |= histories.is_some();
        for (test, history) in histories.into_iter().flatten() {
            if history.excuse() == Some(EXPIRY) {
                excused.insert(test);
            } else if history.failures() == 0 && history.in_pass().is_some_and(|it| it.record.has_guessed) {
                guessed.insert(test);
            }
        }
        round = match round == Timing::default() {
            true => Timing { oldest_first: true, ..round },
            false => Timing { turn: round.turn + 1, oldest_first: false },
        };
    }
}

impl Examines for Timing {
    fn plan(&self, mut trial: Plan) -> Plan {
        (trial.timing.turn, trial.timing.around_sleeps.plan.oldest_first) = (self.turn, self.oldest_first);
        trial
    }

    async fn examine(&self, trial_runner: &mut impl TrialRunner, round: Round<'_>) -> Result<Histories<Self>, Failure> {
        let trial_runner = &mut InRound(trial_runner, *self);
        let mut histories = Self::investigate(trial_runner, round).await?;
        for (test, history) in &mut histories {
            let is_steady = history.failures() >= TRIALS && !is_erratic(history);
            if is_steady && history.has_passed_control() && !history.was_hindered() {
                let plan = alone(Plan::new("timing", round.scenarios), round.rehearsal, test, history);
                let explained = match history.held_sleeps().is_empty() {
                    true => explain(trial_runner, &plan, test, history).await,
                    false => find_sleep(trial_runner, &plan, test, history).await,
                };
                if Failure::unless_cut_short(explained)?.is_none() {
                    history.add(Entry::Excused(CUT_SHORT));
                }
            }
        }
        Ok(histories)
    }
}

impl<R: TrialRunner> TrialRunner for InRound<'_, R> {
    async fn run(&mut self, plan: Plan) -> Result<Trial, Failure> {
        self.0.run(self.1.plan(plan)).await
    }

    fn conditions(&self) -> Conditions {
        self.0.conditions()
    }
}
