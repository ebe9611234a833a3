//! The report as a person reads it.

use console::style;
use cotenant_scenarios::{FindingKind, Scenario};

use super::wording::{Wording, conclusion, sleep_label};
use super::{Finding, Overall, Report, Severity, TestReport};
use crate::progress::count;
use crate::review::{SleepReport, SleepVerdict};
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
        if test.trials == 0 {
            return format!("{} passed the rehearsal only on a retry, and cannot be judged{}", test.name, said(test));
        }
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
    blocks.extend(report.sleeps.iter().flatten().map(tell_sleep));
    blocks.push(conclude(report));
    blocks.iter().filter(|block| !block.is_empty()).map(|block| format!("\n{}\n", block.join("\n"))).collect()
}

fn tell(finding: &Finding, replay_options: Option<&str>) -> Vec<String> {
    let Wording { claim, story, fix } = Wording::of(finding);
    let [claim, story, fix] = [claim, story, fix].map(|text| printable(&text));
    let label = if finding.severity == Severity::Error { style("CAUGHT").red() } else { style("WARNED").yellow() };
    let (test, trials) = (
        printable(&finding.test),
        if finding.severity == Severity::Error {
            format!("{0}/{0} trials", finding.trials)
        } else {
            finding.kind.name().into()
        },
    );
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
        lines.push("  Which test sent this is a guess: tests ran side by side, or the runner does not tell.".into());
    }
    lines.push(format!("  {}      {fix}", style("Fix").bold()));
    let can_recur = finding.kind != FindingKind::UnkeyedWait;
    lines.extend(
        replay_options.filter(|_| can_recur).map(|options| {
            format!("  {}   cotenant replay {}{}", style("Replay").bold(), finding.id, printable(options))
        }),
    );
    if let Some(resource) = finding.resource.as_ref().filter(|_| finding.scenario.is_some_and(Scenario::is_tenancy)) {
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

fn tell_sleep(sleep: &SleepReport) -> Vec<String> {
    let label = style(sleep_label(sleep.verdict).to_uppercase()).bold();
    let label = if sleep.verdict == SleepVerdict::Bet { label.red() } else { label };
    let mut lines = vec![
        format!("{label}  {}:{}   {}", printable(&sleep.file), sleep.line, quote(&sleep.code)),
        format!("  {}", printable(&sleep.reason)),
    ];
    if let Some(advice) = &sleep.advice {
        lines.push("  Wait for the test's own key instead:".into());
        lines.extend(advice.lines().map(|line| format!("    {line}")));
    }
    lines
}

fn conclude(report: &Report) -> Vec<String> {
    let (heading, facts) = conclusion(report);
    let heading = match report.verdict {
        Overall::Clean => style(heading).green(),
        Overall::Findings | Overall::Blocked => style(heading).red(),
        Overall::Inconclusive => style(heading).yellow(),
    };
    [format!("{}: {facts}", heading.bold())].into_iter().chain(report.reason.as_deref().map(printable_lines)).collect()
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
