//! The things that tests can share.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that tests can share, such as `table:public.orders`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Resource(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResourceKind {
    Table,
    Topic,
    Schema,
    Database,
    Connections,
    Channel,
    Group,
    Role,
    /// A database's list of sessions.
    Sessions,
    /// A database's list of tables.
    Catalog,
}

impl ResourceKind {
    /// The part of a resource's name before the colon.
    pub fn name(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::Topic => "topic",
            Self::Schema => "schema",
            Self::Database => "database",
            Self::Connections => "connections",
            Self::Channel => "channel",
            Self::Group => "group",
            Self::Role => "role",
            Self::Sessions => "sessions",
            Self::Catalog => "catalog",
        }
    }
}

impl Resource {
    pub fn of(kind: ResourceKind, name: &str) -> Self {
        Self(format!("{}:{name}", kind.name()))
    }

    pub fn is(&self, kind: ResourceKind) -> bool {
        self.kind() == kind.name()
    }

    /// From its full name, kind included.
    pub fn parse(name: &str) -> Self {
        Self(name.into())
    }

    pub fn table(name: &str) -> Self {
        Self::of(ResourceKind::Table, name)
    }

    pub fn topic(name: &str) -> Self {
        Self::of(ResourceKind::Topic, name)
    }

    pub fn schema(name: &str) -> Self {
        Self::of(ResourceKind::Schema, name)
    }

    pub fn database(name: &str) -> Self {
        Self::of(ResourceKind::Database, name)
    }

    pub fn connections(database: &str) -> Self {
        Self::of(ResourceKind::Connections, database)
    }

    pub fn channel(name: &str) -> Self {
        Self::of(ResourceKind::Channel, name)
    }

    pub fn group(name: &str) -> Self {
        Self::of(ResourceKind::Group, name)
    }

    pub fn is_topic(&self) -> bool {
        self.is(ResourceKind::Topic)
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
