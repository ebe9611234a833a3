//! A flawed test and its fix.

use std::error::Error;
use std::panic::Location;
use std::pin::Pin;

use crate::runner::TestResult;

pub type Fallible<T> = Result<T, Box<dyn Error>>;

type Test = fn() -> Pin<Box<dyn Future<Output = Fallible<TestResult>>>>;

pub struct Pair {
    pub needs_kafka: bool,
    pub story: &'static str,
    pub flawed: (&'static str, Test),
    pub sound: (&'static str, Test),
}

/// Passes if `holds`, and otherwise fails with `message` at the caller's line.
#[track_caller]
pub fn expect(holds: bool, message: String) -> TestResult {
    let caller = Location::caller();
    let location = Some(format!("demo/{}:{}", caller.file().rsplit('/').next().unwrap_or_default(), caller.line()));
    if holds { TestResult::default() } else { TestResult { location, ..TestResult::failed(message) } }
}
