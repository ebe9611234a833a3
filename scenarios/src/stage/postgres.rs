//! One server over one run.

use std::sync::Arc;

use cotenant_proxy::postgres::Tap;

use super::postgres_tap::RecorderTap;
use super::recorder::{Recorder, first_model};
use crate::catalog::ActiveRun;
use crate::postgres::ServerState;
use crate::postgres::cleanup::sweep;
use crate::postgres::cleanup::sweep::{Patience, Swept, sweep};
use crate::postgres::client::ledger::Ledger;
use crate::postgres::client::server::{DbError, Server};
use crate::postgres::client::snapshot::{CatalogSnapshot, SnapshotConnection};
use crate::postgres::guard::Guard;
use crate::postgres::model::Model;
use crate::postgres::observe::leaks;
use crate::postgres::observe::namesakes::Namesakes;
use crate::postgres::observe::outside_writes::{Comparison, RowCounts};
use crate::run::{Resource, Run, UsageReport};
use crate::scenario::Disposable;
use crate::tenancy::neighbour::Neighbour;

pub struct PostgresStage {
    state: Arc<ServerState>,
    run: Arc<ActiveRun>,
    recorder: Arc<Recorder>,
    snapshot: Arc<CatalogSnapshot>,
    row_counts: Option<RowCounts>,
    neighbour: Option<Arc<Neighbour>>,
}

impl ServerState {
    pub async fn start_pass(
        self: &Arc<Self>,
        run: &Arc<ActiveRun>,
        rehearsed: &Arc<Model>,
    ) -> Result<PostgresStage, DbError> {
        let kept = self.snapshot_connection.lock().take().filter(|kept| kept.is_home && !kept.connection.is_closed());
        let mut snapshot_connection = match kept {
            Some(kept) => kept,
            None => SnapshotConnection::connect(self).await?,
        };
        // The row counts come before the snapshot, so that any session that they miss has ended and published its
        // statistics by then.
        let row_counts =
            if run.counts_rows { RowCounts::take(&snapshot_connection, &run.rules, None).await } else { None };
        let is_used =
            |database: &str| rehearsed.databases.contains_key(database) || self.routing().copies.contains_key(database);
        // A partial rehearsal is on a copy, whose statistics begin at zero and so do not tell which tables have rows.
        let looks_for_rows =
            run.row_scenario().is_some() || run.forgotten.is_some() || !self.routing().with_older_rows.is_empty();
        let snapshot = CatalogSnapshot::take(self, &mut snapshot_connection, is_used, looks_for_rows).await?;
        let tables = snapshot.databases.values().flatten().flat_map(|database| database.tables.values());
        self.analyses.lock().learn(tables.map(|table| &table.bare_name));
        let model = first_model(run, rehearsed);
        let rehearsed = &rehearsed.for_databases_of(&snapshot);
        let snapshot = Arc::new(snapshot);
        let guard = Guard::new(self.clone(), Arc::<Run>::clone(run), rehearsed.clone(), snapshot.clone());
        let neighbour = run.row_scenario().map(|scenario| Neighbour::new(scenario, &run.tenancy, guard.clone()));
        let disposable = Disposable { state: self.clone(), at_start: Some(snapshot.clone()) };
        let scenarios = run.scenarios_on_postgres(rehearsed, &neighbour, &disposable);
        let namesakes = if run.is_quiet() { Namesakes::of(&snapshot) } else { Namesakes::default() };
        let recorder = Recorder::new(run, guard, scenarios, namesakes, model);
        Ok(PostgresStage { state: self.clone(), run: run.clone(), recorder, snapshot, row_counts, neighbour })
    }
}

impl PostgresStage {
    pub fn tap(&self) -> Arc<dyn Tap> {
        Arc::new(RecorderTap(self.recorder.clone()))
    }

    /// Removes the foreign rows and those derived from them. The suite's connections must be closed by now.
    pub async fn end(&self) {
        if let Some(neighbour) = &self.neighbour {
            neighbour.leave().await;
            neighbour.drop_twins_objects().await;
        }
        if !self.run.is_quiet() {
            let derived = std::mem::take(&mut *self.recorder.derived.lock());
            derived.enter(&self.state, &self.snapshot, &self.run.tenancy).await;
            let Swept { cleanup, unrecognised } = sweep(&self.state, sweep::Rows::InPlace, Patience::Final).await;
            let mut journal = self.run.journal.lock();
            journal.foreign_rows.merge(cleanup);
            unrecognised.into_iter().for_each(|line| journal.leave_for_good(line));
            self.state.new_rows.lock().clear();
            let in_copies = std::mem::replace(&mut *self.state.ledger_of_copies.lock(), Ledger::in_memory());
            journal.foreign_rows.removed += in_copies.entries().len() as u64;
        }
    }

    /// What this run, once ended, showed about the suite.
    pub async fn model(&self, usage_report: &mut UsageReport) -> Result<Model, DbError> {
        let mut model = std::mem::take(&mut *self.recorder.model.lock());
        let mut snapshot_connection = SnapshotConnection::connect(&self.state).await?;
        let after = CatalogSnapshot::take(
            &self.state,
            &mut snapshot_connection,
            |database| model.databases.contains_key(database),
            false,
        )
        .await?;
        if after.incarnation != self.snapshot.incarnation {
            usage_report.outage = Some(format!("Postgres at {} restarted", self.state.server.endpoint));
        }
        let contention = std::mem::take(&mut *self.recorder.contention.lock());
        leaks::of_names(&self.snapshot, &after, |database| contention.saw_created(database), usage_report);
        contention.add_to_model(&mut model, &self.snapshot);
        model.add_declared_tables(&self.run.rules, &after);
        model.settle(&self.snapshot, &after);
        let mut log = std::mem::take(&mut *self.recorder.log.lock());
        let Server { database, .. } = &self.state.server;
        log.add_commits(&mut model);
        if let (Some(then), Some(before), Some(now)) =
            (&self.row_counts, self.snapshot.of(database), after.of(database))
            && let Some(row_counts) =
                RowCounts::take(&snapshot_connection, &self.run.rules, Some(before.next_xid)).await
        {
            let comparison = Comparison { row_counts: [then, &row_counts], snapshots: [before, now] };
            if self.run.is_quiet() {
                log.find_outside_writes(database, &model, &comparison, usage_report);
                if let Some(model) = model.databases.get_mut(database) {
                    let has_outside_writes = |name: &str| usage_report.outside.contains_key(&Resource::table(name));
                    model.note_unseen_writes(|name| comparison.has_changed_rows(name, has_outside_writes(name)));
                }
            }
            leaks::of_rows(&comparison, usage_report);
        }
        std::mem::take(&mut *self.recorder.uses.lock()).add_to_report(
            [&self.snapshot, &after],
            Some(database),
            usage_report,
        );
        log.add_to_report(&model, [&self.snapshot, &after], usage_report);
        std::mem::take(&mut *self.recorder.connections.lock()).add_to_report(usage_report);
        *self.state.snapshot_connection.lock() = Some(snapshot_connection);
        Ok(model)
    }
}
