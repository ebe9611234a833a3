//! Where a record is.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Partition {
    pub topic: Arc<str>,
    pub index: i32,
}

/// An offset on the broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Real(pub i64);

/// An offset as clients see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Virtual(pub i64);

impl Real {
    pub fn plus(self, count: i64) -> Self {
        Self(self.0.saturating_add(count))
    }
}

pub struct Commit {
    pub partition: Partition,
    pub offset: Real,
    pub metadata: Option<String>,
}
