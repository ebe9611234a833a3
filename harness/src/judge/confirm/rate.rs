//! Confirms the cause of a failure in a test that also fails by itself.
//!
//! No single control clears or convicts such a test. So trials and controls alternate, until the test passes a trial, or
//! until it has failed so many more trials than controls that luck cannot explain it.

use cotenant_scenarios::heuristics::chance::rules_out_luck;

use crate::judge::history::{Cause, Entry, History, Purpose, Records};
use crate::support::error::Failure;
use crate::trial::{Plan, TrialRunner};

const MOST_PAIRS: u32 = 20;
/// A test that fails this many controls and passes none does not depend on what was injected.
const MOST_FAILURES_IN_A_ROW: u32 = 3;

/// The test's history, if what `trial` injects is the cause. Both plans select the test alone.
pub async fn confirm_by_rate<M: Records>(
    trial_runner: &mut impl TrialRunner,
    test: &str,
    [trial, control]: [&Plan; 2],
) -> Result<Option<History<M>>, Failure> {
    let (mut history, mut failed_controls) = (History::default(), 0);
    for pairs in 1..=MOST_PAIRS {
        let tried = trial_runner.run(trial.clone()).await?;
        let cause = Cause::likeliest(&tried.injected_into(test), true);
        if cause.is_none() || !history.fails_alike_in(&tried, test) {
            break;
        }
        history.add_trial(&tried, test, tried.duration);
        let controlled = trial_runner.run(control.clone()).await?;
        failed_controls += u32::from(!history.add_control(Purpose::AgainstLuck, false, &controlled, test));
        if history.was_hindered() || (failed_controls == pairs && pairs >= MOST_FAILURES_IN_A_ROW) {
            break;
        }
        if rules_out_luck(pairs, failed_controls) {
            history.add(Entry::Blamed(cause));
            history.add(Entry::BeyondLuck);
            return Ok(Some(history));
        }
    }
    Ok(None)
}
