//! report.html: one page that needs nothing else, and runs no script.

use std::collections::BTreeSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::conclusion::conclusion;
use super::wording::{Wording, label, sleep_label, verdict_label};
use super::{coverage, notes, picture};
use crate::report::{Finding, Group, Report};
use crate::support::text::{count, printable, printable_lines};

pub fn render(report: &Report) -> String {
    let (heading, facts) = conclusion(report);
    let (accepted, open): (Vec<_>, Vec<_>) = report.groups().into_iter().partition(|group| group.first().accepted);
    let kinds: BTreeSet<_> = open.iter().map(|group| group.first().kind.name).collect();
    let verdicts: BTreeSet<_> = report.tests.iter().map(|test| verdict_label(test.verdict)).collect();
    let (errors, warnings) = open.split_at(open.partition_point(|group| group.first().fails_the_check()));
    let (troubled, notes) = (notes::troubled_tests(report), notes::all(report));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "cotenant: " (heading) }
                style {
                    (PreEscaped(include_str!("report.css")))
                    (filter_rules("kind", &kinds)) (filter_rules("verdict", &verdicts))
                }
            }
            body {
                header {
                    h1 { "cotenant " span class={ "badge " (heading.to_lowercase()) } { (heading) } }
                    p { (printable(&facts)) }
                    p.quiet { code { (printable(&report.invocation.command.join(" "))) } }
                    @if let Some(reason) = &report.reason { pre { (printable_lines(reason)) } }
                }
                @for sleep in report.sleeps.iter().flatten() {
                    article {
                        h2 { (sleep_label(sleep.verdict)) ": " code { (printable(&sleep.file)) ":" (sleep.line) } }
                        pre { (printable(&sleep.code)) }
                        p { (printable(&sleep.reason)) }
                    }
                }
                @for cause in report.diagnosis.iter().flat_map(|diagnosis| &diagnosis.causes) {
                    article {
                        h2 { "Cause: " (cause.cause.name()) }
                        ul {
                            @for test in &cause.tests { li { code { (printable(test)) } } }
                            @for evidence in &cause.evidence { li { (printable(evidence)) } }
                        }
                        dl { dt { "Remedy" } dd { (printable(&cause.remedy)) } }
                    }
                }
                @if open.len() > 1 && (troubled.is_empty() || !errors.is_empty()) { (filter("kind", &kinds)) }
                (cards(errors))
                @for (label, items) in &troubled {
                    h2 { (label) " tests (" (items.len()) ")" }
                    table { @for item in items { tr { td { (printable(item)) } } } }
                }
                @if !warnings.is_empty() {
                    details open[errors.is_empty() && troubled.is_empty()] {
                        summary { "Warnings (" (warnings.len()) ")" }
                        (cards(warnings))
                    }
                }
                @if !accepted.is_empty() {
                    details { summary { "Accepted findings (" (accepted.len()) ")" } @for group in &accepted { (card(group)) } }
                }
                @if !notes.is_empty() {
                    h2 { "Notes" }
                    table { @for (label, items) in &notes { @for item in items { tr { th { (label) } td { (printable(item)) } } } } }
                }
                (tests(report, &verdicts))
            }
        }
    };
    page.into_string()
}

fn slug(choice: &str) -> String {
    choice.replace(' ', "-")
}

/// Radio buttons that show only the elements whose `data-NAME` is the one chosen. The choices are cotenant's own words.
fn filter(name: &str, choices: &BTreeSet<&str>) -> Markup {
    html! {
        @if choices.len() > 1 {
            p.filter {
                "Show "
                label { input type="radio" name=(name) checked; "all" }
                @for choice in choices { label { input type="radio" name=(name) id={ (name) "-" (slug(choice)) }; (choice) } }
            }
        }
    }
}

fn filter_rules(name: &str, choices: &BTreeSet<&str>) -> PreEscaped<String> {
    let rule = |choice: String| {
        format!("body:has(#{name}-{choice}:checked) [data-{name}]:not([data-{name}={choice}]) {{ display: none; }}\n")
    };
    PreEscaped(choices.iter().copied().map(slug).map(rule).collect())
}

fn cards(groups: &[Group<'_>]) -> Markup {
    html! {
        @if groups.len() > 1 { (index(groups)) }
        @for group in groups { div data-kind=(slug(group.first().kind.name)) { (card(group)) } }
    }
}

fn index(groups: &[Group<'_>]) -> Markup {
    html! {
        table.index {
            tr { th {} th { "Test" } th { "What is wrong" } th.number { "Tests" } }
            @for group in groups {
                @let finding = group.first();
                @let Wording { subject, claim, .. } = Wording::of(finding);
                tr data-kind=(slug(finding.kind.name)) {
                    td { (badge(finding)) }
                    td { a href={ "#" (finding.id) } { code { (printable(&subject)) } } }
                    td {
                        (printable(&claim))
                        @if let more @ 1.. = group.other_resources().len() { span.quiet { " and " (more) " more" } }
                    }
                    td.number { (group.other_tests().len() + 1) }
                }
            }
        }
    }
}

fn badge(finding: &Finding) -> Markup {
    html! { span class={ "badge " (label(finding).to_lowercase()) } { (label(finding)) } }
}

fn card(group: &Group<'_>) -> Markup {
    let finding = group.first();
    let Wording { subject, claim, place, statement, story, facts, fix } = Wording::of(finding);
    html! {
        article id=(finding.id) {
            h2 { (badge(finding)) " " code { (printable(&subject)) } " " (printable(&claim)) }
            @if let Some(place) = place { p.quiet { code { (printable(&place)) } } }
            @if let Some(statement) = statement { pre { (printable(&statement)) } }
            p { (printable(&story)) }
            (picture::of(finding))
            dl {
                @for (label, fact) in &facts { dt { (label) } dd { (printable(fact)) } }
                dt { "Fix" } dd { (printable(&fix)) @if let Some(example) = &finding.example { pre { (example) } } }
                dt { "Replay" } dd { code { "cotenant replay " (printable(&finding.id)) } }
            }
            @if let [_, others @ ..] = group.findings() {
                @if !others.is_empty() {
                    details open[finding.fails_the_check()] {
                        summary { (count(others.len(), "more finding")) " with the same cause" }
                        table { @for other in others {
                            tr id=(other.id) {
                                td { code { (printable(&other.test)) } }
                                td { code { (printable(other.resource.as_ref().map_or("", |resource| resource.name()))) } }
                                td { code { (printable(other.location.as_deref().unwrap_or_default())) } }
                                td.number { code { (printable(&other.id)) } }
                            }
                        } }
                    }
                }
            }
        }
    }
}

fn tests(report: &Report, verdicts: &BTreeSet<&str>) -> Markup {
    html! {
        details {
            summary { "Tests (" (report.tests.len()) ")" }
            (filter("verdict", verdicts))
            table.tests {
                tr { th { "Test" } th { "Verdict" } th { "What happened" } }
                @for test in &report.tests {
                    tr data-verdict=(slug(verdict_label(test.verdict))) {
                        td { code { (printable(&test.name)) } }
                        td { (verdict_label(test.verdict)) }
                        td {
                            @for line in test.reason.iter().cloned().chain(test.injected.iter().map(coverage::injection)) {
                                div { (printable(&line)) }
                            }
                            @if test.injected.is_empty() && test.injections > 0 { (count(test.injections, "injection")) }
                        }
                    }
                }
            }
        }
    }
}
