//! Makes one finding of each pattern that a rival has proven.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::races::{Aim, Attempt, Step, Suspect, Witness};
use cotenant_scenarios::{ScenarioId, TraceEventKind};

use super::case::Case;
use crate::judge::findings::{clipped, short_hash};
use crate::judge::pass::Judged;
use crate::report::{APPLICATION_LANE, Finding, Moment, RIVAL_LANE, Verdict};
use crate::support::text::count;

/// `suspects` are those of the survey that no rival has cleared. `name_of` gives a test's name in the report.
pub fn add(
    judged: &mut Judged,
    proven: &[Case],
    suspects: &[Suspect],
    scenario: ScenarioId,
    name_of: impl Fn(&str) -> Option<String>,
) {
    let mut by_id: BTreeMap<_, Vec<&Case>> = BTreeMap::new();
    for case in proven {
        let Suspect { kind, resource, pattern, .. } = &case.suspect;
        by_id.entry(short_hash([kind.name, resource.as_str(), pattern])).or_default().push(case);
    }
    for (id, cases) in by_id {
        let suspect = &cases[0].suspect;
        let trials = cases[0].proofs().count() as u32;
        let (Some(test), Some(proof)) = (name_of(&suspect.test), cases[0].proofs().last()) else { continue };
        let passing =
            suspects.iter().filter(|other| cases.iter().any(|case| case.covers(other) || case.suspect == **other));
        let others = BTreeSet::from_iter(passing.map(|other| &other.test)).len().saturating_sub(1);
        let places = BTreeSet::from_iter(cases.iter().filter_map(|case| case.suspect.place.as_deref()));
        let elsewhere = Vec::from_iter(places.into_iter().filter(|place| Some(*place) != suspect.place.as_deref()));
        let evidence = [
            Some(story(suspect, proof)),
            (!elsewhere.is_empty()).then(|| format!("The same statements are at {}.", elsewhere.join(", "))),
            (others > 0).then(|| format!("It is also reached by {}.", count(others, "other test"))),
        ];
        let timeline = timeline(proof);
        judged.findings.push(Finding {
            id,
            scenario: Some(scenario),
            resource_is_certain: true,
            location: suspect.place.clone(),
            trigger: timeline
                .iter()
                .rfind(|it| it.lane == APPLICATION_LANE && it.text != "COMMIT")
                .map(|it| it.text.clone()),
            trigger_is_own: true,
            evidence: Some(Vec::from_iter(evidence.into_iter().flatten()).join(" ")),
            values: proof.values.as_deref().map(clipped),
            injections: trials.into(),
            timeline,
            ..Finding::new(suspect.kind, &test, Some(suspect.resource.clone()), None, trials)
        });
        judged
            .tests
            .entry(test)
            .and_modify(|test| (test.verdict, test.trials, test.reason) = (Verdict::Caught, trials, None));
    }
}

fn story(suspect: &Suspect, proof: &Attempt) -> String {
    match (&proof.witness, &suspect.aim) {
        (_, Aim::Overwrite(aim)) => {
            format!("A rival changed {} between the read and the write, and the write wiped that out.", aim.column)
        }
        (Witness::TwoRows, _) => "A rival inserted the same key in between, and there were two rows with it.".into(),
        (Witness::Violation(_), _) => {
            "A rival inserted the same key in between, and the unique violation reached the test.".into()
        }
        (Witness::NotRetried, _) => {
            "It failed once with 40001, as it may beside any other, and was not run again.".into()
        }
        _ => "A record came twice, and what is written for it was committed twice.".into(),
    }
}

/// The steps have an order, and no times.
fn timeline(proof: &Attempt) -> Vec<Moment> {
    let moment = |(at, step): (usize, &Step)| {
        let (lane, kind, text) = match step {
            Step::Application(sql) => (APPLICATION_LANE, TraceEventKind::Statement, sql),
            Step::Rival(words) => (RIVAL_LANE, TraceEventKind::Injection, words),
        };
        Moment { lane: lane.into(), kind, at_ms: at as f64, duration_ms: 0.0, text: clipped(text), role: None }
    };
    proof.steps.iter().enumerate().map(moment).collect()
}
