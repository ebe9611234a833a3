//! Rows come back in reverse wherever the SQL leaves their order open.

use std::collections::HashMap;
use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Row};
use parking_lot::Mutex;

use super::ID;
use crate::heuristics::names::is_bookkeeping;
use crate::pass::{ActivePass, Injection, Relevance, Resource};
use crate::postgres;
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::Relation;

/// Whether a relation has no order of its own. A view that sorts, or that builds on another view or on
/// a function, may have one.
const IS_ORDERLESS: &str = "SELECT c.relkind IN ('r', 'p') OR c.relkind IN ('v', 'm') \
        AND pg_catalog.pg_get_viewdef(c.oid) !~* 'order by|union|values|unnest|generate_|_elements' \
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_rewrite r JOIN pg_catalog.pg_depend d ON d.objid = r.oid \
            LEFT JOIN pg_catalog.pg_class u ON u.oid = d.refobjid \
            WHERE r.ev_class = c.oid AND d.refobjid <> c.oid AND coalesce(u.relkind NOT IN ('r', 'p'), d.refclassid = 1255)) \
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
    WHERE c.relname = $1 AND CASE $2 WHEN '' THEN pg_catalog.pg_table_is_visible(c.oid) ELSE n.nspname = $2 END";

/// A function that returns several rows does so in an order that callers rightly rely on.
const IS_SCALAR: &str = "SELECT NOT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = $1 AND proretset)";

/// A catalog query about one relation or function that may give a result an order: the database, the SQL and its
/// parameters.
type Question = (String, &'static str, Vec<String>);

pub struct Rows {
    pass: Arc<ActivePass>,
    rehearsed: Arc<postgres::Model>,
    orderless: Arc<Mutex<HashMap<Question, bool>>>,
}

impl Rows {
    pub fn new(pass: Arc<ActivePass>, rehearsed: Arc<postgres::Model>) -> Self {
        Self { pass, rehearsed, orderless: Arc::default() }
    }

    /// What has to be asked of the catalog before the statement's rows may be reordered. `None` if the statement fixes
    /// its order, reads system or bookkeeping tables, or is outside the pass's focus.
    fn questions<'a>(&self, observed: &'a ObservedStatement) -> Option<impl Iterator<Item = Question> + 'a> {
        let is_own =
            observed.analysis.relations().all(|relation| !relation.is_system() && !is_bookkeeping(&relation.name));
        let is_wanted =
            observed.analysis.open_order.is_some() && is_own && self.pass.is_in_focus(&self.resource(observed)?);
        let names = |Relation { schema, name }: &Relation| vec![name.clone(), schema.clone().unwrap_or_default()];
        let relations = observed.analysis.relations().map(move |relation| (IS_ORDERLESS, names(relation)));
        let questions = relations.chain(observed.analysis.calls.iter().map(|name| (IS_SCALAR, vec![name.clone()])));
        is_wanted.then(|| questions.map(|(sql, parameters)| (observed.client.database.clone(), sql, parameters)))
    }

    fn resource(&self, observed: &ObservedStatement) -> Option<Resource> {
        Some(Resource::table(
            &self.rehearsed.qualified(&observed.client.database, &observed.analysis.relations().next()?.name),
        ))
    }
}

impl PostgresScenario for Rows {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        let questions = self.questions(observed).into_iter().flatten();
        let unknown: Vec<_> = questions.filter(|key| !self.orderless.lock().contains_key(key)).collect();
        if unknown.is_empty() {
            return Action::Forward;
        }
        let orderless = self.orderless.clone();
        Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                for question in unknown {
                    if let Some(answer) =
                        side_channel.ask(question.1, question.2.clone()).await.and_then(|mut rows| rows.pop())
                    {
                        orderless.lock().insert(question, answer == "t");
                    }
                }
            })
        }))
    }

    fn may_reorder(&self) -> bool {
        true
    }

    fn reorders(&self, observed: &ObservedStatement) -> bool {
        self.questions(observed)
            .is_some_and(|mut questions| questions.all(|key| self.orderless.lock().get(&key) == Some(&true)))
    }

    fn reorder(&self, observed: &ObservedStatement, columns: &[String], rows: &mut [Row<'_>]) {
        let Some(keys) = observed.analysis.open_order.as_ref().and_then(|order| order.positions(columns)) else {
            return;
        };
        let ties =
            |a: &Row<'_>, b: &Row<'_>| keys.iter().all(|key| a.field(*key).is_some() && a.field(*key) == b.field(*key));
        let mut has_changed = false;
        for tied in rows.chunk_by_mut(ties) {
            has_changed |= !tied.iter().eq(tied.iter().rev());
            tied.reverse();
        }
        if has_changed && let Some(resource) = self.resource(observed) {
            let injection = Injection::one(ID, &observed.sql, Relevance::UnkeyedRead);
            self.pass.journal.lock().inject(&observed.tests, resource, injection);
        }
    }
}
