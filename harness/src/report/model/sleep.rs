//! What `cotenant review` found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Report;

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

impl Report {
    /// The sleep's advice, unless a finding already shows that code.
    pub fn advice_to_add<'a>(&self, sleep: &'a SleepReport) -> Option<&'a str> {
        let is_shown = self.findings.iter().any(|it| it.fails_the_check() && it.example == sleep.advice);
        sleep.advice.as_deref().filter(|_| !is_shown)
    }
}
