//! What the user has declared about ownership, and about what foreign data should look like.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Resource, ResourceKind};
use crate::patterns::wildcard;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rules {
    pub claims: Vec<Claim>,
    pub tables: Vec<TableRule>,
    pub topics: Vec<TopicRule>,
    /// Foreign records are really produced.
    pub writes_through: bool,
    /// How many records `history` puts on a topic.
    pub backlog: usize,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Claim {
    /// A glob over resources.
    pub resource: String,
    /// A glob over test names.
    pub owner: String,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableRule {
    /// A glob over `schema.table`.
    pub name: String,
    /// Overrides what the rehearsal suggests.
    pub shared: Option<bool>,
    /// Statements with SKIP LOCKED pass over its foreign rows.
    #[serde(default)]
    pub pin: bool,
    #[serde(default)]
    pub columns: BTreeMap<String, ColumnRule>,
}

#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ColumnRule {
    /// It identifies a row, so it is always minted.
    Identity,
    /// It sorts rows into kinds, so it takes the value that a read asks for.
    Category,
    /// It takes this value, written as Postgres would read it.
    Value(String),
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicRule {
    /// A glob over topic names.
    pub name: String,
    /// Overrides what the rehearsal suggests.
    pub shared: Option<bool>,
    /// JSON fields, protobuf field numbers and headers that are always minted.
    #[serde(default)]
    pub identity: Vec<String>,
    /// With `value`, a template to use in place of the suite's own records.
    pub key: Option<String>,
    pub value: Option<String>,
}

impl Rules {
    /// The first rule that matches.
    pub(crate) fn topic(&self, topic: &str) -> &TopicRule {
        static NONE: TopicRule =
            TopicRule { name: String::new(), shared: None, identity: vec![], key: None, value: None };
        self.topics.iter().find(|rule| matches(&rule.name, topic)).unwrap_or(&NONE)
    }

    /// The claim that `tests` have on the resource. If the running test is not known, any claim could be its own, and
    /// counts.
    pub(crate) fn claim(&self, resource: &Resource, tests: &[String]) -> Option<&Claim> {
        self.claims
            .iter()
            .find(|claim| claim.covers(resource.as_str()) && (tests.is_empty() || claim.is_owned_by(tests)))
    }

    /// Whether the user has said that `tests` may have the resource to themselves.
    pub fn reserves(&self, resource: &Resource, tests: &[String]) -> bool {
        let shared = if resource.is_topic() {
            self.topic(resource.name()).shared
        } else if resource.is(ResourceKind::Table) {
            self.is_shared(resource.name())
        } else {
            None
        };
        shared == Some(false) || self.claim(resource, tests).is_some()
    }

    pub(crate) fn is_shared(&self, table: &str) -> Option<bool> {
        self.of_table(table).find_map(|rule| rule.shared)
    }

    pub(crate) fn pins(&self, table: &str) -> bool {
        self.of_table(table).any(|rule| rule.pin)
    }

    pub(crate) fn column(&self, table: &str, column: &str) -> Option<&ColumnRule> {
        self.of_table(table).find_map(|rule| rule.columns.get(column))
    }

    fn of_table(&self, table: &str) -> impl Iterator<Item = &TableRule> {
        self.tables.iter().filter(move |rule| rule.covers(table))
    }
}

impl TableRule {
    /// Whether it covers a table of this name in some schema.
    pub fn may_cover(&self, bare_name: &str) -> bool {
        matches(self.name.split_once('.').map_or(&self.name, |(_, name)| name), bare_name)
    }

    pub fn covers(&self, table: &str) -> bool {
        matches(&self.name, table) || matches(&format!("*.{}", self.name), table)
    }
}

impl Claim {
    pub fn covers(&self, resource: &str) -> bool {
        matches(&self.resource, resource)
    }

    /// Whether any of `tests` is an owner, a subtest of one, or in a folder that the glob names.
    pub fn is_owned_by(&self, tests: &[String]) -> bool {
        let with_parents = |test: &String| {
            let starts = test.match_indices('/').map(|(at, _)| &test[..at]);
            starts.chain([&**test]).any(|name| matches(&self.owner, name))
        };
        tests.iter().any(with_parents)
    }
}

fn matches(glob: &str, text: &str) -> bool {
    wildcard(glob).matches(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_for_every_table_reserves_no_group() {
        let every_table = serde_json::from_str(r#"{"name": "*", "shared": false}"#).unwrap();
        let rules = Rules { tables: vec![every_table], ..Rules::default() };
        assert!(rules.reserves(&Resource::table("public.notes"), &[]));
        assert!(!rules.reserves(&Resource::group("billing"), &[]));
    }
}
