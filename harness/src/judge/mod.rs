//! From runs to verdicts: which runs it takes to judge a test, and what they prove.
//!
//! `confirm` makes the runs and adds what they show to each test's `history`, and `verdict` reads that. What differs among
//! the three methods is in `tenancy`, `timing` and `races`. `siblings` has the suite's own tests as the neighbour, and
//! `flaky` judges the tests that fail by themselves.

mod accepted_failures;
mod advice;
pub mod change;
pub mod check;
mod claims;
mod confirm;
mod coverage;
pub mod diagnose;
mod findings;
mod flaky;
mod grouping;
mod history;
mod inconclusive;
mod jobs;
mod language;
mod leftovers;
mod moments;
mod no_traffic;
pub mod on_demand;
mod pass;
mod races;
mod rehearsal_warnings;
pub mod result;
mod selection;
mod siblings;
#[cfg(test)]
mod simulated;
pub mod single_pass;
pub mod sleeps;
mod tenancy;
mod timing;
mod verdict;
pub mod weight;
