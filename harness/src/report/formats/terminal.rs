//! The report as a person reads it.

use console::style;

use super::wording::{Wording, conclusion, label, notes, quote, same_cause, side_by_side, sleep_label};
use crate::report::{Explanation, Group, Overall, Report, Severity, SleepReport, SleepVerdict};
use crate::support::text::{QUOTED, printable, printable_lines};

const WIDTH: usize = 84;
/// Longer lists are in report.json.
const LONGEST_LIST: usize = 10;
const DETAILED_WARNINGS_PER_KIND: usize = 3;

/// Without `replay_options`, no replay is offered.
pub fn render(report: &Report, replay_options: Option<&str>) -> String {
    let mut detailed: Vec<Group<'_>> = vec![];
    let mut brief = vec![];
    for group in report.open_groups() {
        let finding = group.first();
        let alike = detailed.iter().filter(|other| other.first().kind == finding.kind).count();
        if finding.fails_the_check() || alike < DETAILED_WARNINGS_PER_KIND {
            detailed.push(group);
        } else {
            brief.push(format!("{} {}", finding.test, Wording::of(finding).claim));
        }
    }
    let mut blocks: Vec<Vec<String>> = detailed.iter().map(|group| group_lines(group, replay_options)).collect();
    blocks.push(
        [("Warned", brief)].into_iter().chain(notes(report)).flat_map(|(label, items)| list(label, items)).collect(),
    );
    blocks.extend(report.sleeps.iter().flatten().map(sleep_lines));
    blocks.extend(report.diagnosis.iter().flat_map(|diagnosis| &diagnosis.causes).map(cause_lines));
    blocks.push(conclude(report));
    blocks.iter().filter(|block| !block.is_empty()).map(|block| format!("\n{}\n", block.join("\n"))).collect()
}

fn group_lines(group: &Group<'_>, replay_options: Option<&str>) -> Vec<String> {
    let finding = group.first();
    let Wording { claim, story, fix, company } = Wording::of(finding);
    let [claim, story, fix] = [claim, story, fix].map(|text| printable(&text));
    let label = style(label(finding).to_uppercase());
    let label = if finding.fails_the_check() { label.red() } else { label.yellow() };
    let is_proven = finding.severity == Severity::Error && finding.trials > 0;
    let test = printable(&finding.test);
    let trials = if is_proven { format!("{0}/{0} trials", finding.trials) } else { finding.kind.name.into() };
    let gap = WIDTH.saturating_sub(console::measure_text_width(&format!("CAUGHT  {test}  {claim}{trials}"))).max(2);
    let mut lines =
        vec![format!("{}  {}  {claim}{}{}", label.bold(), style(&test).bold(), " ".repeat(gap), style(trials).dim())];

    let location = finding.sleep.as_ref().map(|sleep| &sleep.location).or(finding.location.as_ref());
    // A culprit's statement is not at the line where its victim failed.
    let written_at = finding.culprit.as_ref().filter(|_| finding.trigger.is_some());
    let written_at = written_at.map(|it| it.file.as_ref().zip(it.line).map(|(file, line)| format!("{file}:{line}")));
    let location = written_at.as_ref().map_or(location, Option::as_ref);
    let trigger = finding.trigger.as_ref().filter(|_| !finding.kind.is_in_application());
    let place: Vec<_> = [location, trigger].into_iter().flatten().map(|text| quote(text)).collect();
    if !place.is_empty() {
        lines.push(format!("  {}", place.join("   ")));
    }
    lines.extend(side_by_side(finding).iter().map(|line| format!("    {line}")));
    let said =
        finding.message.as_deref().map(|message| format!(" The test said: {}", quote(message))).unwrap_or_default();
    lines.push(format!("  {story}{said}"));
    lines.extend(same_cause(group).or(company).map(|sentence| format!("  {}", printable(&sentence))));
    if finding.trigger.is_some() && !finding.resource_is_certain {
        lines.push("  Several resources got foreign data, and this one is only the likeliest.".into());
    }
    if finding.trigger.is_some() && !finding.trigger_is_own {
        lines.push("  Which test sent this is a guess: tests ran side by side, or the runner does not tell.".into());
    }
    lines.push(format!("  {}      {fix}", style("Fix").bold()));
    lines.extend(
        finding.example.iter().flat_map(|code| code.lines()).map(|line| format!("{:13}{}", "", printable(line))),
    );
    lines.extend(replay_options.map(|options| {
        format!("  {}   cotenant replay {}{}", style("Replay").bold(), printable(&finding.id), printable(options))
    }));
    if finding.is_about_tenancy()
        && let Some(resource) = &finding.resource
    {
        lines.push(format!(
            "  Or own it: add a [[claim]] for {} to cotenant.toml",
            printable(&format!("{:?}", resource.as_str()))
        ));
    }
    // A CI system would take a line that starts with `::` for a command.
    lines
        .into_iter()
        .map(|line| if line.trim_start().starts_with("::") { format!("{QUOTED}{}", line.trim_start()) } else { line })
        .collect()
}

fn list(label: &str, mut items: Vec<String>) -> Vec<String> {
    if items.len() > LONGEST_LIST {
        let rest = items.split_off(LONGEST_LIST - 1);
        items.push(format!("and {} more, in report.json", rest.len()));
    }
    items.iter().map(|item| format!("{} {}", style(format!("{label:<8}")).yellow(), printable(item))).collect()
}

fn cause_lines(cause: &Explanation) -> Vec<String> {
    let mut lines = vec![format!("{}  {}", style("CAUSE").red().bold(), style(cause.cause.name()).bold())];
    lines.extend(list("  Test", cause.tests.clone()));
    lines.extend(cause.evidence.iter().map(|evidence| format!("  - {}", printable(evidence))));
    lines.push(format!("  {}   {}", style("Remedy").bold(), printable(&cause.remedy)));
    lines
}

fn sleep_lines(sleep: &SleepReport) -> Vec<String> {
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
