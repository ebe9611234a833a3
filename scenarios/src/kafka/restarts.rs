//! Where a test's consumers commit and then join their group again, as in a restart or a rebalance.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_proxy::kafka::Request;
use serde::{Deserialize, Serialize};

use crate::run::NO_TEST;
use crate::run::users::Forgotten;

/// By test. A commit is known by how many the test has made, since its group's name may be new in each run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Restarts(BTreeMap<String, Commits>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Commits {
    last_before_a_join: BTreeSet<u32>,
    #[serde(skip)]
    count: u32,
    /// By group, since it was last joined.
    #[serde(skip)]
    latest: BTreeMap<String, u32>,
}

/// `None` where tests run side by side, and their commits cannot be counted apart.
fn name_of(tests: &[String]) -> Option<&str> {
    (tests.len() <= 1).then(|| tests.first().map_or(NO_TEST, String::as_str))
}

impl Restarts {
    /// For a commit, returns its number.
    pub fn record(&mut self, request: Request<'_>, tests: &[String]) -> Option<u32> {
        match request {
            Request::Commit { group } => {
                let commits = self.0.entry(name_of(tests)?.into()).or_default();
                commits.count = commits.count.saturating_add(1);
                commits.latest.insert(group.into(), commits.count);
                return Some(commits.count);
            }
            Request::Join { group, .. } => {
                let commits = self.0.get_mut(name_of(tests)?)?;
                commits.last_before_a_join.extend(commits.latest.remove(group));
            }
            Request::CommitInTransaction { .. } | Request::LatestOffset { .. } | Request::Committed { .. } => {}
        }
        None
    }

    pub fn forget(&mut self, forgotten: &Forgotten<'_>) {
        self.0.retain(|test, _| !forgotten.has(test));
    }

    pub fn is_empty(&self) -> bool {
        self.0.values().all(|commits| commits.last_before_a_join.is_empty())
    }

    pub fn is_last_before_a_join(&self, tests: &[String], number: u32) -> bool {
        name_of(tests).and_then(|test| self.0.get(test)).is_some_and(|it| it.last_before_a_join.contains(&number))
    }
}
