//! Follows what the suite writes beside the neighbour.

use std::sync::Arc;

use cotenant_proxy::postgres::{Client, Transaction};
use parking_lot::Mutex;

use super::TenancyRun;
use super::derived::Derived;
use crate::postgres::ServerState;
use crate::postgres::hooks::{Answer, Event, Observer};
use crate::postgres::model::inserts::OpenTransaction;

pub struct SuiteWrites {
    pub run: Arc<TenancyRun>,
    pub state: Arc<ServerState>,
    pub derived: Arc<Mutex<Derived>>,
    pub client: Arc<Client>,
    pub transaction: OpenTransaction,
}

impl Observer for SuiteWrites {
    fn event(&mut self, event: Event<'_>) {
        let Self { run, state, derived, client, transaction } = self;
        match event {
            Event::Answered(Answer { observed, rows: Ok(rows), .. }) => {
                let analysis = &observed.analysis;
                transaction.record(observed, rows);
                if !analysis.writes.is_empty() && run.adds_records() {
                    derived.lock().record(observed, rows, &run.record.lock().minted);
                }
                if run.row_scenario().is_some() && analysis.changes_data(rows) {
                    let names = analysis.writes.iter().map(|write| write.relation.name.clone());
                    state.written_since.lock().entry(client.database.clone()).or_default().extend(names);
                }
            }
            Event::Ready(Transaction::Idle) | Event::Closed => {
                let transaction = std::mem::take(transaction);
                // A faithful run must not copy the ids that its own tests are using.
                if run.row_scenario().is_some() && !run.is_faithful() && !transaction.rows.is_empty() {
                    state.later_rows.lock().add(&client.database, transaction);
                }
            }
            _ => {}
        }
    }
}
