//! How much of a suite a check judges, for how long, and in how many jobs.

use std::time::Duration;

use clap::Args;

use super::duration;
use crate::support::error::Failure;

const MOST_JOBS: usize = 64;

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
    /// Run this many parts of the suite at once, each on its own copy of the database [default: 1]
    #[arg(long, value_name = "N")]
    pub jobs: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Scope {
    pub changed: Option<String>,
    pub only: Vec<String>,
    pub budget: Option<Duration>,
    pub jobs: Option<usize>,
}

impl Scope {
    pub fn of(flags: ScopeOptions, configured: ScopeOptions) -> Result<Self, Failure> {
        let jobs = flags.jobs.or(configured.jobs);
        if jobs.is_some_and(|jobs| !(1..=MOST_JOBS).contains(&jobs)) {
            return Err(Failure::Usage(format!("a check has from 1 to {MOST_JOBS} jobs")));
        }
        Ok(Self {
            jobs,
            changed: flags.changed.or(configured.changed),
            only: if flags.only.is_empty() { configured.only } else { flags.only },
            budget: flags.budget.or(configured.budget).map(|text| duration("budget", &text)).transpose()?,
        })
    }
}
