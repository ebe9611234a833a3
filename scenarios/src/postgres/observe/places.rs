//! Asks a test's hook which line sends each of its statements.

use std::sync::Arc;

use cotenant_proxy::postgres::Action;

use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::shape_of;
use crate::run::Run;
use crate::run::maps::entry;

/// Each question holds its statement up for a moment.
const MOST_PER_TEST: usize = 200;

pub struct Places(pub Arc<Run>);

impl PostgresScenario for Places {
    fn decide(&self, ObservedStatement { tests, sql, analysis, client, .. }: &ObservedStatement) -> Action {
        let is_of_interest = analysis.relations().next().is_some() || !analysis.calls.is_empty();
        let ([test], true) = (&**tests, is_of_interest) else { return Action::Forward };
        let (mut journal, shape) = (self.0.journal.lock(), shape_of(sql));
        let places = entry(&mut journal.places, test);
        if places.len() >= MOST_PER_TEST || places.contains_key(&shape) {
            return Action::Forward;
        }
        places.insert(shape.clone(), None);
        let (run, test, peer, sql) = (self.0.clone(), test.clone(), client.peer, sql.clone());
        Action::Hold(Box::new(move |_| {
            Box::pin(async move {
                let place = run.sure_site_of_held(&test, &peer, &sql).await.place;
                entry(&mut run.journal.lock().places, &test).insert(shape, place);
            })
        }))
    }
}
