//! Hashes of the values in a statement. A timeline has very many such sets, and each is small.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Values(Box<[u64]>);

impl Values {
    pub fn is_disjoint(&self, other: &Self) -> bool {
        self.0.iter().all(|value| other.0.binary_search(value).is_err())
    }
}

impl FromIterator<u64> for Values {
    fn from_iter<I: IntoIterator<Item = u64>>(hashes: I) -> Self {
        let mut hashes = Vec::from_iter(hashes);
        hashes.sort_unstable();
        hashes.dedup();
        Self(hashes.into())
    }
}
