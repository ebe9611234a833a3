//! From runs to verdicts: which runs it takes to judge a test, and what they prove.

mod application;
pub mod check;
mod claims;
mod confirm;
mod coverage;
pub mod diagnose;
mod examination;
mod findings;
mod grouping;
mod growth;
mod inconclusive;
mod jobs;
mod no_traffic;
pub mod on_demand;
mod pass;
mod rehearsal_warnings;
pub mod result;
mod rounds;
mod selection;
#[cfg(test)]
mod simulated;
pub mod single_pass;
pub mod sleeps;
mod timeline;
mod tolerance;
mod topic_pattern;
mod verdict;
mod weight;
