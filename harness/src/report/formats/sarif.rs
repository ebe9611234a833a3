//! report.sarif, in SARIF 2.1.0, for code scanning and editors.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::wording::Wording;
use crate::report::{Finding, Group, Report, Severity};
use crate::support::text::printable_lines;

const SCHEMA: &str = "https://json.schemastore.org/sarif-2.1.0.json";
const MOST_RELATED_LOCATIONS: usize = 100;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn render(report: &Report) -> String {
    // GitHub shows a suppressed result as open, so accepted findings are left out.
    let groups = report.open_groups();
    let kinds: BTreeSet<_> = groups.iter().map(|group| group.first().kind).collect();
    let rules = kinds.into_iter().map(|kind| json!({ "id": kind.name, "shortDescription": { "text": kind.meaning } }));
    let notifications = report.reason.iter().map(|reason| json!({ "level": "error", "message": message(reason) }));
    let run = json!({
        "tool": { "driver": { "name": "cotenant", "version": env!("CARGO_PKG_VERSION"), "rules": Value::from_iter(rules) } },
        "invocations": [{ "executionSuccessful": report.reason.is_none(), "toolExecutionNotifications": Value::from_iter(notifications) }],
        "results": Value::from_iter(groups.iter().map(result)),
    });
    format!("{:#}\n", json!({ "$schema": SCHEMA, "version": "2.1.0", "runs": [run] }))
}

fn result(group: &Group<'_>) -> Value {
    let finding = group.first();
    let wording = Wording::of_group(group);
    let others = group.findings().iter().skip(1).filter(|other| other.file.is_some()).take(MOST_RELATED_LOCATIONS);
    let related = others.zip(1..).map(|(other, id)| {
        let mut related = location(other);
        related["id"] = id.into();
        related
    });
    json!({
        "ruleId": finding.kind.name,
        "level": if finding.severity == Severity::Error { "error" } else { "warning" },
        "message": message(&format!("{} {}.\n{}", wording.subject, wording.claim, wording.details(finding))),
        "locations": [location(finding)],
        "relatedLocations": Value::from_iter(related),
        "partialFingerprints": { "cotenantFinding/v1": finding.id },
    })
}

/// GitHub refuses a whole upload if one result has no file. One that has no place in the source is put at the top of
/// the config file, where it can be turned off.
fn location(finding: &Finding) -> Value {
    let (file, line) = finding.file.as_deref().zip(finding.line).unwrap_or(("cotenant.toml", 1));
    let file = json!({ "uri": utf8_percent_encode(file, ESCAPED).to_string(), "uriBaseId": "%SRCROOT%" });
    json!({
        "logicalLocations": [{ "fullyQualifiedName": finding.test, "kind": "function" }],
        "physicalLocation": { "artifactLocation": file, "region": { "startLine": line } },
    })
}

/// Escapes brackets and braces, which SARIF takes for links and placeholders even in plain text.
fn message(text: &str) -> Value {
    let text = printable_lines(text).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({ "text": text.replace('{', "{{").replace('}', "}}") })
}
