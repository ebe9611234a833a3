//! summary.md, fit to post on a pull request.

use super::wording::{Wording, conclusion, label, notes, same_cause, side_by_side, sleep_label};
use crate::report::Report;
use crate::support::text::printable;

/// A comment on a pull request has a limit of 64 KiB.
const MOST_ITEMS: usize = 20;

pub fn render(report: &Report) -> String {
    let (heading, facts) = conclusion(report);
    let mut blocks = vec![format!("## cotenant: {heading}"), text(&facts)];
    blocks.extend(report.reason.as_deref().map(fenced));
    for sleep in report.sleeps.iter().flatten() {
        blocks.push(format!("### {}: {}", sleep_label(sleep.verdict), code(&format!("{}:{}", sleep.file, sleep.line))));
        blocks.extend([fenced(&sleep.code), text(&sleep.reason)]);
        blocks.extend(
            sleep.advice.as_deref().map(|advice| format!("Wait for the test's own key instead:\n\n{}", fenced(advice))),
        );
    }
    for cause in report.diagnosis.iter().flat_map(|diagnosis| &diagnosis.causes) {
        blocks.push(format!("### Cause: {}", cause.cause.name()));
        let tests = cause.tests.iter().take(MOST_ITEMS).map(|test| code(test));
        blocks.push(
            tests
                .chain(cause.evidence.iter().map(|it| text(it)))
                .map(|item| format!("- {item}"))
                .collect::<Vec<_>>()
                .join("\n"),
        );
        blocks.push(format!("**Remedy:** {}", text(&cause.remedy)));
    }
    let groups = report.open_groups();
    for group in groups.iter().take(MOST_ITEMS) {
        let finding = group.first();
        let Wording { claim, story, fix, company } = Wording::of(finding);
        blocks.push(format!("### {}: {} {}", label(finding), code(&finding.test), text(&claim)));
        let transactions = Some(side_by_side(finding).join("\n")).filter(|it| !it.is_empty());
        let shown = transactions.as_deref().or(finding.trigger.as_deref());
        blocks.extend(finding.location.as_deref().map(code).into_iter().chain(shown.map(fenced)));
        blocks.extend([story].iter().chain(&same_cause(group)).chain(&company).map(|sentence| text(sentence)));
        blocks.push(format!("**Fix:** {}", text(&fix)));
        blocks.extend(finding.example.as_deref().map(fenced));
        blocks.push(format!("**Replay:** {}", code(&format!("cotenant replay {}", finding.id))));
    }
    if groups.len() > MOST_ITEMS {
        blocks.push(format!("{} more are in report.html.", groups.len() - MOST_ITEMS));
    }
    for (label, items) in notes(report).into_iter().filter(|(label, _)| *label != "Spared") {
        blocks.push(
            items
                .iter()
                .take(MOST_ITEMS)
                .map(|item| format!("- **{label}:** {}", text(item)))
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    blocks.join("\n\n") + "\n"
}

/// Escapes text so that it cannot become markup, a link, a mention or HTML.
fn text(plain: &str) -> String {
    let is_markup = |(at, c): (usize, char)| "\\`*_[]<>&|~@#$".contains(c) || (at == 0 && "-+=".contains(c));
    let escaped = printable(plain.trim_start())
        .char_indices()
        .map(|it| if is_markup(it) { format!("\\{}", it.1) } else { it.1.into() })
        .collect::<String>();
    escaped.replace("://", ":\\/\\/").replace("www.", "www\\.")
}

fn ticks(content: &str, fewest: usize) -> String {
    "`".repeat(content.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(fewest - 1) + 1)
}

fn code(content: &str) -> String {
    format!("{0} {1} {0}", ticks(content, 1), printable(content))
}

fn fenced(content: &str) -> String {
    format!("{0}\n{1}\n{0}", ticks(content, 3), crate::support::text::printable_lines(content))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_breaks_out_of_its_place() {
        assert_eq!(code("a``b\n"), r"``` a``b\n ```");
        assert_eq!(fenced("```\nx"), "````\n```\nx\n````");
        assert_eq!(text("<b>@all [x](y)"), r"\<b\>\@all \[x\](y)");
    }
}
