//! The Postgres servers that the suite starts, over one run. They come and go, and share one model.

use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Client, Tap};
use parking_lot::Mutex;

use super::postgres_tap::RecorderTap;
use super::recorder::{Recorder, first_model};
use crate::catalog::ActiveRun;
use crate::postgres::guard::Guard;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::observe::started::{StartedLog, StartedObserver};
use crate::postgres::{Model, Server, ServerState};
use crate::run::{Run, UsageReport};
use crate::scenario::Disposable;
use crate::tenancy::neighbour::Neighbour;

pub struct StartedPostgresStage {
    run: Arc<ActiveRun>,
    rehearsed: Arc<Model>,
    model: Arc<Mutex<Model>>,
    log: Arc<Mutex<StartedLog>>,
    recorders: Mutex<Vec<Arc<Recorder>>>,
    neighbours: Mutex<Vec<Arc<Neighbour>>>,
}

/// A server that is told to stop may wait for its clients, so the neighbour leaves when the suite does.
struct LastOut {
    neighbour: Arc<Neighbour>,
    connected: Mutex<std::collections::HashSet<u64>>,
}

impl PostgresScenario for LastOut {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        self.connected.lock().insert(observed.client.peer.id);
        Action::Forward
    }

    fn closed(&self, client: &Client) {
        let mut connected = self.connected.lock();
        if connected.remove(&client.peer.id) && connected.is_empty() {
            self.neighbour.hang_up();
        }
    }
}

impl StartedPostgresStage {
    pub fn new(run: &Arc<ActiveRun>, rehearsed: Arc<Model>) -> Self {
        run.journal.lock().cannot_remove_derived_rows |= rehearsed.has_older_data;
        Self {
            model: first_model(run, &rehearsed),
            run: run.clone(),
            rehearsed,
            log: Arc::default(),
            recorders: Mutex::default(),
            neighbours: Mutex::default(),
        }
    }

    /// A server's data outlasts the run, so rows that the application derives from foreign records would stay there.
    pub fn note_older_data(&self) {
        self.model.lock().has_older_data = true;
        self.run.journal.lock().cannot_remove_derived_rows = true;
    }

    /// The tap for one more server. Unless it `may_write`, cotenant never connects there itself.
    pub fn add(&self, server: Server, may_write: bool) -> Arc<dyn Tap> {
        let Self { run, rehearsed, .. } = self;
        let state = ServerState::started(server);
        let guard = Guard::new(state.clone(), Arc::<Run>::clone(run), rehearsed.clone(), Arc::default());
        let neighbour = run
            .row_scenario()
            .filter(|_| may_write)
            .map(|scenario| Neighbour::new(scenario, &run.tenancy, guard.clone()));
        let disposable = Disposable { state: state.clone(), at_start: may_write.then(Arc::default) };
        let mut scenarios = run.scenarios_on_postgres(rehearsed, &neighbour, &disposable);
        if let Some(neighbour) = neighbour {
            self.neighbours.lock().push(neighbour.clone());
            scenarios.push(Box::new(LastOut { neighbour, connected: Mutex::default() }));
        }
        let mut recorders = self.recorders.lock();
        if may_write && run.is_quiet() {
            let (number, state, log) = (recorders.len(), state.clone(), self.log.clone());
            let (read, changing) = Default::default();
            scenarios.push(Box::new(StartedObserver { number, state, log, read, changing }));
        }
        let recorder = Recorder::new(run, guard, scenarios, Default::default(), self.model.clone());
        recorders.push(recorder.clone());
        Arc::new(RecorderTap(recorder))
    }

    /// The foreign rows go with their servers.
    pub async fn end(&self) {
        let neighbours = std::mem::take(&mut *self.neighbours.lock());
        for neighbour in neighbours {
            neighbour.leave().await;
            self.run.journal.lock().foreign_rows.removed +=
                neighbour.state.ledger_of_copies.lock().entries().len() as u64;
        }
    }

    /// What this run, once ended, showed about the suite. `None` if it started no server.
    pub fn model(&self, usage_report: &mut UsageReport) -> Option<Model> {
        let recorders = std::mem::take(&mut *self.recorders.lock());
        recorders.first()?;
        let (mut model, log) = (std::mem::take(&mut *self.model.lock()), self.log.lock());
        model.settle(&log.catalog, &log.catalog);
        log.add_to_model(&mut model);
        let empty = Default::default();
        for recorder in recorders {
            let mut usage = std::mem::take(&mut *recorder.log.lock());
            std::mem::take(&mut *recorder.uses.lock()).add_to_report([&empty, &log.catalog], None, usage_report);
            usage.add_commits(&mut model);
            usage.add_to_report(&model, [&log.catalog, &log.catalog], usage_report);
        }
        Some(model)
    }
}
