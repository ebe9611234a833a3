//! report.html: one page that needs nothing else, and runs no script.

use cotenant_scenarios::TraceEventKind;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::wording::{Wording, conclusion, label, notes, sleep_label, verdict_label};
use crate::report::{Finding, Latency, Moment, Report};
use crate::support::text::{printable, printable_lines};

pub fn render(report: &Report) -> String {
    let (heading, facts) = conclusion(report);
    let (accepted, open): (Vec<_>, Vec<_>) = report.findings.iter().partition(|finding| finding.accepted);
    let notes = notes(report);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "cotenant: " (heading) }
                style { (PreEscaped(include_str!("report.css"))) }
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
                @for finding in open { (card(finding)) }
                @if !accepted.is_empty() {
                    details { summary { "Accepted findings (" (accepted.len()) ")" } @for finding in accepted { (card(finding)) } }
                }
                @if !report.latencies.is_empty() { (latencies(&report.latencies)) }
                @if !notes.is_empty() {
                    h2 { "Notes" }
                    table { @for (label, items) in &notes { @for item in items { tr { th { (label) } td { (printable(item)) } } } } }
                }
                (tests(report))
            }
        }
    };
    page.into_string()
}

fn card(finding: &Finding) -> Markup {
    let Wording { claim, story, fix, company } = Wording::of(finding);
    html! {
        article id=(finding.id) {
            h2 { span class={ "badge " (label(finding).to_lowercase()) } { (label(finding)) } " " code { (printable(&finding.test)) } " " (printable(&claim)) }
            @if let Some(location) = &finding.location { p.quiet { code { (printable(location)) } } }
            @if let Some(trigger) = &finding.trigger { pre { (printable_lines(trigger)) } }
            p { (printable(&story)) @if let Some(company) = company { " " (printable(&company)) } }
            dl {
                @if let Some(message) = &finding.message { dt { "The test said" } dd { code { (printable_lines(message)) } } }
                dt { "Fix" } dd { (printable(&fix)) }
                dt { "Replay" } dd { code { "cotenant replay " (printable(&finding.id)) } }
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
                    td.number { (format!("{:.1} ms", moment.at_ms + moment.duration_ms)) }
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

fn tests(report: &Report) -> Markup {
    html! {
        details {
            summary { "Tests (" (report.tests.len()) ")" }
            table {
                tr { th { "Test" } th { "Verdict" } th.number { "Injections" } }
                @for test in &report.tests {
                    tr { td { code { (printable(&test.name)) } } td { (verdict_label(test.verdict)) } td.number { (test.injections) } }
                }
            }
        }
    }
}
