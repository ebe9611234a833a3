//! Keys that are looked up for every statement, and are seldom new.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

/// Copies the key only if it is new.
pub(crate) fn entry<'a, Q, V>(map: &'a mut BTreeMap<Q::Owned, V>, key: &Q) -> &'a mut V
where
    Q: ToOwned<Owned: Ord + Borrow<Q>> + Ord + ?Sized,
    V: Default,
{
    if !map.contains_key(key) {
        return map.entry(key.to_owned()).or_default();
    }
    #[expect(clippy::unwrap_used, reason = "it has just been found")]
    map.get_mut(key).unwrap()
}

/// A hash that is the same in every process of one build. That is enough, since a saved rehearsal is not used after an
/// upgrade.
pub(crate) fn hash(value: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = std::hash::DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
