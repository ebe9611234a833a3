//! The lab's part in keeping runs off the user's data: when copies are made, whether the suite can tell, and what
//! the real databases look like in the end.

use std::collections::BTreeSet;

use cotenant_scenarios::Resource;

use super::Lab;
use crate::report::Isolation;
use crate::runner::Outcome;
use crate::servers::isolation::Obstacle;
use crate::servers::isolation::fingerprint::Scope;
use crate::servers::proxies::{Fingerprints, Scopes};
use crate::support::error::Failure;
use crate::support::progress;
use crate::trial::{Plan, Trial, saved_rehearsal};

/// How far a command has come with its copies.
#[derive(Default)]
pub(super) struct IsolationState {
    /// It has been decided where the runs after the plain ones go.
    pub is_settled: bool,
    /// The fingerprints of the real databases when that was decided.
    baseline: Option<Fingerprints>,
    /// After a failed run, cotenant has checked whether something bypasses the proxy.
    has_looked_for_bypass: bool,
    /// A quiet run has shown what copies do to the suite.
    are_copies_tested: bool,
}

impl IsolationState {
    /// The runs are on copies, and stay there however they go.
    pub fn on_copies_for_good() -> Self {
        Self { is_settled: true, are_copies_tested: true, ..Self::default() }
    }
}

impl Lab<'_> {
    /// Copies the database that each server's address names, with no rehearsal to go by. Returns false, and copies
    /// nothing, if one of them cannot be copied.
    pub async fn copy_unrehearsed(&mut self) -> Result<bool, Failure> {
        let has_postgres = !self.proxies.topology.postgres.is_empty();
        if (has_postgres && self.proxies.own().is_none()) || !self.copies.choose_named_databases().await? {
            return Ok(false);
        }
        self.isolation.are_copies_tested = true;
        let interrupt = self.context.interrupt.clone();
        interrupt.guard(self.isolate()).await?;
        if has_postgres && !self.copies.has_every_server() {
            return Err(Failure::Blocked("the database could not be copied, as is said above. Use --in-place".into()));
        }
        Ok(true)
    }

    /// Whether something has used a real database past the proxy since it was copied.
    pub async fn are_copies_bypassed(&self) -> Result<bool, Failure> {
        self.copies.are_bypassed().await
    }

    /// Makes the copies and takes the baseline fingerprints. It is called before the first run that is not plain.
    pub(super) async fn isolate(&mut self) -> Result<(), Failure> {
        if std::mem::replace(&mut self.isolation.is_settled, true) {
            return Ok(());
        }
        let mut outcomes = self.copies.make().await?;
        outcomes.resize(self.proxies.topology.postgres.len(), Err(Obstacle::StandingProxy));
        outcomes.into_iter().enumerate().for_each(|(position, outcome)| self.announce(position, outcome));
        self.isolation.baseline = Some(self.proxies.fingerprints(&self.scopes()).await?);
        Ok(())
    }

    /// The tables to fingerprint whatever their size. There are none unless a run is in place, where it can change
    /// them.
    fn scopes(&self) -> Scopes {
        let is_in_place = self.context.totals.servers.iter().any(|it| it.isolation == Some(Isolation::InPlace));
        let scope = |mut scope: Scope| {
            scope.values_mut().for_each(|tables| tables.retain(|_| is_in_place));
            scope
        };
        let models = self.rehearsal.models.postgres.iter();
        models.map(|(server, model)| (server.clone(), scope(model.written_tables()))).collect()
    }

    fn announce(&mut self, position: usize, outcome: Result<Vec<String>, Obstacle>) {
        let has_several = self.proxies.topology.postgres.len() > 1;
        // The Postgres servers come first.
        let Some(server) = self.context.totals.servers.get_mut(position) else { return };
        let (isolation, label, reason) = match outcome {
            Ok(databases) => {
                (Isolation::Copy, "copy", format!("each run gets a fresh copy of {}", databases.join(", ")))
            }
            Err(obstacle) => (Isolation::InPlace, "in place", obstacle.to_string()),
        };
        let at = if has_several { format!("at {}, ", server.address) } else { String::new() };
        progress::line(label, &self.context.secrets.mask(&format!("{at}{reason}")));
        server.isolation = Some(isolation);
        server.isolation_reason = Some(reason);
    }

    /// Finds out whether a run failed for being on copies. If so, the runs from now on are in place.
    ///
    /// A test that fails a quiet run on a copy either trips over what the rehearsal left, or has noticed the copy.
    /// Only a run on the real database tells which. That adds to the user's data, so it is kept for suites that
    /// could have noticed.
    pub(super) async fn gives_up_copies(&mut self, plan: &Plan, trial: &Trial) -> Result<bool, Failure> {
        let mut signs = self.copies.take_signs();
        // A test may well fail beside a rival, and it has passed the survey on a copy.
        let has_rivals = matches!(plan.experiment, cotenant_scenarios::internal::Experiment::Rivals(_));
        let went_well = has_rivals || (trial.succeeded && self.not_passing(trial).is_empty());
        if went_well || self.isolation.are_copies_tested || !self.copies.redirects() {
            return Ok(false);
        }
        let is_quiet = plan.scenarios.is_empty();
        let looks_for_bypass = is_quiet || !std::mem::replace(&mut self.isolation.has_looked_for_bypass, true);
        let could_notice = signs.may_have_noticed
            || self.rehearsal.models.postgres.values().any(|model| model.inspects_itself())
            || (looks_for_bypass && self.copies.are_bypassed().await?);
        if !could_notice {
            return Ok(false);
        }
        self.isolation.are_copies_tested = true;

        // It takes two failures, so that a flake does not cost the copies.
        let mut failing: Option<BTreeSet<String>> = None;
        for _ in 0..2 {
            self.copies.prepare_run().await?;
            let control = self.run_once(Plan::new("control", &[])).await?;
            signs = self.copies.take_signs();
            let mut now = self.not_passing(&control);
            now.retain(|test| failing.as_ref().is_none_or(|earlier| earlier.contains(test)));
            if failing.insert(now).is_empty() {
                return Ok(false);
            }
        }
        if let Some(database) = signs.refused.first() {
            return Err(Failure::Blocked(format!(
                "the suite acts on the real database {database} by name, which the rehearsal did not show. That was \
                 refused, since the suite ran on a copy, and the suite then failed. To allow it, use --in-place"
            )));
        }
        self.copies.lead_to_originals();
        let on_original = self.run_once(Plan::new("no-copy", &[])).await?;
        let Some(test) = failing.into_iter().flatten().find(|test| on_original.outcome(test) == Some(Outcome::Passed))
        else {
            return Ok(false);
        };
        self.go_on_in_place(Obstacle::Noticed { test }).await.map(|()| true)
    }

    pub(super) async fn go_on_in_place(&mut self, obstacle: Obstacle) -> Result<(), Failure> {
        for position in self.copies.give_up(&obstacle).await {
            self.announce(position, Err(obstacle.clone()));
        }
        self.rehearsal.copyable = self.copies.copyable();
        saved_rehearsal::save(self.context, &self.rehearsal)
    }

    /// The tests that passed the rehearsal, and that failed or were skipped in `trial`.
    fn not_passing(&self, trial: &Trial) -> BTreeSet<String> {
        let others = trial.results.iter().filter(|(_, result)| result.outcome != Outcome::Passed);
        others.map(|(name, _)| name).filter(|name| self.rehearsal.has_passed(name)).cloned().collect()
    }

    /// Drops the copies, and notes whatever is not as the plain run left it.
    pub(super) async fn end_isolation(&mut self) {
        if !self.isolation.is_settled {
            return;
        }
        let (_, left) = self.copies.drop_all().await;
        let known = &mut self.context.totals.receipt.left_behind;
        known.retain(|line| !left.contains(line));
        known.extend(left);
        let Some(baseline) = self.isolation.baseline.take() else { return };
        let scopes = self.scopes();
        match self.proxies.fingerprints(&scopes).await {
            Ok(now) => {
                let both = now.iter().filter_map(|(server, now)| Some((now, baseline.get(server)?)));
                self.context.totals.changed.extend(both.flat_map(|(now, then)| now.differences(then)));
            }
            Err(failure) => {
                let unknown = |name: &String| (Resource::database(name), format!("could not be compared: {failure}"));
                self.context.totals.changed.extend(scopes.values().flat_map(Scope::keys).map(unknown));
            }
        }
    }
}
