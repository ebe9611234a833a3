//! The tables, schemas, roles and databases that each test drops, and so takes for its own.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::heuristics::names::is_new_in_each_run;
use crate::heuristics::test_names::is_made_from;
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::Analysis;
use crate::run::maps::entry;
use crate::run::tracker::names;
use crate::run::users::Forgotten;
use crate::run::{NO_TEST, Resource, ResourceKind, Run};

const MOST_PER_TEST: usize = 1000;

/// By test. A table is known by its bare name. A role or a database counts only if the test did not create it again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scratch(BTreeMap<String, BTreeSet<Resource>>);

impl Scratch {
    pub fn record(&mut self, ObservedStatement { analysis, tests, .. }: &ObservedStatement, run: &Run) {
        if tests.len() > 1 || !(analysis.changes_schema || analysis.is_opaque) {
            return;
        }
        let of_kind = |kind, names: &[String]| Vec::from_iter(names.iter().map(|name| Resource::of(kind, name)));
        let dropped = [
            of_kind(ResourceKind::Table, &analysis.drops_tables),
            of_kind(ResourceKind::Schema, &analysis.drops_schemas),
            of_kind(ResourceKind::Role, &analysis.cluster.dropped_roles),
            of_kind(ResourceKind::Database, &analysis.cluster.dropped),
        ];
        let is_constant = |it: &Resource| !is_new_in_each_run(it.name()) && !is_made_from(it.name(), tests);
        // A schema that set-up code rebuilds is no one test's.
        if !analysis.drops_schemas.is_empty() && run.test_in_body(tests).is_none() {
            let known = entry(&mut self.0, NO_TEST);
            return known.extend(dropped.concat().into_iter().filter(is_constant).take(MOST_PER_TEST - known.len()));
        }
        for test in names(tests) {
            let known = entry(&mut self.0, test);
            known.extend(dropped.concat().into_iter().filter(is_constant).take(MOST_PER_TEST - known.len()));
            for created in created_by(analysis) {
                known.remove(&created);
            }
        }
    }

    pub fn is_dropped_by(&self, tests: &[String], resource: &Resource) -> bool {
        names(tests).any(|test| self.0.get(test).is_some_and(|dropped| dropped.contains(resource)))
    }

    /// With `None`, by anyone.
    pub fn dropped_by<'a>(&'a self, tests: Option<&'a [String]>) -> impl Iterator<Item = &'a Resource> {
        let is_wanted = move |test: &str| tests.is_none_or(|tests| names(tests).any(|wanted| wanted == test));
        self.0.iter().filter(move |(test, _)| is_wanted(test)).flat_map(|(_, dropped)| dropped)
    }

    pub fn forget(&mut self, forgotten: &Forgotten<'_>) {
        self.0.retain(|test, _| !forgotten.has(test));
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(BTreeSet::is_empty)
    }
}

/// The roles and databases that a statement creates.
pub fn created_by(analysis: &Analysis) -> impl Iterator<Item = Resource> {
    let roles = analysis.cluster.created_roles.iter().map(|name| Resource::of(ResourceKind::Role, name));
    roles.chain(analysis.creates_database.iter().map(|name| Resource::database(name)))
}
