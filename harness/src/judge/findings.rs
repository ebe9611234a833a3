//! Makes the findings that belong to no method, and the part that all have in common.

use cotenant_scenarios::{FindingId, Resource};
use sha2::{Digest, Sha256};

use super::history::{Cause, History, Records};
use crate::report::{Finding, Severity};
use crate::runner::{Fixture, TestResult};

const LONGEST_TEXT: usize = 2000;

impl Finding {
    /// With the test's latest failure in a trial, and what led up to that.
    pub fn of_failure<M: Records>(kind: FindingId, test: &str, resource: &Resource, history: &History<M>) -> Self {
        let failure = history.failure();
        Self {
            timeline: failure.map(|it| it.moments.clone()).unwrap_or_default(),
            ..Self::new(kind, test, Some(resource.clone()), failure.map(|it| &it.result), history.trials())
        }
    }

    pub fn caused_by<M: Records>(test: &str, history: &History<M>, cause: &Cause) -> Self {
        let Cause { resource, injection, .. } = cause;
        let mut finding = Self {
            scenario: Some(injection.scenario),
            resource_is_certain: cause.is_certain,
            trigger: Some(clipped(&injection.trigger)),
            trigger_is_own: cause.is_own,
            scope_by: injection.scope_by.clone(),
            injections: injection.count,
            ..Self::of_failure(injection.scenario.finds, test, resource, history)
        };
        finding.find_fixture(history.failure().map_or(&[], |it| &it.fixtures));
        finding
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
        let seen = Some(clipped(seen));
        let (trigger, evidence) = if kind == FindingId::DRAIN { (None, seen) } else { (seen, None) };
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

/// Shortens a long text. It cuts between words, because half a password would not be masked.
pub fn clipped(text: &str) -> String {
    match text.get(..text.floor_char_boundary(LONGEST_TEXT)).filter(|start| start.len() < text.len()) {
        Some(start) => format!("{} …", start.rsplit_once(char::is_whitespace).map_or("", |(words, _)| words)),
        None => text.into(),
    }
}
