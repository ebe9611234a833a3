//! One server over one pass.

use std::sync::Arc;

use cotenant_proxy::postgres::Tap;

use super::Site;
use super::census::{Census, Surveyor};
use super::leaks;
use super::ledger::Ledger;
use super::model::Model;
use super::neighbour::Neighbour;
use super::outsider::{Comparison, Headcount};
use super::server::{DbError, Server};
use super::sweep::{self, Patience, Swept, sweep};
use super::tap::{PostgresScenario, Recorder, RecorderTap};
use crate::shuffle::Rows;
use crate::writer::Writer;
use crate::{Footprint, Pass, Scenario};

pub struct Stage {
    site: Arc<Site>,
    pass: Arc<Pass>,
    recorder: Arc<Recorder>,
    census: Arc<Census>,
    headcount: Option<Headcount>,
    neighbour: Option<Arc<Neighbour>>,
}

impl Site {
    pub async fn begin(self: &Arc<Self>, pass: &Arc<Pass>, rehearsed: &Arc<Model>) -> Result<Stage, DbError> {
        let kept = self.surveyor.lock().take().filter(|kept| kept.is_home && !kept.connection.is_closed());
        let mut surveyor = match kept {
            Some(kept) => kept,
            None => Surveyor::connect(self).await?,
        };
        // It goes first, so that a session which it misses has published its statistics.
        let headcount = if pass.counts_rows { Headcount::take(&surveyor, &pass.rules, None).await } else { None };
        let is_used = |database: &str| rehearsed.databases.contains_key(database);
        let census = Census::take(self, &mut surveyor, is_used, pass.row_scenario().is_some()).await?;
        let census = Arc::new(census);
        let neighbour = pass
            .row_scenario()
            .map(|scenario| Neighbour::new(scenario, self.clone(), pass.clone(), rehearsed.clone(), census.clone()));
        let mut scenarios: Vec<Box<dyn PostgresScenario>> = vec![];
        scenarios.extend(neighbour.clone().map(|neighbour| Box::new(Writer::new(neighbour)) as _));
        scenarios
            .extend(pass.plays(Scenario::Shuffle).then(|| Box::new(Rows::new(pass.clone(), rehearsed.clone())) as _));
        let recorder = Recorder::new(self.clone(), pass.clone(), rehearsed.clone(), scenarios);
        Ok(Stage { site: self.clone(), pass: pass.clone(), recorder, census, headcount, neighbour })
    }
}

impl Stage {
    pub fn tap(&self) -> Arc<dyn Tap> {
        Arc::new(RecorderTap(self.recorder.clone()))
    }

    /// Takes back what was put in. The suite's connections must be closed by now.
    pub async fn end(&self) {
        if let Some(neighbour) = &self.neighbour {
            neighbour.leave().await;
        }
        if !self.pass.scenarios.is_empty() {
            let derived = std::mem::take(&mut *self.recorder.derived.lock());
            derived.enter(&self.site, &self.census, &self.pass.journal).await;
            let Swept { receipt, unrecognised } = sweep(&self.site, sweep::Rows::InPlace, Patience::Final).await;
            let mut journal = self.pass.journal.lock();
            journal.receipt.merge(receipt);
            unrecognised.into_iter().for_each(|line| journal.leave_for_good(line));
            self.site.new_rows.lock().clear();
            let in_copies = std::mem::replace(&mut *self.site.ledger_of_copies.lock(), Ledger::in_memory());
            journal.receipt.removed += in_copies.entries().len() as u64;
        }
    }

    /// What this pass, once ended, showed about the suite.
    pub async fn model(&self, footprint: &mut Footprint) -> Result<Model, DbError> {
        let mut model = std::mem::take(&mut *self.recorder.model.lock());
        let mut surveyor = Surveyor::connect(&self.site).await?;
        let after =
            Census::take(&self.site, &mut surveyor, |database| model.databases.contains_key(database), false).await?;
        if after.incarnation != self.census.incarnation {
            footprint.outage = Some(format!("Postgres at {} restarted", self.site.server.endpoint));
        }
        let contention = std::mem::take(&mut *self.recorder.contention.lock());
        leaks::of_names(&self.census, &after, |database| contention.saw_created(database), footprint);
        contention.tell(&mut model, &self.census);
        model.settle(&self.census, &after);
        let (tracks, Server { database, .. }) = (std::mem::take(&mut *self.recorder.tracks.lock()), &self.site.server);
        tracks.add_commits(&mut model);
        if let (Some(then), Some(before), Some(now)) = (&self.headcount, self.census.of(database), after.of(database))
            && let Some(headcount) = Headcount::take(&surveyor, &self.pass.rules, Some(before.next_xid)).await
        {
            let comparison = Comparison { headcounts: [then, &headcount], censuses: [before, now] };
            if self.pass.scenarios.is_empty() {
                tracks.find_outsiders(database, &model, &comparison, footprint);
            }
            leaks::of_rows(&comparison, footprint);
        }
        tracks.tell(&model, [&self.census, &after], footprint);
        std::mem::take(&mut *self.recorder.connections.lock()).tell(footprint);
        *self.site.surveyor.lock() = Some(surveyor);
        Ok(model)
    }
}
