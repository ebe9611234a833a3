//! One CI job's share of the tests. Every shard goes by a rehearsal of the whole suite, saved or its own, so that all
//! agree on what is shared and what a foreign row looks like. It then judges only its own tests.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const MOST_SHARDS: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// From 1.
    pub index: u32,
    pub count: u32,
}

impl Shard {
    /// Whether `test` is in this shard, which depends only on its name. A subtest goes with its parent.
    pub fn has(self, test: &str) -> bool {
        let own_name = test.rfind("::").unwrap_or(0);
        let top = test[own_name..].find('/').map_or(test, |at| &test[..own_name + at]);
        let hash = Sha256::digest(top).first_chunk().copied().map_or(0, u32::from_be_bytes);
        hash % self.count + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, count)| Some((index.trim().parse().ok()?, count.trim().parse().ok()?)));
        let shard = numbers.map(|(index, count)| Self { index, count });
        shard
            .filter(|shard| (1..=shard.count).contains(&shard.index) && shard.count <= MOST_SHARDS)
            .ok_or_else(|| format!("a shard is I/N, such as 2/4, with I from 1 to N and N at most {MOST_SHARDS}"))
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_is_in_one_shard_with_its_subtests() {
        for name in ["a/b::TestC", "TestD", "x.py::test_y", ""] {
            let shards =
                |test: &str| (1..=5).filter(|index| Shard { index: *index, count: 5 }.has(test)).collect::<Vec<_>>();
            assert_eq!(shards(name).len(), 1);
            assert_eq!(shards(name), shards(&format!("{name}/sub/deeper")));
        }
        assert!(["0/2", "3/2", "1/0", "1", "a/b"].iter().all(|text| text.parse::<Shard>().is_err()));
    }
}
