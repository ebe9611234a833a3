//! The scenarios, kinds of finding and injection record of the first release. Code that was written against it
//! matches on these, so they never grow. [`ScenarioId`](super::ScenarioId) and [`FindingId`](super::FindingId) do.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Injection, Relevance};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    Writer,
    Flood,
    Slow,
    LateJoin,
    Shuffle,
    History,
    Twin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    OwnsTable,
    OwnsTopic,
    Unordered,
    Leftovers,
    SharedName,
    Sleep,
    TightTimeout,
    UnkeyedWait,
    ClaimCollision,
    UnkeyedRead,
    Drain,
    Wipe,
    Leak,
}

impl Scenario {
    pub const ALL: &[Self] =
        &[Self::Writer, Self::Flood, Self::Slow, Self::LateJoin, Self::Shuffle, Self::History, Self::Twin];
    pub const DEFAULT: &[Self] = &[Self::Writer, Self::Flood, Self::Slow, Self::LateJoin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Writer => "writer",
            Self::Flood => "flood",
            Self::Slow => "slow",
            Self::LateJoin => "late-join",
            Self::Shuffle => "shuffle",
            Self::History => "history",
            Self::Twin => "twin",
        }
    }

    /// Whether it shares a pass with the other tenancy scenarios. Every other scenario has its own pass, because the
    /// time that injections take hides races, and a failure due to order would be blamed on foreign data.
    pub fn is_tenancy(self) -> bool {
        matches!(self, Self::Writer | Self::Flood)
    }

    pub fn adds_rows(self) -> bool {
        matches!(self, Self::Writer | Self::History | Self::Twin)
    }

    pub fn adds_records(self) -> bool {
        matches!(self, Self::Flood | Self::History)
    }

    pub fn is_timing(self) -> bool {
        self.finds() == FindingKind::Sleep
    }

    pub fn finds(self) -> FindingKind {
        match self {
            Self::Writer => FindingKind::OwnsTable,
            Self::Flood => FindingKind::OwnsTopic,
            Self::Slow | Self::LateJoin => FindingKind::Sleep,
            Self::Shuffle => FindingKind::Unordered,
            Self::History => FindingKind::Leftovers,
            Self::Twin => FindingKind::SharedName,
        }
    }
}

impl FindingKind {
    /// Whether a quiet run alone shows it.
    pub fn is_from_rehearsal(self) -> bool {
        matches!(self, Self::ClaimCollision | Self::UnkeyedRead | Self::Drain | Self::Wipe | Self::Leak)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::OwnsTable => "owns-table",
            Self::OwnsTopic => "owns-topic",
            Self::Unordered => "unordered",
            Self::Leftovers => "leftovers",
            Self::Sleep => "sleep",
            Self::TightTimeout => "tight-timeout",
            Self::UnkeyedWait => "unkeyed-wait",
            Self::ClaimCollision => "claim-collision",
            Self::UnkeyedRead => "unkeyed-read",
            Self::Drain => "drain",
            Self::Wipe => "wipe",
            Self::Leak => "leak",
            Self::SharedName => "shared-name",
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// All that was injected into one resource on behalf of one test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Injections {
    pub scenario: Scenario,
    pub count: u64,
    /// The statement most likely to have noticed the injection, or the record most likely to have been noticed. Of
    /// those with the highest relevance, it is the latest.
    pub trigger: String,
    pub relevance: Relevance,
    /// A column that the test could select its own data by.
    pub scope_by: Option<String>,
    /// How many records went to a consumer that would have been idle.
    pub while_idle: u64,
    /// How many records the test itself produced.
    pub own_records: u64,
    /// When `trigger` came, as the number of injections in the pass up to then.
    pub moment: u64,
}

impl Injections {
    pub fn one(scenario: Scenario, trigger: &str, relevance: Relevance) -> Self {
        Self {
            scenario,
            count: 1,
            trigger: trigger.into(),
            relevance,
            scope_by: None,
            while_idle: 0,
            own_records: 0,
            moment: 0,
        }
    }

    /// Greater for the likelier cause of a failure.
    pub fn rank(&self) -> (Relevance, u64) {
        (self.relevance, self.moment)
    }

    pub fn merge(&mut self, other: &Self) {
        let sums = (self.count + other.count, self.while_idle + other.while_idle, self.own_records + other.own_records);
        if other.rank() > self.rank() {
            self.clone_from(other);
        }
        (self.count, self.while_idle, self.own_records) = sums;
    }
}

impl Injections {
    /// `None` for a scenario that is newer than the first release.
    pub(crate) fn of(injection: &Injection) -> Option<Self> {
        let scenario = Scenario::ALL.iter().find(|scenario| scenario.name() == injection.scenario.name)?;
        Some(Self {
            count: injection.count,
            scope_by: injection.scope_by.clone(),
            while_idle: injection.while_idle,
            own_records: injection.own_records,
            moment: injection.moment,
            ..Self::one(*scenario, &injection.trigger, injection.relevance)
        })
    }
}
