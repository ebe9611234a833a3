//! Whether a constant is one test's alone.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::heuristics::test_names::TestName;

/// More than two are kept, so that a value stays shared when one of its tests is forgotten.
const ENOUGH_USES: usize = 4;
const MOST_USES: usize = 16;

/// The tests that used one value. Each use is the tests that were running, by the hashes of their names. All the cases
/// of a parametrised test count as one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Users(Vec<Vec<u64>>);

/// The tests of a saved rehearsal that have changed or gone since.
pub(crate) struct Forgotten<'a> {
    names: BTreeSet<&'a str>,
    hashes: BTreeSet<u64>,
}

fn hash(test: &str) -> u64 {
    super::hash(TestName(test).family())
}

impl Users {
    /// For one use, made while `tests` were running. With none, it tells nothing.
    pub fn of(tests: &[String]) -> Self {
        Self(if tests.is_empty() { vec![] } else { vec![tests.iter().map(|test| hash(test)).collect()] })
    }

    /// For a value that is no test's, such as one in the query of a view.
    pub fn several() -> Self {
        Self(vec![vec![]])
    }

    pub fn add(&mut self, other: &Self) {
        for tests in &other.0 {
            let has_room = self.0.len() < ENOUGH_USES || (self.0.len() < MOST_USES && !self.are_several());
            if has_room && !self.0.contains(tests) {
                self.0.push(tests.clone());
            }
        }
    }

    /// Whether no single test explains every use.
    pub fn are_several(&self) -> bool {
        self.0.first().is_some_and(|first| !first.iter().any(|test| self.0.iter().all(|tests| tests.contains(test))))
    }

    pub fn has(&self, test: &str) -> bool {
        self.0.contains(&vec![hash(test)])
    }

    pub fn forget(&mut self, forgotten: &Forgotten<'_>) {
        self.0.retain(|tests| !tests.iter().any(|test| forgotten.hashes.contains(test)));
    }
}

impl<'a> Forgotten<'a> {
    pub fn new(tests: &'a [String]) -> Self {
        Self {
            names: tests.iter().map(String::as_str).collect(),
            hashes: tests.iter().map(|test| hash(test)).collect(),
        }
    }

    pub fn has(&self, test: &str) -> bool {
        self.names.contains(test)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_several(uses: &[&[&str]]) -> bool {
        let mut users = Users::default();
        uses.iter().for_each(|tests| users.add(&Users::of(&Vec::from_iter(tests.iter().map(|it| it.to_string())))));
        users.are_several()
    }

    #[test]
    fn a_value_has_several_users_only_if_no_one_test_explains_every_use() {
        assert!(are_several(&[&["a"], &[], &["b"]]));
        assert!(are_several(&[&["a", "b"], &["b", "c"], &["a", "c"]]));
        assert!(!are_several(&[&["a", "b"], &["b", "c"], &[]]));
        assert!(!are_several(&[&["f.py::test_a[1]"], &["f.py::test_a[2]"]]));
    }
}
