//! What a hold is told of its event.

use std::time::Duration;

use super::event::Position;
use crate::run::{NO_TEST, Resource, Tests};

/// An event that is on the timeline.
#[derive(Clone)]
pub struct Ticket {
    pub tests: Tests,
    pub index: usize,
    pub position: Position,
}

/// What a tap knows of an event besides what the timeline keeps.
pub struct Details<'a> {
    /// Its resource, and the words for it in a finding.
    pub describe: &'a dyn Fn() -> (Resource, String),
    /// The longest hold, which is below the default timeouts of the common clients.
    pub limit: Duration,
    /// Given for an event that is counted with the request that caused it.
    pub position: Option<Position>,
}

impl Ticket {
    pub fn test(&self) -> &str {
        self.tests.first().map_or(NO_TEST, String::as_str)
    }
}
