//! Makes the findings that belong to no method, and the part that all have in common.

use std::collections::BTreeSet;

use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::postgres::abridged;
use cotenant_scenarios::{Effect, FindingId, ForeignRow, Injection, Resource, ResourceKind};
use sha2::{Digest, Sha256};

use super::history::{Cause, History, Records};
use crate::report::{ColumnValue, Finding, Moment, Pattern, Severity, SharedValue};
use crate::runner::{Fixture, TestResult};
use crate::trial::Trial;

const LONGEST_TEXT: usize = 2000;
/// How many other resources or tests a finding names.
pub const MOST_POSSIBLE: usize = 4;

impl Finding {
    /// With the test's latest failure in a trial, and what led up to that.
    pub fn of_failure<M: Records>(kind: FindingId, test: &str, resource: &Resource, history: &History<M>) -> Self {
        let failure = history.failure();
        Self {
            timeline: failure.map(|it| it.moments.clone()).unwrap_or_default(),
            ..Self::new(kind, test, Some(resource.clone()), failure.map(|it| &it.result), history.trials())
        }
    }

    pub fn caused_by<M: Records>(test: &str, history: &History<M>, cause: &Cause, rehearsal: Option<&Trial>) -> Self {
        let Cause { resource, injection, .. } = cause;
        let others = history.injected().iter().filter(|(other, it)| other != resource && it.count > 0);
        let mut seen = BTreeSet::new();
        let others = others.map(|(other, _)| other).filter(|other| seen.insert(*other)).take(MOST_POSSIBLE);
        let others = BTreeSet::from_iter(others.cloned());
        let mut finding = Self {
            scenario: Some(injection.scenario),
            resource_is_certain: cause.is_certain,
            possible_resources: if cause.is_certain { vec![] } else { Vec::from_iter(others) },
            trigger_is_own: cause.is_own,
            injections: injection.count,
            ..Self::of_failure(injection.scenario.finds, test, resource, history)
        };
        finding.show(injection, history, rehearsal);
        finding
    }

    /// Takes its statement from the injection, with what that met. The `rehearsal` tells who else uses a value.
    pub fn show<M: Records>(&mut self, injection: &Injection, history: &History<M>, rehearsal: Option<&Trial>) {
        let is_statement = self.resource.as_ref().is_some_and(|it| it.is(ResourceKind::Table));
        self.trigger = Some(if is_statement { clipped_sql(&injection.trigger) } else { clipped(&injection.trigger) });
        self.scope_by.clone_from(&injection.scope_by);
        self.fixture = None;
        self.find_fixture(history.failure().map_or(&[], |it| &it.fixtures));
        let (pattern, role) = match injection.effect {
            Effect::Other => (None, None),
            Effect::Row(_) => (None, Some("sees the foreign row")),
            Effect::DrawnId => (Some(Pattern::GeneratedId), Some("gets a later id")),
            Effect::NoOrder => (Some(Pattern::NoOrder), Some("gets another order")),
            Effect::Tie => (Some(Pattern::Tie), Some("gets another order")),
        };
        self.pattern = pattern;
        if let Some(role) = role {
            Moment::mark(&mut self.timeline, &injection.trigger, role);
        }
        let ForeignRow { cells, shared } =
            if let Effect::Row(row) = &injection.effect { row } else { &ForeignRow::default() };
        let cell = |column: &String, value: &String| ColumnValue {
            column: column.clone(),
            path: vec![],
            value: Some(value.clone()),
        };
        self.foreign_row = cells.iter().map(|(column, value)| cell(column, value)).collect();
        let others = rehearsal.into_iter().flat_map(|it| &it.followed);
        let others = others.filter(|other| TestName(other).family() != TestName(&self.test).family());
        let with_users = |it: &cotenant_scenarios::SharedValue| SharedValue {
            cell: ColumnValue { path: it.path.clone(), ..cell(&it.column, &it.value) },
            is_constant: it.is_constant,
            other_tests: others
                .clone()
                .take_while(|_| it.is_constant)
                .filter(|other| it.is_used_by(other))
                .take(MOST_POSSIBLE)
                .cloned()
                .collect(),
        };
        self.shared = shared.iter().map(with_users).collect();
    }

    pub fn leftovers<M: Records>(test: &str, history: &History<M>, resource: Option<Resource>) -> Self {
        Self {
            timeline: history.failure().map(|it| it.moments.clone()).unwrap_or_default(),
            ..Self::new(FindingId::LEFTOVERS, test, resource, history.quiet_failure(), history.trials())
        }
    }

    /// `owner` is a test's name, or the claim's glob if no single test is concerned.
    pub fn collision(owner: &str, resource: Resource, evidence: String) -> Self {
        Self {
            evidence: Some(evidence),
            resource_is_certain: true,
            ..Self::new(FindingId::CLAIM_COLLISION, owner, Some(resource), None, 0)
        }
    }

    /// `failure` is the test's, if it failed the rehearsal.
    pub fn from_symptom(
        kind: FindingId,
        test: &str,
        resource: &Resource,
        seen: &str,
        failure: Option<&TestResult>,
    ) -> Self {
        let (trigger, evidence) =
            if kind == FindingId::DRAIN { (None, Some(clipped(seen))) } else { (Some(clipped_sql(seen)), None) };
        let base = Self::new(kind, test, Some(resource.clone()), failure, 0);
        Self { severity: Severity::Warning, resource_is_certain: true, trigger, evidence, ..base }
    }

    pub fn leak(test: &str, resource: &Resource, evidence: String, growth: u64) -> Self {
        let base = Self::new(FindingId::LEAK, test, Some(resource.clone()), None, 0);
        Self {
            severity: Severity::Warning,
            resource_is_certain: true,
            evidence: Some(evidence),
            growth: Some(growth),
            ..base
        }
    }

    /// Blames another test, or the same test by another name.
    pub fn rename(&mut self, test: &str) {
        self.test = test.into();
        if !self.kind.is_in_application() {
            self.id = id_of(self.kind, test, self.resource.as_ref());
        }
    }

    /// Notes the fixture among `statements` that sent the trigger, if one did.
    pub fn find_fixture<'a>(&mut self, statements: &'a [(Fixture, String)]) -> Option<&'a Fixture> {
        let (fixture, _) = statements.iter().find(|(_, statement)| Some(statement) == self.trigger.as_ref())?;
        let place = fixture.location.as_ref().map(|location| format!(", at {location}")).unwrap_or_default();
        self.fixture = Some(format!("{}{place}", fixture.name));
        Some(fixture)
    }

    pub(super) fn new(
        kind: FindingId,
        test: &str,
        resource: Option<Resource>,
        failure: Option<&TestResult>,
        trials: u32,
    ) -> Self {
        Self {
            id: id_of(kind, test, resource.as_ref()),
            group: String::new(),
            fixture: None,
            kind,
            scenario: None,
            test: test.into(),
            resource,
            severity: Severity::Error,
            exposure: None,
            tolerance_ms: None,
            growth: None,
            resource_is_certain: false,
            possible_resources: vec![],
            possible_statements: vec![],
            sent_from: None,
            is_sent_by_test: false,
            source: None,
            foreign_row: vec![],
            shared: vec![],
            fix: None,
            location: failure.and_then(|failure| failure.location.clone()),
            trigger: None,
            trigger_is_own: false,
            scope_by: None,
            pattern: None,
            evidence: None,
            injections: 0,
            message: failure.and_then(|failure| failure.message.as_deref()).map(clipped),
            trials,
            accepted: false,
            file: None,
            line: None,
            culprit: None,
            company: None,
            timeline: vec![],
            gate: None,
            sleep: None,
            example: None,
            values: None,
        }
    }
}

fn id_of(kind: FindingId, test: &str, resource: Option<&Resource>) -> String {
    short_hash([kind.name, test, resource.filter(|_| kind.has_a_stable_resource()).map_or("", Resource::as_str)])
}

pub fn short_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    hex::encode(&Sha256::digest(Vec::from_iter(parts).join("\0"))[..4])
}

/// Shortens a long statement, and keeps its table and its conditions.
pub fn clipped_sql(sql: &str) -> String {
    if sql.len() > LONGEST_TEXT { clipped(&abridged(sql, LONGEST_TEXT)) } else { sql.into() }
}

/// Shortens a long text. It cuts between words, because half a password would not be masked.
pub fn clipped(text: &str) -> String {
    match text.get(..text.floor_char_boundary(LONGEST_TEXT)).filter(|start| start.len() < text.len()) {
        Some(start) => format!("{} …", start.rsplit_once(char::is_whitespace).map_or("", |(words, _)| words)),
        None => text.into(),
    }
}
