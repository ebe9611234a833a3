//! Annotations and the step summary, when cotenant runs in GitHub Actions.

use std::io::Write;

use super::conclusion::conclusion;
use super::markdown;
use super::wording::Wording;
use crate::report::{Group, Report};
use crate::support::text::{printable, show};

/// GitHub shows no more errors than this for one step, and no more warnings.
const MOST_PER_LEVEL: usize = 10;

pub fn annotate_for_github(report: &Report) {
    if std::env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return;
    }
    let room = MOST_PER_LEVEL - usize::from(report.reason.is_some());
    for level in report.open_groups().chunk_by(|a, b| a.first().fails_the_check() == b.first().fails_the_check()) {
        show(&level.iter().take(room).map(annotation).collect::<String>());
    }
    if let Some(reason) = &report.reason {
        let level = if report.shard.is_some() { "warning" } else { "error" };
        show(&format!(
            "::{level} title={}::{}\n",
            property(&format!("cotenant: {}", conclusion(report).0)),
            data(reason)
        ));
    }
    let summary = std::env::var_os("GITHUB_STEP_SUMMARY")
        .map(|path| std::fs::File::options().create(true).append(true).open(path));
    if let Some(Err(error)) = summary.map(|file| file?.write_all(markdown::render(report).as_bytes())) {
        crate::support::progress::line("warning", &format!("cannot write the step summary: {error}"));
    }
}

fn annotation(group: &Group<'_>) -> String {
    let finding = group.first();
    let wording = Wording::of_group(group);
    let place =
        finding.file.as_ref().zip(finding.line).map(|(file, line)| format!("file={},line={line},", property(file)));
    let level = if finding.fails_the_check() { "error" } else { "warning" };
    let title = property(&format!("{} {}", wording.subject, wording.claim));
    format!("::{level} {}title={title}::{}\n", place.unwrap_or_default(), data(&wording.details(finding)))
}

fn data(text: &str) -> String {
    text.lines().map(|line| printable(line).replace('%', "%25")).collect::<Vec<_>>().join("%0A")
}

fn property(text: &str) -> String {
    data(&printable(text)).replace(':', "%3A").replace(',', "%2C")
}
