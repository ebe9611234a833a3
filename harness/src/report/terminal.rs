//! The report as a person reads it.

use console::style;
use cotenant_scenarios::{FindingKind, Records};

use super::{Finding, Overall, Pattern, Report, Severity, TestReport};
use crate::progress::count;
use crate::verdict::Verdict;

const WIDTH: usize = 84;
const LONGEST_QUOTE: usize = 240;
/// Longer lists are in report.json.
const LONGEST_LIST: usize = 10;

/// Without `replay_options`, no replay is offered.
pub fn render(report: &Report, replay_options: Option<&str>) -> String {
    let mut blocks: Vec<Vec<String>> = report.findings.iter().map(|finding| tell(finding, replay_options)).collect();
    let tests = |verdict| report.tests.iter().filter(move |test| test.verdict == verdict);
    let said =
        |test: &TestReport| test.message.as_deref().map(|message| format!(": {}", quote(message))).unwrap_or_default();
    let is_untold = |test: &&TestReport| report.findings.iter().all(|finding| finding.test != test.name);
    let unstable = |test: &TestReport| {
        format!(
            "{} failed {} of {}, and cannot be judged{}",
            test.name,
            test.failures,
            count(test.trials, "trial"),
            said(test)
        )
    };
    blocks.push(
        [
            list(
                "Failing",
                tests(Verdict::AlreadyFailing)
                    .map(|test| format!("{} fails without a neighbour{}", test.name, said(test))),
            ),
            list("Unstable", tests(Verdict::Unstable).filter(is_untold).map(unstable)),
            list("Spared", report.spared.iter().map(|spared| format!("{}: {}", spared.resource, spared.reason))),
            list(
                "Skipped",
                report
                    .skipped
                    .iter()
                    .map(|skip| format!("{} into {}: {}", count(skip.count, "injection"), skip.resource, skip.reason)),
            ),
            list("Note", report.warnings.iter().cloned()),
            list("Left", report.foreign_rows.left_behind.iter().map(|rows| format!("foreign rows, {rows}"))),
        ]
        .concat(),
    );
    blocks.push(conclusion(report));
    blocks.iter().filter(|block| !block.is_empty()).map(|block| format!("\n{}\n", block.join("\n"))).collect()
}

fn tell(finding: &Finding, replay_options: Option<&str>) -> Vec<String> {
    let resource = finding.resource.as_ref().map(|resource| printable(resource.name()));
    let name = resource.as_deref().unwrap_or("the database");
    let (claim, story, fix) = match finding.kind {
        FindingKind::OwnsTable => (
            format!("assumes it owns {name}"),
            "A neighbour committed a row just before this statement.",
            format!(
                "scope the read to what the test created, such as  WHERE {} = $1",
                printable(finding.scope_by.as_deref().unwrap_or("id"))
            ),
        ),
        FindingKind::OwnsTopic => {
            let (story, fix) = match finding.pattern {
                Some(Pattern::NeverWentIdle) => (
                    "A neighbour kept producing records like this, and the topic never went idle.",
                    "stop at the test's own record, found by its key, or at an end offset taken beforehand",
                ),
                Some(Pattern::CountedEverything) => (
                    "A neighbour produced records like this, and the test counted everything.",
                    "count only the records that have the test's own keys",
                ),
                _ => (
                    "A neighbour's record came just ahead of the test's, and the first record was taken.",
                    "skip records until the test's own key, or seek to the offset that its produce returned",
                ),
            };
            (format!("assumes it owns topic {name}"), story, fix.into())
        }
        FindingKind::Leftovers => (
            format!("trips over what an earlier run left in {name}"),
            "It passed the rehearsal, and failed a later run that had no neighbour either.",
            "give its data a new key in each run, or remove it in a teardown that also runs on failure".into(),
        ),
    };
    let label = if finding.severity == Severity::Error { style("CAUGHT").red() } else { style("FAILED").yellow() };
    let (test, trials) = (printable(&finding.test), format!("{0}/{0} trials", finding.trials));
    let gap = WIDTH.saturating_sub(console::measure_text_width(&format!("CAUGHT  {test}  {claim}{trials}"))).max(2);
    let mut lines =
        vec![format!("{}  {}  {claim}{}{}", label.bold(), style(&test).bold(), " ".repeat(gap), style(trials).dim())];

    let place: Vec<_> = [&finding.location, &finding.trigger].into_iter().flatten().map(|text| quote(text)).collect();
    lines.extend((!place.is_empty()).then(|| format!("  {}", place.join("   "))));
    let said =
        finding.message.as_deref().map(|message| format!(" The test said: {}", quote(message))).unwrap_or_default();
    lines.push(format!("  {story}{said}"));
    if finding.trigger.is_some() && !finding.resource_is_certain {
        lines.push("  Several resources were crowded, and this one is only the likeliest.".into());
    }
    if finding.trigger.is_some() && !finding.trigger_is_own {
        lines.push("  The runner does not tell which test sent what, so the example may be another test's.".into());
    }
    lines.push(format!("  {}      {fix}", style("Fix").bold()));
    lines.extend(
        replay_options.map(|options| {
            format!("  {}   cotenant replay {}{}", style("Replay").bold(), finding.id, printable(options))
        }),
    );
    if let Some(resource) = finding.resource.as_ref().filter(|_| finding.trigger.is_some()) {
        lines.push(format!("  Or own it: add a [[claim]] for {:?} to cotenant.toml", resource.as_str()));
    }
    lines
}

fn list(label: &str, items: impl Iterator<Item = String>) -> Vec<String> {
    let mut items: Vec<_> = items.collect();
    if items.len() > LONGEST_LIST {
        let rest = items.split_off(LONGEST_LIST - 1);
        items.push(format!("and {} more, in report.json", rest.len()));
    }
    items.iter().map(|item| format!("{} {}", style(format!("{label:<8}")).yellow(), printable(item))).collect()
}

fn conclusion(report: &Report) -> Vec<String> {
    let verdicts = [
        (Verdict::Caught, "caught"),
        (Verdict::Survived, "survived"),
        (Verdict::NotExercised, "not exercised"),
        (Verdict::AlreadyFailing, "already failing"),
        (Verdict::Unstable, "unstable"),
    ];
    let tally =
        verdicts.map(|(verdict, word)| (report.tests.iter().filter(|test| test.verdict == verdict).count(), word));
    let tally: Vec<_> =
        tally.iter().filter(|(number, _)| *number > 0).map(|(number, word)| format!("{number} {word}")).collect();
    let heading = match report.verdict {
        Overall::Clean => style("Clean").green(),
        Overall::Findings => style("Findings").red(),
        Overall::Blocked => style("Blocked").red(),
        Overall::Inconclusive => style("Inconclusive").yellow(),
    };
    let rows = &report.foreign_rows;
    let mut facts = vec![if tally.is_empty() { "no test was judged".into() } else { tally.join(", ") }];
    if rows.inserted > 0 {
        let left = if rows.left_behind.is_empty() { style("none left") } else { style("SOME LEFT").red().bold() };
        facts.push(format!("{} put in, {left}", count(rows.inserted, "foreign row")));
    }
    let Records { spliced, written, derived } = report.foreign_records;
    facts.extend((spliced > 0).then(|| format!("{} shown, none written", count(spliced, "foreign record"))));
    facts.extend(
        (written > 0).then(|| format!("{} written, which STAY on their topics", count(written, "foreign record"))),
    );
    facts.extend((derived > 0).then(|| format!("{derived} republished by the application, which stay on its topics")));
    let mut lines = vec![format!("{}: {}. Seed {}.", heading.bold(), facts.join("; "), report.seed)];
    lines.extend(report.reason.iter().map(|reason| printable_lines(reason)));
    lines
}

/// The first paragraph of a text, on one line.
fn quote(text: &str) -> String {
    let words: Vec<_> = text.trim().split("\n\n").next().unwrap_or_default().split_whitespace().collect();
    console::truncate_str(&printable(&words.join(" ")), LONGEST_QUOTE, "…").into()
}

/// Makes text safe for a terminal or a CI log: it cannot start a line, move the cursor or reorder
/// what is around it.
pub fn printable(text: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// For cotenant's own messages, which may have several lines.
pub fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

/// The end of another program's output, set off so that no line of it reads as a CI command.
pub fn last_lines(output: &str, count: usize) -> String {
    let output = console::strip_ansi_codes(output);
    let lines: Vec<_> = output.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(count)..]
        .iter()
        .map(|line| format!("  | {}", line.replace('\t', "  ")))
        .collect::<Vec<_>>()
        .join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(printable("a\x1b[2J\n::error é\u{202e}"), r"a\u{1b}[2J\n::error é\u{202e}");
    }
}
