//! Results from JUnit XML, in the dialects that runners write.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use roxmltree::{Document, Node};

use super::{Outcome, Results, TestResult};

/// The files that match a pattern before a run, so that stale ones are never taken for results.
pub struct JunitFiles {
    pattern: String,
    /// The user named it, so it is a mistake if nothing matches.
    pub is_required: bool,
    before: BTreeMap<PathBuf, SystemTime>,
}

impl JunitFiles {
    /// `None` if there is no pattern and the command has no usual one.
    pub fn before_run(pattern: Option<&str>, command: &[String]) -> Option<Self> {
        let is_required = pattern.is_some();
        let pattern = pattern.or_else(|| super::jvm::usual_reports(command))?;
        Some(Self { pattern: pattern.into(), is_required, before: list(pattern) })
    }

    /// Fails, with the reason, unless the run wrote at least one file and all can be read.
    pub fn results(&self) -> Result<Results, String> {
        let fresh: Vec<_> = list(&self.pattern)
            .into_iter()
            .filter(|(path, modified)| self.before.get(path) != Some(modified))
            .collect();
        if fresh.is_empty() && self.is_required {
            return Err(format!("the command wrote no file that matches --junit `{}`", self.pattern));
        }
        let mut results = Results::new();
        for (path, _) in fresh {
            let read =
                std::fs::read(&path).map_err(|error| error.to_string()).and_then(|bytes| parse(&bytes, &mut results));
            read.map_err(|error| format!("{} is not JUnit XML: {error}", path.display()))?;
        }
        Ok(results)
    }
}

fn list(pattern: &str) -> BTreeMap<PathBuf, SystemTime> {
    let paths = glob::glob(pattern).into_iter().flatten().flatten().filter(|path| path.is_file());
    paths.filter_map(|path| Some((path.clone(), path.metadata().ok()?.modified().ok()?))).collect()
}

pub fn parse(bytes: &[u8], results: &mut Results) -> Result<(), String> {
    for_each_case(bytes, |name, case| super::record(results, name, result(case)))
}

/// The name of each test that failed, with all that the file says of that.
pub fn failures(bytes: &[u8]) -> Result<Vec<(String, String)>, String> {
    let mut failures = vec![];
    for_each_case(bytes, |name, case| {
        let is_told = |node: &Node<'_, '_>| !node.ancestors().any(|it| it.tag_name().name().starts_with("system-"));
        let told = case
            .descendants()
            .filter(is_told)
            .flat_map(|it| [it.attribute("message"), it.attribute("type"), it.text().filter(|_| it.is_text())]);
        failures.extend(result(case).has_failed().then(|| (name, Vec::from_iter(told.flatten()).join("\n") + "\n")));
    })?;
    Ok(failures)
}

fn for_each_case(bytes: &[u8], mut take: impl FnMut(String, Node<'_, '_>)) -> Result<(), String> {
    let text = crate::support::files::decode(bytes)
        .unwrap_or_else(|| bytes.iter().map(|&latin1| char::from(latin1)).collect());
    // Runners copy their tests' output in, with colour codes that XML forbids.
    let text = text.replace(|c: char| c < ' ' && c != '\n' && c != '\t', "").replace("&#27;", "").replace("&#x1B;", "");
    let document = Document::parse(text.trim_start()).map_err(|error| error.to_string())?;
    for case in document.descendants().filter(|node| node.has_tag_name("testcase")) {
        let name = case.attribute("name").unwrap_or_default().trim();
        let suite = case.attribute("classname").or_else(|| case.parent()?.attribute("name")).unwrap_or_default().trim();
        let name = if suite.is_empty() || name.starts_with(suite) { name.into() } else { format!("{suite}::{name}") };
        take(name, case);
    }
    Ok(())
}

fn result(case: Node<'_, '_>) -> TestResult {
    let child = |tag| case.children().find(|node| node.has_tag_name(tag));
    let last = child("failure").or_else(|| child("error"));
    let retried = child("flakyFailure").or_else(|| child("flakyError"));
    let failure = last.or(retried);
    let outcome = match (failure, child("skipped")) {
        (Some(_), _) => Outcome::Failed,
        (_, Some(_)) => Outcome::Skipped,
        _ => Outcome::Passed,
    };
    TestResult {
        outcome,
        was_retried: last.is_none() && retried.is_some(),
        duration: case
            .attribute("time")
            .and_then(|time| Duration::try_from_secs_f64(time.parse().ok()?).ok())
            .unwrap_or_default(),
        message: failure
            .and_then(|failure| failure.attribute("message").or(failure.text()))
            .map(|message| message.trim().into()),
        location: case
            .attribute("file")
            .map(|file| case.attribute("line").map_or_else(|| file.into(), |line| format!("{file}:{line}"))),
        ..TestResult::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_suites_colour_codes_and_latin1_are_read() {
        let xml = b"\n<?xml version='1.0'?><testsuites><testsuite name='outer'><testsuite name='caf\xe9'>\
            <testcase name='a'><error>\x1b[31mboom</error></testcase><testcase name='a'/>\
            <testcase classname='B' name='b' time='1,5'><skipped/></testcase>\
            <testcase classname='C c' name='C c' time='0.5'/></testsuite></testsuite></testsuites>";
        let mut results = Results::new();
        parse(xml, &mut results).unwrap();
        let outcomes: Vec<_> = results.iter().map(|(name, result)| (&**name, result.outcome)).collect();
        assert_eq!(outcomes, [("B::b", Outcome::Skipped), ("C c", Outcome::Passed), ("café::a", Outcome::Failed)]);
    }

    #[test]
    fn a_file_from_an_earlier_run_is_no_result() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("old.xml"), "<testcase name='old'/>").unwrap();
        let files = JunitFiles::before_run(Some(&format!("{}/*.xml", directory.path().display())), &[]).unwrap();
        assert!(files.results().unwrap_err().contains("wrote no file"));
        std::fs::write(directory.path().join("new.xml"), "<testcase name='new'/>").unwrap();
        assert_eq!(files.results().unwrap().keys().collect::<Vec<_>>(), ["new"]);
    }
}
