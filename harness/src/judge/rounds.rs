//! The rounds of one pass. A timing scenario runs only the tests that have something to hold, and tries a test that
//! sleeps in several ways.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::internal::{Experiment, Held, ScenarioId, SleepPlan};
use cotenant_scenarios::timing::Schedule;

use super::verdict::{Excuse, TestEvidence};
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Round {
    /// The scenarios as they are, with no reported sleeps.
    Usual,
    /// Every request around a sleep is held. Tests that have no sleep get their usual holds.
    Sleeps,
    /// Again, where cotenant had to guess which request the test was awaiting.
    OtherGuess,
    /// Again with only writes held, where a transaction could take its locks meanwhile.
    Writes,
    /// The usual holds for tests that have a sleep, since they may wait for something else too.
    Traffic,
}

/// What the rounds of a pass have shown so far.
#[derive(Default)]
pub struct Rounds {
    guessed: BTreeSet<String>,
    failed: BTreeSet<String>,
    excused: BTreeSet<String>,
}

/// Runs a round's trials with its experiment.
pub struct InRound<'a, R>(pub &'a mut R, pub Round);

impl Round {
    pub fn all(scenarios: &[ScenarioId], schedule: &Schedule, has_fixed_delay: bool) -> &'static [Self] {
        if held_by(scenarios) == Some(Held::Deliveries) && !schedule.sleeping_tests().is_empty() && !has_fixed_delay {
            &[Self::Sleeps, Self::OtherGuess, Self::Writes, Self::Traffic]
        } else {
            &[Self::Usual]
        }
    }

    pub fn experiment(self) -> Experiment {
        let plan = SleepPlan {
            oldest_first: self == Self::OtherGuess,
            only_writes: self == Self::Writes,
            releases_late: false,
        };
        match self {
            Self::Usual | Self::Traffic => Experiment::Usual,
            Self::Sleeps | Self::OtherGuess | Self::Writes => Experiment::Sleeps { plan, shortened: None },
        }
    }
}

impl Rounds {
    /// Those of the `open` tests that the round has something for. `None` if it needs the whole suite.
    pub fn tests(
        &self,
        round: Round,
        scenarios: &[ScenarioId],
        schedule: &Schedule,
        rehearsal: &Trial,
        open: &[String],
    ) -> Option<Vec<String>> {
        let waiting = schedule.waiting_tests(held_by(scenarios)?);
        let sleeping = schedule.sleeping_tests();
        let is_untried = |test: &&str| !self.failed.contains(*test);
        let wanted: Vec<&str> = match round {
            Round::Usual => waiting.into_iter().collect(),
            Round::Sleeps => waiting.union(&sleeping).copied().collect(),
            Round::OtherGuess => self.guessed.iter().map(String::as_str).filter(is_untried).collect(),
            Round::Writes => {
                sleeping.into_iter().filter(|it| is_untried(it) && schedule.sleeps_over_a_transaction(it)).collect()
            }
            Round::Traffic => {
                waiting.intersection(&sleeping).copied().filter(|it| !self.excused.contains(*it)).collect()
            }
        };
        // What happens between tests, as in a suite's own set-up, can matter to any of them.
        if wanted.iter().any(|test| !rehearsal.followed.contains(*test)) {
            return None;
        }
        let wanted: BTreeSet<_> = wanted.into_iter().collect();
        let is_wanted = |test: &&String| {
            let parents = test.match_indices('/').map(|(at, _)| &test[..at]);
            parents.chain([test.as_str()]).any(|name| wanted.contains(name))
        };
        Some(open.iter().filter(is_wanted).cloned().collect())
    }

    pub fn note(&mut self, evidence_by_test: &BTreeMap<String, TestEvidence>) {
        for (test, evidence) in evidence_by_test {
            self.guessed.extend(evidence.has_guessed.then(|| test.clone()));
            self.failed.extend((evidence.failures > 0).then(|| test.clone()));
            self.excused.extend((evidence.excuse == Some(Excuse::Expiry)).then(|| test.clone()));
        }
    }
}

impl<R: TrialRunner> TrialRunner for InRound<'_, R> {
    async fn run(&mut self, mut plan: Plan) -> Result<Trial, Failure> {
        if self.1 != Round::Usual && !plan.scenarios.is_empty() {
            plan.experiment = self.1.experiment();
        }
        self.0.run(plan).await
    }
}

fn held_by(scenarios: &[ScenarioId]) -> Option<Held> {
    scenarios.iter().find_map(|scenario| scenario.holds)
}
