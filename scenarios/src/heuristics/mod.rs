//! The guesses that can affect a verdict or a finding: word lists, thresholds and margins.
//!
//! Each has a name, a reason and a table of examples. Where one decides a verdict, an injection or a hold, the
//! code that acts on it writes its name to the debug log.

pub mod chance;
pub mod diagnosis;
pub mod names;
pub mod races;
pub mod records;
pub mod sleeps;
pub mod test_names;
pub mod timing;
pub mod usage;
