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
}

/// `file` is relative to where cotenant was started.
fn hash(file: &str, name: &str) -> u64 {
    let digest = Sha256::new().chain_update(file).chain_update([0]).chain_update(name).finalize();
    digest.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl Functions {
    pub(super) fn add(&mut self, tests: &[String], functions: &[(String, String)]) {
        for test in tests.iter().filter(|_| !functions.is_empty()) {
            self.by_test.entry(test.clone()).or_default().extend(functions.iter().map(|(file, name)| hash(file, name)));
        }
    }

    pub(super) fn add_untold(&mut self, tests: &[String]) {
        for test in tests {
            if !self.untold.contains(test) {
                self.untold.insert(test.clone());
            }
        }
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
    }

    /// The tests that may send something from a function of one of these names. `None` if no test was seen to.
    pub fn tests_in<'a>(&self, file: &str, names: impl Iterator<Item = &'a str>) -> Option<Vec<&str>> {
        let hashes = BTreeSet::from_iter(names.map(|name| hash(file, name)));
        let mut seen =
            self.by_test.iter().filter(|(_, own)| !own.is_disjoint(&hashes)).map(|(test, _)| test).peekable();
        seen.peek()?;
        Some(seen.chain(&self.untold).map(String::as_str).collect())
    }

    #[cfg(test)]
    pub fn of(seen: &[(&str, &str, &str)]) -> Self {
        let mut functions = Self::default();
        seen.iter().for_each(|&(test, file, name)| functions.add(&[test.into()], &[(file.into(), name.into())]));
        functions
    }
}
