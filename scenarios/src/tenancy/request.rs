//! What one run asks of the neighbour.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{NeighbourLog, TenancyRun};
use crate::postgres::hooks::ObservedStatement;
use crate::postgres::shape_of;
use crate::run::{NO_TEST, Resource};

pub const LEFT_ALONE: &str = "the suite isolates it, or its finding is accepted";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TenancyRequest {
    pub experiment: Experiment,
    /// If given, the only tests that are injected into. Foreign rows are then taken out between tests.
    pub aims: Option<Aims>,
    /// By test, the only statement that is injected into. One for [`NO_TEST`] holds for all.
    pub only_statements: BTreeMap<String, OnlyStatement>,
    /// If given, the only resources that have a neighbour.
    pub shared_today: Option<BTreeSet<Resource>>,
    pub left_alone: Arc<LeftAlone>,
    pub order: Order,
    /// By test, what to empty while it runs.
    pub wipes: BTreeMap<String, ForcedWipe>,
}

/// Statements are told by their shapes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OnlyStatement {
    pub shape: String,
    /// Its foreign rows are taken out ahead of these, which could otherwise see them too.
    pub hidden_from: Vec<String>,
}

/// What gets no foreign data, because the suite isolates it or its finding is accepted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LeftAlone {
    pub for_all: BTreeSet<Resource>,
    pub by_test: BTreeMap<String, BTreeSet<Resource>>,
    /// By test, what keeps its order too. Isolation says nothing about order.
    pub accepted: BTreeMap<String, BTreeSet<Resource>>,
}

impl LeftAlone {
    pub fn has(&self, resource: &Resource, tests: &[String]) -> bool {
        let has_it = |test: &String| self.by_test.get(test).is_some_and(|resources| resources.contains(resource));
        self.for_all.contains(resource) || tests.iter().any(has_it)
    }

    pub fn keeps_its_order(&self, resource: &Resource, tests: &[String]) -> bool {
        tests.iter().any(|test| self.accepted.get(test).is_some_and(|resources| resources.contains(resource)))
    }
}

/// The order that `shuffle` gives to rows that may come in any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// The opposite of the server's. It needs nothing of the rows, but is only as steady as the server's is.
    #[default]
    Reversed,
    /// By what the rows hold.
    Descending,
    Ascending,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForcedWipe {
    pub table: Resource,
    pub when: WipeTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WipeTime {
    /// Between the test's write and its read, as another test would. It has all that the other's statement empties.
    Midway(Vec<Resource>),
    /// Ahead of the test's first use. That shows whether what others left there is why it fails.
    First,
}

/// By test, the one resource to inject into, or `None` for all.
pub type Aims = BTreeMap<String, Option<Resource>>;

/// The variations of a run that show why a test failed beside the neighbour.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Experiment {
    #[default]
    Usual,
    /// The neighbour connects, asks and holds as in the logged run, and adds nothing. A test that fails this and passes a
    /// quiet run minds cotenant and not foreign data. It may need every connection of its role, for example.
    Placebo(NeighbourLog),
    /// The neighbour stays as close as it can to what a second copy of the suite would do. It writes values that the
    /// suite wrote, replays the inserts of a transaction together, and builds no backlog ahead of a test's own records.
    /// This clears a test that rejects a made-up value, such as a wrong checksum, which no real neighbour would write.
    Faithful {
        /// The log of a run in which the tests passed, and so produced all their records.
        control: NeighbourLog,
        /// The tables and columns whose made-up value a failure quoted. Even a test's own constant is used there.
        quoted: BTreeSet<(String, String)>,
    },
    /// Made-up rows as usual, but one at a time and only where the logged run had rows. There may be too few real values
    /// to fill a LIMIT. A test that passes with as few made-up rows minds their number, and not their values.
    SameRows(NeighbourLog),
    /// Topics get as large a backlog as a run may have.
    LargestBacklog,
}

impl TenancyRequest {
    /// For a run in which the tests meet only what other tests do.
    pub fn aimed_at_none() -> Self {
        Self { aims: Some(Aims::new()), ..Self::default() }
    }
}

impl From<Experiment> for TenancyRequest {
    fn from(experiment: Experiment) -> Self {
        Self { experiment, ..Self::default() }
    }
}

impl TenancyRun {
    pub(crate) fn is_placebo(&self) -> bool {
        matches!(self.request.experiment, Experiment::Placebo(_))
    }

    pub(crate) fn is_faithful(&self) -> bool {
        matches!(self.request.experiment, Experiment::Faithful { .. })
    }

    pub(crate) fn is_aimed_at(&self, resource: &Resource, tests: &[String]) -> bool {
        let is_aim = |aims: &Aims| {
            tests.iter().filter_map(|test| aims.get(test)).any(|aim| aim.as_ref().is_none_or(|aim| aim == resource))
        };
        self.is_in_focus(resource) && self.request.aims.as_ref().is_none_or(is_aim)
    }

    fn only_statement(&self, tests: &[String]) -> Option<&OnlyStatement> {
        let only = |test: &str| self.request.only_statements.get(test);
        tests.iter().find_map(|test| only(test)).or(only(NO_TEST))
    }

    pub(crate) fn leaves_out(&self, ObservedStatement { tests, sql, .. }: &ObservedStatement) -> bool {
        self.only_statement(tests).is_some_and(|only| only.shape != shape_of(sql))
    }

    pub(crate) fn hides_rows(&self, tests: &[String]) -> bool {
        self.only_statement(tests).is_some_and(|only| !only.hidden_from.is_empty())
    }

    pub(crate) fn hides_rows_from(&self, ObservedStatement { tests, sql, .. }: &ObservedStatement) -> bool {
        self.only_statement(tests).is_some_and(|only| only.hidden_from.contains(&shape_of(sql)))
    }

    /// The reason, if the resource is to get no foreign data while `tests` run.
    pub(crate) fn why_left_alone(&self, resource: &Resource, tests: &[String]) -> Option<&'static str> {
        self.request.left_alone.has(resource, tests).then_some(LEFT_ALONE)
    }

    /// Whether a neighbour may use the resource. If only the lack of a real neighbour forbids that, the journal says so.
    pub(crate) fn may_crowd(&self, resource: &Resource, tests: &[String]) -> bool {
        let is_shared = self.faults().is_some()
            || self.request.shared_today.as_ref().is_none_or(|shared| shared.contains(resource));
        if !is_shared {
            self.journal.lock().spare(resource.clone(), "nobody in this suite shares it");
        }
        is_shared && self.is_aimed_at(resource, tests)
    }
}
