//! The findings and notes of a pass with holds.

use std::time::Duration;

use cotenant_scenarios::heuristics::timing::is_a_race;
use cotenant_scenarios::timing::{WaitAnalysis, WaitBehaviour};
use cotenant_scenarios::{FindingId, Held, ResourceKind, ScenarioId, SleepSite};

use super::{EXPIRY, Timing, language, tolerance};
use crate::judge::confirm::{Round, alone};
use crate::judge::findings::clipped;
use crate::judge::history::{Cause, History, Ruling};
use crate::judge::pass::Explains;
use crate::report::{Finding, Pattern, Severity, SleepPlace, Verdict};
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial};

impl Explains for Timing {
    async fn finding(
        lab: &mut Lab<'_>,
        round: Round<'_>,
        test: &str,
        history: &History<Self>,
        ruling: Ruling,
    ) -> Result<Option<Finding>, Failure> {
        Ok(match (ruling.verdict, history.cause(), history.analysis()) {
            (Verdict::Caught, Some(cause), Some(analysis)) => {
                let plan = alone(Plan::new("tolerance", round.scenarios), round.rehearsal, test, history);
                let tolerance = Failure::unless_cut_short(tolerance::measure(lab, plan, test, analysis).await)?;
                Some(Finding::timed(test, history, analysis).with_tolerance(tolerance, cause.is_own))
            }
            (Verdict::Survived, _, Some(analysis)) => Some(Finding::timed(test, history, analysis)),
            _ => None,
        })
    }

    fn finding_so_far(
        test: &str,
        history: &History<Self>,
        cause: Option<&Cause>,
        _: Option<&Trial>,
    ) -> Option<Finding> {
        match history.analysis() {
            Some(analysis) => Some(Finding::timed(test, history, analysis)),
            None => cause.map(|cause| Finding::caused_by(test, history, cause)),
        }
    }

    fn notes(test: &str, history: &History<Self>) -> Vec<String> {
        let note = || format!("{test} failed under a hold, and is not accused: {}, such as a lease.", EXPIRY.rule);
        Vec::from_iter((history.excuse() == Some(EXPIRY)).then(note))
    }

    /// Several rounds may meet the same tight timeout, and a later one may show that a sleep is behind it.
    fn replaces(found: &Finding, known: &Finding) -> bool {
        found.kind == FindingId::SLEEP && known.kind == FindingId::TIGHT_TIMEOUT && known.test == found.test
    }
}

impl Finding {
    /// A `sleep`, or a `tight-timeout` warning.
    fn timed(test: &str, history: &History<Timing>, analysis: &WaitAnalysis) -> Self {
        let (name, after, slack) = (analysis.resource.name(), analysis.after.as_millis(), analysis.slack.as_millis());
        let sleep = history.sleep().filter(|_| analysis.behaviour.is_sleep());
        let knows_sleeps = history.in_pass().is_some_and(|it| it.record.knows_sleeps);
        let pattern = match analysis.behaviour {
            WaitBehaviour::WentAhead if analysis.gate.held() == Held::Joins => Some(Pattern::LateSubscriber),
            WaitBehaviour::WentAhead => Some(Pattern::Race),
            behaviour if behaviour.is_sleep() && sleep.is_none() && is_a_race(analysis.slack, knows_sleeps) => {
                Some(Pattern::Race)
            }
            _ => None,
        };
        let evidence = match analysis.behaviour {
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
        let (kind, severity) = if analysis.behaviour.is_sleep() {
            (FindingId::SLEEP, Severity::Error)
        } else {
            (FindingId::TIGHT_TIMEOUT, Severity::Warning)
        };
        let base = Self::of_failure(kind, test, &analysis.resource, history);
        // The statement that was last held on a table stands for what the test waits for.
        let held = history.injected().iter().find(|(it, _)| *it == analysis.resource && it.is(ResourceKind::Table));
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
            trigger: held.map(|(_, injection)| clipped(&injection.trigger)),
            trigger_is_own: true,
            resource_is_certain: true,
            injections: history.injections(),
            gate: serde_json::to_value(&analysis.gate).ok(),
            ..base
        }
    }

    fn with_tolerance(self, tolerance: Option<Duration>, is_own: bool) -> Self {
        Self { tolerance_ms: tolerance.and_then(|it| it.as_millis().try_into().ok()), trigger_is_own: is_own, ..self }
    }
}
