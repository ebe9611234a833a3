//! The method that finds the application's own races. A survey finds suspects, and a rival then tries each of them. Its
//! judge is in the harness, in `judge/races/`.

mod disruptions;
mod errors;
pub(crate) mod race;
mod record;
pub(crate) mod redeliver;
mod request;
pub(crate) mod retry;
mod scopes;
mod shared;

pub use record::*;
pub use request::{RaceRequest, Rivals};

use crate::run::{Method, MethodRun};
use crate::scenario;

pub struct Races;

impl Method for Races {
    type Request = RaceRequest;
    type Record = RaceRecord;
    type OnPostgres = ();
}

pub type RaceRun = MethodRun<Races>;
type ScenarioSpec = scenario::ScenarioSpec<Races>;
type PostgresStart<'a> = scenario::PostgresStart<'a, Races>;
type KafkaStart = scenario::KafkaStart<Races>;
