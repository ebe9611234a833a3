//! What both proxies share above a socket: their two sides, their listeners, and the tap that watches them.

pub(crate) mod listeners;
mod sides;
pub mod sniff;
pub(crate) mod tap_slot;

pub use sides::{ListenConfig, Upstream};
