//! What `cotenant explain` says of one test.

use console::style;

use super::coverage;
use super::wording::{Wording, quote, verdict_label};
use crate::report::{Report, TestReport};
use crate::support::text::{count, printable};

pub fn render(report: &Report, test: &TestReport) -> String {
    let mut lines =
        vec![format!("\n{}  {}", style(verdict_label(test.verdict).to_uppercase()).bold(), printable(&test.name))];
    let mut add = |label: &str, text: &str| lines.push(format!("  {label:<9} {}", printable(text)));
    if let Some(reason) = &test.reason {
        add("Why", reason);
    }
    if test.trials > 0 {
        add("Trials", &format!("it failed {} of {}", test.failures, count(test.trials, "trial")));
    }
    if let Some(message) = &test.message {
        add("It said", &quote(message));
    }
    match test.reached.as_deref() {
        None => {}
        Some([]) => add("Reached", "no server"),
        Some(kinds) => add("Reached", &kinds.join(", ")),
    }
    test.used.iter().for_each(|resource| add("Used", resource.as_str()));
    test.injected.iter().for_each(|injected| add("Injected", &coverage::injection(injected)));
    if !test.injections_are_own {
        add("Note", "some of these may have been meant for another test, since its runner does not tell");
    }
    for spared in report.spared.iter().filter(|spared| test.used.contains(&spared.resource)) {
        add("Spared", &format!("{}: {}", spared.resource, spared.reason));
    }
    for skipped in report.skipped.iter().filter(|skipped| test.used.contains(&skipped.resource)) {
        add("Skipped", &format!("{}: {}", skipped.resource, skipped.reason));
    }
    coverage::not_run(report).iter().for_each(|line| add("Not run", line));
    for finding in report.findings.iter().filter(|finding| finding.test == test.name) {
        let wording = Wording::of(finding);
        add("Finding", &format!("{} ({}, {})", wording.claim, finding.kind.name, finding.id));
        wording.details(finding).lines().for_each(|line| add("", line));
        if let Some(resource) = finding.resource.as_ref().filter(|_| finding.is_about_tenancy()) {
            add("", &format!("If it has to own it, add a [[claim]] for {:?} to cotenant.toml.", resource.as_str()));
        }
    }
    lines.join("\n") + "\n"
}
