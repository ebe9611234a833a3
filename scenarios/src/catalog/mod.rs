//! The table of scenarios. A new one is a file in its method's folder, and a row here.

mod active_run;
mod stored;

use std::collections::BTreeSet;

pub use active_run::{ActiveRun, RunLog, RunSpec};

use crate::races::{self, Races, race, retry};
use crate::run::{Fault, FaultKind, Faults, FindingId, ResourceKind, ScenarioId};
use crate::scenario::{Rehearsed, ScenarioSpec, Survey};
use crate::tenancy::{Tenancy, flood, history, redeliver, shuffle, siblings, twin, writer};
use crate::timing::{Schedule, Timing, lag, late_join, slow};

/// In the order in which their passes run. `redeliver` has a row for each of its two methods.
const TABLE: &[Row] = &[
    Row::Tenancy(siblings::SPEC),
    Row::Tenancy(writer::SPEC),
    Row::Tenancy(flood::SPEC),
    Row::Tenancy(shuffle::SPEC),
    Row::Timing(slow::SPEC),
    Row::Timing(late_join::SPEC),
    Row::Timing(lag::SPEC),
    Row::Tenancy(history::SPEC),
    Row::Tenancy(twin::SPEC),
    Row::Tenancy(redeliver::SPEC),
    Row::Races(races::redeliver::SPEC),
    Row::Races(race::SPEC),
    Row::Races(retry::SPEC),
];

enum Row {
    Tenancy(ScenarioSpec<Tenancy>),
    Timing(ScenarioSpec<Timing>),
    Races(ScenarioSpec<Races>),
}

impl Row {
    fn id(&self) -> ScenarioId {
        let (Self::Tenancy(ScenarioSpec { id, .. })
        | Self::Timing(ScenarioSpec { id, .. })
        | Self::Races(ScenarioSpec { id, .. })) = self;
        *id
    }

    fn has_work(&self, rehearsed: &Rehearsed<'_>) -> bool {
        let (Self::Tenancy(ScenarioSpec { has_work, .. })
        | Self::Timing(ScenarioSpec { has_work, .. })
        | Self::Races(ScenarioSpec { has_work, .. })) = self;
        has_work(rehearsed)
    }
}

impl ScenarioId {
    pub fn all() -> impl Iterator<Item = Self> {
        TABLE.chunk_by(|a, b| a.id() == b.id()).map(|rows| rows[0].id())
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|scenario| scenario.name == name)
    }

    pub fn has_work(self, rehearsed: &Rehearsed<'_>, schedule: &Schedule) -> bool {
        self.holds.is_some_and(|held| schedule.has_work_for(held))
            || TABLE.iter().any(|row| row.id() == self && row.has_work(rehearsed))
    }

    /// The tests in which it may find a race of the application's. `None` if it looks for no race.
    pub fn tests_to_survey(self, rehearsed: &Rehearsed<'_>) -> Option<BTreeSet<String>> {
        self.survey().map(|tests| tests(rehearsed))
    }

    pub fn makes_surveys(self) -> bool {
        self.survey().is_some()
    }

    fn survey(self) -> Option<Survey> {
        TABLE.iter().find_map(|row| match row {
            Row::Races(spec) if spec.id == self => spec.surveys,
            _ => None,
        })
    }

    /// Whether it has nothing to do but try the application.
    pub fn only_tries_the_application(self) -> bool {
        self.finds.is_in_application()
    }

    /// The scenario that leads to this kind of finding. `None` for a kind that a quiet run shows.
    pub fn finding(kind: FindingId) -> Option<Self> {
        match kind {
            FindingId::CHECK_THEN_INSERT => Some(race::SPEC.id),
            FindingId::LEFTOVERS => Some(history::SPEC.id),
            FindingId::NOT_IDEMPOTENT => Some(redeliver::SPEC.id),
            _ => Self::all().find(|scenario| scenario.finds == kind || scenario.warns_of == Some(kind)),
        }
    }
}

impl Faults {
    /// The scenarios that bring these faults about.
    pub fn scenarios(&self) -> Vec<ScenarioId> {
        let of = |fault: &Fault| match (fault.kind, fault.target.is(ResourceKind::Table)) {
            (FaultKind::Crowd { .. }, true) => writer::SPEC.id,
            (FaultKind::Crowd { .. }, false) => flood::SPEC.id,
            (FaultKind::Slow(_), _) => slow::SPEC.id,
            (_, true) => retry::SPEC.id,
            (_, false) => redeliver::SPEC.id,
        };
        ScenarioId::all().filter(|scenario| self.0.iter().any(|fault| of(fault) == *scenario)).collect()
    }
}

impl FindingId {
    pub fn all() -> impl Iterator<Item = Self> {
        let of_scenarios = ScenarioId::all().flat_map(|scenario| scenario.warns_of.into_iter().chain([scenario.finds]));
        Self::GENERAL.into_iter().chain(Self::IN_APPLICATION).chain(of_scenarios).collect::<BTreeSet<_>>().into_iter()
    }
}
