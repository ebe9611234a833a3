//! The finding on a test that fails after another.

use cotenant_scenarios::{Injection, Relevance, ScenarioId, TraceEventKind};

use super::{Polluter, Siblings, Write};
use crate::judge::confirm::Round;
use crate::judge::history::{Cause, History, Ruling};
use crate::judge::leftovers;
use crate::judge::pass::Explains;
use crate::report::{Culprit, Finding, Moment, SIBLING_LANE, Verdict};
use crate::support::error::Failure;
use crate::trial::lab::Lab;
use crate::trial::{Plan, Trial};

impl Explains for Siblings {
    async fn finding(
        lab: &mut Lab<'_>,
        _: Round<'_>,
        test: &str,
        history: &History<Self>,
        ruling: Ruling,
    ) -> Result<Option<Finding>, Failure> {
        let Some(polluter) = history.conclusion().filter(|_| ruling.verdict == Verdict::Caught) else {
            return Ok(None);
        };
        let failing = Plan { after: vec![polluter.test.clone()], ..Plan::default() }.unrehearsed();
        let suspected = polluter.writes.iter().map(|write| write.resource.clone()).collect();
        let failure = history.failure().map(|it| &it.result);
        let suspected = leftovers::settle(lab, test, failure, suspected, Some(failing)).await?;
        let write = polluter.writes.iter().find(|write| Some(&write.resource) == suspected.first());
        Ok(write.map(|write| finding(test, history, polluter, write).among(&suspected)))
    }

    fn finding_so_far(
        test: &str,
        history: &History<Self>,
        cause: Option<&Cause>,
        _: Option<&Trial>,
    ) -> Option<Finding> {
        let polluter = cause.and(history.conclusion())?;
        Some(finding(test, history, polluter, polluter.writes.first()?))
    }

    fn notes(_: &str, _: &History<Self>) -> Vec<String> {
        vec![]
    }
}

fn finding(test: &str, history: &History<Siblings>, polluter: &Polluter, write: &Write) -> Finding {
    let injection = Injection::one(ScenarioId::SIBLINGS, &write.sql, Relevance::UnkeyedRead);
    let cause = Cause { resource: write.resource.clone(), injection, is_certain: true, is_own: true };
    let mut finding = Finding { fixture: None, ..Finding::caused_by(test, history, &cause, None) };
    if polluter.test == test {
        // A second quiet run shows that as well.
        return Finding { scenario: None, trigger: None, ..finding };
    }
    let (lane, text) = (SIBLING_LANE.into(), finding.trigger.clone().unwrap_or_default());
    let role = Some("is left behind".into());
    finding
        .timeline
        .insert(0, Moment { lane, kind: TraceEventKind::Statement, at_ms: 0.0, duration_ms: 0.0, text, role });
    Finding {
        culprit: Some(Culprit::at(&polluter.test, write.place.clone())),
        evidence: Some("This test passes alone, and fails after that one.".into()),
        ..finding
    }
}
