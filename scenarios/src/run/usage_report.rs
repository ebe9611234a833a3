//! What a quiet run shows about who uses each shared resource, and how.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{FindingId, Resource, Span, Tests, Uses};
use crate::heuristics::names;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UsageReport {
    pub visits: BTreeMap<Resource, Accesses>,
    pub symptoms: Vec<Symptom>,
    /// How many writes, at the least, came from outside the proxy.
    pub outside: BTreeMap<Resource, u64>,
    /// What the run left that was not there before, with `*` for the generated parts of a name. This is also filled in
    /// for runs that are not quiet.
    pub leaks: BTreeMap<Resource, Leak>,
    /// A server went away during the run, whether or not it came back.
    pub outage: Option<String>,
    /// For each table and topic, even one that the run created, what was done to it in each database that has one.
    pub uses: BTreeMap<Resource, Vec<Uses>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Leak {
    pub count: u64,
    /// The count is of rows, and not of things with that name.
    pub is_rows: bool,
    /// Every run will add as much. Otherwise it may be only the first, as with a migration.
    pub recurs: bool,
    pub tests: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Actor {
    pub tests: Tests,
    /// The name of its process, if that is known to be no part of any test. It is looked up only
    /// where there are claims.
    pub stranger: Option<Arc<str>>,
}

/// When each actor first and last used one resource.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Accesses(pub BTreeMap<Actor, Span>);

/// A sign of a flaw that needs no neighbour to be seen.
#[derive(Debug, Serialize, Deserialize)]
pub struct Symptom {
    pub kind: FindingId,
    pub tests: Tests,
    pub resource: Resource,
    /// The statement, or for a drain, what the consumer did.
    pub trigger: String,
}

impl Accesses {
    pub(crate) fn add(&mut self, actor: &Actor) {
        let now = Instant::now();
        self.extend(actor, Span { start: now, end: now });
    }

    fn extend(&mut self, actor: &Actor, span: Span) {
        self.0.entry(actor.clone()).and_modify(|known| *known = known.with(span)).or_insert(span);
    }
}

impl UsageReport {
    /// Notes one thing that was left under `name`.
    pub(crate) fn left(&mut self, name: &Resource, is_new_each_run: bool, tests: &[String]) {
        let pattern = names::pattern_of(name.as_str());
        let leak = self.leaks.entry(Resource::parse(&pattern)).or_default();
        leak.count += 1;
        leak.recurs |= is_new_each_run || names::looks_generated(name.name());
        leak.tests.extend(tests.iter().cloned());
    }

    pub(crate) fn add_accesses(&mut self, resource: Resource, accesses: &Accesses, counts: impl Fn(&Actor) -> bool) {
        for (actor, span) in accesses.0.iter().filter(|(actor, _)| counts(actor)) {
            self.visits.entry(resource.clone()).or_default().extend(actor, *span);
        }
    }
}
