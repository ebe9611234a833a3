//! summary.md, fit to post on a pull request.

use super::conclusion::conclusion;
use super::notes;
use super::wording::{Wording, label, side_by_side, sleep_label};
use crate::report::{Group, Report};
use crate::support::text::printable;

/// A comment on a pull request has a limit of 64 KiB.
const MOST_ITEMS: usize = 20;
/// In bytes, for the names of the caught tests that have no heading.
const ROOM_FOR_NAMES: usize = 24_000;

pub fn render(report: &Report) -> String {
    let (heading, facts) = conclusion(report);
    let mut blocks = vec![format!("## cotenant: {heading}"), text(&facts)];
    blocks.extend(report.reason.as_deref().map(fenced));
    for sleep in report.sleeps.iter().flatten() {
        blocks.push(format!("### {}: {}", sleep_label(sleep.verdict), code(&format!("{}:{}", sleep.file, sleep.line))));
        blocks.extend([fenced(&sleep.code), text(&sleep.reason)]);
        blocks.extend(
            report
                .advice_to_add(sleep)
                .map(|advice| format!("Wait for the test's own key instead:\n\n{}", fenced(advice))),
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
    let errors = groups.partition_point(|group| group.first().fails_the_check());
    let (detailed, rest) = groups.split_at(groups.len().min(MOST_ITEMS));
    let (detailed_errors, detailed_warnings) = detailed.split_at(errors.min(MOST_ITEMS));
    blocks.extend(detailed_errors.iter().flat_map(finding));
    blocks.extend(other_caught_tests(&groups[..errors]));
    blocks.extend(lists(notes::troubled_tests(report)));
    blocks.extend(detailed_warnings.iter().flat_map(finding));
    if !rest.is_empty() {
        blocks.push(format!("{} more are in report.html.", rest.len()));
    }
    blocks.extend(lists(notes::brief(report)));
    blocks.join("\n\n") + "\n"
}

fn finding(group: &Group<'_>) -> Vec<String> {
    let finding = group.first();
    // The other tests of an error are listed together, where there is a limit on their room.
    let wording = if finding.fails_the_check() { Wording::of(finding) } else { Wording::of_group(group) };
    let Wording { subject, claim, place, statement, story, facts, fix } = wording;
    let mut blocks = vec![format!("### {}: {} {}", label(finding), code(&subject), text(&claim))];
    let shown = Some(side_by_side(finding).join("\n")).filter(|it| !it.is_empty()).or(statement);
    blocks.extend(place.as_deref().map(code).into_iter().chain(shown.as_deref().map(fenced)));
    blocks.push(text(&story));
    blocks.extend(facts.iter().chain([&("Fix", fix)]).map(|(label, fact)| format!("**{label}:** {}", text(fact))));
    blocks.extend(finding.example.as_deref().map(fenced));
    blocks.push(format!("**Replay:** {}", code(&format!("cotenant replay {}", finding.id))));
    blocks
}

/// Those of `errors` that have no heading of their own.
fn other_caught_tests(errors: &[Group<'_>]) -> Option<String> {
    let mut lines = vec![];
    for (at, group) in errors.iter().enumerate() {
        let first = group.first();
        lines
            .extend((at >= MOST_ITEMS).then(|| format!("- {} {}", code(&first.test), text(&Wording::of(first).claim))));
        lines.extend(group.other_tests().iter().map(|test| format!("- {}, like {}", code(test), code(&first.test))));
    }
    let (all, mut length) = (lines.len(), 0);
    lines.retain(|line| {
        length += line.len();
        length <= ROOM_FOR_NAMES
    });
    lines.extend((lines.len() < all).then(|| format!("- and {} more, in report.html", all - lines.len())));
    (all > 0).then(|| format!("### Also caught\n\n{}", lines.join("\n")))
}

fn lists(notes: notes::Notes) -> Vec<String> {
    let mut blocks = vec![];
    for (label, items) in notes {
        blocks.push(
            items
                .iter()
                .take(MOST_ITEMS)
                .map(|item| format!("- **{label}:** {}", text(item)))
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }
    blocks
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
