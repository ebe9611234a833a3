//! Which tests are worth a survey for the application's races, as far as a quiet run shows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::postgres::hooks::ObservedStatement;
use crate::postgres::sql::WriteKind;
use crate::run::Run;
use crate::run::maps::entry;
use crate::run::tracker::names;
use crate::run::users::Forgotten;

/// By test. Its set-up and its teardown do not count.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Leads(BTreeMap<String, Lead>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Lead {
    /// The bare names of the tables that it read, and then updated or inserted into.
    pub read_then_written: BTreeSet<String>,
    pub writes: bool,
    pub writes_in_a_transaction: bool,
    #[serde(skip)]
    read: BTreeSet<String>,
}

impl Leads {
    pub fn record(&mut self, observed: &ObservedStatement, is_in_transaction: bool, run: &Run) {
        let ObservedStatement { analysis, tests, .. } = observed;
        for test in names(tests) {
            let is_new = |name| self.0.get(test).is_none_or(|lead| !lead.read.contains(name));
            if (analysis.writes.is_empty() && !analysis.reads.iter().any(|it| is_new(&it.relation.name)))
                || !run.is_in_body(test)
            {
                continue;
            }
            let lead = entry(&mut self.0, test);
            if analysis.writes.is_empty() {
                lead.read.extend(analysis.reads.iter().map(|read| read.relation.name.clone()));
            }
            for write in &analysis.writes {
                lead.writes = true;
                lead.writes_in_a_transaction |= is_in_transaction;
                if matches!(write.kind, WriteKind::Insert { .. } | WriteKind::Update { .. }) {
                    lead.read_then_written.extend(lead.read.get(&write.relation.name).cloned());
                }
            }
        }
    }

    pub fn forget(&mut self, forgotten: &Forgotten<'_>) {
        self.0.retain(|test, _| !forgotten.has(test));
    }

    pub fn of(&self, test: &str) -> Option<&Lead> {
        self.0.get(test)
    }

    pub fn tests(&self, is_wanted: fn(&Lead) -> bool) -> impl Iterator<Item = String> {
        self.0.iter().filter(move |(_, lead)| is_wanted(lead)).map(|(test, _)| test.clone())
    }
}
