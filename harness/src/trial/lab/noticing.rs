//! Whether a run failed only for being on copies.

use std::collections::BTreeSet;

use cotenant_scenarios::races::RaceRequest;

use super::Lab;
use crate::runner::Outcome;
use crate::servers::isolation::Obstacle;
use crate::support::error::Failure;
use crate::trial::{Plan, Trial};

impl Lab<'_> {
    /// Finds out whether a run failed for being on copies. If so, the runs from now on are in place.
    ///
    /// A test that fails a quiet run on a copy either trips over what the rehearsal left, or has noticed the copy. If
    /// the suite could have noticed, a run on a copy from before the rehearsal tells which.
    pub(super) async fn gives_up_copies(&mut self, plan: &Plan, trial: &Trial) -> Result<bool, Failure> {
        let mut signs = self.copies.take_signs();
        // A test may well fail beside a rival, and it has passed the survey on a copy. A partial rehearsal that fails
        // gives way to a whole one. A run from before the rehearsal is judged against another like it.
        let may_fail = matches!(plan.races, RaceRequest::Rivals(_)) || plan.forgotten.is_some() || plan.is_unrehearsed;
        let went_well = may_fail || (trial.succeeded && self.not_passing(trial).is_empty());
        if went_well || self.isolation.are_copies_tested || !self.copies.redirects() {
            return Ok(false);
        }
        let is_quiet = plan.scenarios.is_empty();
        let looks_for_bypass = is_quiet || !std::mem::replace(&mut self.isolation.has_looked_for_bypass, true);
        let is_bypassed = looks_for_bypass && self.copies.are_bypassed().await?;
        let could_notice = is_bypassed
            || signs.may_have_noticed
            || !signs.refused.is_empty()
            || self.rehearsal.models.postgres.values().any(|model| model.inspects_itself());
        if !could_notice {
            return Ok(false);
        }
        self.isolation.are_copies_tested = true;

        // It takes two failures, so that a flake does not cost the copies.
        let mut failing = BTreeSet::new();
        for is_first in [true, false] {
            self.copies.prepare_later_run().await?;
            let control = self.run_once(Plan::new("control", &[])).await?;
            signs = self.copies.take_signs();
            failing = if is_first { self.not_passing(&control) } else { &failing & &self.not_passing(&control) };
            if failing.is_empty() {
                return Ok(false);
            }
        }
        if let Some(database) = signs.refused.first() {
            return Err(Failure::Blocked(format!(
                "the suite acts on the real database {database} by name, which the rehearsal did not show. That was \
                 refused, since the suite ran on a copy, and the suite then failed. To allow it, use --in-place"
            )));
        }
        let is_sure = is_bypassed || signs.was_turned_away || self.rules_out_leftovers(&mut failing).await?;
        let Some(test) = failing.first().cloned() else { return Ok(false) };
        if is_sure {
            return self.go_on_in_place(Obstacle::Noticed { test }).await.map(|()| true);
        }
        self.context.totals.warnings.insert(format!(
            "{test} fails on a copy with no neighbour. It may depend on the database's name, or trip over what an earlier \
             run left. To judge it, use --in-place."
        ));
        self.isolation.failing_on_copies = failing;
        Ok(false)
    }

    /// Takes from `failing` the tests that pass on copies from before the rehearsal. Returns whether the rest had
    /// nothing there that the rehearsal left.
    async fn rules_out_leftovers(&mut self, failing: &mut BTreeSet<String>) -> Result<bool, Failure> {
        if !self.copies.has_unrehearsed() {
            return Ok(false);
        }
        self.copies.prepare_later_run().await?;
        let is_whole = self.copies.lead_to_unrehearsed().await?;
        let control = self.run_once(Plan::new("as-before", &[])).await?;
        failing.retain(|test| control.outcome(test) != Some(Outcome::Passed));
        Ok(is_whole && !self.rehearsal.models.kafka.values().any(|model| model.has_left_records()))
    }

    /// The tests that passed the rehearsal, and that failed or were skipped in `trial`.
    fn not_passing(&self, trial: &Trial) -> BTreeSet<String> {
        let others = trial.results.iter().filter(|(_, result)| result.outcome != Outcome::Passed);
        others.map(|(name, _)| name).filter(|name| self.rehearsal.has_passed(name)).cloned().collect()
    }
}
