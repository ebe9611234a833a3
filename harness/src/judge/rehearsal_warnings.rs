//! Warnings from the rehearsal alone, and who else uses what a test assumes it owns.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::heuristics::names::pattern_of;
use cotenant_scenarios::heuristics::records::waited_for_silence;
use cotenant_scenarios::heuristics::test_names::TestName;
use cotenant_scenarios::{FindingId, Leak, Resource, ResourceKind, Symptom};

use crate::report::{Culprit, Finding, Moment, OtherUsers, TestReport};
use crate::support::text::count;
use crate::trial::Trial;
use crate::trial::context::Context;
use crate::trial::isolated::SuiteIsolation;
use crate::trial::lab::name_of_command;

const MOST_NAMED: usize = 3;

/// Warnings for the symptoms that the rehearsal showed. One that a scenario has since tested is left out, whatever the
/// result.
pub fn findings(
    context: &Context,
    rehearsal: &Trial,
    judged: &[TestReport],
    isolated: Option<&SuiteIsolation>,
) -> Vec<Finding> {
    let Context { settings, totals, secrets, .. } = context;
    let command = name_of_command(settings, secrets);
    let mut ids = BTreeSet::new();
    let finding = |Symptom { kind, tests, resource, trigger }: &Symptom| {
        let is_certain = tests.len() == 1 || (tests.is_empty() && rehearsal.followed.is_empty());
        let test = tests.first().unwrap_or(&command);
        let judged = judged.binary_search_by(|judged| judged.name.cmp(test)).ok().map(|at| &judged[at]);
        let was_tried = totals.with_foreign_data.contains(resource) && judged.is_none_or(|test| test.injections > 0);
        // Only a second run shows that a topic's name is new in each.
        let is_private = *kind == FindingId::DRAIN
            && settings.scenarios.iter().any(|scenario| scenario.finds == FindingId::OWNS_TOPIC)
            && !totals.skips.keys().any(|skip| skip.resource == *resource);
        // A consumer in the background polls in silence while the test sleeps.
        let sleeps = || rehearsal.timeline.sleeps_of(test).any(|sleep| waited_for_silence(sleep.length()));
        let is_settled = (*kind == FindingId::DRAIN && sleeps())
            || !is_certain
            || was_tried
            || is_private
            || totals.spared.contains_key(resource);
        let is_isolated = isolated.is_some_and(|it| match resource.is(ResourceKind::Schema) {
            true => it.spares_anywhere(test),
            false => it.spares(resource, test),
        });
        let is_reported =
            !is_isolated && !settings.rules.reserves(resource, tests) && (*kind == FindingId::WIPE || !is_settled);
        // A wipe harms other tests, so it does not explain this one's failure.
        let failure = rehearsal.results.get(test).filter(|result| result.has_failed() && *kind != FindingId::WIPE);
        if !is_reported {
            return None;
        }
        let mut finding = Finding {
            trigger_is_own: tests.len() <= 1,
            timeline: Moment::all_of(rehearsal, test),
            ..Finding::from_symptom(*kind, test, resource, trigger, failure)
        };
        if let Some(fixture) = finding.find_fixture(&rehearsal.statements_of_fixtures(test)) {
            finding.location = fixture.location.clone().or(finding.location);
            if fixture.is_shared {
                finding.rename(&format!("fixture {}", fixture.name));
            }
        }
        Some(finding)
    };
    rehearsal
        .usage_report
        .symptoms
        .iter()
        .filter_map(finding)
        .filter(|finding| ids.insert(finding.id.clone()))
        .collect()
}

/// A leak counts if every run is sure to repeat it, or if the second run did too.
pub fn leaks(context: &Context, rehearsal: &Trial) -> Vec<Finding> {
    let first = &rehearsal.usage_report.leaks;
    let later = context.totals.later_leaks.as_ref();
    let is_on_kafka = |resource: &Resource| resource.is(ResourceKind::Topic) || resource.is(ResourceKind::Group);
    // A table with a constant name is made once. Only a throwaway server has each run make it again.
    let is_made_once = |resource: &Resource, leak: &Leak| {
        !leak.is_rows && !leak.recurs && !is_on_kafka(resource) && !resource.name().contains('*')
    };
    let is_repeated = |(resource, leak): &(&Resource, &Leak)| match later {
        _ if is_made_once(resource, leak) => false,
        // A cancelled request can drop a connection once in a while.
        Some(later) if resource.is(ResourceKind::Connections) => later.contains_key(*resource),
        Some(later) => later.contains_key(*resource) || (leak.recurs && !is_on_kafka(resource)),
        None => leak.recurs,
    };
    // On Kafka the second run decides: a constant name is new only in the rehearsal, and some generated names look
    // constant until then.
    let on_kafka = later.into_iter().flatten().filter(|(resource, _)| is_on_kafka(resource));
    let leaks: BTreeMap<_, _> =
        on_kafka.filter(|(_, leak)| leak.recurs).chain(first.iter().filter(is_repeated)).collect();
    let finding = |(resource, leak): (&Resource, &Leak)| {
        let test = if leak.tests.len() == 1 { leak.tests.first().cloned() } else { None };
        let what = match resource.kind() {
            _ if leak.is_rows => format!("leaves {} there", count(leak.count, "more row")),
            _ if resource.is(ResourceKind::Connections) => {
                format!("opens {} that it never closes", count(leak.count, "connection"))
            }
            kind => format!("leaves {}", count(leak.count, &format!("more {kind}"))),
        };
        // Its id and its accepted entry have the command's name, unless it is plainly one test's.
        let leakers = if test.is_some() { vec![] } else { leakers(rehearsal, resource, leak) };
        let others = match &leakers[..] {
            [] | [_] => String::new(),
            [_, other] => format!(" {other} has a part in that."),
            [_, other, ..] => format!(" {} other tests have a part in that, such as {other}.", leakers.len() - 1),
        };
        let test = test.unwrap_or_else(|| name_of_command(&context.settings, &context.secrets));
        let culprit = leakers.first().map(|test| Culprit::at(test, None));
        Finding { culprit, ..Finding::leak(&test, resource, format!("Each run {what}.{others}"), leak.count) }
    };
    leaks.into_iter().map(finding).collect()
}

/// The tests that left something in `resource`, or in one that it is the pattern of.
fn leakers<'a>(rehearsal: &'a Trial, resource: &Resource, leak: &'a Leak) -> Vec<&'a String> {
    let is_meant =
        |other: &Resource| other == resource || (!leak.is_rows && pattern_of(other.as_str()) == resource.as_str());
    let uses = rehearsal.usage_report.uses.iter().filter(|(other, _)| is_meant(other)).flat_map(|(_, all)| all);
    let leaving = uses.flat_map(|it| &it.by_tests).filter(|it| it.leaves).filter_map(|it| it.test());
    Vec::from_iter(BTreeSet::from_iter(leak.tests.iter().chain(leaving)))
}

pub fn other_users(rehearsal: &Trial, test: &str, resource: &Resource) -> OtherUsers {
    let users = rehearsal.usage_report.visits.get(resource).into_iter().flat_map(|visits| visits.0.keys());
    let others = users.filter(|user| user.tests.len() == 1).flat_map(|user| user.tests.iter());
    let others: BTreeSet<_> =
        others.filter(|other| !TestName(test).is_within(other) && !TestName(other).is_within(test)).collect();
    OtherUsers {
        other_tests: rehearsal.followed.contains(test).then_some(others.len()),
        such_as: others.into_iter().take(MOST_NAMED).cloned().collect(),
        outside_writer: rehearsal.usage_report.outside.contains_key(resource),
    }
}
