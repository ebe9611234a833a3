//! The list of scenarios, and the kinds of finding that they lead to.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    Writer,
    Flood,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    OwnsTable,
    OwnsTopic,
    Leftovers,
}

impl Scenario {
    pub const ALL: &[Self] = &[Self::Writer, Self::Flood];
    pub const DEFAULT: &[Self] = Self::ALL;

    pub fn name(self) -> &'static str {
        match self {
            Self::Writer => "writer",
            Self::Flood => "flood",
        }
    }

    pub fn finds(self) -> FindingKind {
        match self {
            Self::Writer => FindingKind::OwnsTable,
            Self::Flood => FindingKind::OwnsTopic,
        }
    }
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::OwnsTable => "owns-table",
            Self::OwnsTopic => "owns-topic",
            Self::Leftovers => "leftovers",
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
