//! The list of scenarios, and the kinds of finding that they lead to.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    Writer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    OwnsTable,
    Leftovers,
}

impl Scenario {
    pub const ALL: &[Self] = &[Self::Writer];
    pub const DEFAULT: &[Self] = Self::ALL;

    pub fn name(self) -> &'static str {
        match self {
            Self::Writer => "writer",
        }
    }

    pub fn finds(self) -> FindingKind {
        match self {
            Self::Writer => FindingKind::OwnsTable,
        }
    }
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::OwnsTable => "owns-table",
            Self::Leftovers => "leftovers",
        }
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
