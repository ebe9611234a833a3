//! One test's failure as a CI log or a JUnit file tells it, and whether another failure is the same.

use std::path::Path;
use std::sync::LazyLock;

use cotenant_scenarios::heuristics::names::looks_generated;
use cotenant_scenarios::patterns::regex;
use regex_lite::Regex;

use super::{TestResult, junit_xml};
use crate::support::error::Failure;
use crate::support::files;

/// How runners mark a test that failed.
static FAILED: LazyLock<Regex> =
    LazyLock::new(|| regex(r"\b(FAIL|FAILED|FAILURE|ERROR|Failure|Error|not ok)\b|[✕✖✗×●]|^\s*\d+\) "));
static PLACE: LazyLock<Regex> = LazyLock::new(|| regex(r#"([\w.-]+)(?::|", line )(\d+)"#));
/// A message's later words are more often values.
const WORDS_COMPARED: usize = 3;

#[derive(Clone)]
pub struct KnownFailure(String);

impl KnownFailure {
    /// `test` is the test's name, or the end of it.
    pub fn read(path: &Path, test: &str) -> Result<Self, Failure> {
        let bytes = std::fs::read(path).map_err(Failure::usage(format!("cannot read {}", path.display())))?;
        let text = files::decode(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes).into());
        // Each format has its own way to name a test's file or class.
        let own_name = test.rsplit("::").next().unwrap_or(test);
        let goes_on = |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        let names_it = |text: &str| text.match_indices(own_name).any(|(at, _)| !goes_on(&text[at + own_name.len()..]));
        let told = if text.trim_start().starts_with('<') {
            let failures =
                junit_xml::failures(&bytes).map_err(Failure::usage(format!("{} is not JUnit XML", path.display())))?;
            Vec::from_iter(failures.into_iter().filter(|(name, _)| names_it(name)).map(|(_, text)| text)).join("\n")
        } else {
            let log = console::strip_ansi_codes(&text);
            let has_failed = log.lines().any(|line| names_it(line) && FAILED.is_match(line));
            if has_failed { log.into() } else { String::new() }
        };
        match told.is_empty() {
            true => Err(Failure::Usage(format!("{} has no failure of `{test}`", path.display()))),
            false => Ok(Self(told)),
        }
    }

    /// It is at one of the same lines, if any of its file's are told, and begins with the same words.
    pub fn is_like(&self, result: &TestResult) -> bool {
        let is_at_same_line =
            result.location.as_deref().and_then(|place| place.rsplit_once(':')).is_none_or(|(path, line)| {
                let file = path.rsplit('/').next().unwrap_or(path);
                let mut told = PLACE.captures_iter(&self.0).filter(|it| it[1] == *file).peekable();
                told.peek().is_none() || told.any(|it| it[2] == *line)
            });
        let words = result.message.iter().flat_map(|message| message.lines().next()).flat_map(str::split_whitespace);
        let is_wording =
            |word: &&str| !word.contains(|c: char| c.is_ascii_digit() || "'\"".contains(c)) && !looks_generated(word);
        let words = words
            .filter(is_wording)
            .flat_map(|word| word.split(|c: char| !c.is_alphabetic()).rfind(|it| !it.is_empty()));
        is_at_same_line && words.take(WORDS_COMPARED).all(|word| self.0.contains(word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn known(text: &str) -> Result<KnownFailure, Failure> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        KnownFailure::read(file.path(), "tests/test_a.py::test_sum")
    }

    fn failure(place: &str, message: &str) -> TestResult {
        TestResult { location: Some(place.into()), ..TestResult::failed(message.into()) }
    }

    #[test]
    fn the_line_and_the_wording_count_and_values_do_not() {
        let log = "E  assert 3 == 1\r\n/ci/tests/test_a.py:14: AssertionError\r\n\x1b[31mFAILED\x1b[0m tests/test_a.py::test_sum";
        let xml = "<testsuite><testcase name='test_other'><failure>KeyError</failure></testcase>\
            <testcase name='test_sum'><failure message='assert 3 == 1'>test_a.py:14: AssertionError</failure></testcase></testsuite>";
        for known in [log, xml].map(|text| known(text).unwrap()) {
            assert!(known.is_like(&failure("tests/test_a.py:14", "AssertionError: assert 2 == 1")));
            assert!(!known.is_like(&failure("tests/test_a.py:1", "assert 2 == 1")));
            assert!(!known.is_like(&failure("tests/test_a.py:14", "KeyError: 'a'")));
        }
    }

    #[test]
    fn a_file_in_which_the_test_did_not_fail_is_refused() {
        for text in ["", "PASSED test_sum\nFAILED test_sum_all", "<testcase name='test_sum'/>", "<testcase"] {
            assert!(matches!(known(text), Err(Failure::Usage(_))), "{text}");
        }
    }
}
