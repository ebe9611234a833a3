//! One server over one run. It shows each event to the observers, and to the scenarios that are switched on.

pub mod kafka;
pub mod postgres;
mod postgres_tap;
mod recorder;
pub mod started;
