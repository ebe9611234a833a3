//! The fuzz targets for both protocols.

pub use crate::kafka::fuzzing::kafka_wire;
pub use crate::postgres::fuzzing::postgres_wire;
