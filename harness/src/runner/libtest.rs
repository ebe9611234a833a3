//! Reads the JSON of Rust's standard test harness, and writes what it would have printed instead.

use std::path::Path;

use serde::Deserialize;

use super::message::Binary;
use super::message::{Message, Transcript};
use super::{Outcome, TestResult};

pub struct Output {
    binary: Binary,
    /// The name of each failed test, and what it printed.
    failures: Vec<(String, String)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: String,
    event: String,
    name: String,
    stdout: String,
    message: String,
    test_count: u64,
    passed: u64,
    failed: u64,
    ignored: u64,
    filtered_out: u64,
    exec_time: Option<serde_json::Number>,
}

impl Binary {
    pub fn at(path: &Path) -> Self {
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let target = file.rsplit_once('-').map_or(&*file, |(target, _hash)| target);
        Self(match std::env::var("CARGO_PKG_NAME") {
            Ok(package) if package.replace('-', "_") != target => format!("{package}::{target}"),
            other => other.unwrap_or(target.into()),
        })
    }

    pub fn qualify(&self, test: &str) -> String {
        format!("{}::{test}", self.0)
    }

    /// Those of `tests` that may be in this binary, without the prefix.
    pub fn own<'a>(&self, tests: &'a [String]) -> Vec<&'a str> {
        tests.iter().filter_map(|test| test.strip_prefix(&self.qualify(""))).collect()
    }
}

impl Output {
    pub fn new(binary: Binary) -> Self {
        Self { binary, failures: vec![] }
    }

    fn summary(&mut self, Event { event, passed, failed, ignored, filtered_out, exec_time, .. }: Event) -> String {
        let mut text = String::new();
        if !self.failures.is_empty() {
            text += "\nfailures:\n\n";
            text.extend(self.failures.iter().map(|(name, printed)| format!("---- {name} stdout ----\n{printed}\n")));
            text += "\nfailures:\n";
            text.extend(self.failures.drain(..).map(|(name, _)| format!("    {name}\n")));
        }
        let result = if event == "ok" { "ok" } else { "FAILED" };
        let seconds = exec_time.and_then(|it| it.as_f64()).unwrap_or(0.0);
        format!(
            "{text}\ntest result: {result}. {passed} passed; {failed} failed; {ignored} ignored; 0 measured; \
             {filtered_out} filtered out; finished in {seconds:.2}s\n\n"
        )
    }
}

impl Transcript for Output {
    fn line(&mut self, line: &[u8], shown: &mut Vec<u8>) -> Option<Message> {
        // Under `--nocapture`, what a test prints without a line end shares its line with the next event.
        let start = memchr::memmem::find(line, b"{ \"type\": ").unwrap_or(line.len());
        let event = serde_json::from_slice::<Event>(&line[start..]).ok();
        shown.extend(if event.is_some() { &line[..start] } else { line });
        let event = event?;
        let name = event.name.clone();
        let test = self.binary.qualify(&name);
        let (word, result) = match (&*event.r#type, &*event.event) {
            ("test", "started") => return Some(Message::Start { test, parent: None }),
            ("test", "ok") => ("ok", TestResult::default()),
            ("test", "ignored") => ("ignored", TestResult { outcome: Outcome::Skipped, ..TestResult::default() }),
            ("test", "failed") => {
                let printed = event.stdout + &event.message;
                self.failures.push((name.clone(), printed.clone()));
                ("FAILED", failure(&printed))
            }
            ("suite", "started") => {
                shown.extend(format!("\nrunning {}\n", crate::support::text::count(event.test_count, "test")).bytes());
                return None;
            }
            ("suite", _) => {
                shown.extend(self.summary(event).bytes());
                return None;
            }
            _ => return None,
        };
        shown.extend(format!("test {name} ... {word}\n").bytes());
        Some(Message::Finish { test, result })
    }
}

/// From what a failed test printed: its last panic, or else its last line.
pub fn failure(printed: &str) -> TestResult {
    let Some((place, words)) = printed.rsplit_once(" panicked at ").and_then(|(_, panic)| panic.split_once(":\n"))
    else {
        return TestResult::failed(printed.trim().lines().last().unwrap_or("it failed").into());
    };
    let words = words.lines().take_while(|line| !line.starts_with("note: ") && !line.starts_with("stack backtrace"));
    let location = place.rsplit_once(':').map(|(line, _column)| line.into());
    TestResult { location, ..TestResult::failed(words.map(str::trim).take(20).collect::<Vec<_>>().join(" ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_has_its_place_and_the_output_keeps_its_form() {
        let (mut output, mut shown) = (Output::new(Binary("shop".into())), vec![]);
        let line = br#"dots{ "type": "test", "name": "a::b", "event": "failed", "stdout": "\nthread 'a::b' (7) panicked at src/a.rs:3:9:\nleft: 2\n right: 1\nnote: run with\n" }"#;
        let result =
            TestResult { location: Some("src/a.rs:3".into()), ..TestResult::failed("left: 2 right: 1".into()) };
        assert_eq!(output.line(line, &mut shown), Some(Message::Finish { test: "shop::a::b".into(), result }));
        assert_eq!(shown, b"dotstest a::b ... FAILED\n");
    }
}
