//! The things that tests can share.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that tests can share, such as `table:public.orders`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Resource(String);

impl Resource {
    /// From its full name, kind included.
    pub fn parse(name: &str) -> Self {
        Self(name.into())
    }

    pub fn table(name: &str) -> Self {
        Self(format!("table:{name}"))
    }

    pub fn topic(name: &str) -> Self {
        Self(format!("topic:{name}"))
    }

    pub fn schema(name: &str) -> Self {
        Self(format!("schema:{name}"))
    }

    pub fn database(name: &str) -> Self {
        Self(format!("database:{name}"))
    }

    pub fn connections(database: &str) -> Self {
        Self(format!("connections:{database}"))
    }

    pub fn channel(name: &str) -> Self {
        Self(format!("channel:{name}"))
    }

    pub fn group(name: &str) -> Self {
        Self(format!("group:{name}"))
    }

    pub fn is_topic(&self) -> bool {
        self.kind() == "topic"
    }

    pub fn kind(&self) -> &str {
        self.0.split_once(':').map_or("", |(kind, _)| kind)
    }

    /// Without its kind.
    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(_, name)| name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
