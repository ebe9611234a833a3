//! On Postgres, "caught" is proof and "clean" says what was tried.

mod batches;
mod blame;
mod coverage;
mod lost_failures;
mod proof;
mod secrets;
