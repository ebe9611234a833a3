//! Which of the project's functions were on the stack when each test sent something.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Functions {
    /// Hashes keep the saved rehearsal small.
    by_test: BTreeMap<String, BTreeSet<u64>>,
    /// The tests with traffic of which no hook told, and which may so have run any function.
    untold: BTreeSet<String>,
    /// Those that ran between tests, or in a fixture that tests share.
    for_all: BTreeSet<u64>,
}

pub enum Seen<'a> {
    Never,
    /// With the tests of which no hook told.
    In(Vec<&'a str>),
    ForAll,
}

/// `file` is relative to where cotenant was started.
fn hash(file: &str, name: &str) -> u64 {
    let digest = Sha256::new().chain_update(file).chain_update([0]).chain_update(name).finalize();
    digest.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl Functions {
    /// With no `tests`, they ran for all.
    pub(super) fn add(&mut self, tests: &[String], functions: &[(String, String)]) {
        let hashes = functions.iter().map(|(file, name)| hash(file, name));
        if tests.is_empty() {
            self.for_all.extend(hashes.clone());
        }
        for test in tests.iter().filter(|_| !functions.is_empty()) {
            self.by_test.entry(test.clone()).or_default().extend(hashes.clone());
        }
    }

    pub(super) fn add_untold(&mut self, tests: &[String]) {
        self.untold.extend(tests.iter().cloned());
    }

    pub fn with_traffic_from<'a>(mut self, tests: impl Iterator<Item = &'a String>) -> Self {
        self.untold.extend(tests.filter(|test| !self.by_test.contains_key(*test)).cloned());
        self
    }

    /// Takes `later` in place of what is known of the tests that are outdated.
    pub fn update(&mut self, later: Self, is_outdated: impl Fn(&str) -> bool) {
        self.by_test.retain(|test, _| !is_outdated(test));
        self.untold.retain(|test| !is_outdated(test));
        self.by_test.extend(later.by_test);
        self.untold.extend(later.untold);
        self.for_all.extend(later.for_all);
    }

    /// Which tests have sent something from a function of one of these names.
    pub fn tests_in(&self, file: &str, names: &[&str]) -> Seen<'_> {
        let hashes = BTreeSet::from_iter(names.iter().map(|name| hash(file, name)));
        let tests =
            Vec::from_iter(self.by_test.iter().filter(|(_, own)| !own.is_disjoint(&hashes)).map(|(test, _)| test));
        match tests[..] {
            _ if !self.for_all.is_disjoint(&hashes) => Seen::ForAll,
            [] => Seen::Never,
            _ => Seen::In(tests.into_iter().chain(&self.untold).map(String::as_str).collect()),
        }
    }

    #[cfg(test)]
    pub fn of(seen: &[(&str, &str, &str)]) -> Self {
        let mut functions = Self::default();
        seen.iter().for_each(|&(test, file, name)| functions.add(&[test.into()], &[(file.into(), name.into())]));
        functions
    }
}
