//! Everything worth reporting that is not a finding.

use std::collections::BTreeMap;

use cotenant_scenarios::Resource;
use cotenant_scenarios::heuristics::names::pattern_of;

use super::coverage;
use super::wording::quote;
use crate::report::{Acceptance, Report, Skipped, TestReport, Verdict};
use crate::support::text::count;

pub type Notes = Vec<(&'static str, Vec<String>)>;

/// The tests that have no finding and are still in trouble.
pub fn troubled_tests(report: &Report) -> Notes {
    let tests = |verdict| report.tests.iter().filter(move |test| test.verdict == verdict);
    let said =
        |test: &TestReport| test.message.as_deref().map(|message| format!(": {}", quote(message))).unwrap_or_default();
    let has_no_finding =
        |test: &&TestReport| !report.findings.iter().any(|it| it.test == test.name && !it.kind.is_from_rehearsal());
    let unstable = |test: &TestReport| {
        let why = test.reason.as_ref().map(|reason| format!(", because {reason}")).unwrap_or_default();
        match test.trials {
            0 => format!("{} cannot be judged{why}{}", test.name, said(test)),
            trials => {
                let trials = count(trials, "trial");
                format!("{} failed {} of {trials}, and cannot be judged{why}{}", test.name, test.failures, said(test))
            }
        }
    };
    let failing = |test: &TestReport| format!("{} fails without a neighbour{}", test.name, said(test));
    not_empty(vec![
        ("Failing", tests(Verdict::AlreadyFailing).map(failing).collect()),
        ("Unstable", tests(Verdict::Unstable).filter(has_no_finding).map(unstable).collect()),
    ])
}

/// What a reader may act on. Why something was not tried is part of that only if the check proved or injected nothing.
pub fn brief(report: &Report) -> Notes {
    let is_idle = report.reason.is_some() || report.tests.iter().all(|test| test.injections == 0);
    let is_wanted = |label: &str| is_idle || !["Spared", "Not run"].contains(&label);
    Vec::from_iter(all(report).into_iter().filter(|(label, _)| is_wanted(label)))
}

pub fn all(report: &Report) -> Notes {
    let fixed = |it: &Acceptance| {
        format!("{} is no longer found to have {}; `check --accept` takes it off the list", it.test, it.kind.name)
    };
    not_empty(vec![
        ("Fixed", report.fixed.iter().map(fixed).collect()),
        ("Isolated", Vec::from_iter(isolated(report))),
        ("Spared", spared(report)),
        ("Skipped", skipped(report)),
        ("Not run", coverage::not_run(report)),
        ("Tried", Vec::from_iter(coverage::tried(report))),
        ("Note", report.warnings.clone()),
        ("Changed", report.changes.clone()),
        ("Left", report.foreign_rows.left_behind.iter().map(|rows| format!("foreign rows, {rows}")).collect()),
    ])
}

fn not_empty(mut notes: Notes) -> Notes {
    notes.retain(|(_, items)| !items.is_empty());
    notes
}

/// Many that were skipped for one kind of reason share a line. `explain` has each.
fn skipped(report: &Report) -> Vec<String> {
    const MOST_APART: usize = 3;
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for skipped in &report.skipped {
        alike.entry(skipped.reason.split(": ").next().unwrap_or_default()).or_default().push(skipped);
    }
    let apart = |it: &&Skipped| format!("{} into {}: {}", count(it.count, "injection"), it.resource, it.reason);
    let lines = |(reason, all): (&str, Vec<&Skipped>)| {
        if all.len() <= MOST_APART {
            return Vec::from_iter(all.iter().map(apart));
        }
        let injections = count(all.iter().map(|it| it.count).sum::<u64>(), "injection");
        vec![format!("{injections} into {} and {} more: {reason}", all[0].resource, all.len() - 1)]
    };
    alike.into_iter().flat_map(lines).collect()
}

fn isolated(report: &Report) -> Option<String> {
    const MOST_NAMED: usize = 2;
    let mut by_way: BTreeMap<_, Vec<_>> = BTreeMap::new();
    report.isolated.iter().for_each(|it| by_way.entry(&it.how).or_default().push(it.resource.name()));
    let part = |(how, names): (&String, Vec<&str>)| match names.split_at_checked(MOST_NAMED) {
        Some((named, more @ [_, ..])) => format!("{} and {} more are {how}", named.join(", "), more.len()),
        _ => format!("{} {} {how}", names.join(" and "), if names.len() == 1 { "is" } else { "are" }),
    };
    let ways = Some(Vec::from_iter(by_way.into_iter().map(part)).join("; ")).filter(|it| !it.is_empty())?;
    Some(format!(
        "{ways}. That holds for the tests that ran. `--neighbours anyone` adds foreign data there all the same."
    ))
}

/// Generated names that were spared for one reason share a line.
fn spared(report: &Report) -> Vec<String> {
    let mut alike: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for spared in &report.spared {
        alike.entry((pattern_of(spared.resource.as_str()), &spared.reason)).or_default().push(&spared.resource);
    }
    let line = |((pattern, reason), resources): ((String, &String), Vec<&Resource>)| match resources[..] {
        [resource] => format!("{resource}: {reason}"),
        _ => format!("{pattern}, {} times: {reason}", resources.len()),
    };
    alike.into_iter().map(line).collect()
}
