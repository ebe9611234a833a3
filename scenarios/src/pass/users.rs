//! Whether a constant is one test's alone.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::heuristics::test_names::family;

/// The tests that used one value. All the cases of a parametrised test count as one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Users {
    /// It was used between tests, or the runner does not name them.
    #[default]
    Unknown,
    /// A single test can explain every use, and it is one of these, by the hash of its name.
    OneOf(Vec<u64>),
    Several,
}

impl Users {
    /// For one use, made while `tests` were running.
    pub fn of(tests: &[String]) -> Self {
        let hash = |test: &String| {
            let mut hasher = DefaultHasher::new();
            family(test).hash(&mut hasher);
            hasher.finish()
        };
        if tests.is_empty() { Self::Unknown } else { Self::OneOf(tests.iter().map(hash).collect()) }
    }

    pub fn add(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Several, _) | (_, Self::Unknown) => {}
            (Self::OneOf(known), Self::OneOf(more)) => {
                known.retain(|test| more.contains(test));
                if known.is_empty() {
                    *self = Self::Several;
                }
            }
            _ => self.clone_from(other),
        }
    }

    pub fn are_several(&self) -> bool {
        *self == Self::Several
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
