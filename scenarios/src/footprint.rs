//! What a quiet run shows about who uses each shared resource, and how.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crate::{FindingKind, Resource, Tests};

#[derive(Debug, Default)]
pub struct Footprint {
    pub visits: BTreeMap<Resource, Visits>,
    pub tells: Vec<Tell>,
    /// How many writes, at the least, came from outside the proxy.
    pub outside: BTreeMap<Resource, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct User {
    pub tests: Tests,
    /// The name of its process, if that is known to be no part of any test. It is looked up only
    /// where there are claims.
    pub stranger: Option<Arc<str>>,
}

/// When each user first and last used one resource.
#[derive(Debug, Default)]
pub struct Visits(pub BTreeMap<User, Span>);

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: Instant,
    pub end: Instant,
}

/// A sign of a flaw that needs no neighbour to be seen.
#[derive(Debug)]
pub struct Tell {
    pub kind: FindingKind,
    pub tests: Tests,
    pub resource: Resource,
    /// The statement, or for a drain, what the consumer did.
    pub trigger: String,
}

impl Span {
    pub fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    pub fn with(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }
}

impl Visits {
    pub(crate) fn add(&mut self, user: &User) {
        let now = Instant::now();
        self.extend(user, Span { start: now, end: now });
    }

    fn extend(&mut self, user: &User, span: Span) {
        self.0.entry(user.clone()).and_modify(|known| *known = known.with(span)).or_insert(span);
    }
}

impl Footprint {
    pub(crate) fn visited(&mut self, resource: Resource, visits: &Visits, counts: impl Fn(&User) -> bool) {
        for (user, span) in visits.0.iter().filter(|(user, _)| counts(user)) {
            self.visits.entry(resource.clone()).or_default().extend(user, *span);
        }
    }
}
