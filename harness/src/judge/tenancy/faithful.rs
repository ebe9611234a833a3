//! The third trial, in which the neighbour writes only what a second copy of the suite could.

use cotenant_scenarios::tenancy::{Experiment, NeighbourLog};

use super::{BACKLOG, MADE_UP_ROWS, Tenancy};
use crate::judge::confirm::Confirmation;
use crate::judge::history::Entry;
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial, TrialRunner};

impl<R: TrialRunner> Confirmation<'_, R, Tenancy> {
    /// Runs a faithful trial, and returns those of `tests` that fail it.
    pub(super) async fn faithful_trial(
        &mut self,
        usual: &Plan,
        tests: &[String],
        control: &NeighbourLog,
    ) -> Result<Vec<String>, Failure> {
        if tests.is_empty() {
            return Ok(vec![]);
        }
        let quoted = tests.iter().flat_map(|test| self.histories[test].quoted_columns()).collect();
        let experiment = Experiment::Faithful { control: control.clone(), quoted };
        let faithful = if self.adds_data() { usual.clone().with(experiment) } else { usual.clone() };
        let (trial, is_narrowed) = self.narrow(faithful).await?;
        let log = &trial.tenancy.neighbour_log;
        let has_passed = |trial: &Trial, test: &str| trial.outcome(test) == Some(Outcome::Passed);

        // With too few real values there were fewer rows too. If as few made-up rows do no harm, it is their number
        // that matters.
        let mut needing_more_rows = vec![];
        if log.is_short && tests.iter().any(|test| has_passed(&trial, test)) {
            let same_rows = usual.clone().with(Experiment::SameRows(log.clone()));
            let same_rows = self.trial_runner.run(same_rows).await?;
            let passes_both = |test: &&String| has_passed(&trial, test) && has_passed(&same_rows, test);
            needing_more_rows = tests.iter().filter(passes_both).cloned().collect();
        }
        let others: Vec<_> = tests.iter().filter(|test| !needing_more_rows.contains(test)).cloned().collect();
        for test in &others {
            let history = self.history(test);
            // A test's own constant, used as a real value, can fail it for another reason.
            let place = trial.results.get(test).and_then(|result| result.location.as_ref());
            let fails_elsewhere = !history.quoted_columns().is_empty()
                && history.failure().is_some_and(|failure| failure.result.location.as_ref() != place);
            if log.has_real_rows && (has_passed(&trial, test) || fails_elsewhere) {
                history.add(Entry::Excused(MADE_UP_ROWS));
            } else if log.was_paced && has_passed(&trial, test) {
                history.add(Entry::Excused(BACKLOG));
            }
        }
        let mut failed = self.count_with_cause(&trial, &others, is_narrowed);
        if !needing_more_rows.is_empty() {
            let (trial, is_narrowed) = self.narrow(usual.clone()).await?;
            failed.extend(self.count_with_cause(&trial, &needing_more_rows, is_narrowed));
        }
        Ok(failed)
    }
}
