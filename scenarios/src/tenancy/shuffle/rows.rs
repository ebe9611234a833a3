//! Rows come back in another order wherever the SQL leaves their order open.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use cotenant_proxy::postgres::{Action, Client, Row, SideChannel, Transaction};
use parking_lot::Mutex;

use super::ID;
use super::clocks::Clocks;
use crate::heuristics::names::{is_bookkeeping, looks_generated};
use crate::postgres::hooks::{ObservedStatement, PostgresScenario};
use crate::postgres::sql::{Reissue, Relation, Tiebreak};
use crate::postgres::{Model, ServerState, shape_of, without_values};
use crate::run::{Effect, Injection, Relevance, Resource};
use crate::tenancy::{Order, PostgresStart, TenancyRun};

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

/// To pick other rows the server has to read them all, so it must not be a large table.
const IS_SMALL: &str = "SELECT NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = $1 AND reltuples > 100000)";
const IS_TABLE: &str =
    "SELECT NOT EXISTS (SELECT FROM pg_catalog.pg_class WHERE relname = $1 AND relkind IN ('v', 'm'))";
/// A reissued query calls its functions more often, and for more rows.
const HAS_NO_EFFECTS: &str =
    "SELECT NOT EXISTS (SELECT FROM pg_catalog.pg_proc WHERE proname = $1 AND provolatile = 'v')";

/// A catalog query about one relation or function of a statement: the database, the SQL and its parameters.
type Question = (String, &'static str, Vec<String>);

#[derive(Clone)]
pub struct Rows {
    run: Arc<TenancyRun>,
    state: Arc<ServerState>,
    rehearsed: Arc<Model>,
    clocks: Arc<Clocks>,
    answers: Arc<Mutex<HashMap<Question, bool>>>,
    /// The connections whose current statement has been reissued.
    reissued: Arc<Mutex<HashSet<u64>>>,
}

impl Rows {
    pub fn new(start: &PostgresStart<'_>) -> Self {
        let (run, state, rehearsed) = (start.run.clone(), start.state.clone(), start.rehearsed.clone());
        let clocks = Arc::new(Clocks::new(run.clone(), rehearsed.clone()));
        Self { run, state, rehearsed, clocks, answers: Arc::default(), reissued: Arc::default() }
    }

    /// False if the statement reads system or bookkeeping tables, or is outside the pass's focus.
    fn is_wanted(&self, observed: &ObservedStatement) -> bool {
        observed.analysis.relations().all(|relation| !relation.is_system() && !is_bookkeeping(&relation.name))
            && !self.run.leaves_out(observed)
            && self.resource(observed).is_some_and(|resource| {
                self.run.is_aimed_at(&resource, &observed.tests)
                    && !self.run.request.left_alone.keeps_its_order(&resource, &observed.tests)
            })
    }

    fn resource(&self, observed: &ObservedStatement) -> Option<Resource> {
        Some(Resource::table(
            &self.rehearsed.qualified(&observed.client.database, &observed.analysis.relations().next()?.name),
        ))
    }

    /// Whether the catalog says yes to all of them.
    async fn ask(&self, side_channel: &SideChannel, questions: Vec<Question>) -> bool {
        for question in &questions {
            let is_known = self.answers.lock().contains_key(question);
            if !is_known
                && let Some(answer) =
                    side_channel.ask(question.1, question.2.clone()).await.and_then(|mut rows| rows.pop())
            {
                self.answers.lock().insert(question.clone(), answer == "t");
            }
        }
        self.are_answered_yes(&questions)
    }

    fn are_answered_yes(&self, questions: &[Question]) -> bool {
        questions.iter().all(|question| self.answers.lock().get(question) == Some(&true))
    }

    /// Has the server run the statement in other words, if that gives another answer.
    async fn reissue(&self, side_channel: &SideChannel, observed: &ObservedStatement, ties: Option<Tiebreak>) {
        let has_failed = self.state.not_reissued.lock().contains(&without_values(&observed.sql));
        if has_failed || side_channel.transaction() == Transaction::Failed {
            return;
        }
        let order = self.run.request.order;
        let tiebreak = match order {
            _ if let Some(ties) = ties => ties,
            Order::Reversed => Tiebreak::Reversed,
            Order::Descending | Order::Ascending => Tiebreak::Contents { descending: order == Order::Descending },
        };
        let Some(reissue) = Reissue::of(&observed.sql, &tiebreak) else { return };
        let of_relations = if reissue.needs_a_table { &[IS_SMALL, IS_TABLE][..] } else { &[IS_SMALL] };
        let about = |sql, name: &String| (observed.client.database.clone(), sql, vec![name.clone()]);
        let relations =
            observed.analysis.relations().flat_map(|it| of_relations.iter().map(|sql| about(*sql, &it.name)));
        let calls = observed.analysis.calls.iter().map(|name| about(HAS_NO_EFFECTS, name));
        let questions = relations.chain(calls).collect();
        if !self.ask(side_channel, questions).await {
            return;
        }
        match side_channel.ask_with_held_parameters(reissue.differs).await {
            // An imposed order holds, even where the server happens to give it too.
            Some(differs) if differs != ["t"] && matches!(tiebreak, Tiebreak::Contents { .. }) => self.note(observed),
            Some(differs) if differs != ["t"] => {}
            Some(_) if side_channel.substitute(reissue.sql).await => {
                self.reissued.lock().insert(observed.client.peer.id);
                self.note(observed);
            }
            _ => self.give_up_on(observed),
        }
    }

    /// The error may have reached the test, so it is not blamed, and later runs leave the statement alone.
    fn give_up_on(&self, observed: &ObservedStatement) {
        self.state.not_reissued.lock().insert(without_values(&observed.sql));
        let mut journal = self.run.journal.lock();
        journal.hindered.insert(observed.tests.clone());
        journal.note("A query failed when `shuffle` asked it in other words, and was then left alone.".into());
    }

    fn note(&self, observed: &ObservedStatement) {
        if let Some(resource) = self.resource(observed) {
            let effect = match &observed.analysis.open_order {
                Some(order) if !order.has_keys() => Effect::NoOrder,
                None if observed.analysis.reads.iter().all(|read| read.page.sort.is_empty()) => Effect::Other,
                _ => Effect::Tie,
            };
            let mut injection = Injection { effect, ..Injection::one(ID, &observed.sql, Relevance::UnkeyedRead) };
            if self.run.is_before_result(&observed.tests) {
                injection = injection.suspecting(shape_of(&observed.sql));
            }
            self.run.journal.lock().inject(&observed.tests, resource, injection);
        }
    }
}

/// The positions of the columns that hold no generated value, which would sort differently in each run. A field starts
/// with its length, so numbers sort as numbers.
fn steady_columns(rows: &[Row<'_>]) -> Vec<usize> {
    const BINARY_UUID: usize = 16;
    let is_generated = |field: &[u8]| match str::from_utf8(&field[4..]) {
        Ok(text) => looks_generated(text),
        Err(_) => field.len() - 4 == BINARY_UUID,
    };
    let columns = (0..).take_while(|at| rows[0].field(*at).is_some());
    columns.filter(|at| !rows.iter().filter_map(|row| row.field(*at)).any(is_generated)).collect()
}

/// Whether the statement's relations and functions leave its rows without an order.
fn questions_of_order(observed: &ObservedStatement) -> Vec<Question> {
    let names = |relation: &Relation| vec![relation.name.clone(), relation.schema.clone().unwrap_or_default()];
    let relations = observed.analysis.relations().map(|relation| (IS_ORDERLESS, names(relation)));
    let questions = relations.chain(observed.analysis.calls.iter().map(|name| (IS_SCALAR, vec![name.clone()])));
    questions.map(|(sql, parameters)| (observed.client.database.clone(), sql, parameters)).collect()
}

impl PostgresScenario for Rows {
    fn decide(&self, observed: &ObservedStatement) -> Action {
        let uses_clocks = self.run.request.order != Order::Ascending;
        if uses_clocks && let Some(hold) = self.clocks.before(observed) {
            return hold;
        }
        let ties = self.clocks.ties_for(observed);
        let ties = ties.map(Tiebreak::Clock).filter(|ties| Reissue::of(&observed.sql, ties).is_some());
        let may_be_reissued = observed.analysis.may_be_reissued || ties.is_some();
        if !(may_be_reissued || observed.analysis.open_order.is_some()) || !self.is_wanted(observed) {
            return Action::Forward;
        }
        let questions = questions_of_order(observed);
        if !may_be_reissued && questions.iter().all(|question| self.answers.lock().contains_key(question)) {
            return Action::Forward;
        }
        let (rows, observed) = (self.clone(), observed.clone());
        Action::Hold(Box::new(move |side_channel| {
            Box::pin(async move {
                if rows.ask(&side_channel, questions).await && may_be_reissued {
                    rows.reissue(&side_channel, &observed, ties).await;
                }
            })
        }))
    }

    fn succeeded(&self, observed: &ObservedStatement, _: u64) {
        self.clocks.answered(observed);
    }

    fn idle(&self, client: &Client) {
        self.clocks.idle(client);
    }

    fn failed(&self, observed: &ObservedStatement, _: &str) {
        if self.reissued.lock().contains(&observed.client.peer.id) {
            self.give_up_on(observed);
        }
    }

    fn finished(&self, client: &Client) {
        self.reissued.lock().remove(&client.peer.id);
    }

    fn may_reorder(&self) -> bool {
        true
    }

    fn reorders(&self, observed: &ObservedStatement) -> bool {
        observed.analysis.open_order.is_some()
            && !self.reissued.lock().contains(&observed.client.peer.id)
            && self.is_wanted(observed)
            && self.are_answered_yes(&questions_of_order(observed))
    }

    fn reorder(&self, observed: &ObservedStatement, columns: &[String], rows: &mut [Row<'_>]) {
        let Some(keys) = observed.analysis.open_order.as_ref().and_then(|order| order.positions(columns)) else {
            return;
        };
        let ties =
            |a: &Row<'_>, b: &Row<'_>| keys.iter().all(|key| a.field(*key).is_some() && a.field(*key) == b.field(*key));
        let (order, mut has_changed) = (self.run.request.order, false);
        for tied in rows.chunk_by_mut(ties).filter(|tied| tied.iter().any(|row| *row != tied[0])) {
            let steady = steady_columns(tied);
            let contents = |row: &Row<'_>| Vec::from_iter(steady.iter().map(|at| row.field(*at).map(<[u8]>::to_vec)));
            if order != Order::Reversed {
                tied.sort_by_cached_key(contents);
            } else if !tied.iter().map(contents).is_sorted() {
                self.run.record.lock().unsorted.extend(observed.tests.iter().cloned());
            }
            has_changed |= order != Order::Reversed || !tied.iter().eq(tied.iter().rev());
            if order != Order::Ascending {
                tied.reverse();
            }
        }
        if has_changed {
            self.note(observed);
        }
    }
}
