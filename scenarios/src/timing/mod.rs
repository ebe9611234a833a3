//! The method that holds back what a test may be waiting for. Its judge is in the harness, in `judge/timing/`.
//!
//! ```text
//!              ┌─▶ sleep hold ─▶ sleep analysis    where the runner's hook reports the test's sleeps
//! timeline ─▶ schedule
//!              └─▶ stall ──────▶ wait analysis     from the wire alone
//! ```
//!
//! Every run keeps a timeline for each test. The rehearsal's timelines give a schedule of the tests' sleeps, and of
//! what the tests seem to wait for. A scenario holds those things. If a test then fails, its timeline shows whether it
//! slept or waited.

pub(crate) mod kafka;
pub(crate) mod late_join;
pub(crate) mod postgres;
mod request;
mod schedule;
mod sleep_analysis;
mod sleep_hold;
mod sleep_holds;
mod sleeps;
pub(crate) mod slow;
mod stall;
mod stalled;
mod step;
#[cfg(test)]
mod tests;
mod timeline;
mod values;
mod wait;
mod wait_analysis;

pub use request::{AroundSleeps, TimingRequest};
pub use schedule::Schedule;
pub use sleep_analysis::SleepAnalysis;
use sleep_hold::SleepHold;
pub use sleep_holds::SleepPlan;
use stall::{Stall, limit};
pub use step::Gate;
pub use timeline::Timeline;
pub use wait_analysis::{WaitAnalysis, WaitBehaviour};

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
