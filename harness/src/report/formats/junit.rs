//! junit.xml: a test fails if it has a finding that fails the check.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::wording::{Wording, conclusion};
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

    let mut xml = Writer::new_with_indent(vec![], ' ', 2);
    // Writing to memory does not fail.
    let _ = write(&mut xml, &cases);
    String::from_utf8_lossy(&xml.into_inner()).into_owned() + "\n"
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
            first if first.id == finding.id => wording.details(finding, group),
            first => format!("It has the same cause as {}.\nReplay: cotenant replay {}", first.test, finding.id),
        };
        format!("{}: {}\n{details}", finding.kind.name, wording.claim)
    });
    let said = if findings.is_empty() { test.and_then(|test| test.message.clone()) } else { None };
    TestCase { name, ending, details: descriptions.chain(said).collect::<Vec<_>>().join("\n\n") }
}

fn write(xml: &mut Writer<Vec<u8>>, cases: &[TestCase<'_>]) -> io::Result<()> {
    let count = |element| {
        cases.iter().filter(|case| case.ending.as_ref().is_some_and(|ending| ending.0 == element)).count().to_string()
    };
    let tests = cases.len().to_string();
    let [failures, errors, skipped] = ["failure", "error", "skipped"].map(count);
    let totals = [("name", "cotenant"), ("tests", &tests), ("failures", &failures), ("errors", &errors)];
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals).with_attribute(("skipped", &*skipped));
        suite.write_inner_content(|xml| cases.iter().try_for_each(|case| write_case(xml, case))).map(drop)
    })?;
    Ok(())
}

fn write_case(xml: &mut Writer<Vec<u8>>, TestCase { name, ending, details }: &TestCase<'_>) -> io::Result<()> {
    let (name, details) = (printable(name), printable_lines(details));
    let (class, name) = name.split_once("::").unwrap_or(("cotenant", &name));
    let case = xml.create_element("testcase").with_attributes([("classname", class), ("name", name)]);
    if ending.is_none() && details.is_empty() {
        return case.write_empty().map(drop);
    }
    case.write_inner_content(|xml| {
        let element = match ending {
            Some((element, message)) => xml.create_element(*element).with_attribute(("message", &*printable(message))),
            None => xml.create_element("system-out"),
        };
        element.write_text_content(BytesText::new(&details)).map(drop)
    })
    .map(drop)
}
