//! How late the thing that a sleeping test waits for can be before the test fails.

use std::time::Duration;

use cotenant_scenarios::heuristics::timing::MARGIN;
use cotenant_scenarios::timing::WaitAnalysis;

use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, TrialRunner};

const MOST_RUNS: usize = 8;

pub struct Measured {
    pub tolerance: Duration,
    /// The longest delay that it passed, and the time from the start of that to its result, if the event came.
    pub longest_passed: Option<(Duration, Option<Duration>)>,
}

/// Searches for the delay at which `test` starts to fail. The time that it was seen to sleep is nearly the answer, so
/// the search starts on either side of that. `plan` runs the test, alone if possible.
pub async fn measure(
    trial_runner: &mut impl TrialRunner,
    plan: Plan,
    test: &str,
    analysis: &WaitAnalysis,
) -> Result<Measured, Failure> {
    let precision = (analysis.after / 6).clamp(Duration::from_millis(24), MARGIN * 2);
    let mut longest_passed = None;
    let (mut passes, mut fails): (Option<Duration>, Option<Duration>) = (None, None);
    for stride in (0..MOST_RUNS).map(|run| precision * (1 << run.saturating_sub(1))) {
        let delay = match (passes, fails) {
            (None, None) => analysis.after.saturating_sub(precision / 2),
            (Some(passes), None) => passes + stride,
            (None, Some(fails)) if fails <= precision => break,
            (None, Some(fails)) => fails.saturating_sub(stride).max(fails / 2),
            (Some(passes), Some(fails)) if fails - passes <= precision => break,
            (Some(passes), Some(fails)) => (passes + fails) / 2,
        };
        let mut plan = plan.clone().holding_only(analysis.gate.clone());
        plan.timing.delay = Some(delay);
        let trial = trial_runner.run(plan).await?;
        if trial.outcome(test) == Some(Outcome::Failed) {
            fails = Some(delay);
        } else {
            passes = Some(delay);
            longest_passed = Some((delay, trial.timeline.after(&analysis.gate)));
        }
    }
    let tolerance = fails.map_or(analysis.after, |fails| (passes.unwrap_or_default() + fails) / 2);
    Ok(Measured { tolerance, longest_passed })
}
