//! Reads scenarios and kinds of finding back from their names, and describes those names in schemas.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::run::{FindingId, ScenarioId};

/// Looks up a name in `all`. The error for an unknown one is worded like serde's for an unknown enum variant.
fn by_name<'de, D: Deserializer<'de>, T: Copy>(deserializer: D, all: &[(&str, T)]) -> Result<T, D::Error> {
    let wanted = String::deserialize(deserializer)?;
    all.iter().find(|(name, _)| *name == wanted).map(|(_, found)| *found).ok_or_else(|| {
        let names: Vec<_> = all.iter().map(|(name, _)| format!("`{name}`")).collect();
        D::Error::custom(format!("unknown variant `{wanted}`, expected one of {}", names.join(", ")))
    })
}

impl<'de> Deserialize<'de> for ScenarioId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_name(deserializer, &Vec::from_iter(Self::all().map(|scenario| (scenario.name, scenario))))
    }
}

impl<'de> Deserialize<'de> for FindingId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        by_name(deserializer, &Vec::from_iter(Self::all().map(|kind| (kind.name, kind))))
    }
}

impl JsonSchema for ScenarioId {
    fn schema_name() -> Cow<'static, str> {
        "Scenario".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "enum": Vec::from_iter(Self::all().map(|scenario| scenario.name)) })
    }
}

impl JsonSchema for FindingId {
    fn schema_name() -> Cow<'static, str> {
        "FindingKind".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "enum": Vec::from_iter(Self::all().map(|kind| kind.name)) })
    }
}
