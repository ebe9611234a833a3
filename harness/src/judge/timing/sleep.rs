//! Whether a test that fails when requests are held around its sleeps relies on one of them, and on which.

use cotenant_scenarios::heuristics::sleeps::{could_expire_something, moved_with_the_release, short_sleeps};
use cotenant_scenarios::timing::{AroundSleeps, SleepAnalysis, SleepPlan, WaitAnalysis, WaitBehaviour};

use super::{EXPIRY, Timing, Waiting};
use crate::judge::history::{Entry, History};
use crate::support::error::Failure;
use crate::trial::{Plan, TrialRunner};

/// How many of a test's sleeps are tried alone, the latest first.
const MOST_SUSPECTED_SLEEPS: usize = 4;
const MOST_SHORT_SLEEPS: u32 = 3;

/// One run with requests held around a sleep.
struct Attempt {
    /// The test failed as it did before.
    has_failed: bool,
    /// The sleeps that had requests held for them.
    held: Vec<SleepAnalysis>,
}

impl Attempt {
    fn failed_sleeps(self) -> Vec<SleepAnalysis> {
        if self.has_failed { self.held } else { vec![] }
    }
}

/// Adds to the history how the test waits, as experiments bear it out. `plan` runs the test, alone if possible.
pub async fn find_sleep(
    trial_runner: &mut impl TrialRunner,
    plan: &Plan,
    test: &str,
    history: &mut History<Timing>,
) -> Result<(), Failure> {
    let suspects = history.held_sleeps().to_vec();
    let Some(latest) = suspects.last() else { return Ok(()) };
    let always_failed_meanwhile = history.analyses().iter().all(|it| it.behaviour.is_sleep());
    let has_waited = WaitAnalysis { behaviour: WaitBehaviour::HeldOn, ..latest.wait.clone() };
    let mut waiting = Waiting { analysis: Some(has_waited), ..Waiting::default() };
    let mut place = history.failure().and_then(|failure| failure.result.location.clone());
    for suspect in suspects.iter().rev().take(MOST_SUSPECTED_SLEEPS) {
        let mut attempt = async |releases_late, shortened: Option<_>| -> Result<Attempt, Failure> {
            let is_short = shortened.is_some();
            let mut plan = plan.clone().holding_only(suspect.wait.gate.clone());
            plan.timing.around_sleeps =
                AroundSleeps { plan: SleepPlan { releases_late, ..SleepPlan::default() }, shortened };
            let trial = trial_runner.run(plan).await?;
            // A short sleep can fail another assertion, such as one that something has expired.
            let failure = trial.results.get(test).filter(|it| it.has_failed() && (!is_short || it.location == place));
            if let Some(failure) = failure {
                place.clone_from(&failure.location);
            }
            Ok(Attempt { has_failed: failure.is_some(), held: trial.timeline.read_sleeps(test) })
        };
        let is_alone = suspects.len() == 1;
        let sleeps = if is_alone { suspects.clone() } else { attempt(false, None).await?.failed_sleeps() };
        let Some(usual) = sleeps.first() else { continue };
        let failed_meanwhile = usual.wait.behaviour.is_sleep() && (always_failed_meanwhile || !is_alone);
        let moved = |late: &SleepAnalysis| moved_with_the_release(usual.since_waking, late.since_waking);
        let relies_on_it = failed_meanwhile || attempt(true, None).await?.failed_sleeps().first().is_some_and(moved);
        tracing::debug!(
            test,
            failed_meanwhile,
            relies_on_it,
            rule = "moved_with_the_release",
            "{}",
            usual.site.place()
        );
        if !relies_on_it {
            break;
        }
        let [short, longer] = short_sleeps(usual.slept.saturating_sub(usual.wait.slack), usual.slept);
        let stacks: Vec<_> = sleeps.iter().map(|sleep| sleep.site.stack.to_string()).collect();
        let mut needs_long_hold =
            could_expire_something(usual.slept) && !attempt(false, Some((stacks.clone(), short))).await?.has_failed;
        // On a busy machine the work may come only after the short sleep. Passing that shows nothing.
        let tries = if needs_long_hold { MOST_SHORT_SLEEPS } else { 0 };
        for length in (0..tries).map(|more| longer + short * (3 * more)) {
            let Attempt { has_failed, held } = attempt(false, Some((stacks.clone(), length.min(usual.slept)))).await?;
            needs_long_hold = !has_failed;
            if has_failed || !held.is_empty() {
                break;
            }
        }
        if needs_long_hold {
            history.add(Entry::Excused(EXPIRY));
            waiting = Waiting::default();
        } else {
            let behaviour = WaitBehaviour::KeptItsSchedule;
            let analysis = WaitAnalysis { behaviour, after: usual.wait.slack, ..usual.wait.clone() };
            waiting.analysis = Some(analysis);
        }
        break;
    }
    history.add(Entry::Concluded(waiting));
    Ok(())
}
