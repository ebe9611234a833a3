//! The method that acts as another client of the same server. It adds rows and records, takes the suite's constant names,
//! and changes the orders that nothing promises. Its judge is in the harness, in `judge/tenancy/`.

pub(crate) mod derived;
pub(crate) mod flood;
pub(crate) mod history;
mod listings;
mod minted;
pub(crate) mod neighbour;
mod record;
pub(crate) mod redeliver;
mod request;
pub(crate) mod shuffle;
pub(crate) mod siblings;
pub(crate) mod twin;
pub(crate) mod writer;
pub(crate) mod writes;

use std::sync::Arc;

pub use minted::Minted;
pub use record::{NeighbourLog, TenancyRecord};
pub use request::{
    Aims, Experiment, ForcedWipe, LEFT_ALONE, LeftAlone, OnlyStatement, Order, TenancyRequest, WipeTime,
};

use crate::run::{Method, MethodRun};
use crate::scenario;

pub struct Tenancy;

impl Method for Tenancy {
    type Request = TenancyRequest;
    type Record = TenancyRecord;
    type OnPostgres = Option<Arc<neighbour::Neighbour>>;
}

pub type TenancyRun = MethodRun<Tenancy>;
type ScenarioSpec = scenario::ScenarioSpec<Tenancy>;
type PostgresStart<'a> = scenario::PostgresStart<'a, Tenancy>;
type KafkaStart = scenario::KafkaStart<Tenancy>;
