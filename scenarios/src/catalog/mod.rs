//! The scenarios.

pub(crate) mod flood;
pub(crate) mod history;
pub(crate) mod shuffle;
pub(crate) mod twin;
pub(crate) mod writer;
