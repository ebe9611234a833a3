//! The lab's part in keeping runs off the user's data: when copies are made, and what the real databases look like in
//! the end.

use std::collections::BTreeSet;

use cotenant_scenarios::Resource;

use super::Lab;
use crate::report::Isolation;
use crate::servers::isolation::fingerprint::Scope;
use crate::servers::isolation::fingerprint::{Fingerprints, Scopes};
use crate::servers::isolation::{Obstacle, Repair};
use crate::settings::EPHEMERAL;
use crate::support::error::Failure;
use crate::support::progress;
use crate::trial::{Trial, saved_rehearsal};

/// How far a command has come with its copies.
#[derive(Default)]
pub(super) struct IsolationState {
    /// It has been decided where the runs after the plain ones go.
    pub is_settled: bool,
    /// The fingerprints of the real databases when that was decided.
    baseline: Option<Fingerprints>,
    /// After a failed run, cotenant has checked whether something bypasses the proxy.
    pub has_looked_for_bypass: bool,
    /// A quiet run has shown what copies do to the suite.
    pub are_copies_tested: bool,
    /// The tests that fail on a copy with no neighbour, and may only have noticed it.
    pub failing_on_copies: BTreeSet<String>,
    /// A run has left records on a broker that outlasts the command.
    has_published: bool,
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
        self.begin_later_runs_on_kafka().await;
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
        if server.isolation_reason.as_ref() != Some(&reason) || isolation == Isolation::InPlace {
            progress::line(label, &self.context.secrets.mask(&format!("{at}{reason}")));
        }
        server.isolation = Some(isolation);
        server.isolation_reason = Some(reason);
    }

    /// Copies the databases that the last run was refused. Returns whether it copied any, so that the run is worth making
    /// again.
    pub(super) async fn copies_more(&mut self) -> Result<bool, Failure> {
        let mut has_copied = false;
        for (position, database, outcome) in self.copies.copy_wanted().await? {
            let copied = self.copies.copied_on(position);
            if let Err(obstacle) = outcome {
                let warning = format!("A run was refused the database {database}, which has no copy: {obstacle}.");
                self.context.totals.warnings.insert(warning);
            } else if copied.contains(&database) {
                self.announce(position, Ok(copied));
                has_copied = true;
            }
        }
        Ok(has_copied)
    }

    /// Makes the copies for a rehearsal of only some tests, which the real databases must not see. Returns false if the
    /// whole suite has to be rehearsed instead.
    pub(super) async fn isolate_part(&mut self) -> Result<bool, Failure> {
        if self
            .copies
            .copyable()
            .values()
            .any(|it| it.databases.as_ref().is_err_and(|it| *it != Obstacle::NothingToCopy))
        {
            return Ok(false);
        }
        let interrupt = self.context.interrupt.clone();
        interrupt.guard(self.isolate()).await?;
        Ok(!self.copies.is_in_place_unasked())
    }

    /// Starts every later run from what the partial rehearsal left, as it would be had that been on the real databases.
    /// Returns false if the whole suite has to be rehearsed instead.
    pub async fn go_on_from_part(&mut self) -> Result<bool, Failure> {
        if !self.copies.needs_a_rehearsal() {
            return Ok(true);
        }
        if self.copies.are_bypassed().await? || !self.copies.go_on_from_last_run().await? {
            return Ok(false);
        }
        // The rehearsal may have created a database that the saved one knows.
        for (position, outcome) in self.copies.make().await?.into_iter().enumerate() {
            self.announce(position, outcome);
        }
        Ok(!self.copies.is_in_place_unasked())
    }

    pub(super) fn note_later_run(&mut self, trial: &mut Trial) {
        trial.journal.hindered.extend(self.isolation.failing_on_copies.iter().map(|test| [test.clone()].into()));
        let is_lasting = |cluster: &str| cluster != EPHEMERAL;
        self.isolation.has_published |=
            trial.models.kafka.iter().any(|(id, model)| is_lasting(id) && model.has_left_records());
    }

    pub(super) async fn go_on_in_place(&mut self, obstacle: Obstacle) -> Result<(), Failure> {
        for position in self.copies.give_up(&obstacle).await {
            self.announce(position, Err(obstacle.clone()));
        }
        self.rehearsal.copyable = self.copies.copyable();
        saved_rehearsal::save(self.context, &self.rehearsal)
    }

    /// Drops the copies, and notes whatever is not as the plain run left it.
    pub(super) async fn end_isolation(&mut self) {
        let IsolationState { baseline, has_published, .. } = std::mem::take(&mut self.isolation);
        if has_published {
            self.advance_real_sequences().await;
        }
        self.end_later_runs_on_kafka().await;
        let (repairs, failure) = self.copies.release().await;
        let totals = &mut self.context.totals;
        for (Repair { resource, how, is_new, .. }, why_not) in repairs {
            match why_not {
                Some(why) => totals.changed.insert((resource, format!("{how}, and was not put back: {why}"))),
                None if is_new => false,
                None => {
                    totals.warnings.insert(format!("After a run, {resource} was put back as the rehearsal left it."))
                }
            };
        }
        let unknown =
            |failure| format!("What the runs changed of roles and databases may not have been put back: {failure}");
        totals.warnings.extend(failure.map(unknown));
        let (_, left) = self.copies.drop_all().await;
        let known = &mut totals.foreign_rows.left_behind;
        known.retain(|line| !left.contains(line));
        known.extend(left);
        let Some(baseline) = baseline else { return };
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

    /// A test may find its record by an id, and would then find an earlier run's.
    async fn advance_real_sequences(&mut self) {
        let note = match self.copies.advance_real_sequences().await {
            Ok(sequences) if sequences.is_empty() => return,
            Ok(sequences) => format!(
                "Runs on copies left records on Kafka. So that your next run draws none of their ids, these sequences of \
                 the real database were advanced: {}.",
                sequences.join(", ")
            ),
            Err(failure) => format!(
                "Runs on copies left records on Kafka, and your next run may draw their ids again, since the real sequences \
                 could not be advanced: {failure}"
            ),
        };
        self.context.totals.warnings.insert(note);
    }
}
