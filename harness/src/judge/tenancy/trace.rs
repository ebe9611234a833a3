//! Traces a failure in a shared pass to foreign data or to another order, by trying each without the other.

use cotenant_scenarios::ScenarioId;

use super::Tenancy;
use crate::judge::confirm::Confirmation;
use crate::judge::history::{Entry, Histories, judge_anew};
use crate::judge::verdict::CUT_SHORT;
use crate::support::error::Failure;
use crate::trial::TrialRunner;

impl<R: TrialRunner> Confirmation<'_, R, Tenancy> {
    /// Takes the tests that the second of `parts` did something to, or that were hindered, out of `failed`, unless they
    /// fail under the first part alone. Returns the histories of those that it took.
    pub(super) async fn trace(
        &mut self,
        failed: &mut Vec<String>,
        parts: [&[ScenarioId]; 2],
        selects: bool,
    ) -> Result<Histories<Tenancy>, Failure> {
        let mut disputed: Vec<_> = failed.extract_if(.., |test| self.has_met(test, parts[1])).collect();
        let retried = Failure::unless_cut_short(self.retry_under(parts[0], &disputed).await)?.unwrap_or_default();
        failed.extend(disputed.extract_if(.., |test| retried.contains(test)));
        let mut traced = Histories::new();
        // A test that no part fails alone needs both, or the tests before it, or failed by chance.
        for (part, is_last) in [(parts[1], false), (self.scenarios, true)] {
            let tests: Vec<_> = disputed.iter().filter(|test| self.has_met(test, part)).cloned().collect();
            if tests.is_empty() {
                continue;
            }
            let selects = selects || !is_last;
            let mut confirmation =
                Confirmation::<_, Tenancy>::new(&mut *self.trial_runner, self.rehearsal, part, &tests);
            confirmation.has_recovered_test = self.has_recovered_test;
            let Some(failed) = Failure::unless_cut_short(confirmation.pass(selects).await)? else { break };
            for (test, mut history) in Box::pin(confirmation.confirm(&failed, selects)).await? {
                let first = &self.histories[&test];
                if history.failures() == 0 && !is_last {
                    continue;
                }
                if history.failures() == 0 && !first.was_hindered() {
                    let passes = std::mem::replace(&mut history, first.clone());
                    history.add_all(&passes);
                }
                disputed.retain(|other| *other != test);
                traced.insert(test, history);
            }
        }
        // Only a check that was cut short has any left.
        for test in disputed {
            let mut history = self.histories[&test].clone();
            history.add(Entry::Excused(CUT_SHORT));
            traced.insert(test, history);
        }
        Ok(traced)
    }

    fn has_met(&self, test: &str, part: &[ScenarioId]) -> bool {
        let history = &self.histories[test];
        history.was_hindered() || history.injected().iter().any(|(_, injection)| part.contains(&injection.scenario))
    }

    /// Returns those of `tests` that fail a pass of `part` alone. That pass becomes their first trial.
    async fn retry_under(&mut self, part: &[ScenarioId], tests: &[String]) -> Result<Vec<String>, Failure> {
        let tests: Vec<_> = tests.iter().filter(|test| self.has_met(test, part)).cloned().collect();
        if tests.is_empty() {
            return Ok(tests);
        }
        let mut retry = Confirmation::new(&mut *self.trial_runner, self.rehearsal, part, &tests);
        let failed = retry.pass(true).await?;
        for test in &failed {
            judge_anew(&mut self.histories, retry.histories.remove_entry(test));
            self.suspected.extend(retry.suspected.remove_entry(test));
        }
        self.neighbour_log.merge(&retry.neighbour_log);
        self.has_recovered_test |= retry.has_recovered_test;
        Ok(failed)
    }
}
