//! junit.xml: a test fails if it has a finding that fails the check.

use std::collections::{BTreeMap, BTreeSet};

use super::conclusion::conclusion;
use super::wording::Wording;
use crate::report::{Finding, Group, Report, TestReport, Verdict};
use crate::support::text::{printable, printable_lines};

struct TestCase<'a> {
    name: &'a str,
    /// The element that says how it ended, with its message. `None` if it passed.
    ending: Option<(&'static str, String)>,
    details: String,
}

pub fn render(report: &Report) -> String {
    let groups = report.groups();
    let mut by_test: BTreeMap<&str, Vec<(&Finding, &Group<'_>)>> = BTreeMap::new();
    for group in &groups {
        group.findings().iter().for_each(|finding| by_test.entry(&finding.test).or_default().push((finding, group)));
    }
    let case = |name, test| case(report, name, test, by_test.get(name).map_or(&[], Vec::as_slice));
    let mut cases: Vec<_> = report.tests.iter().map(|test| case(&*test.name, Some(test))).collect();
    let judged: BTreeSet<_> = report.tests.iter().map(|test| &test.name).collect();
    let others: BTreeSet<_> =
        report.findings.iter().map(|finding| &finding.test).filter(|name| !judged.contains(name)).collect();
    cases.extend(others.into_iter().map(|name| case(name, None)));
    // A run that proved nothing must not show as green.
    let unproven = |reason: &String| TestCase {
        name: "cotenant",
        ending: Some(("error", conclusion(report).0.into())),
        details: reason.clone(),
    };
    cases.extend(report.reason.as_ref().map(unproven));

    let count = |element| cases.iter().filter(|case| case.ending.as_ref().is_some_and(|it| it.0 == element)).count();
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(count);
    let totals = format!(r#"name="cotenant" tests="{}" failures="{failures}" errors="{errors}""#, cases.len());
    let cases: String = cases.iter().map(element).collect();
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites {totals}>
  <testsuite {totals} skipped="{skipped}">
{cases}  </testsuite>
</testsuites>
"#
    )
}

fn case<'a>(
    report: &Report,
    name: &'a str,
    test: Option<&TestReport>,
    findings: &[(&Finding, &Group<'_>)],
) -> TestCase<'a> {
    let reason = |otherwise: &str| test.and_then(|test| test.reason.clone()).unwrap_or_else(|| otherwise.into());
    let ending = match (findings.iter().find(|(finding, _)| finding.fails_the_check()), test.map(|test| test.verdict)) {
        (Some((finding, _)), _) => Some(("failure", Wording::of(finding).claim)),
        (_, Some(Verdict::AlreadyFailing)) => Some(("error", "it fails without a neighbour".into())),
        (_, Some(Verdict::NotExercised)) => Some(("skipped", reason("nothing was injected into it"))),
        (_, Some(Verdict::Unstable)) if report.diagnosis.is_some() => {
            Some(("failure", "it failed in some quiet runs".into()))
        }
        (_, Some(Verdict::Unstable)) => Some(("skipped", reason("it is unstable, and cannot be judged"))),
        (_, Some(Verdict::Caught)) => Some(("skipped", "its finding does not fail the check".into())),
        _ => None,
    };
    let descriptions = findings.iter().map(|(finding, group)| {
        let wording = Wording::of(finding);
        let details = match group.first() {
            first if first.id == finding.id => Wording::of_group(group).details(finding),
            first => format!("It has the same cause as {}.\nReplay: cotenant replay {}", first.test, finding.id),
        };
        format!("{}: {}\n{details}", finding.kind.name, wording.claim)
    });
    let said = if findings.is_empty() { test.and_then(|test| test.message.clone()) } else { None };
    TestCase { name, ending, details: descriptions.chain(said).collect::<Vec<_>>().join("\n\n") }
}

fn element(TestCase { name, ending, details }: &TestCase<'_>) -> String {
    let (name, details) = (escape(&printable(name)), escape(&printable_lines(details)));
    let (class, name) = name.split_once("::").unwrap_or(("cotenant", &name));
    let start = format!(r#"    <testcase classname="{class}" name="{name}""#);
    let inner = match ending {
        Some((tag, message)) => format!(r#"<{tag} message="{}">{details}</{tag}>"#, escape(&printable(message))),
        None if details.is_empty() => return format!("{start}/>\n"),
        None => format!("<system-out>{details}</system-out>"),
    };
    format!("{start}>\n      {inner}\n    </testcase>\n")
}

/// For printable text, which has none of the control characters that XML forbids.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&apos;")
}
