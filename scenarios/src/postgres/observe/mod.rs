//! What is learned by watching a run's statements.

pub(crate) mod contention;
pub(crate) mod leaks;
pub(crate) mod namesakes;
pub(crate) mod outside_writes;
pub(crate) mod places;
pub(crate) mod started;
pub(crate) mod usage;
pub(crate) mod uses;
mod wipes;
