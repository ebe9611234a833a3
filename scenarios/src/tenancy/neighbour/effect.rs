//! What a finding is to show of an injection: the row, and what it had in common with the statement.

use std::collections::BTreeMap;

use super::Trigger;
use super::planner::Planner;
use crate::heuristics::names::names_an_identity;
use crate::postgres::rows::cell::Cell;
use crate::postgres::rows::plan::RowPlan;
use crate::postgres::sql::shape_of;
use crate::run::{Effect, ForeignRow, Injection, Relevance, SharedValue};

const MOST_CELLS: usize = 6;
const LONGEST_VALUE: usize = 200;

impl Planner<'_> {
    /// `is_for_a_read` says that the rows were made to meet a filter. `written` has their values, by table oid.
    pub fn injection(
        &self,
        plan: &RowPlan,
        (relevance, is_for_a_read): (Relevance, bool),
        written: &BTreeMap<u32, BTreeMap<String, Cell>>,
    ) -> Injection {
        let (request, is_insert) = (self.request, matches!(self.request.cause, Trigger::Insert(_)));
        let injection = Injection {
            scope_by: self.knowledge.roles(&plan.table).scoping_column().map(String::from),
            effect: if is_insert && !is_for_a_read { Effect::DrawnId } else { Effect::Row(self.row(plan, written)) },
            ..Injection::one(self.neighbour.scenario, &request.trigger, relevance)
        };
        let is_for_a_later_read = request.is_for_a_snapshot || (is_insert && is_for_a_read);
        match is_for_a_later_read || !self.neighbour.run.is_before_result(&request.tests) {
            true => injection,
            false => injection.suspecting(shape_of(&request.trigger)),
        }
    }

    fn row(&self, plan: &RowPlan, written: &BTreeMap<u32, BTreeMap<String, Cell>>) -> ForeignRow {
        let given = |plan: &RowPlan, column: &str| match written.get(&plan.table.oid)?.get(column)? {
            Cell::Text(text) if text.len() <= LONGEST_VALUE => Some(text.as_str()),
            _ => None,
        };
        let mut shared = vec![];
        for (at, plan) in plan.all().into_iter().enumerate() {
            let filter =
                if at == 0 { Some(&self.request.filter) } else { self.request.beside.get(&plan.table.bare_name) };
            let (roles, predicates) =
                (self.knowledge.roles(&plan.table), filter.into_iter().flat_map(|it| &it.predicates));
            shared.extend(predicates.filter_map(|it| roles.shared_value(it, given(plan, &it.column))));
        }
        shared.dedup_by(|next, first| (&next.column, &next.path) == (&first.column, &first.path));
        // Tests may agree on a platform or a direction too, but it is the id that one of them could change.
        let is_an_id = |it: &SharedValue| it.is_constant && names_an_identity(it.path.last().unwrap_or(&it.column));
        if shared.iter().any(is_an_id) {
            shared.iter_mut().for_each(|it| it.is_constant = is_an_id(it));
        }
        let mut columns = Vec::from_iter(plan.table.columns.iter().map(|column| &column.name));
        columns.sort_by_key(|name| !plan.predicates.contains_key(*name));
        let cells = columns.into_iter().filter_map(|name| Some((name.clone(), given(plan, name)?.into())));
        ForeignRow { cells: cells.take(MOST_CELLS).collect(), shared }
    }
}
