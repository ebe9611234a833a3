//! The findings that a team has decided to live with for now, in a file that it commits.

use std::path::Path;

use cotenant_scenarios::{FindingId, ScenarioId};
use serde::{Deserialize, Serialize};

use super::{Acceptance, Finding, Overall, Report, TestReport, Verdict};
use crate::settings::file::parse_toml;
use crate::support::error::Failure;
use crate::support::files::{self, read_text};
use crate::support::text::{command_line, count};

const VERSION: u32 = 1;
const COVERS_THE_SUITE: &str = "The whole command counts as one test, so its accepted finding also hides every new flaw \
    of that kind on that resource. Use --junit to get a verdict for each test.";
const HEADER: &str = "# Findings that do not fail the check. `cotenant check --accept` rewrites this file.\n";

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accepted {
    version: Option<u32>,
    #[serde(default)]
    finding: Vec<Acceptance>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    failing: Vec<Failing>,
}

/// A test that is known to fail by itself.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Failing {
    test: String,
    note: Option<String>,
}

impl Acceptance {
    fn of(finding: &Finding) -> Self {
        let is_stable = finding.resource_is_certain && finding.kind.has_a_stable_resource();
        Self {
            test: finding.test.clone(),
            kind: finding.kind,
            resource: if is_stable { finding.resource.clone() } else { None },
            id: finding.kind.is_in_application().then(|| finding.id.clone()),
            note: None,
        }
    }

    fn covers(&self, finding: &Finding) -> bool {
        if let Some(id) = &self.id {
            return *id == finding.id;
        }
        let is_same_resource = match (&self.resource, &finding.resource) {
            (Some(accepted), Some(found)) => is_spelling_of(accepted.as_str(), found.as_str()),
            (accepted, _) => accepted.is_none(),
        };
        self.kind == finding.kind
            && is_spelling_of(&self.test, &finding.test)
            && (is_same_resource || !finding.resource_is_certain)
    }

    /// Whether the run would have found it again. A test that did not run proves nothing.
    fn was_looked_for(&self, report: &Report) -> bool {
        let is_whole = report.shard.is_none() && !report.invocation.partial;
        let scenario = match self.kind {
            FindingId::CLAIM_COLLISION if is_whole && report.claims.iter().any(|claim| claim.owner == self.test) => {
                return true;
            }
            FindingId::LEAK if is_whole && self.test == command_line(&report.invocation.command) => {
                return true;
            }
            kind => ScenarioId::finding(kind),
        };
        // A race that no rival could try has not been fixed.
        let has_passed =
            |verdict| verdict == Verdict::Survived || (verdict == Verdict::NotExercised && self.id.is_none());
        let is_judged = |verdict| has_passed(verdict) || (verdict == Verdict::Caught && self.kind.is_from_rehearsal());
        let has_run = |test: &TestReport| !test.was_skipped;
        scenario.is_none_or(|scenario| report.scenarios.contains(&scenario))
            && report.tests.iter().any(|test| test.name == self.test && has_run(test) && is_judged(test.verdict))
    }
}

/// The first release masked a password even within a name, so a stored name may have `***` in its place.
fn is_spelling_of(stored: &str, name: &str) -> bool {
    let Some((start, _)) = stored.split_once("***") else { return stored == name };
    let Some(rest) = name.strip_prefix(start) else { return false };
    let ends = rest.char_indices().map(|(at, c)| at + c.len_utf8());
    stored == name || ends.map(|end| &rest[..end]).any(|password| stored.replace("***", password) == name)
}

fn has_passed(test: &TestReport) -> bool {
    !test.failed_rehearsal && !test.was_skipped && test.verdict != Verdict::Unstable
}

impl Accepted {
    /// A file that is missing accepts nothing.
    pub fn load(path: &Path) -> Result<Self, Failure> {
        if !path.exists() {
            return Ok(Self::default());
        }
        Self::parse(&read_text(path)?).map_err(Failure::usage(path.display()))
    }

    fn parse(text: &str) -> Result<Self, String> {
        parse_toml(text, VERSION)
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        self.finding.iter().any(|accepted| accepted.covers(finding))
    }

    pub fn has_findings_of(&self, test: &str) -> bool {
        self.finding.iter().any(|accepted| accepted.test == test)
    }

    pub fn may_fail(&self, test: &str) -> bool {
        self.failing.iter().any(|failing| failing.test == test)
    }

    /// Marks the accepted findings, lists those that are fixed, and judges the report anew.
    pub fn apply(&self, report: &mut Report) {
        for finding in &mut report.findings {
            finding.accepted = self.covers(finding);
        }
        let is_fixed = |accepted: &&Acceptance| {
            accepted.was_looked_for(report) && !report.findings.iter().any(|it| accepted.covers(it))
        };
        report.fixed =
            if report.reason.is_none() { self.finding.iter().filter(is_fixed).cloned().collect() } else { vec![] };
        let command = command_line(&report.invocation.command);
        let hides_others = |it: &Finding| it.accepted && it.test == command && it.scenario.is_some();
        if report.findings.iter().any(hides_others) && !report.warnings.iter().any(|it| it == COVERS_THE_SUITE) {
            report.warnings.push(COVERS_THE_SUITE.into());
        }
        for test in report.tests.iter().filter(|test| has_passed(test) && self.may_fail(&test.name)) {
            let note = format!("{} is accepted as failing, and passed. If it is fixed, remove its entry.", test.name);
            report.warnings.extend((!report.warnings.contains(&note)).then_some(note));
        }
        if report.verdict == Overall::Findings {
            report.verdict = Overall::of(&report.findings, &report.reason);
        }
    }

    /// Adds the report's findings, drops those that it shows to be fixed, and saves the file. Returns words for what
    /// it holds.
    pub fn update(&mut self, report: &mut Report, path: &Path) -> Result<String, Failure> {
        self.apply(report);
        self.finding.retain(|accepted| !report.fixed.contains(accepted));
        for test in &report.tests {
            if test.failed_rehearsal && test.verdict != Verdict::Caught && !self.may_fail(&test.name) {
                self.failing.push(Failing { test: test.name.clone(), note: None });
            } else if has_passed(test) {
                // One pass says little of a flaky test, so an entry with a note is the user's to remove.
                self.failing.retain(|failing| failing.test != test.name || failing.note.is_some());
            }
        }
        let held = self.add(&report.findings, path)?;
        self.apply(report);
        Ok(held)
    }

    /// Adds these findings, and saves the file. Returns words for what it holds.
    pub fn add<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>, path: &Path) -> Result<String, Failure> {
        let new = Vec::from_iter(findings.into_iter().filter(|finding| !self.covers(finding)).map(Acceptance::of));
        self.finding.extend(new);
        self.finding.sort();
        self.finding.dedup();
        self.failing.sort();
        self.version = Some(VERSION);
        let text = toml::to_string(self).map_err(|error| Failure::Internal(error.to_string()))?;
        files::replace(path, &format!("{HEADER}{text}"))?;
        let failing = (!self.failing.is_empty()).then(|| format!(" and {}", count(self.failing.len(), "failing test")));
        Ok(count(self.finding.len(), "finding") + &failing.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_the_first_release_masked_still_matches() {
        let names = ["test_admin_sees_admin", "test_admin_sees_all", "other"];
        assert_eq!(names.map(|name| is_spelling_of("test_***_sees_***", name)), [true, false, false]);
    }

    #[test]
    fn version_1_opens_and_a_later_one_is_refused_by_name() {
        let stored = "version = 1\n\n[[finding]]\ntest = 'a::b'\nkind = 'owns-table'\nresource = 'table:public.t'\nnote = 'later'\n";
        let accepted = Accepted::parse(stored).unwrap();
        assert_eq!(
            (accepted.finding[0].kind, accepted.finding[0].note.as_deref()),
            (FindingId::OWNS_TABLE, Some("later"))
        );
        assert!(Accepted::parse("version = 2\nnew = 1").err().unwrap().contains("version 2"));
    }
}
