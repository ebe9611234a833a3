//! report.sarif, in SARIF 2.1.0, for code scanning and editors.

use std::collections::BTreeSet;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::wording::Wording;
use crate::report::{Finding, Report, Severity};
use crate::support::text::printable_lines;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn render(report: &Report) -> String {
    let kinds: BTreeSet<_> = report.findings.iter().map(|finding| finding.kind).collect();
    let rules = kinds.into_iter().map(|kind| json!({ "id": kind.name, "shortDescription": { "text": kind.meaning } }));
    let notifications = report.reason.iter().map(|reason| json!({ "level": "error", "message": message(reason) }));
    let run = json!({
        "tool": { "driver": { "name": "cotenant", "version": env!("CARGO_PKG_VERSION"), "rules": Value::from_iter(rules) } },
        "invocations": [{ "executionSuccessful": report.reason.is_none(), "toolExecutionNotifications": Value::from_iter(notifications) }],
        "results": Value::from_iter(report.findings.iter().map(result)),
    });
    format!("{:#}\n", json!({ "version": "2.1.0", "runs": [run] }))
}

fn result(finding: &Finding) -> Value {
    let wording = Wording::of(finding);
    let mut location = json!({ "logicalLocations": [{ "fullyQualifiedName": finding.test, "kind": "function" }] });
    if let Some((file, line)) = finding.file.as_ref().zip(finding.line) {
        let file = json!({ "uri": utf8_percent_encode(file, ESCAPED).to_string(), "uriBaseId": "%SRCROOT%" });
        location["physicalLocation"] = json!({ "artifactLocation": file, "region": { "startLine": line } });
    }
    json!({
        "ruleId": finding.kind.name,
        "level": if finding.severity == Severity::Error { "error" } else { "warning" },
        "message": message(&format!("{} {}.\n{}", finding.test, wording.claim, wording.details(finding))),
        "locations": [location],
        "partialFingerprints": { "cotenantFinding/v1": finding.id },
        "suppressions": Value::from_iter(finding.accepted.then(|| json!({ "kind": "external" }))),
    })
}

/// Escapes brackets and braces, which SARIF takes for links and placeholders even in plain text.
fn message(text: &str) -> Value {
    let text = printable_lines(text).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({ "text": text.replace('{', "{{").replace('}', "}}") })
}
