//! Serializes instants between a long-running proxy and a check that is attached to it. Both count from the moment at
//! which the proxy started.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

static EPOCH: OnceLock<Instant> = OnceLock::new();

fn epoch() -> Instant {
    *EPOCH.get_or_init(Instant::now)
}

/// The time since the epoch. The first call sets the epoch.
pub fn age() -> Duration {
    epoch().elapsed()
}

/// Adopts the epoch of another process, which has just reported its [`age`].
pub fn align(age: Duration) {
    EPOCH.get_or_init(|| Instant::now().checked_sub(age).unwrap_or_else(Instant::now));
}

#[derive(Serialize, Deserialize)]
struct Portable(#[serde(with = "self")] Instant);

pub(crate) fn serialize<S: Serializer>(instant: &Instant, serializer: S) -> Result<S::Ok, S::Error> {
    instant.saturating_duration_since(epoch()).serialize(serializer)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Instant, D::Error> {
    epoch().checked_add(Duration::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("a time is out of range"))
}

pub(crate) mod optional {
    use super::*;

    pub fn serialize<S: Serializer>(instant: &Option<Instant>, serializer: S) -> Result<S::Ok, S::Error> {
        instant.map(Portable).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Instant>, D::Error> {
        Ok(Option::deserialize(deserializer)?.map(|Portable(instant)| instant))
    }
}

pub(crate) mod series {
    use super::*;

    pub fn serialize<S: Serializer>(points: &[(Instant, u32)], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(points.iter().map(|(at, value)| (Portable(*at), value)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(Instant, u32)>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(|(Portable(at), value)| (at, value)).collect())
    }
}
