//! What the timing scenarios share.
//!
//! ```text
//!              ┌─▶ sleep hold ─▶ sleep analysis    where the runner's hook reports the test's sleeps
//! timeline ─▶ schedule
//!              └─▶ stall ──────▶ wait analysis     from the wire alone
//! ```
//!
//! Every pass keeps a timeline for each test. The rehearsal's timelines give a schedule of the tests' sleeps, and of
//! what the tests seem to wait for. A scenario holds those things. If a test then fails, its timeline shows whether it
//! slept or waited.

mod sleep_analysis;
mod sleep_hold;
mod stall;
#[cfg(test)]
mod tests;
mod wait_analysis;

#[doc(hidden)]
pub use sleep_analysis::SleepAnalysis;
pub(crate) use sleep_hold::SleepHold;
pub(crate) use stall::{Stall, limit};
pub use wait_analysis::{WaitAnalysis, WaitBehaviour};

pub use crate::legacy::timing::*;
pub use crate::pass::schedule::Schedule;
pub use crate::pass::timeline::{Gate, Timeline};
