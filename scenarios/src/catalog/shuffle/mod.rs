//! `shuffle`: things arrive in another order that is just as legal.

mod partitions;
mod rows;

pub use partitions::Partitions;
pub use rows::Rows;
