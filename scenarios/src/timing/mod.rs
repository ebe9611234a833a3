//! What the timing scenarios share.
//!
//! ```text
//! timeline ─▶ schedule ─▶ stall ─▶ reading
//! ```
//!
//! Every pass keeps a timeline for each test. From the rehearsal's comes a schedule of what the
//! tests wait for. A scenario stalls those things, and the timeline of a test that then fails is
//! read for whether it slept or waited.

mod reading;
mod schedule;
mod stall;
#[cfg(test)]
mod tests;
mod timeline;
mod values;

pub use reading::{Conduct, Reading};
pub use schedule::Schedule;
pub(crate) use schedule::Wait;
pub(crate) use stall::Stall;
pub use timeline::{Gate, Timeline};
pub(crate) use timeline::{Kind, NOTIFY, OFFSETS, Step};
pub(crate) use values::Values;
