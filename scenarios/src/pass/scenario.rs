//! The list of scenarios, and the kinds of finding that they lead to.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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

    /// These share a pass. Any other has its own: the time that injections take hides races, and
    /// foreign data would be blamed for an order.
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
