//! summary.md, fit to post on a pull request.

use super::wording::{Wording, conclusion, sleep_label};
use super::{Report, printable};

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
    for finding in &report.findings {
        let Wording { claim, story, fix } = Wording::of(finding);
        blocks.push(format!("### {} {}", code(&finding.test), text(&claim)));
        blocks.extend(finding.location.as_deref().map(code).into_iter().chain(finding.trigger.as_deref().map(fenced)));
        blocks.push(format!("{}\n\n**Fix:** {}", text(&story), text(&fix)));
    }
    blocks.join("\n\n") + "\n"
}

/// Text that stays text: no markup, link, mention or HTML.
fn text(plain: &str) -> String {
    printable(plain).chars().map(|c| if "\\`*_[]<>&|~@#$".contains(c) { format!("\\{c}") } else { c.into() }).collect()
}

fn ticks(content: &str, fewest: usize) -> String {
    "`".repeat(content.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(fewest - 1) + 1)
}

fn code(content: &str) -> String {
    format!("{0} {1} {0}", ticks(content, 1), printable(content))
}

fn fenced(content: &str) -> String {
    format!("{0}\n{1}\n{0}", ticks(content, 3), super::printable_lines(content))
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
