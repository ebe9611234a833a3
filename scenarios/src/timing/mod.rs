//! What the timing scenarios share.
//!
//! ```text
//! timeline ─▶ schedule ─▶ stall ─▶ wait analysis
//! ```
//!
//! Every pass keeps a timeline for each test. The rehearsal's timelines give a schedule of what the tests wait for. A
//! scenario holds those things (each hold is a `Stall`). If a test then fails, its timeline shows whether it slept or
//! waited.

mod stall;
#[cfg(test)]
mod tests;
mod wait_analysis;

pub(crate) use stall::Stall;
pub use wait_analysis::{WaitAnalysis, WaitBehaviour};

pub use crate::legacy::timing::*;
pub use crate::pass::schedule::Schedule;
pub use crate::pass::timeline::{Gate, Timeline};
