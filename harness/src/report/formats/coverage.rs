//! The sentences that say what was tried.

use std::collections::BTreeSet;

use cotenant_scenarios::{ResourceKind, ScenarioId};

use crate::report::{Injected, Report, TestReport};
use crate::support::text::count;

/// How many tests reached each server, and how many each scenario exercised.
pub fn tried(report: &Report) -> Option<String> {
    if report.tests.iter().all(|test| test.reached.is_none()) {
        return None;
    }
    let tests = |is_counted: &dyn Fn(&TestReport) -> bool| report.tests.iter().filter(|test| is_counted(test)).count();
    // Where tests ran side by side, or the runner does not tell, each is credited with all the traffic.
    let at_most = if report.tests.iter().all(|test| test.injections_are_own) { "" } else { "at most " };
    let all = count(report.tests.len(), "test");
    let mut lines = vec![];
    for kind in report.servers.iter().map(|server| &server.kind).collect::<BTreeSet<_>>() {
        let addresses = report.servers.iter().filter(|server| server.kind == *kind).map(|server| &*server.address);
        lines.push(match tests(&|test| test.reached.iter().flatten().any(|reached| reached == kind)) {
            0 => format!("no test reached {kind} at {}", addresses.collect::<Vec<_>>().join(", ")),
            reached => format!("{at_most}{reached} of {all} reached {kind}"),
        });
    }
    let has_server =
        |it: &&ScenarioId| it.needs.is_none_or(|kind| report.servers.iter().any(|server| server.kind == kind.name()));
    let mut idle = vec![];
    for scenario in report.scenarios.iter().filter(has_server) {
        match tests(&|test| test.injected.iter().any(|injected| injected.scenario == *scenario)) {
            0 => idle.push(scenario.name),
            exercised => lines.push(format!("{scenario} exercised {at_most}{exercised}")),
        }
    }
    lines.extend((!idle.is_empty()).then(|| format!("nothing for {}", idle.join(", "))));
    lines.extend((!report.spared.is_empty()).then(|| format!("{} spared", count(report.spared.len(), "resource"))));
    Some(lines.join("; "))
}

pub fn not_run(report: &Report) -> Vec<String> {
    report.not_run.iter().map(|idle| format!("{}: {}", idle.scenario, idle.reason)).collect()
}

/// Such as "writer: 3 foreign rows in table:public.orders".
pub fn injection(Injected { scenario, resource, count: number }: &Injected) -> String {
    let what = match scenario.adds_data() {
        _ if scenario.is_timing() => format!("{} on", count(*number, "hold")),
        _ if *scenario == ScenarioId::SIBLINGS => "what other tests leave in".into(),
        true if scenario.adds_records.is_some() && resource.is_topic() => {
            format!("{} on", count(*number, "foreign record"))
        }
        true if resource.is(ResourceKind::Table) => format!("{} in", count(*number, "foreign row")),
        _ => format!("{} into", count(*number, "injection")),
    };
    format!("{scenario}: {what} {resource}")
}
