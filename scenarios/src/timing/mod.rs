//! The method that makes something late. Its judge is in the harness, in `judge/timing/`.
//!
//! ```text
//!                          ┌─▶ delay ──────▶ analysis          one candidate in each run
//! timeline ─▶ schedule ────┼─▶ sleep hold ─▶ sleep analysis    everything, while the test is in a reported sleep
//!                          └─▶ lag ────────▶ analysis          what a broker does after it has answered
//! ```
//!
//! Every run keeps a timeline of each test's events. The rehearsal's timelines give a schedule of the tests' sleeps, and
//! of the events that something else could overtake. If a test fails while one is late, further runs show whether it
//! went on without it, or waited and ran out of time.

mod analysis;
mod candidates;
mod delay;
mod event;
pub(crate) mod kafka;
pub(crate) mod lag;
pub(crate) mod late_join;
pub(crate) mod postgres;
mod records;
mod request;
mod schedule;
mod sleep_analysis;
mod sleep_hold;
mod sleep_holds;
mod sleeps;
pub(crate) mod slow;
mod tap;
#[cfg(test)]
mod tests;
mod ticket;
mod timeline;

pub use analysis::{WaitAnalysis, WaitBehaviour};
pub use event::{Gate, SleepPlan};
pub use records::Places;
pub use request::{AroundSleeps, Control, TimingRequest};
pub use schedule::Schedule;
pub use sleep_analysis::SleepAnalysis;
pub use timeline::Timeline;

use crate::run::{Method, MethodRun};
use crate::scenario;

pub struct Timing;

impl Method for Timing {
    type Request = TimingRequest;
    type Record = Timeline;
    type OnPostgres = ();
}

pub type TimingRun = MethodRun<Timing>;
type ScenarioSpec = scenario::ScenarioSpec<Timing>;
