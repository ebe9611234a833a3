//! Judges the passes that hold back what a test may be waiting for.

mod controls;
mod findings;
mod rounds;
mod sleep;
mod tolerance;

use std::time::Duration;

use cotenant_scenarios::heuristics::timing::{outlasted_its_pass, plainly_waited};
use cotenant_scenarios::timing::{Places, SleepAnalysis, WaitAnalysis, WaitBehaviour};
use cotenant_scenarios::{FindingId, Held};

pub use rounds::judge;

use super::confirm::{Confirmation, Confirms, Round};
use super::history::{Cause, Histories, History, Records, Ruling};
use super::pass::Explains;
use super::verdict::{self, CONFIRMED, is_erratic, survived, unstable};
use crate::report::Finding;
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
    /// If it failed, what was late, the likeliest cause first.
    delays: Vec<WaitAnalysis>,
    /// Its timeline is that of a whole suite.
    is_shared: bool,
}

/// What the controls have shown of a test that failed.
#[derive(Clone, Default)]
pub struct Waiting {
    analysis: Option<WaitAnalysis>,
    places: Places,
    tolerance: Option<Duration>,
}

/// What one round holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Timing {
    turn: usize,
    /// It repeats the first round, for the tests in which cotenant had to guess which request was awaited.
    oldest_first: bool,
}

impl Records for Timing {
    type Record = Record;
    type Conclusion = Waiting;

    fn record(trial: &Trial, test: &str, result: &TestResult, rehearsed: Duration) -> Record {
        let (timeline, is_shared) = (&trial.timeline, !trial.followed.contains(test) && trial.results.len() > 1);
        let (mut delays, sleeps) =
            if result.has_failed() { (timeline.read(test), timeline.read_sleeps(test)) } else { Default::default() };
        // The timeline of a whole suite may be about any of its tests. So this one counts as sleeping only if it failed in
        // about the time that it takes to pass.
        if is_shared && outlasted_its_pass(result.duration, rehearsed) {
            tracing::debug!(test, rule = "outlasted_its_pass", "the test is taken to have waited");
            delays.iter_mut().for_each(|it| it.behaviour = WaitBehaviour::HeldOn);
        }
        Record { knows_sleeps: trial.knows_sleeps, has_guessed: timeline.has_guessed(test), sleeps, delays, is_shared }
    }
}

impl History<Timing> {
    /// What the controls have concluded, or else what each of its failures showed.
    fn analyses(&self) -> Vec<&WaitAnalysis> {
        match self.conclusion() {
            Some(waiting) => waiting.analysis.iter().collect(),
            None => self.observations().filter_map(|it| it.record.delays.first()).collect(),
        }
    }

    /// How the test behaved during a hold. Noise can make a sleeping test seem to wait once, but a test that ever read
    /// again is not sleeping.
    pub fn analysis(&self) -> Option<&WaitAnalysis> {
        let all = self.analyses();
        let find = |is_wanted: fn(WaitBehaviour) -> bool| all.iter().rfind(|it| is_wanted(it.behaviour));
        find(|it| it == WaitBehaviour::KeptLooking).or_else(|| find(WaitBehaviour::is_sleep)).or(all.last()).copied()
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

    /// A broker's lag is not for one test.
    fn fits_a_batch(history: &History<Self>) -> bool {
        history.analysis().is_some_and(|it| it.gate.held() != Held::Lag)
    }

    fn finding_after_pass(test: &str, history: &History<Self>, cause: &Cause, rehearsal: &Trial) -> Option<Finding> {
        Self::finding_so_far(test, history, Some(cause), Some(rehearsal)).filter(|it| it.kind == FindingId::SLEEP)
    }

    /// Around a sleep all requests are held, and it is the sleep that is narrowed down.
    fn blames_a_resource(history: &History<Self>) -> bool {
        history.held_sleeps().is_empty()
    }
}
