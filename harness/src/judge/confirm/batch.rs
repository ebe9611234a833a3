//! Confirms many failures with a few runs, and still tells a test's own failure from one that another test brought on.
//!
//! The tests are numbered down to 1 in the order in which they run. There is a run for each binary digit, and it injects
//! only into the tests whose number has that digit. So for any two tests, some run injects into the earlier one and not
//! into the later. A test is confirmed if it fails in exactly the runs that inject into it. Any other is disputed, and is
//! tried alone.

use std::time::Duration;

use cotenant_scenarios::Relevance;
use cotenant_scenarios::tenancy::Experiment;

use super::{Confirmation, Confirms};
use crate::judge::history::{Cause, Entry, Histories, Purpose};
use crate::runner::Outcome;
use crate::support::error::Failure;
use crate::support::progress;
use crate::support::text::count;
use crate::trial::{Plan, Trial, TrialRunner};

/// Fewer tests take no more runs one by one.
const SMALLEST_BATCH: usize = 4;
/// Copying the database and looking at it take about this long for any run.
const LEAST_START_UP: Duration = Duration::from_secs(1);

/// The tests that no run has disputed yet, each with what the batch has shown. That joins its history only in the end.
type Undisputed<M> = Histories<M>;

impl<R: TrialRunner, M: Confirms> Confirmation<'_, R, M> {
    /// Takes the tests that it confirms out of `failed`, which is in the order in which they ran.
    pub(super) async fn confirm_in_batch(&mut self, failed: &mut Vec<String>) -> Result<(), Failure> {
        let mut tests: Vec<_> = failed.iter().filter(|test| self.fits_a_batch(test)).cloned().collect();
        let (digits, start_up) = (digits_for(&tests), self.start_up());
        tests.retain(|test| self.is_quick(test, digits, start_up));
        if tests.len() < SMALLEST_BATCH {
            return Ok(());
        }
        progress::line(
            "confirming",
            &format!("{} together, in {}", count(tests.len(), "test"), count(digits_for(&tests) + 2, "run")),
        );
        let mut undisputed: Undisputed<M> = tests.iter().map(|test| (test.clone(), Default::default())).collect();

        let placebo = Experiment::Placebo(self.neighbour_log.clone());
        let (purpose, control) = match self.has_placebo() {
            true => (Purpose::Placebo, self.aimed_at("control", &tests, &tests).with(placebo)),
            false => (Purpose::Quiet, Plan::new("control", &[]).only(&tests)),
        };
        let control = self.trial_runner.run(control).await?;
        // Such a test may fail at random, and need not show that again when it is tried alone.
        self.has_recovered_test |= tests.iter().any(|test| control.outcome(test) == Some(Outcome::Failed));
        undisputed.retain(|test, history| history.add_control(purpose, false, &control, test));

        // A test that is disputed by now takes no further part. It may be slow, and what it brings on shows without it.
        let faithful = Experiment::Faithful { control: control.tenancy.neighbour_log, quoted: Default::default() };
        let experiment = if self.adds_data() { faithful } else { Experiment::Usual };
        tests.retain(|test| undisputed.contains_key(test));
        if is_too_small(&undisputed) {
            return Ok(());
        }
        let trial = self.trial_runner.run(self.aimed_at("confirm", &tests, &tests).with(experiment)).await?;
        // Passing beside other values is no sign of chance.
        self.has_recovered_test |= !self.adds_data() && has_any_passed(&trial, &tests);
        self.count_batch(&mut undisputed, &trial, &tests);

        tests.retain(|test| undisputed.contains_key(test));
        for digit in 0..digits_for(&tests) {
            if is_too_small(&undisputed) {
                return Ok(());
            }
            // A test that is disputed from here on stays in, since it may be what fails a later one.
            let numbered = tests.iter().zip((1..=tests.len()).rev());
            let aims = Vec::from_iter(numbered.filter(|(_, it)| it >> digit & 1 == 1).map(|(test, _)| test.clone()));
            let trial = self.trial_runner.run(self.aimed_at("confirm", &tests, &aims)).await?;
            self.has_recovered_test |= has_any_passed(&trial, &aims);
            self.count_batch(&mut undisputed, &trial, &aims);
        }
        failed.retain(|test| !undisputed.contains_key(test));
        undisputed.iter().for_each(|(test, shown)| self.history(test).add_all(shown));
        Ok(())
    }

    fn fits_a_batch(&self, test: &str) -> bool {
        let history = &self.histories[test];
        let likeliest = self.suspected.get(test).and_then(|all| all.first());
        history.injections_are_own()
            && M::fits_a_batch(history)
            && likeliest.is_some_and(|(_, it)| it.relevance > Relevance::Keyed)
    }

    /// What a run takes apart from its tests.
    fn start_up(&self) -> Duration {
        let tests = self.rehearsal.followed.iter().filter(|test| self.rehearsal.is_test(test));
        let in_tests = tests.map(|test| self.rehearsal.results[test].duration).sum();
        self.rehearsal.duration.saturating_sub(in_tests).max(LEAST_START_UP)
    }

    /// In a batch, a test runs once more for each digit. Alone, it has two runs to itself.
    fn is_quick(&self, test: &str, digits: u32, start_up: Duration) -> bool {
        let failing = self.histories[test].in_pass().map(|it| it.duration).unwrap_or_default();
        let passing = self.rehearsal.results[test].duration;
        (passing + failing) * digits / 2 <= failing + start_up * 2
    }

    /// Runs `tests`, and injects into the likeliest resource of each of `aims`.
    fn aimed_at(&self, label: &str, tests: &[String], aims: &[String]) -> Plan {
        let likeliest =
            |test: &String| self.suspected.get(test).filter(|all| all.len() > 1).map(|all| all[0].0.clone());
        let mut plan = Plan::new(label, self.scenarios).only(tests);
        plan.tenancy.aims = Some(aims.iter().map(|test| (test.clone(), likeliest(test))).collect());
        plan.timing.only_tests = Some(aims.iter().map(|test| (test.clone(), None)).collect());
        plan
    }

    fn count_batch(&self, undisputed: &mut Undisputed<M>, trial: &Trial, aims: &[String]) {
        undisputed.retain(|test, history| {
            if !aims.contains(test) {
                return trial.outcome(test) == Some(Outcome::Passed);
            }
            let has_failed = history.add_trial(trial, test, self.rehearsal.results[test].duration);
            history.add(Entry::Blamed(Cause::likeliest(&trial.injected_into(test), true)));
            has_failed && history.cause().is_some() && M::fits_a_batch(history)
        });
    }
}

fn digits_for(tests: &[String]) -> u32 {
    tests.len().checked_ilog2().map_or(0, |highest| highest + 1)
}

fn is_too_small<M: Confirms>(undisputed: &Undisputed<M>) -> bool {
    undisputed.len() < SMALLEST_BATCH.div_ceil(2)
}

fn has_any_passed(trial: &Trial, tests: &[String]) -> bool {
    tests.iter().any(|test| trial.outcome(test) == Some(Outcome::Passed))
}
