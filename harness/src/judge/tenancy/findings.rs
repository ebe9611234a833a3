//! The findings and notes of a neighbour's pass.

use cotenant_scenarios::{FindingId, Injection, Resource, ScenarioId};

use super::topic_pattern::TopicEvidence;
use super::{MADE_UP_ROWS, Tenancy, blame, growth};
use crate::judge::confirm::Round;
use crate::judge::findings::clipped;
use crate::judge::history::{Cause, Histories, History, Ruling};
use crate::judge::jobs::Examines;
use crate::judge::pass::Explains;
use crate::report::{Finding, Pattern, Severity, Verdict};
use crate::support::error::Failure;
use crate::trial::Trial;
use crate::trial::lab::Lab;

impl Examines for Tenancy {}

impl Explains for Tenancy {
    async fn finding(
        lab: &mut Lab<'_>,
        Round { rehearsal, .. }: Round<'_>,
        test: &str,
        history: &History<Self>,
        ruling: Ruling,
    ) -> Result<Option<Finding>, Failure> {
        if let (Verdict::Caught, Some(cause)) = (ruling.verdict, history.cause()) {
            return Ok(Self::finding_so_far(test, history, Some(cause), Some(rehearsal)));
        }
        if ruling.verdict == Verdict::Survived
            && let Some(Some(growth)) = Failure::unless_cut_short(growth::measure(lab, rehearsal, test, history).await)?
        {
            return Ok(Some(growth));
        }
        let wait = history.in_pass().and_then(|it| it.record.unkeyed_wait.as_ref());
        Ok(wait.map(|(resource, injection)| Finding::unkeyed_wait(test, history.trials(), resource, injection)))
    }

    fn finding_so_far(
        test: &str,
        history: &History<Self>,
        cause: Option<&Cause>,
        rehearsal: Option<&Trial>,
    ) -> Option<Finding> {
        let cause = cause?;
        let finding = Finding::caused_by(test, history, cause, rehearsal);
        Some(Finding { pattern: pattern_of(test, history, cause, rehearsal).or(finding.pattern), ..finding })
    }

    async fn narrow(
        lab: &mut Lab<'_>,
        round: Round<'_>,
        histories: &Histories<Self>,
        findings: Vec<&mut Finding>,
    ) -> Result<(), Failure> {
        blame::find_statements(lab, round.rehearsal, histories, findings).await
    }

    fn notes(_: &str, history: &History<Self>) -> Vec<String> {
        if history.excuse() != Some(MADE_UP_ROWS) {
            return vec![];
        }
        let advice = |(table, column): (String, String)| {
            format!(
                "The application rejected a value that cotenant made up for {table}.{column}. If that column has a fixed \
                 set of values, say  columns.{column} = \"category\"  under a [[table]] in cotenant.toml."
            )
        };
        history.quoted_columns().into_iter().map(advice).collect()
    }
}

impl Finding {
    fn unkeyed_wait(test: &str, trials: u32, resource: &Resource, injection: &Injection) -> Self {
        Self {
            severity: Severity::Warning,
            scenario: Some(injection.scenario),
            resource_is_certain: true,
            trigger: Some(clipped(&injection.trigger)),
            trigger_is_own: true,
            scope_by: injection.scope_by.clone(),
            injections: injection.count,
            ..Self::new(FindingId::UNKEYED_WAIT, test, Some(resource.clone()), None, trials)
        }
    }

    pub(super) fn growth(test: &str, topic: &Resource, scenario: ScenarioId, evidence: String, per_run: u64) -> Self {
        Self {
            scenario: Some(scenario),
            severity: Severity::Warning,
            resource_is_certain: true,
            evidence: Some(evidence),
            growth: Some(per_run),
            ..Self::new(FindingId::GROWTH, test, Some(topic.clone()), None, 0)
        }
    }
}

fn pattern_of(test: &str, history: &History<Tenancy>, cause: &Cause, rehearsal: Option<&Trial>) -> Option<Pattern> {
    if cause.injection.scenario.finds != FindingId::OWNS_TOPIC {
        return None;
    }
    // The fewest in any one failure count, since shared set-up adds records when the test runs alone.
    let fewest = |count: fn(&Injection) -> u64| {
        let injected = history.failed_observations().flat_map(|it| &it.injected);
        injected.filter(|(topic, _)| *topic == cause.resource).map(|(_, injection)| count(injection)).min().unwrap_or(0)
    };
    let evidence = TopicEvidence {
        drains: rehearsal.and_then(|rehearsal| rehearsal.drains(test, &cause.resource)),
        records_while_idle: fewest(|injection| injection.while_idle),
        own_records: fewest(|injection| injection.own_records),
        quoted_foreign: history.observations().any(|it| it.record.quotes_foreign_record),
    };
    let pattern = evidence.pattern();
    tracing::debug!(test, ?pattern, ?evidence, rule = "TopicEvidence::pattern", "how it failed on the topic");
    pattern
}
