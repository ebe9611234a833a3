//! What `cotenant review` found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A sleep that the change adds or lengthens, and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SleepReport {
    pub file: String,
    pub line: usize,
    pub code: String,
    pub verdict: SleepVerdict,
    pub reason: String,
    /// How to wait in its language.
    pub advice: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SleepVerdict {
    Bet,
    Harmless,
    NotExercised,
    OutsideTests,
}
