//! How much of a suite a check judges, and for how long.

use std::time::Duration;

use clap::Args;

use super::duration;
use crate::support::error::Failure;

#[derive(Args, Clone, Default)]
pub struct ScopeOptions {
    /// Judge only the tests that are new or changed since this revision, such as origin/main
    #[arg(long, value_name = "REV")]
    pub changed: Option<String>,
    /// Judge only the tests whose names match; repeatable
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<String>,
    /// Stop within this time, and report what is known
    #[arg(long, value_name = "DURATION")]
    pub budget: Option<String>,
}

#[derive(Default)]
pub struct Scope {
    pub changed: Option<String>,
    pub only: Vec<String>,
    pub budget: Option<Duration>,
}

impl Scope {
    pub fn of(flags: ScopeOptions, configured: ScopeOptions) -> Result<Self, Failure> {
        Ok(Self {
            changed: flags.changed.or(configured.changed),
            only: if flags.only.is_empty() { configured.only } else { flags.only },
            budget: flags.budget.or(configured.budget).map(|text| duration("budget", &text)).transpose()?,
        })
    }
}
