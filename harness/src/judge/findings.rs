//! Makes each kind of finding from its evidence.

use std::time::Duration;

use cotenant_scenarios::Resource;
use cotenant_scenarios::internal::timing::is_a_race;
use cotenant_scenarios::internal::{FindingId, Held, Injection, ScenarioId, SleepSite};
use cotenant_scenarios::timing::{WaitAnalysis, WaitBehaviour};
use sha2::{Digest, Sha256};

use super::sleeps::language;
use super::topic_pattern::TopicEvidence;
use super::verdict::{Cause, TestEvidence};
use crate::report::{Finding, Pattern, Severity, SleepPlace};
use crate::runner::{Fixture, TestResult};
use crate::trial::Trial;

const LONGEST_TEXT: usize = 2000;

impl Finding {
    /// `rehearsal` is `None` where its model came from the cache.
    pub fn caused_by(test: &str, test_evidence: &TestEvidence, cause: &Cause, rehearsal: Option<&Trial>) -> Self {
        let mut finding = Self {
            scenario: Some(cause.injections.scenario),
            resource_is_certain: cause.is_certain,
            trigger: Some(clipped(&cause.injections.trigger)),
            trigger_is_own: cause.is_own,
            scope_by: cause.injections.scope_by.clone(),
            pattern: pattern_of(test, test_evidence, cause, rehearsal),
            injections: cause.injections.count,
            timeline: test_evidence.timeline.clone(),
            ..Self::new(
                cause.injections.scenario.finds,
                test,
                Some(cause.resource.clone()),
                test_evidence.failure.as_ref(),
                test_evidence.trials,
            )
        };
        finding.find_fixture(&test_evidence.fixtures);
        finding
    }

    /// A `sleep`, or a `tight-timeout` warning.
    pub fn timed(test: &str, test_evidence: &TestEvidence, analysis: &WaitAnalysis) -> Self {
        let (name, after, slack) = (analysis.resource.name(), analysis.after.as_millis(), analysis.slack.as_millis());
        let sleep = test_evidence.sleep.as_ref().filter(|_| analysis.conduct.is_sleep());
        let pattern = match analysis.conduct {
            WaitBehaviour::WentAhead if analysis.gate.held() == Held::Joins => Some(Pattern::LateSubscriber),
            WaitBehaviour::WentAhead => Some(Pattern::Race),
            conduct
                if conduct.is_sleep() && sleep.is_none() && is_a_race(analysis.slack, test_evidence.knows_sleeps) =>
            {
                Some(Pattern::Race)
            }
            _ => None,
        };
        let evidence = match analysis.conduct {
            _ if analysis.gate.sleep().is_some() && sleep.is_some() => {
                "It fails if the work is still held back when it wakes.".into()
            }
            WaitBehaviour::WentAhead if pattern == Some(Pattern::Race) => {
                format!("A consumer took its position on {name} {after} ms after a produce that had not landed yet.")
            }
            WaitBehaviour::LookedOnce => format!("It read once, {after} ms after {name} was due, and never again."),
            WaitBehaviour::KeptItsSchedule => {
                format!("With {name} held back it gave up after {after} ms, as it takes {slack} ms to pass.")
            }
            WaitBehaviour::WentAhead => format!(
                "It published {after} ms after its subscriber had asked to join {name}, with no sign that it had."
            ),
            WaitBehaviour::KeptLooking => format!("It kept looking, but ran out of time while {name} was slow."),
            WaitBehaviour::HeldOn => format!("It gave up {after} ms after {name} was due."),
        };
        let (kind, severity) = if analysis.conduct.is_sleep() {
            (FindingId::SLEEP, Severity::Error)
        } else {
            (FindingId::TIGHT_TIMEOUT, Severity::Warning)
        };
        let base = Self::new(
            kind,
            test,
            Some(analysis.resource.clone()),
            test_evidence.failure.as_ref(),
            test_evidence.trials,
        );
        let place = sleep.map(SleepSite::place).or(base.location.as_deref());
        let language = place.and_then(|place| language::of(place.rsplit_once(':')?.0));
        Self {
            severity,
            scenario: ScenarioId::all().find(|scenario| scenario.holds == Some(analysis.gate.held())),
            evidence: Some(evidence),
            pattern,
            sleep: sleep.map(|site| SleepPlace {
                location: site.place().into(),
                stack: site.frames().map(String::from).collect(),
                ms: site.ms.round() as u64,
            }),
            example: language.filter(|_| kind == FindingId::SLEEP && pattern.is_none()).map(|it| it.advice.into()),
            trigger: test_evidence.held_on(&analysis.resource).map(clipped),
            trigger_is_own: true,
            resource_is_certain: true,
            injections: test_evidence.injections,
            timeline: test_evidence.timeline.clone(),
            gate: serde_json::to_value(&analysis.gate).ok(),
            ..base
        }
    }

    pub fn with_tolerance(self, tolerance: Option<Duration>, is_own: bool) -> Self {
        Self { tolerance_ms: tolerance.and_then(|it| it.as_millis().try_into().ok()), trigger_is_own: is_own, ..self }
    }

    pub fn unkeyed_wait(test: &str, test_evidence: &TestEvidence, resource: &Resource, injections: &Injection) -> Self {
        Self {
            severity: Severity::Warning,
            scenario: Some(injections.scenario),
            resource_is_certain: true,
            trigger: Some(clipped(&injections.trigger)),
            trigger_is_own: true,
            scope_by: injections.scope_by.clone(),
            injections: injections.count,
            ..Self::new(FindingId::UNKEYED_WAIT, test, Some(resource.clone()), None, test_evidence.trials)
        }
    }

    pub fn leftovers(test: &str, test_evidence: &TestEvidence, resource: Option<Resource>) -> Self {
        let failure = test_evidence.second_quiet_failure.as_ref();
        Self {
            timeline: test_evidence.timeline.clone(),
            ..Self::new(FindingId::LEFTOVERS, test, resource, failure, test_evidence.trials)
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

    pub fn growth(test: &str, topic: &Resource, scenario: ScenarioId, evidence: String, per_run: u64) -> Self {
        Self {
            scenario: Some(scenario),
            severity: Severity::Warning,
            resource_is_certain: true,
            evidence: Some(evidence),
            growth: Some(per_run),
            ..Self::new(FindingId::GROWTH, test, Some(topic.clone()), None, 0)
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

fn pattern_of(test: &str, test_evidence: &TestEvidence, cause: &Cause, rehearsal: Option<&Trial>) -> Option<Pattern> {
    if cause.injections.scenario.finds != FindingId::OWNS_TOPIC {
        return None;
    }
    let evidence = TopicEvidence {
        drains: rehearsal.and_then(|rehearsal| rehearsal.drains(test, &cause.resource)),
        records_while_idle: test_evidence.fewest_while_idle.get(&cause.resource).copied().unwrap_or(0),
        own_records: test_evidence.fewest_own_records.get(&cause.resource).copied().unwrap_or(0),
        quoted_foreign: test_evidence.quoted_foreign,
    };
    let pattern = evidence.pattern();
    tracing::debug!(test, ?pattern, ?evidence, rule = "TopicEvidence::pattern", "how it failed on the topic");
    pattern
}

/// Shortens a long text. It cuts between words, because half a password would not be masked.
pub fn clipped(text: &str) -> String {
    match text.get(..text.floor_char_boundary(LONGEST_TEXT)).filter(|start| start.len() < text.len()) {
        Some(start) => format!("{} …", start.rsplit_once(char::is_whitespace).map_or("", |(words, _)| words)),
        None => text.into(),
    }
}
