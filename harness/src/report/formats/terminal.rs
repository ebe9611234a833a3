//! The report as a person reads it.

use std::collections::BTreeMap;

use console::style;

use super::conclusion::conclusion;
use super::notes;
use super::wording::{Wording, label, quote, side_by_side, sleep_label};
use crate::report::{Explanation, Group, Overall, Report, Severity, SleepReport, SleepVerdict};
use crate::support::text::{QUOTED, printable, printable_lines};

const WIDTH: usize = 84;
/// Longer lists are in report.json.
const LONGEST_LIST: usize = 10;
const DETAILED_WARNINGS_PER_KIND: usize = 3;

/// Without `replay_options`, no replay is offered.
pub fn render(report: &Report, replay_options: Option<&str>) -> String {
    let (errors, warnings): (Vec<_>, Vec<_>) =
        report.open_groups().into_iter().partition(|it| it.first().fails_the_check());
    let lists = |notes: notes::Notes| Vec::from_iter(notes.into_iter().flat_map(|(label, items)| list(label, items)));
    let mut blocks = Vec::from_iter(errors.iter().map(|group| group_lines(group, replay_options)));
    blocks.push(lists(notes::troubled_tests(report)));
    let (mut shown, mut brief) = (BTreeMap::<_, usize>::new(), vec![]);
    for group in &warnings {
        let (finding, alike) = (group.first(), shown.entry(group.first().kind).or_default());
        *alike += 1;
        if *alike <= DETAILED_WARNINGS_PER_KIND {
            blocks.push(group_lines(group, replay_options));
        } else {
            let Wording { subject, claim, .. } = Wording::of(finding);
            brief.push(format!("{subject} {claim}"));
        }
    }
    blocks.push([list("Warned", brief), lists(notes::brief(report))].concat());
    blocks.extend(report.sleeps.iter().flatten().map(|sleep| sleep_lines(sleep, report)));
    blocks.extend(report.diagnosis.iter().flat_map(|diagnosis| &diagnosis.causes).map(cause_lines));
    blocks.push(conclude(report));
    blocks.iter().filter(|block| !block.is_empty()).map(|block| format!("\n{}\n", block.join("\n"))).collect()
}

fn group_lines(group: &Group<'_>, replay_options: Option<&str>) -> Vec<String> {
    let finding = group.first();
    let Wording { subject, claim, place, statement, story, facts, fix } = Wording::of_group(group);
    let [claim, story, fix] = [claim, story, fix].map(|text| printable(&text));
    let label = style(label(finding).to_uppercase());
    let label = if finding.fails_the_check() { label.red() } else { label.yellow() };
    let is_proven = finding.severity == Severity::Error && finding.trials > 0;
    let test = printable(&subject);
    let trials = if is_proven { format!("{0}/{0} trials", finding.trials) } else { finding.kind.name.into() };
    let gap = WIDTH.saturating_sub(console::measure_text_width(&format!("CAUGHT  {test}  {claim}{trials}"))).max(2);
    let mut lines =
        vec![format!("{}  {}  {claim}{}{}", label.bold(), style(&test).bold(), " ".repeat(gap), style(trials).dim())];

    let start = Vec::from_iter(place.iter().chain(&statement).map(|text| printable(text)));
    lines.extend((!start.is_empty()).then(|| format!("  {}", start.join("   "))));
    lines.extend(side_by_side(finding).iter().map(|line| format!("    {line}")));
    lines.push(format!("  {story}"));
    lines.extend(
        facts.iter().map(|(label, fact)| format!("  {} {}", style(format!("{label:<8}")).bold(), printable(fact))),
    );
    lines.push(format!("  {}      {fix}", style("Fix").bold()));
    lines.extend(
        finding.example.iter().flat_map(|code| code.lines()).map(|line| format!("{:13}{}", "", printable(line))),
    );
    lines.extend(replay_options.map(|options| {
        format!("  {}   cotenant replay {}{}", style("Replay").bold(), printable(&finding.id), printable(options))
    }));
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

fn sleep_lines(sleep: &SleepReport, report: &Report) -> Vec<String> {
    let label = style(sleep_label(sleep.verdict).to_uppercase()).bold();
    let label = if sleep.verdict == SleepVerdict::Bet { label.red() } else { label };
    let mut lines = vec![
        format!("{label}  {}:{}   {}", printable(&sleep.file), sleep.line, quote(&sleep.code)),
        format!("  {}", printable(&sleep.reason)),
    ];
    if let Some(advice) = report.advice_to_add(sleep) {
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
