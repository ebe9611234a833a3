//! report.html: one page that needs nothing else, and runs no script.

use std::collections::BTreeSet;

use cotenant_scenarios::TraceEventKind;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::coverage;
use super::wording::{Wording, conclusion, label, notes, sleep_label, verdict_label};
use crate::report::{Finding, Group, Latency, Moment, Report};
use crate::support::text::{count, printable, printable_lines};

pub fn render(report: &Report) -> String {
    let (heading, facts) = conclusion(report);
    let (accepted, open): (Vec<_>, Vec<_>) = report.groups().into_iter().partition(|group| group.first().accepted);
    let kinds: BTreeSet<_> = open.iter().map(|group| group.first().kind.name).collect();
    let verdicts: BTreeSet<_> = report.tests.iter().map(|test| verdict_label(test.verdict)).collect();
    let notes = notes(report);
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
                @if open.len() > 1 { (filter("kind", &kinds)) (index(&open)) }
                @for group in &open { div data-kind=(slug(group.first().kind.name)) { (card(group)) } }
                @if !accepted.is_empty() {
                    details { summary { "Accepted findings (" (accepted.len()) ")" } @for group in &accepted { (card(group)) } }
                }
                @if !report.latencies.is_empty() { (latencies(&report.latencies)) }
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

fn index(groups: &[Group<'_>]) -> Markup {
    html! {
        table.index {
            tr { th {} th { "Cause" } th { "Resource" } th { "Where" } th.number { "Tests" } }
            @for group in groups {
                @let finding = group.first();
                tr data-kind=(slug(finding.kind.name)) {
                    td { (badge(finding)) }
                    td { a href={ "#" (finding.id) } { (finding.kind.name) } }
                    td {
                        code { (printable(finding.resource.as_ref().map_or("", |resource| resource.name()))) }
                        @if let more @ 1.. = group.other_resources().len() { span.quiet { " and " (more) " more" } }
                    }
                    td { code { (printable(finding.location.as_ref().unwrap_or(&finding.test))) } }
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
    let Wording { claim, story, fix, company } = Wording::of(finding);
    html! {
        article id=(finding.id) {
            h2 { (badge(finding)) " " code { (printable(&finding.test)) } " " (printable(&claim)) }
            @if let Some(location) = &finding.location { p.quiet { code { (printable(location)) } } }
            @if let Some(trigger) = &finding.trigger { pre { (printable_lines(trigger)) } }
            p { (printable(&story)) @if let Some(company) = company { " " (printable(&company)) } }
            dl {
                @if let Some(message) = &finding.message { dt { "The test said" } dd { code { (printable_lines(message)) } } }
                dt { "Fix" } dd { (printable(&fix)) @if let Some(example) = &finding.example { pre { (example) } } }
                dt { "Replay" } dd { code { "cotenant replay " (printable(&finding.id)) } }
            }
            @if let [_, others @ ..] = group.findings() {
                @if !others.is_empty() {
                    details {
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
            @if !finding.timeline.is_empty() { (timeline(&finding.timeline)) }
        }
    }
}

fn class(kind: TraceEventKind) -> &'static str {
    match kind {
        TraceEventKind::Statement | TraceEventKind::Produce | TraceEventKind::Delivery => "own",
        TraceEventKind::Injection | TraceEventKind::Hold => "foreign",
        TraceEventKind::Failure => "failure",
    }
}

fn timeline(moments: &[Moment]) -> Markup {
    let end = moments.iter().map(|moment| moment.at_ms + moment.duration_ms).fold(0.001, f64::max);
    let mut lanes: Vec<_> = moments.iter().map(|moment| &moment.lane).collect();
    lanes.sort_by_key(|lane| (!lane.starts_with("connection"), *lane == "test", lane.len(), *lane));
    lanes.dedup();
    let place = |moment: &Moment| {
        format!("left:{:.2}%;width:{:.2}%", moment.at_ms / end * 100.0, moment.duration_ms / end * 100.0)
    };
    html! {
        figure.timeline {
            @for lane in lanes {
                div.lane {
                    span { (printable(lane)) }
                    div { @for moment in moments.iter().filter(|moment| moment.lane == *lane) {
                        i class=(class(moment.kind)) style=(place(moment)) title=(printable(&moment.text)) {}
                    } }
                }
            }
            figcaption { span { "0" } span { (format!("{end:.1} ms")) } }
        }
        details open[moments.len() <= 12] {
            summary { "Step by step" }
            table.steps { @for moment in moments {
                tr class=(class(moment.kind)) {
                    td.number { (format!("{:.1} ms", moment.effective_ms())) }
                    td { (printable(&moment.lane)) }
                    td { code { (printable(&moment.text.split_whitespace().collect::<Vec<_>>().join(" "))) } }
                }
            } }
        }
    }
}

fn latencies(latencies: &[Latency]) -> Markup {
    html! {
        h2 { "Latency, in ms" }
        table {
            tr { th {} @for heading in ["Count", "p50", "p90", "p99", "Max"] { th.number { (heading) } } }
            @for latency in latencies {
                tr {
                    td { (printable(&latency.what)) }
                    td.number { (latency.count) }
                    @for ms in [latency.p50_ms, latency.p90_ms, latency.p99_ms, latency.max_ms] { td.number { (format!("{ms:.2}")) } }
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
