//! One server over one pass. It shows each event to the observers, and to the scenarios that are switched on.

pub mod kafka;
pub mod postgres;
mod postgres_tap;
pub mod started;
