//! Runs some tests ahead of others.

use super::Lab;
use crate::servers::isolation::Obstacle;
use crate::support::error::Failure;
use crate::trial::pairs::CleanStart;
use crate::trial::{Plan, Trial};

impl Lab<'_> {
    /// False if some of the user's databases are known to get no copy.
    pub fn may_have_copies(&self) -> bool {
        let mut obstacles = self.rehearsal.copyable.values().filter_map(|it| it.databases.as_ref().err());
        self.proxies.topology.postgres.is_empty()
            || (!self.context.settings.in_place
                && self.proxies.own().is_some()
                && obstacles.all(|it| *it == Obstacle::NothingToCopy))
    }

    pub fn clean_start(&self) -> CleanStart {
        let has_home = self.copies.has_each_home_unrehearsed();
        // Offsets repeat when records are hidden, so a database that may have stored them has to start anew too.
        CleanStart { has_home, hides_records: has_home && self.may_have_copies() && self.proxies.own().is_some() }
    }

    /// Whether tests can be run in any order and any number of times, with no harm to the user's databases.
    pub async fn has_copies(&mut self) -> Result<bool, Failure> {
        if self.may_have_copies() {
            self.context.interrupt.clone().guard(self.isolate()).await?;
        }
        Ok(self.may_have_copies() && !self.copies.is_in_place_unasked())
    }

    /// One run is best, since a suite may rebuild its database as it starts. If the runner cannot keep to the order, the
    /// tests that come first get a run of their own.
    pub(super) async fn run_after(&mut self, plan: Plan) -> Result<Trial, Failure> {
        let (first, then) = (&plan.after, plan.selection.clone().unwrap_or_default());
        let order = &self.rehearsal.order;
        let is_usual = order.iter().rposition(|it| first.contains(it)) < order.iter().position(|it| then.contains(it));
        if is_usual || (self.rehearsal.takes_order && first.iter().all(|test| !then.contains(test))) {
            let together = Plan { is_ordered: true, one_at_a_time: true, ..plan.clone() };
            let trial = self.prepare_and_run(together.only(&[first.clone(), then.clone()].concat())).await?;
            let is_in_order = |first: &String| then.iter().all(|then| trial.ran_before(first, then));
            if first.iter().filter(|test| trial.is_test(test)).all(is_in_order) {
                return Ok(trial);
            }
        }
        let ahead = self.prepare_and_run(plan.clone().only(first)).await?;
        let mut trial = self.run_without_reset(plan).await?;
        trial.journal.places.extend(ahead.journal.places);
        self.note_later_run(&mut trial);
        Ok(trial)
    }
}
