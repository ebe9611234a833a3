//! Taking foreign rows out of a database, and keeping them from harming the rows that were there.

pub(crate) mod effects;
pub(crate) mod older_rows;
pub(crate) mod removal;
pub(crate) mod sweep;
