//! The guesses that can affect a verdict. Each has a name, a reason and a table of examples.

pub mod messages;
pub mod names;
