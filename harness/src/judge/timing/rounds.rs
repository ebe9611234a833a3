//! The rounds of one pass. A timing scenario runs only the tests that have something to hold, and tries a test that
//! sleeps in several ways.

use std::collections::BTreeSet;

use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::timing::{AroundSleeps, Schedule, SleepPlan};
use cotenant_scenarios::{Held, ScenarioId};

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

/// What the rounds of a pass have shown so far.
#[derive(Default)]
struct Rounds {
    guessed: BTreeSet<String>,
    failed: BTreeSet<String>,
    excused: BTreeSet<String>,
}

/// Makes a round's trials hold what the round does.
struct InRound<'a, R>(&'a mut R, Timing);

/// Returns whether any test was left for the pass to run.
pub async fn judge(
    lab: &mut Lab<'_>,
    rehearsal: &Trial,
    judged: &mut Judged,
    scenarios: &[ScenarioId],
) -> Result<bool, Failure> {
    let schedule = lab.rehearsal.schedule.clone();
    let mut rounds = Rounds::default();
    let mut has_run = false;
    for round in Timing::rounds(scenarios, &schedule, lab.context.settings.delay.is_some()) {
        let wanted = rounds.tests(*round, scenarios, &schedule, rehearsal, &judged.open(rehearsal));
        if let Some(histories) = judged.round(lab, round, rehearsal, scenarios, wanted).await? {
            rounds.note(&histories);
            has_run = true;
        }
    }
    Ok(has_run)
}

impl Timing {
    pub fn rounds(scenarios: &[ScenarioId], schedule: &Schedule, has_fixed_delay: bool) -> &'static [Self] {
        if held_by(scenarios) == Some(Held::Deliveries) && !schedule.sleeping_tests().is_empty() && !has_fixed_delay {
            &[Self::Sleeps, Self::OtherGuess, Self::Writes, Self::Traffic]
        } else {
            &[Self::Usual]
        }
    }
}

impl Examines for Timing {
    fn plan(&self, mut trial: Plan) -> Plan {
        let plan = SleepPlan {
            oldest_first: *self == Self::OtherGuess,
            only_writes: *self == Self::Writes,
            releases_late: false,
        };
        if !matches!(self, Self::Usual | Self::Traffic) && !trial.scenarios.is_empty() {
            trial.timing.around_sleeps = Some(AroundSleeps { plan, shortened: None });
        }
        trial
    }

    async fn examine(&self, trial_runner: &mut impl TrialRunner, round: Round<'_>) -> Result<Histories<Self>, Failure> {
        let mut histories = Self::investigate(&mut InRound(trial_runner, *self), round).await?;
        for (test, history) in &mut histories {
            let is_steady = history.failures() >= TRIALS && !is_erratic(history);
            if is_steady && history.has_passed_control() && !history.was_hindered() {
                let plan = alone(Plan::new("sleep", round.scenarios), round.rehearsal, test, history);
                if Failure::unless_cut_short(find_sleep(trial_runner, &plan, test, history).await)?.is_none() {
                    history.add(Entry::Excused(CUT_SHORT));
                }
            }
        }
        Ok(histories)
    }
}

impl Rounds {
    /// Those of the `open` tests that the round has something for. `None` if it needs the whole suite.
    fn tests(
        &self,
        round: Timing,
        scenarios: &[ScenarioId],
        schedule: &Schedule,
        rehearsal: &Trial,
        open: &[String],
    ) -> Option<Vec<String>> {
        let waiting = schedule.waiting_tests(held_by(scenarios)?);
        let sleeping = schedule.sleeping_tests();
        let is_untried = |test: &&str| !self.failed.contains(*test);
        let wanted: Vec<&str> = match round {
            Timing::Usual => waiting.into_iter().collect(),
            Timing::Sleeps => waiting.union(&sleeping).copied().collect(),
            Timing::OtherGuess => self.guessed.iter().map(String::as_str).filter(is_untried).collect(),
            Timing::Writes => {
                sleeping.into_iter().filter(|it| is_untried(it) && schedule.sleeps_over_a_transaction(it)).collect()
            }
            Timing::Traffic => {
                waiting.intersection(&sleeping).copied().filter(|it| !self.excused.contains(*it)).collect()
            }
        };
        // What happens between tests, as in a suite's own set-up, can matter to any of them.
        if wanted.iter().any(|test| !rehearsal.followed.contains(*test)) {
            return None;
        }
        let wanted: BTreeSet<_> = wanted.into_iter().collect();
        let is_wanted = |test: &&String| TestName(test).with_parents().any(|name| wanted.contains(name));
        Some(open.iter().filter(is_wanted).cloned().collect())
    }

    fn note(&mut self, histories: &Histories<Timing>) {
        for (test, history) in histories {
            self.guessed.extend(history.in_pass().is_some_and(|it| it.record.has_guessed).then(|| test.clone()));
            self.failed.extend((history.failures() > 0).then(|| test.clone()));
            self.excused.extend((history.excuse() == Some(EXPIRY)).then(|| test.clone()));
        }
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

fn held_by(scenarios: &[ScenarioId]) -> Option<Held> {
    scenarios.iter().find_map(|scenario| scenario.holds)
}
