//! Decides which findings have one cause.

use std::collections::{BTreeMap, BTreeSet};

use cotenant_scenarios::heuristics::names::pattern_of;
use cotenant_scenarios::postgres::without_values;
use cotenant_scenarios::{FindingId, Resource, ResourceKind};

use super::findings::short_hash;
use crate::report::Finding;

/// Sets each finding's `group`.
pub fn assign(findings: &mut [Finding]) {
    // Tables that the same tests wipe are wiped by one habit, such as a fixture.
    let mut wiped_by: BTreeMap<Option<Resource>, BTreeSet<String>> = BTreeMap::new();
    for finding in findings.iter().filter(|finding| finding.kind == FindingId::WIPE) {
        wiped_by.entry(finding.resource.clone()).or_default().insert(finding.test.clone());
    }
    let habits: BTreeMap<_, _> = wiped_by
        .into_iter()
        .map(|(resource, tests)| (resource, short_hash(tests.iter().map(String::as_str))))
        .collect();
    let habit_of = |finding: &Finding| finding.fixture.clone().or_else(|| habits.get(&finding.resource).cloned());
    // So are those that one line wipes, as in a helper.
    let (mut at_line, mut same_habit) = (BTreeMap::new(), BTreeMap::new());
    for finding in findings.iter().filter(|finding| finding.kind == FindingId::WIPE && finding.line.is_some()) {
        let first = at_line.entry((finding.file.clone(), finding.line)).or_insert(habit_of(finding));
        same_habit.entry(habit_of(finding)).or_insert(first.clone());
    }
    for finding in findings {
        let cause = match finding.kind {
            FindingId::WIPE => same_habit.get(&habit_of(finding)).cloned().unwrap_or_else(|| habit_of(finding)),
            _ => cause(finding),
        };
        finding.group = short_hash([finding.kind.name, cause.as_ref().unwrap_or(&finding.id)]);
    }
}

/// `None` if nothing ties it to another finding.
fn cause(finding: &Finding) -> Option<String> {
    let resource = finding.resource.as_ref()?;
    let is_table = resource.is(ResourceKind::Table);
    let (is_timing, pattern) = (finding.scenario.is_some_and(|it| it.is_timing()), pattern_of(resource.name()));
    Some(match &finding.trigger {
        _ if finding.kind.is_in_application() => return None,
        _ if finding.kind == FindingId::LEAK => resource.kind().into(),
        _ if let Some(culprit) = &finding.culprit => culprit.test.clone(),
        _ if let Some(sleep) = &finding.sleep => sleep.location.clone(),
        // Topics that one fixture names anew for each test are used in one way.
        _ if is_timing && !is_table && pattern != resource.name() => format!("{pattern} {:?}", finding.pattern),
        _ if is_timing => finding.location.clone()?,
        // The fix depends on who sends the statement.
        Some(statement) if is_table => {
            let source = finding.source.as_ref().map(ToString::to_string).unwrap_or_default();
            format!("{resource} {}{source}", without_values(statement))
        }
        _ => format!("{resource} {:?}", finding.pattern),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(symptoms: &[(FindingId, &str, &str, &str)]) -> Vec<usize> {
        let finding = |(kind, test, table, sql): &(FindingId, &str, &str, &str)| {
            Finding::from_symptom(*kind, test, &Resource::table(table), sql, None)
        };
        let mut findings: Vec<_> = symptoms.iter().map(finding).collect();
        assign(&mut findings);
        findings.iter().map(|it| findings.iter().position(|first| first.group == it.group).unwrap()).collect()
    }

    #[test]
    fn one_statement_is_one_cause_whatever_its_values() {
        let read = |test, sql| (FindingId::UNKEYED_READ, test, "t", sql);
        let reads = [
            read("a", "SELECT FROM t WHERE state = 'new'"),
            read("b", "SELECT FROM t WHERE state = 'old'"),
            read("c", "SELECT count(*) FROM t"),
        ];
        assert_eq!(groups(&reads), [0, 0, 2]);
    }

    #[test]
    fn timeouts_on_topics_with_made_up_names_are_one_habit() {
        let timeout = |(test, topic)| Finding {
            scenario: cotenant_scenarios::ScenarioId::named("slow"),
            ..Finding::from_symptom(FindingId::TIGHT_TIMEOUT, test, &Resource::topic(topic), "", None)
        };
        let mut timeouts = [("a", "t-8f3a21"), ("b", "t-90bc11"), ("c", "orders")].map(timeout);
        assign(&mut timeouts);
        assert!(timeouts[0].group == timeouts[1].group && timeouts[0].group != timeouts[2].group);
    }

    #[test]
    fn one_line_that_wipes_is_one_habit_whatever_the_table() {
        let wipe = |(test, table)| Finding {
            line: Some(31),
            ..Finding::from_symptom(FindingId::WIPE, test, &Resource::table(table), "TRUNCATE", None)
        };
        let mut wipes = [("a", "t"), ("b", "u")].map(wipe);
        assign(&mut wipes);
        assert_eq!(wipes[0].group, wipes[1].group);
    }

    #[test]
    fn the_tables_that_the_same_tests_wipe_are_one_habit() {
        let wipe = |test, table| (FindingId::WIPE, test, table, "DELETE");
        let wipes = [wipe("a", "t"), wipe("a", "u"), wipe("b", "t"), wipe("b", "u"), wipe("b", "v")];
        assert_eq!(groups(&wipes), [0, 0, 0, 0, 4]);
    }
}
