//! What each test of a quiet run did to one table or topic. It shows what a suite isolates, and which tests can meet
//! each other's data.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Span, Tests};

/// A table of the same name in another database has another of these.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Uses {
    /// In the order in which they began.
    pub by_tests: Vec<Use>,
    /// In the order in which they came.
    pub wipes: Vec<Wipe>,
    /// One test creates its database, and no other uses that.
    pub is_private: bool,
    pub origin: Origin,
    /// It is a table that draws ids from a sequence of its own.
    pub has_sequence: bool,
}

/// Where a later run finds the resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// In a database that each run makes anew.
    Run,
    /// In the database that the server's URL names.
    Home,
    /// On a broker, behind a proxy that can hide the records of earlier runs.
    Broker,
    #[default]
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Use {
    pub tests: Tests,
    pub span: Span,
    /// It read with no key of its own.
    pub is_unkeyed: bool,
    /// It read after it had committed an insert.
    pub reads_its_writes: bool,
    /// The first write that it committed.
    pub first_commit: Option<Arc<str>>,
    /// Something that it committed was still there when it ended.
    pub leaves: bool,
    /// It deleted more than it had inserted, other than by a wipe.
    pub deletes_others: bool,
    /// Given if all of it was in transactions that rolled back.
    pub rollback: Option<Rollback>,
    /// Hashes of the first few constants that it inserted or sought.
    pub constants: BTreeSet<u64>,
    /// The same for values that look generated.
    pub minted: BTreeSet<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rollback {
    /// A library may end each read with a rollback, which isolates nothing.
    pub undoes_writes: bool,
    /// The test's own code asked for it, as far as its runner tells.
    pub is_in_body: bool,
}

/// A committed request that left the resource empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wipe {
    pub tests: Tests,
    #[serde(with = "crate::run::epoch")]
    pub at: Instant,
    pub statement: Arc<str>,
    /// A hash that is the same wherever the same code wipes.
    pub shape: u64,
    pub is_in_body: bool,
}

impl Use {
    pub fn new(tests: &Tests, at: Instant) -> Self {
        Self {
            tests: tests.clone(),
            span: Span { start: at, end: at },
            is_unkeyed: false,
            reads_its_writes: false,
            first_commit: None,
            leaves: false,
            deletes_others: false,
            rollback: None,
            constants: BTreeSet::new(),
            minted: BTreeSet::new(),
        }
    }

    /// The test that made it, if that is known.
    pub fn test(&self) -> Option<&String> {
        self.tests.first().filter(|_| self.tests.len() == 1)
    }
}

impl Uses {
    pub fn new(mut by_tests: Vec<Use>, mut wipes: Vec<Wipe>, is_private: bool) -> Self {
        by_tests.sort_by_key(|it| it.span.start);
        wipes.sort_by_key(|it| it.at);
        Self { by_tests, wipes, is_private, origin: Origin::Other, has_sequence: false }
    }

    /// Whether the run left its rows as it found them.
    pub fn are_left_as_found(&self) -> bool {
        self.wipes.is_empty() && self.by_tests.iter().all(|it| !it.leaves && !it.deletes_others)
    }

    /// The wipes that came after `start` and before `end`.
    pub fn wipes_between(&self, start: Instant, end: Instant) -> &[Wipe] {
        let later = &self.wipes[self.wipes.partition_point(|it| it.at < start)..];
        &later[..later.partition_point(|it| it.at <= end)]
    }
}
