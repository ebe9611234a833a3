//! Judges the passes that hold back what a test may be waiting for.

mod findings;
pub mod language;
mod rounds;
mod sleep;
mod tolerance;

use std::time::Duration;

use cotenant_scenarios::SleepSite;
use cotenant_scenarios::heuristics::timing::{outlasted_its_pass, plainly_waited};
use cotenant_scenarios::timing::{SleepAnalysis, WaitAnalysis, WaitBehaviour};

pub use rounds::judge;

use super::confirm::{Confirmation, Confirms, Round};
use super::history::{Histories, History, Records, Ruling};
use super::verdict::{self, CONFIRMED, is_erratic, survived, unstable};
use crate::runner::TestResult;
use crate::support::error::Failure;
use crate::trial::{Trial, TrialRunner};

/// A hold outlasted something that has to be renewed, such as a lease.
const EXPIRY: Ruling = survived("it does not fail that way under a short hold, so the long one let something expire");

#[derive(Clone, Default)]
pub struct Record {
    /// Its runner would have reported a sleep.
    knows_sleeps: bool,
    /// cotenant had to guess which request it was awaiting.
    has_guessed: bool,
    /// If it failed, the reported sleeps that had requests held for them.
    sleeps: Vec<SleepAnalysis>,
    waiting: Waiting,
}

/// How a test that failed had waited.
#[derive(Clone, Default)]
pub struct Waiting {
    analysis: Option<WaitAnalysis>,
    /// The reported sleep that its failure is put down to.
    sleep: Option<SleepSite>,
}

/// What one round holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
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

impl Records for Timing {
    type Record = Record;
    type Conclusion = Waiting;

    fn record(trial: &Trial, test: &str, result: &TestResult, rehearsed: Duration) -> Record {
        let timeline = &trial.timeline;
        let record =
            Record { knows_sleeps: trial.knows_sleeps, has_guessed: timeline.has_guessed(test), ..Record::default() };
        let Some(mut analysis) = result.has_failed().then(|| timeline.read(test)).flatten() else { return record };
        let sleeps = timeline.read_sleeps(test);
        let sleep = sleeps.last().map(|sleep| sleep.site.clone()).or_else(|| timeline.sleep_during(&analysis.gate));
        // The timeline of a whole suite may be about any of its tests. So this one counts as sleeping only if it failed in
        // about the time that it takes to pass.
        let is_shared = !trial.followed.contains(test) && trial.results.len() > 1;
        if is_shared && outlasted_its_pass(result.duration, rehearsed) {
            tracing::debug!(test, rule = "outlasted_its_pass", "the test is taken to have waited");
            analysis.behaviour = WaitBehaviour::HeldOn;
        }
        Record { sleeps, waiting: Waiting { analysis: Some(analysis), sleep }, ..record }
    }
}

impl History<Timing> {
    /// What the experiments on its sleeps have concluded, or else what each of its failures showed.
    fn waitings(&self) -> Vec<&Waiting> {
        match self.conclusion() {
            Some(waiting) => vec![waiting],
            None => self.observations().map(|it| &it.record.waiting).collect(),
        }
    }

    /// How the test behaved during a hold. Noise can make a sleeping test seem to wait once, but a test that ever read
    /// again is not sleeping.
    pub fn analysis(&self) -> Option<&WaitAnalysis> {
        let all = Vec::from_iter(self.waitings().into_iter().flat_map(|waiting| &waiting.analysis));
        let find = |is_wanted: fn(WaitBehaviour) -> bool| all.iter().rfind(|it| is_wanted(it.behaviour));
        find(|it| it == WaitBehaviour::KeptLooking).or_else(|| find(WaitBehaviour::is_sleep)).or(all.last()).copied()
    }

    fn sleep(&self) -> Option<&SleepSite> {
        self.waitings().into_iter().rev().find_map(|waiting| waiting.sleep.as_ref())
    }

    /// The reported sleeps that had requests held for them in its latest failure.
    fn held_sleeps(&self) -> &[SleepAnalysis] {
        self.failed_observations().next_back().map_or(&[], |it| &it.record.sleeps)
    }

    /// Whether it ran out of time in a wait, so plainly that no further trial could show a sleep.
    fn has_plainly_waited(&self) -> bool {
        let is_plain = |it: &WaitAnalysis| it.gate.sleep().is_none() && plainly_waited(it.after, it.slack);
        self.injections_are_own() && self.analysis().is_some_and(|it| !it.behaviour.is_sleep() && is_plain(it))
    }
}

impl Confirms for Timing {
    fn ruling(history: &History<Self>, others_left_data: bool) -> Ruling {
        if let Some(ruling) = verdict::unless_at_fault(history) {
            return ruling;
        }
        // Around a sleep, it takes further runs of a steady failure to tell that the test waited.
        let has_waited =
            |it: &WaitAnalysis| !it.behaviour.is_sleep() && (it.gate.sleep().is_none() || !is_erratic(history));
        if history.quiet_failure().is_none() && history.analysis().is_some_and(has_waited) {
            return survived("it waited, and only ran out of time");
        }
        match verdict::of_failures(history, others_left_data) {
            CONFIRMED if history.analysis().is_none() => {
                unstable("it fails when a request that it seems to await is a little late")
            }
            ruling => ruling,
        }
    }

    async fn investigate(trial_runner: &mut impl TrialRunner, round: Round<'_>) -> Result<Histories<Self>, Failure> {
        let mut confirmation = Confirmation::new(trial_runner, round.rehearsal, round.scenarios, round.tests);
        let failed = confirmation.pass(round.selects).await?;
        confirmation.confirm(&failed, round.selects).await
    }

    /// A test that has plainly waited is only warned, and each further trial would take as long as its timeout.
    fn set_aside(histories: &mut Histories<Self>, failed: &mut Vec<String>) {
        failed.retain(|test| !histories[test].has_plainly_waited());
    }

    /// Around a sleep all requests are held, and it is the sleep that is narrowed down.
    fn blames_a_resource(history: &History<Self>) -> bool {
        history.held_sleeps().is_empty()
    }
}
