//! What a faithful run changes about a foreign row: it takes real values, and the rest of its transaction comes with it.

use std::collections::BTreeMap;

use super::Trigger;
use super::planner::Planner;
use crate::postgres::client::server::{Cause, DbError};
use crate::postgres::client::table::{Column, Kind, Table};
use crate::postgres::model::filter::{ReadFilter, ReadFilters};
use crate::postgres::model::sharing::Sharing;
use crate::postgres::model::{Template, fingerprint};
use crate::postgres::rows::plan::RowPlan;
use crate::tenancy::Experiment;

impl<'a> Planner<'a> {
    /// A twin already writes what the suite does.
    pub fn is_faithful(&self) -> bool {
        self.neighbour.run.is_faithful() && !matches!(self.request.cause, Trigger::Twin(..))
    }

    /// A row that the suite inserted into `table`: one of the transaction that is being replayed, or else any.
    pub fn template_for(&self, table: &Table) -> Option<&'a Template> {
        let usage = self.knowledge.model.usage.get(&table.bare_name)?;
        let mut fitting: Vec<_> = usage.templates.iter().filter(|template| template.fits(table)).collect();
        // The seed must not decide what a test meets, so its own rows come first, and then the others in turn.
        fitting.sort_by_key(|template| template.tests != self.request.tests);
        let any = fitting.get(self.turn % fitting.len().max(1)).copied();
        let replayed = self.transaction.iter().find(|(name, row)| *name == table.bare_name && row.fits(table));
        replayed.map(|(_, row)| row).or(any)
    }

    /// Plans the rows of the transaction that `plan`, which was made from `template`, does not already insert.
    pub async fn siblings(&mut self, plan: &RowPlan, template: &Template) -> Result<Vec<RowPlan>, DbError> {
        let mut rows: Vec<_> = self.transaction.iter().collect();
        for (at, table) in plan.tables().into_iter().enumerate() {
            let is_planned = |(name, row): &&(String, Template)| {
                *name == table.bare_name && (at > 0 || row.has_the_values_of(template))
            };
            if let Some(position) = rows.iter().position(is_planned) {
                rows.remove(position);
            }
        }
        let mut siblings = vec![];
        for (name, row) in rows {
            let Some(table) = self.database.table_named(name, &plan.table).await? else { continue };
            if !row.fits(&table) || !table.holds_rows() || self.sharing(&table).await? != Sharing::Shared {
                continue;
            }
            match self.plan(table, Some(row), &ReadFilter::default(), &ReadFilters::new(), &mut vec![]).await {
                Ok(sibling) => siblings.push(sibling),
                Err(error) if error.cause == Cause::Refused => {}
                Err(error) => return Err(error),
            }
        }
        Ok(siblings)
    }

    /// For each column whose format cotenant could get wrong, a value that a run after the rehearsal wrote there.
    ///
    /// A value that the rehearsal wrote too is a test's own constant, which is only used where a failure quoted the
    /// value that was made up in its place.
    pub async fn real_values(&mut self, table: &Table) -> BTreeMap<String, String> {
        let mut values = BTreeMap::new();
        let Experiment::Faithful { quoted, .. } = &self.neighbour.run.request.experiment else { return values };
        if !self.is_faithful() {
            return values;
        }
        let rehearsed = &self.knowledge.roles(table).usage.inserted;
        // A test that reads one page and finds its own constant there would take the foreign row for its own.
        let mut filters = self.knowledge.model.filters_of(&self.request.tests);
        let reads_a_page =
            filters.any(|(name, filters)| *name == table.bare_name && filters.iter().any(|it| it.page > 0));
        let is_quoted = |column: &Column| !reads_a_page && quoted.contains(&(table.name.clone(), column.name.clone()));
        let rows = self.neighbour.state.later_rows.lock().of(&self.request.database, &table.bare_name);
        let mut candidates: BTreeMap<&str, (&Column, Vec<_>)> = BTreeMap::new();
        for row in rows.iter().filter(|row| row.fits(table)) {
            for (at, datum) in row.values.iter().enumerate() {
                let Some(column) = row.column(table, at) else { continue };
                let is_new = !rehearsed.contains(&fingerprint(&row.columns, at, datum));
                if matches!(column.kind(), Kind::Text | Kind::Json | Kind::Bytes) && (is_new || is_quoted(column)) {
                    candidates.entry(&column.name).or_insert((column, vec![])).1.push(datum);
                }
            }
        }
        for (column, candidates) in candidates.into_values() {
            // Taking each in turn keeps them distinct for as long as they last. After that, a unique index refuses one.
            let used = self.memory.real_values_used.entry((table.oid, column.name.clone())).or_default();
            let datum = candidates[*used % candidates.len()];
            *used += 1;
            values.extend(self.database.text_of(datum, column).await.map(|text| (column.name.clone(), text)));
        }
        values
    }
}
