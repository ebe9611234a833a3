//! On Postgres, "caught" is proof and "clean" says what was tried.

mod advice;
mod batches;
mod blame;
mod coverage;
mod flaky;
mod isolation;
mod lost_failures;
mod order;
mod proof;
mod secrets;
mod siblings;
