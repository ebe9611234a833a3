//! Making a foreign record from one of the suite's.

pub(crate) mod builder;
mod partitioner;
pub(crate) mod remint;
