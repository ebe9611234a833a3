//! The identities that foreign records carried in one pass. Whatever else turns up with one of them
//! was derived from a foreign record by the application.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::heuristics::records::{SHORTEST_UNMISTAKABLE_TEXT, is_unmistakable};

/// Identities are indexed by this many bytes, so that one scan looks for them all.
const PREFIX: usize = 4;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Minted(HashMap<[u8; PREFIX], Vec<Vec<u8>>>);

impl Minted {
    pub(crate) fn add(&mut self, identity: Vec<u8>) {
        if is_unmistakable(&identity)
            && let Some(prefix) = identity.first_chunk()
        {
            self.0.entry(*prefix).or_default().push(identity);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn occurs_in(&self, bytes: &[u8]) -> bool {
        let starts_at = |at: usize| {
            let candidates = bytes[at..].first_chunk().and_then(|prefix| self.0.get(prefix));
            candidates.into_iter().flatten().any(|identity| bytes[at..].starts_with(identity))
        };
        !self.is_empty() && (0..bytes.len()).any(starts_at)
    }

    /// Like a search for whole identities, but a failure message may have abbreviated them.
    pub fn is_quoted_in(&self, message: &str) -> bool {
        let ends = self
            .0
            .values()
            .flatten()
            .flat_map(|identity| [identity.first_chunk::<SHORTEST_UNMISTAKABLE_TEXT>(), identity.last_chunk()])
            .flatten();
        ends.filter_map(|end| str::from_utf8(end).ok()).any(|end| message.contains(end))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_and_unmistakable_identities_are_found() {
        let mut minted = Minted::default();
        minted.add(b"k7".into());
        minted.add(b"3fa9c2d1e0b4".into());
        assert!(minted.occurs_in(b"\x18order-3fa9c2d1e0b4"));
        assert!(!minted.occurs_in(b"k7 3fa9c2d1e0"));
        assert!(minted.is_quoted_in("'3fa9c2d1...' != 'mine'"));
    }
}
