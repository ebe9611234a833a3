//! Making a valid foreign row, and inserting it with its parents.

pub(crate) mod builder;
mod candidates;
pub(crate) mod cell;
pub(crate) mod database;
pub(crate) mod insert;
mod inside;
pub(crate) mod new_rows;
pub(crate) mod plan;
mod repair;
pub(crate) mod values;
