//! What the timing scenarios share.
//!
//! ```text
//! timeline ─▶ schedule ─▶ stall ─▶ wait analysis
//! ```
//!
//! Every pass keeps a timeline for each test. From the rehearsal's comes a schedule of what the
//! tests wait for. A scenario stalls those things, and the timeline of a test that then fails is
//! read for whether it slept or waited.

mod stall;
#[cfg(test)]
mod tests;
mod wait_analysis;

pub(crate) use stall::Stall;
pub use wait_analysis::{WaitAnalysis, WaitBehaviour};

pub use crate::legacy::timing::*;
pub use crate::pass::schedule::Schedule;
pub use crate::pass::timeline::{Gate, Timeline};
