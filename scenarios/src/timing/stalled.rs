//! The record of one hold.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::step::{Moment, Step};
use super::values::Values;
use super::wait::Wait;
use crate::run::Resource;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Stalled {
    pub wait: Wait,
    pub resource: Resource,
    pub connection: u64,
    pub values: Values,
    #[serde(with = "crate::run::epoch")]
    pub since: Instant,
    #[serde(with = "crate::run::epoch::optional")]
    pub until: Option<Instant>,
}

impl Stalled {
    /// Whether `moment` is the test acting as though the held thing had happened.
    pub fn is_missed_by(&self, moment: &Moment) -> bool {
        let is_meant = match &moment.step {
            Step::Look { shape, values, .. } => {
                self.wait.looks.contains(shape) && !(self.wait.is_keyed && self.values.is_disjoint(values))
            }
            step => self.wait.is_overtaken_by(step),
        };
        is_meant && moment.connection != self.connection
    }
}
