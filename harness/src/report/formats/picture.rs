//! Who did what, in which order: a column for each party, and time running down.

use cotenant_scenarios::TraceEventKind;
use cotenant_scenarios::postgres::abridged;
use maud::{Markup, html};

use super::wording::quote;
use crate::report::{APPLICATION_LANE, Finding, Moment, RIVAL_LANE, SIBLING_LANE};
use crate::support::text::{count, printable};

/// Of the steps that have no part in the failure, only so many of the last are drawn.
const MOST_ORDINARY_STEPS: usize = 6;
/// With more, the connections share a column.
const MOST_CONNECTIONS: usize = 3;
const LONGEST_STATEMENT: usize = 90;

pub fn of(finding: &Finding) -> Markup {
    let steps = steps(&finding.timeline);
    let mut connections =
        Vec::from_iter(steps.iter().map(|(_, it)| &it.lane).filter(|it| it.starts_with("connection")));
    connections.sort();
    connections.dedup();
    let party = |moment: &Moment| match &*moment.lane {
        SIBLING_LANE => (0, finding.culprit.as_ref().map_or("another test", |it| &it.test).to_string()),
        APPLICATION_LANE => (1, "the application".into()),
        RIVAL_LANE => (2, "the rival".into()),
        "neighbour" if finding.scenario.is_some_and(|it| it.adds_data()) => (3, "the neighbour".into()),
        "neighbour" => (3, "cotenant".into()),
        lane if connections.len() <= MOST_CONNECTIONS && connections.len() > 1 => (1, format!("the test's {lane}")),
        _ => (1, "the test".into()),
    };
    let mut parties =
        Vec::from_iter(steps.iter().filter(|(_, it)| it.kind != TraceEventKind::Failure).map(|(_, it)| party(it)));
    parties.sort();
    parties.dedup();
    let is_timed = |moment: &Moment| moment.lane != SIBLING_LANE && !finding.kind.is_in_application();
    html! {
        @if !parties.is_empty() {
            table.picture {
                tr { th.number {} @for (_, name) in &parties { th { (printable(name)) } } }
                @for (passed_over, moment) in &steps {
                    @if *passed_over > 0 { tr { td {} td.quiet colspan=(parties.len()) { (count(*passed_over, "other step")) } } }
                    tr {
                        td.number { @if is_timed(moment) { (format!("{:.1} ms", moment.effective_ms())) } }
                        @if moment.kind == TraceEventKind::Failure {
                            td colspan=(parties.len()) { div.step.failure { "the test fails" } }
                        } @else {
                            @for column in &parties { td { @if *column == party(moment) { (step(moment)) } } }
                        }
                    }
                }
            }
        }
    }
}

/// Those to draw, each with how many are left out ahead of it.
fn steps(moments: &[Moment]) -> Vec<(usize, &Moment)> {
    let is_near_a_role = |at: usize| moments[at..].iter().take(2).any(|it| it.role.is_some());
    let is_drawn = |at: &usize| {
        let moment = &moments[*at];
        is_near_a_role(*at)
            || moment.kind == TraceEventKind::Hold
            || moment.lane == RIVAL_LANE
            || moment.lane == APPLICATION_LANE
            || moments.len() - at <= MOST_ORDINARY_STEPS
    };
    let mut next = 0;
    (0..moments.len()).filter(is_drawn).map(|at| (at - std::mem::replace(&mut next, at + 1), &moments[at])).collect()
}

fn step(moment: &Moment) -> Markup {
    let is_foreign = matches!(moment.kind, TraceEventKind::Injection | TraceEventKind::Hold);
    let text = match moment.kind {
        TraceEventKind::Statement => abridged(&moment.text, LONGEST_STATEMENT),
        TraceEventKind::Hold => format!("{} for {:.0} ms", moment.text, moment.duration_ms),
        _ => moment.text.clone(),
    };
    html! {
        div.step.foreign[is_foreign].blamed[moment.role.is_some()] {
            code { (quote(&text)) }
            @if let Some(role) = &moment.role { " " b { (printable(role)) } }
        }
    }
}
