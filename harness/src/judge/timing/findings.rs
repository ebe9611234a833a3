//! The findings and notes of a pass with holds.

use cotenant_scenarios::heuristics::timing::may_be_a_sleep;
use cotenant_scenarios::postgres::abridged;
use cotenant_scenarios::timing::{Places, WaitAnalysis, WaitBehaviour};
use cotenant_scenarios::{FindingId, Held, ResourceKind, ScenarioId};

use super::{EXPIRY, Timing, tolerance};
use crate::judge::confirm::{Round, alone, may_run_alone};
use crate::judge::findings::clipped_sql;
use crate::judge::history::{Cause, Histories, History, Ruling};
use crate::judge::pass::Explains;
use crate::report::{Finding, Moment, Pattern, Place, Severity, SleepPlace, Verdict};
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial};

const LONGEST_QUOTE: usize = 120;

impl Explains for Timing {
    async fn finding(
        _: &mut Lab<'_>,
        _: Round<'_>,
        test: &str,
        history: &History<Self>,
        ruling: Ruling,
    ) -> Result<Option<Finding>, Failure> {
        Ok(match (ruling.verdict, history.cause(), history.analysis()) {
            (Verdict::Caught, Some(cause), Some(analysis)) => {
                let tolerance_ms = history.conclusion().and_then(|it| it.tolerance?.as_millis().try_into().ok());
                Some(Finding { trigger_is_own: cause.is_own, tolerance_ms, ..Finding::timed(test, history, analysis) })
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
            None => cause.map(|cause| Finding::caused_by(test, history, cause, None)),
        }
    }

    /// Measures the tolerances that no control has.
    async fn narrow(
        lab: &mut Lab<'_>,
        round: Round<'_>,
        histories: &Histories<Self>,
        mut findings: Vec<&mut Finding>,
    ) -> Result<(), Failure> {
        // A race has next to none.
        let has_one =
            |it: &Finding| it.sleep.is_some() || ![Some(Pattern::Race), Some(Pattern::Lag)].contains(&it.pattern);
        findings.retain(|it| it.tolerance_ms.is_none() && has_one(it) && lab.reproduction.is_none());
        // The tests that can be selected share their runs.
        let (selectable, others): (Vec<_>, Vec<_>) =
            findings.into_iter().partition(|it| may_run_alone(round.rehearsal, &it.test, &histories[&it.test]));
        for mut group in others.into_iter().map(|it| vec![it]).chain([selectable]).filter(|it| !it.is_empty()) {
            let search = |it: &&mut Finding| {
                let (test, history) = histories.get_key_value(&it.test)?;
                Some(tolerance::Search::new(test, history.analysis()?))
            };
            let Some(mut searches) = group.iter().map(search).collect::<Option<Vec<_>>>() else { continue };
            let first = &group[0].test;
            let plan = alone(Plan::new("tolerance", round.scenarios), round.rehearsal, first, &histories[first]);
            tolerance::measure(lab, &plan, &mut searches).await?;
            for (finding, search) in group.iter_mut().zip(searches) {
                finding.tolerance_ms = search.tolerance().as_millis().try_into().ok();
            }
        }
        Ok(())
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
        let is_flawed = analysis.behaviour.is_sleep();
        let sleep = analysis.sleep.as_ref().filter(|_| is_flawed);
        // Without a hook, a pause before a look is taken for a sleep.
        let may_sleep = !history.in_pass().is_some_and(|it| it.record.knows_sleeps) && may_be_a_sleep(analysis.slack);
        let pattern = match analysis.gate.held() {
            _ if !is_flawed => None,
            Held::Lag => Some(Pattern::Lag),
            Held::Joins => Some(Pattern::LateSubscriber),
            Held::Deliveries => (analysis.is_no_look || !(sleep.is_some() || may_sleep)).then_some(Pattern::Race),
        };
        let places = history.conclusion().map(|it| it.places.clone()).unwrap_or_default();
        let evidence = evidence(analysis, &places);
        let (kind, severity) =
            if is_flawed { (FindingId::SLEEP, Severity::Error) } else { (FindingId::TIGHT_TIMEOUT, Severity::Warning) };
        let mut base = Self::of_failure(kind, test, &analysis.resource, history);
        // The statement that was last held on a table stands for what the test waits for.
        let held = history.injected().iter().find(|(it, _)| *it == analysis.resource && it.is(ResourceKind::Table));
        if let Some(overtaker) = analysis.overtaker.as_ref().filter(|_| is_flawed) {
            Moment::mark(&mut base.timeline, overtaker, "gets ahead");
        }
        Moment::mark(&mut base.timeline, &analysis.late, "is late");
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
            sent_from: places.late.as_deref().and_then(Place::parse),
            trigger: held.map(|(_, it)| clipped_sql(if places.late.is_some() { &analysis.late } else { &it.trigger })),
            trigger_is_own: true,
            resource_is_certain: true,
            injections: history.injections(),
            gate: serde_json::to_value(&analysis.gate).ok(),
            ..base
        }
    }
}

fn evidence(analysis: &WaitAnalysis, places: &Places) -> String {
    let (name, after, slack) = (analysis.resource.name(), analysis.after.as_millis(), analysis.slack.as_millis());
    let told = |text: &str, place: &Option<String>| {
        let place = place.as_ref().map(|place| format!(" ({place})")).unwrap_or_default();
        format!("`{}`{place}", abridged(text, LONGEST_QUOTE))
    };
    let late = told(&analysis.late, &places.late);
    match (analysis.behaviour, analysis.overtaker.as_ref().map(|text| told(text, &places.overtaker))) {
        (WaitBehaviour::KeptLooking, _) => format!("It kept looking, but ran out of time while {name} was slow."),
        (WaitBehaviour::HeldOn, _) => format!("It gave up {after} ms after {name} was due."),
        _ if analysis.gate.sleep().is_some() => "It fails if the work is still held back when it wakes.".into(),
        _ if analysis.gate.held() == Held::Lag => format!("When it looked, {after} ms later, {}.", analysis.late),
        (WaitBehaviour::WentAhead, Some(overtaker)) => {
            let gap =
                if may_be_a_sleep(analysis.slack) { format!("Only {slack} ms keep") } else { "Nothing keeps".into() };
            let late = if overtaker == late { "an earlier one".into() } else { late };
            format!("It fails if {overtaker} overtakes {late}. {gap} the two in order.")
        }
        _ => format!("With {late} held back it failed after {after} ms, and did not wait."),
    }
}
