//! What `cotenant diagnose` found.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Rate;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    /// Of the suite's quiet runs.
    pub rate: Rate,
    /// Of each test that failed any.
    pub tests: BTreeMap<String, Rate>,
    pub causes: Vec<Explanation>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub cause: Cause,
    pub tests: Vec<String>,
    pub evidence: Vec<String>,
    pub remedy: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Deterministic,
    Positional,
    HostCeiling,
    Accumulation,
    ColdStart,
    Tenancy,
    Sleep,
    Order,
    Unknown,
}

impl Cause {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Deterministic => {
                ("deterministic", "this is a plain bug in the test or the code, and no flake; run it alone and fix it")
            }
            Self::Positional => ("positional", "look at what runs before that place, and at what it leaves changed"),
            Self::HostCeiling => {
                ("host-ceiling", "give the job a bigger runner or a higher limit, or run less at once")
            }
            Self::Accumulation => {
                ("accumulation", "shard the suite so that each process does less, and release what the tests keep")
            }
            Self::ColdStart => ("cold-start", "warm up before the first test, so that no test pays for a first use"),
            Self::Tenancy => ("tenancy", "scope each test to its own data, or claim what it must own"),
            Self::Sleep => ("sleep", "wait for the test's own result, up to a generous deadline"),
            Self::Order => ("order", "ask for the order that the test expects, or compare without regard to it"),
            Self::Unknown => ("unknown", "nothing that was measured explains it; try more --runs, and --scenario all"),
        }
    }

    pub fn name(self) -> &'static str {
        self.words().0
    }

    pub fn explains(self, tests: impl IntoIterator<Item = String>, evidence: Vec<String>) -> Explanation {
        Explanation { cause: self, tests: tests.into_iter().collect(), evidence, remedy: self.words().1.into() }
    }
}

impl Diagnosis {
    pub fn summary(&self) -> String {
        let causes: Vec<_> = self.causes.iter().map(|cause| cause.cause.name()).collect();
        let causes =
            if causes.is_empty() { "no cause was found".into() } else { format!("cause: {}", causes.join(", ")) };
        format!("the suite {}; {causes}", self.rate)
    }
}
