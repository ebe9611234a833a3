//! One flaw in one test, with its evidence.

use std::time::Duration;

use cotenant_scenarios::timing::{Conduct, Reading};
use cotenant_scenarios::{FindingKind, Injections, Resource, Scenario};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Moment;
use crate::runner::TestResult;
use crate::verdict::{Case, Cause};

const LONGEST_TEXT: usize = 2000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Depends on the kind, the test and the resource alone, so it is the same in every run.
    pub id: String,
    pub kind: FindingKind,
    /// The one that forces it, if any is needed.
    pub scenario: Option<Scenario>,
    pub test: String,
    pub resource: Option<Resource>,
    pub severity: Severity,
    pub tolerance_ms: Option<u64>,
    /// For a leak, how many more there are after each run.
    pub growth: Option<u64>,
    /// False where `resource` is only the likeliest of several.
    pub resource_is_certain: bool,
    /// `file:line` of the failure.
    pub location: Option<String>,
    /// The statement that most likely noticed the neighbour, or the foreign record that was noticed.
    pub trigger: Option<String>,
    /// False where the runner does not tell which test sent it.
    pub trigger_is_own: bool,
    pub scope_by: Option<String>,
    pub pattern: Option<Pattern>,
    /// What the wire showed of a test's waiting.
    pub evidence: Option<String>,
    pub injections: u64,
    pub message: Option<String>,
    pub trials: u32,
    /// It is in the file of accepted findings, and does not fail the check.
    pub accepted: bool,
    /// From the root of the repository: where it failed, or else the statement, or else the test.
    pub file: Option<String>,
    pub line: Option<usize>,
    pub company: Option<Company>,
    /// What led up to it.
    pub timeline: Vec<Moment>,
    /// Names, for a replay, the one thing to hold.
    pub gate: Option<serde_json::Value>,
}

/// Who else used the resource in the rehearsal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Company {
    /// Null where the runner does not tell.
    pub other_tests: Option<usize>,
    pub such_as: Vec<String>,
    pub outside_writer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// How a test that assumes it owns a topic came to fail. The wire shows what a consumer was sent
/// and not what it did with it, so this is the likeliest reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    NeverWentIdle,
    FirstRecordTaken,
    CountedEverything,
}

impl Pattern {
    fn of(case: &Case, injections: &Injections) -> Self {
        const A_STEADY_STREAM: u64 = 5;
        if case.ran_long && injections.while_idle >= A_STEADY_STREAM {
            Self::NeverWentIdle
        } else if case.quoted_foreign || injections.own_records < 2 {
            Self::FirstRecordTaken
        } else {
            Self::CountedEverything
        }
    }
}

impl Finding {
    pub fn caused_by(test: &str, case: &Case, cause: &Cause) -> Self {
        Self {
            scenario: Some(cause.injections.scenario),
            resource_is_certain: cause.is_certain,
            trigger: Some(clipped(&cause.injections.trigger)),
            trigger_is_own: cause.is_own,
            scope_by: cause.injections.scope_by.clone(),
            pattern: (cause.injections.scenario == Scenario::Flood).then(|| Pattern::of(case, &cause.injections)),
            injections: cause.injections.count,
            timeline: case.timeline.clone(),
            ..Self::new(
                cause.injections.scenario.finds(),
                test,
                Some(cause.resource.clone()),
                case.failure.as_ref(),
                case.trials,
            )
        }
    }

    /// A `sleep`, or a `tight-timeout` warning.
    pub fn timed(test: &str, case: &Case, reading: &Reading) -> Self {
        let (name, after, slack) = (reading.resource.name(), reading.after.as_millis(), reading.slack.as_millis());
        let evidence = match reading.conduct {
            Conduct::LookedOnce => format!("It read once, {after} ms after {name} was due, and never again."),
            Conduct::KeptItsSchedule => {
                format!("With {name} held back it gave up after {after} ms, as it takes {slack} ms to pass.")
            }
            Conduct::WentAhead => format!(
                "It published {after} ms after its subscriber had asked to join {name}, with no sign that it had."
            ),
            Conduct::KeptLooking => format!("It kept looking, but ran out of time while {name} was slow."),
            Conduct::HeldOn => format!("It gave up {after} ms after {name} was due."),
        };
        let (kind, severity) = if reading.conduct.is_sleep() {
            (FindingKind::Sleep, Severity::Error)
        } else {
            (FindingKind::TightTimeout, Severity::Warning)
        };
        // A name that is new in each run would give the finding a new id.
        let id = Self::new(kind, test, None, None, 0).id;
        let base = Self::new(kind, test, Some(reading.resource.clone()), case.failure.as_ref(), case.trials);
        Self {
            id,
            severity,
            scenario: Some(reading.gate.scenario()),
            evidence: Some(evidence),
            resource_is_certain: true,
            injections: case.injections,
            timeline: case.timeline.clone(),
            gate: serde_json::to_value(&reading.gate).ok(),
            ..base
        }
    }

    pub fn with_tolerance(self, tolerance: Duration, is_own: bool) -> Self {
        Self { tolerance_ms: tolerance.as_millis().try_into().ok(), trigger_is_own: is_own, ..self }
    }

    pub fn unkeyed_wait(test: &str, case: &Case, resource: &Resource, injections: &Injections) -> Self {
        Self {
            severity: Severity::Warning,
            scenario: Some(injections.scenario),
            resource_is_certain: true,
            trigger: Some(clipped(&injections.trigger)),
            trigger_is_own: true,
            scope_by: injections.scope_by.clone(),
            injections: injections.count,
            ..Self::new(FindingKind::UnkeyedWait, test, Some(resource.clone()), None, case.trials)
        }
    }

    pub fn leftovers(test: &str, case: &Case, resource: Option<Resource>) -> Self {
        let failure = case.second_quiet_failure.as_ref();
        Self {
            timeline: case.timeline.clone(),
            ..Self::new(FindingKind::Leftovers, test, resource, failure, case.trials)
        }
    }

    /// `owner` is a test, or where no one test is concerned, the claim's glob.
    pub fn collision(owner: &str, resource: Resource, evidence: String) -> Self {
        Self {
            evidence: Some(evidence),
            resource_is_certain: true,
            ..Self::new(FindingKind::ClaimCollision, owner, Some(resource), None, 0)
        }
    }

    /// `failure` is the test's, if it failed the rehearsal.
    pub fn tell(kind: FindingKind, test: &str, resource: &Resource, seen: &str, failure: Option<&TestResult>) -> Self {
        let seen = Some(clipped(seen));
        let (trigger, evidence) = if kind == FindingKind::Drain { (None, seen) } else { (seen, None) };
        let base = Self::new(kind, test, Some(resource.clone()), failure, 0);
        Self { severity: Severity::Warning, resource_is_certain: true, trigger, evidence, ..base }
    }

    pub fn leak(test: &str, resource: &Resource, evidence: String, growth: u64) -> Self {
        let base = Self::new(FindingKind::Leak, test, Some(resource.clone()), None, 0);
        Self {
            severity: Severity::Warning,
            resource_is_certain: true,
            evidence: Some(evidence),
            growth: Some(growth),
            ..base
        }
    }

    pub fn fails_the_check(&self) -> bool {
        self.severity == Severity::Error && !self.accepted
    }

    /// Whether a claim would settle it.
    pub fn is_about_tenancy(&self) -> bool {
        use FindingKind::*;
        self.scenario.is_some_and(Scenario::is_tenancy) || matches!(self.kind, SharedName | UnkeyedRead | Drain | Wipe)
    }

    fn new(
        kind: FindingKind,
        test: &str,
        resource: Option<Resource>,
        failure: Option<&TestResult>,
        trials: u32,
    ) -> Self {
        let hash = Sha256::digest([kind.name(), test, resource.as_ref().map_or("", Resource::as_str)].join("\0"));
        Self {
            id: hex::encode(&hash[..4]),
            kind,
            scenario: None,
            test: test.into(),
            resource,
            severity: Severity::Error,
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
        }
    }
}

/// Cut between words, so that no password is cut in two and escapes its mask.
fn clipped(text: &str) -> String {
    match text.get(..text.floor_char_boundary(LONGEST_TEXT)).filter(|start| start.len() < text.len()) {
        Some(start) => format!("{} …", start.rsplit_once(char::is_whitespace).map_or("", |(words, _)| words)),
        None => text.into(),
    }
}
