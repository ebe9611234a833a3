//! Faults that the user asks for by name, with `--slow`, `--crowd`, `--fail`, `--duplicate` and `--cut`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Journal, Resource, ResourceKind};
use crate::patterns::wildcard;

/// The most that one request waits for, when foreign data is due at a rate.
const MOST_AT_ONCE: u64 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults(pub Vec<Fault>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// A table, a topic or a group. Its name is a glob, and a table's may leave out the schema.
    pub target: Resource,
    pub kind: FaultKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FaultKind {
    Slow(Duration),
    Crowd {
        per_second: Option<u32>,
    },
    /// These happen to the `nth` request, counted from 1, or with `None` to each.
    Fail {
        error: FaultError,
        nth: Option<u32>,
    },
    Duplicate {
        nth: Option<u32>,
    },
    Cut {
        is_applied: bool,
        nth: Option<u32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FaultError {
    SqlState([u8; 5]),
    Kafka(i16),
}

impl FaultKind {
    pub fn flag(self) -> &'static str {
        match self {
            Self::Slow(_) => "--slow",
            Self::Crowd { .. } => "--crowd",
            Self::Fail { .. } => "--fail",
            Self::Duplicate { .. } => "--duplicate",
            Self::Cut { .. } => "--cut",
        }
    }

    /// Whether it happens to the request with this number. `None` if it is no fault of single requests.
    pub(crate) fn is_due_at(self, number: u32) -> Option<bool> {
        let (Self::Fail { nth, .. } | Self::Duplicate { nth } | Self::Cut { nth, .. }) = self else { return None };
        Some(nth.is_none_or(|nth| nth == number))
    }
}

impl Fault {
    /// A table whose schema is not known is covered if it would be in some schema.
    pub fn covers(&self, resource: &Resource) -> bool {
        let matches = |glob, name| wildcard(glob).matches(name);
        if resource.kind() != self.target.kind() || !resource.is(ResourceKind::Table) {
            return matches(self.target.as_str(), resource.as_str());
        }
        let ((schemas, tables), (schema, table)) = (parts(self.target.name()), parts(resource.name()));
        matches(tables, table) && schemas.zip(schema).is_none_or(|(schemas, schema)| matches(schemas, schema))
    }

    pub fn adds_data(&self) -> bool {
        matches!(self.kind, FaultKind::Crowd { .. })
    }
}

impl Faults {
    pub fn never_fired<'a>(&'a self, journal: &'a Journal) -> impl Iterator<Item = &'a Fault> {
        let has_fired = |at: usize, fault: &Fault| {
            let mut injected =
                journal.injected.iter().filter(|((_, resource, _), it)| it.count > 0 && fault.covers(resource));
            match fault.kind {
                FaultKind::Slow(_) => injected.any(|((.., scenario), _)| scenario.is_timing()),
                FaultKind::Crowd { .. } => injected.any(|((.., scenario), _)| scenario.adds_data()),
                _ => journal.fired.contains(&at),
            }
        };
        self.0.iter().enumerate().filter(move |(at, fault)| !has_fired(*at, fault)).map(|(_, fault)| fault)
    }

    /// Whether one of them puts in data that the suite alone would not.
    pub fn change_data(&self) -> bool {
        self.0.iter().any(|fault| matches!(fault.kind, FaultKind::Crowd { .. } | FaultKind::Duplicate { .. }))
    }

    pub(crate) fn delay_of(&self, resource: &Resource) -> Option<Duration> {
        self.on(resource).find_map(|kind| if let FaultKind::Slow(delay) = kind { Some(delay) } else { None })
    }

    pub(crate) fn crowds(&self, resource: &Resource) -> bool {
        self.on(resource).any(|kind| matches!(kind, FaultKind::Crowd { .. }))
    }

    pub(crate) fn rate_of(&self, resource: &Resource) -> Option<Rate> {
        self.on(resource)
            .find_map(|kind| if let FaultKind::Crowd { per_second } = kind { per_second } else { None })
            .map(Rate)
    }

    /// The names of the crowded tables, without their schemas.
    pub(crate) fn crowded_tables(&self) -> impl Iterator<Item = &str> {
        let crowded = self.0.iter().filter(|fault| fault.adds_data() && fault.target.is(ResourceKind::Table));
        crowded.map(|fault| parts(fault.target.name()).1)
    }

    fn on(&self, resource: &Resource) -> impl Iterator<Item = FaultKind> {
        self.0.iter().filter(move |fault| fault.covers(resource)).map(|fault| fault.kind)
    }
}

/// Foreign rows or records in each second.
#[derive(Clone, Copy)]
pub(crate) struct Rate(u32);

impl Rate {
    /// How many to add now, if the first was due `elapsed` ago.
    pub fn due(self, elapsed: Duration, added: u64) -> u64 {
        (1 + (elapsed.as_secs_f64() * f64::from(self.0)) as u64).saturating_sub(added).min(MOST_AT_ONCE)
    }
}

/// A table's schema, if its name has one, and its own name.
fn parts(table: &str) -> (Option<&str>, &str) {
    let (schema, name) = table.split_once('.').map_or((None, table), |(schema, name)| (Some(schema), name));
    (schema.map(|it| it.trim_matches('"')), name.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_covers_its_own_resource_however_that_is_spelt() {
        for (target, resource, is_covered) in [
            ("table:orders", "table:public.orders", true),
            ("table:public.orders", "table:orders", true),
            ("table:User", r#"table:public."User""#, true),
            ("table:shop.order*", "table:shop.order_lines", true),
            ("table:shop.orders", "table:public.orders", false),
            ("table:*", "topic:orders", false),
            ("topic:orders", "topic:eu.orders", false),
            ("topic:*.orders", "topic:eu.orders", true),
        ] {
            let fault = Fault { target: Resource::parse(target), kind: FaultKind::Slow(Duration::ZERO) };
            assert_eq!(fault.covers(&Resource::parse(resource)), is_covered, "{target} {resource}");
        }
    }

    #[test]
    fn a_rate_starts_at_once_and_catches_up() {
        let due = |millis, added| Rate(10).due(Duration::from_millis(millis), added);
        assert_eq!([due(0, 0), due(50, 1), due(1000, 1), due(1_000_000, 0)], [1, 0, 10, MOST_AT_ONCE]);
    }
}
