//! Whether a test that fails when one event is late went on without it, or waited and ran out of time.
//!
//! ```text
//! something overtook it    it must pass when as much time goes by and the order is kept
//!   … and that was a poll  and also when what leads up to the event is as late, so the poll was for the wrong thing
//! nothing did              the longest delay that it passes must not hold it up
//! a broker lagged          it must fail over one stale answer, or pass when one takes as long as all of them did
//! ```

use std::time::Duration;

use cotenant_scenarios::Held;
use cotenant_scenarios::heuristics::timing::{LONG_SILENCE, lost_the_whole_delay, was_held_up};
use cotenant_scenarios::timing::{Control, WaitAnalysis, WaitBehaviour};

use super::{Timing, Waiting, tolerance};
use crate::judge::history::{Entry, History};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

/// How many of the delays in one run are tried alone.
const MOST_SUSPECTS: usize = 4;

struct Controls<'a, R> {
    trial_runner: &'a mut R,
    plan: Plan,
    test: &'a str,
}

/// Adds to the history how the test waits, as the controls bear it out. `plan` runs the test, alone if possible.
pub async fn explain(
    trial_runner: &mut impl TrialRunner,
    plan: &Plan,
    test: &str,
    history: &mut History<Timing>,
) -> Result<(), Failure> {
    let (Some(mut analysis), Some(latest)) = (history.analysis().cloned(), history.observations().next_back()) else {
        return Ok(());
    };
    let mut controls = Controls { trial_runner, plan: plan.clone(), test };
    let (suspects, is_shared) = (&latest.record.delays, latest.record.is_shared);
    let mut is_narrowed = suspects.len() == 1;
    for suspect in suspects.iter().take(MOST_SUSPECTS).filter(|_| suspects.len() > 1 && !is_shared) {
        let trial = controls.trial_runner.run(plan.clone().holding_only(suspect.gate.clone())).await?;
        if history.fails_alike_in(&trial, test) {
            (analysis, is_narrowed) =
                (trial.timeline.read(test).into_iter().next().unwrap_or_else(|| suspect.clone()), true);
            break;
        }
    }
    if is_narrowed {
        controls.plan = controls.plan.holding_only(analysis.gate.clone());
    }
    let mut waiting = Waiting::default();
    analysis.behaviour = match analysis.behaviour {
        WaitBehaviour::HeldOn => WaitBehaviour::HeldOn,
        _ if analysis.gate.held() == Held::Lag => controls.under_lag(&analysis).await?,
        WaitBehaviour::KeptLooking if !is_narrowed || !controls.had_time(&analysis).await? => {
            WaitBehaviour::KeptLooking
        }
        _ if analysis.overtaker.is_some() => match controls.minds_the_order(&analysis, &mut waiting).await? {
            true => WaitBehaviour::WentAhead,
            false => WaitBehaviour::HeldOn,
        },
        _ if is_narrowed && controls.goes_on(&analysis, &mut waiting).await? => WaitBehaviour::KeptItsSchedule,
        _ => WaitBehaviour::HeldOn,
    };
    history.add(Entry::Concluded(Waiting { analysis: Some(analysis), ..waiting }));
    Ok(())
}

impl<R: TrialRunner> Controls<'_, R> {
    /// The run, if something was late in it and the test had that outcome.
    async fn run(
        &mut self,
        outcome: Outcome,
        control: Option<Control>,
        delay: Option<Duration>,
    ) -> Result<Option<Trial>, Failure> {
        let mut plan = self.plan.clone();
        (plan.timing.control, plan.timing.delay) = (control, delay.filter(|_| plan.timing.only_gate.is_some()));
        let trial = self.trial_runner.run(plan).await?;
        tracing::debug!(test = self.test, ?control, ?delay, outcome = ?trial.outcome(self.test), "a control");
        Ok(Some(trial).filter(|it| it.outcome(self.test) == Some(outcome) && it.journal.injection_count() > 0))
    }

    async fn passed(&mut self, control: Option<Control>, delay: Option<Duration>) -> Result<Option<Trial>, Failure> {
        self.run(Outcome::Passed, control, delay).await
    }

    async fn minds_the_order(&mut self, analysis: &WaitAnalysis, waiting: &mut Waiting) -> Result<bool, Failure> {
        let trial = self.passed(Some(Control::KeepsOrder), Some(analysis.held)).await?;
        if let Some(trial) = trial.as_ref().filter(|_| self.plan.timing.only_gate.is_some()) {
            waiting.places = trial.timeline.places(&analysis.gate);
        }
        Ok(trial.is_some())
    }

    async fn had_time(&mut self, analysis: &WaitAnalysis) -> Result<bool, Failure> {
        let Some(lead) = analysis.lead else { return Ok(false) };
        Ok(self.passed(Some(Control::DelaysEarlier), Some(lead + analysis.held + LONG_SILENCE)).await?.is_some())
    }

    /// A busy machine can make any test seem late, so lateness has to show twice.
    async fn goes_on(&mut self, analysis: &WaitAnalysis, waiting: &mut Waiting) -> Result<bool, Failure> {
        let to_result = |trial: Option<Trial>| trial?.timeline.after(&analysis.gate);
        let Some(usual) = to_result(self.passed(None, Some(Duration::ZERO)).await?) else { return Ok(false) };
        let mut measured = tolerance::Search::new(self.test, analysis);
        tolerance::measure(self.trial_runner, &self.plan, std::slice::from_mut(&mut measured)).await?;
        waiting.tolerance = Some(measured.tolerance());
        let Some((delay, late)) = measured.longest_passed else { return Ok(true) };
        let Some(late) = late else { return Ok(false) };
        if lost_the_whole_delay(delay, late.saturating_sub(usual)) {
            return Ok(false);
        }
        let is_on_time = |late: Duration| !was_held_up(delay, late.saturating_sub(usual));
        Ok(is_on_time(late) || to_result(self.passed(None, Some(delay)).await?).is_some_and(is_on_time))
    }

    async fn under_lag(&mut self, analysis: &WaitAnalysis) -> Result<WaitBehaviour, Failure> {
        let went_ahead = self.run(Outcome::Failed, Some(Control::OneLook), None).await?.is_some()
            || self.passed(Some(Control::KeepsOrder), Some(analysis.held + LONG_SILENCE)).await?.is_some();
        Ok(if went_ahead { WaitBehaviour::WentAhead } else { WaitBehaviour::KeptLooking })
    }
}
