//! How late the thing that a sleeping test waits for can be before the test fails.

use std::time::Duration;

use cotenant_scenarios::heuristics::timing::MARGIN;
use cotenant_scenarios::timing::WaitAnalysis;

use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, TrialRunner};

const MOST_RUNS: usize = 8;

/// The search for the delay at which one test starts to fail. The time that it was seen to sleep is nearly the answer, so
/// the search starts on either side of that.
pub struct Search<'a> {
    test: &'a str,
    analysis: &'a WaitAnalysis,
    passes: Option<Duration>,
    fails: Option<Duration>,
    /// The longest delay that it passed, and the time from the start of that to its result, if the event came.
    pub longest_passed: Option<(Duration, Option<Duration>)>,
}

impl<'a> Search<'a> {
    pub fn new(test: &'a str, analysis: &'a WaitAnalysis) -> Self {
        Self { test, analysis, passes: None, fails: None, longest_passed: None }
    }

    pub fn tolerance(&self) -> Duration {
        self.fails.map_or(self.analysis.after, |fails| (self.passes.unwrap_or_default() + fails) / 2)
    }

    /// `None` once the answer is near enough.
    fn delay_in(&self, run: usize) -> Option<Duration> {
        let precision = (self.analysis.after / 6).clamp(Duration::from_millis(24), MARGIN * 2);
        let stride = precision * (1 << run.saturating_sub(1));
        match (self.passes, self.fails) {
            (None, None) => Some(self.analysis.after.saturating_sub(precision / 2)),
            (Some(passes), None) => Some(passes + stride),
            (None, Some(fails)) => (fails > precision).then(|| fails.saturating_sub(stride).max(fails / 2)),
            (Some(passes), Some(fails)) => (fails - passes > precision).then(|| (passes + fails) / 2),
        }
    }
}

/// Each run takes every search a step further. If `plan` has a selection, the run has only their tests.
pub async fn measure(
    trial_runner: &mut impl TrialRunner,
    plan: &Plan,
    searches: &mut [Search<'_>],
) -> Result<(), Failure> {
    for run in 0..MOST_RUNS {
        let open = Vec::from_iter(searches.iter_mut().filter_map(|search| Some((search.delay_in(run)?, search))));
        if open.is_empty() {
            break;
        }
        let mut plan = plan.clone();
        plan.selection = plan.selection.map(|_| open.iter().map(|(_, search)| search.test.into()).collect());
        let gates = open.iter().map(|(delay, Search { analysis, .. })| (analysis.gate.clone(), *delay));
        plan.timing.only_tests = Some(gates.map(|own| (own.0.test.clone(), Some(own))).collect());
        let trial = trial_runner.run(plan).await?;
        for (delay, search) in open {
            match trial.outcome(search.test) {
                Some(Outcome::Failed) => search.fails = Some(delay),
                // An earlier test's failure has stopped the runner.
                None => {}
                Some(_) => {
                    search.passes = Some(delay);
                    search.longest_passed = Some((delay, trial.timeline.after(&search.analysis.gate)));
                }
            }
        }
    }
    Ok(())
}
