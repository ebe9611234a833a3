//! The last line of a report: its verdict, its totals, and what became of the foreign data.

use cotenant_scenarios::{FindingId, LeftRows, Records, ResourceKind, RowCleanup};

use super::wording::verdict_label;
use crate::report::{Diagnosis, Finding, Isolation, Overall, Report, Verdict};
use crate::support::text::count;

/// The overall verdict in a word, and the facts behind it.
pub fn conclusion(report: &Report) -> (&'static str, String) {
    let verdicts =
        [Verdict::Caught, Verdict::Survived, Verdict::NotExercised, Verdict::AlreadyFailing, Verdict::Unstable];
    let label = |verdict| match verdict {
        // Each finding of theirs is accepted, or only a warning.
        Verdict::Caught if report.verdict == Overall::Clean => "flawed but allowed",
        other => verdict_label(other),
    };
    let tally = verdicts.map(|it| (report.tests.iter().filter(|test| test.verdict == it).count(), label(it)));
    let tally: Vec<_> =
        tally.iter().filter(|(number, _)| *number > 0).map(|(number, word)| format!("{number} {word}")).collect();
    let mut facts: Vec<_> =
        report.sleeps.iter().map(|sleeps| format!("the change adds {}", count(sleeps.len(), "sleep"))).collect();
    facts.extend(report.diagnosis.as_ref().map(Diagnosis::summary));
    if !tally.is_empty() {
        facts.push(tally.join(", "));
    }
    if facts.is_empty() {
        facts.push("no test was judged".into());
    }

    let findings = |is_counted: fn(&Finding) -> bool| {
        Some(report.findings.iter().filter(|it| is_counted(it)).count()).filter(|n| *n > 0)
    };
    facts.extend(
        findings(|it| it.fails_the_check() && it.kind == FindingId::CLAIM_COLLISION)
            .map(|n| count(n, "claim collision")),
    );
    facts.extend(
        findings(|it| {
            it.fails_the_check()
                && it.kind != FindingId::CLAIM_COLLISION
                && it.kind.is_from_rehearsal()
                && it.trials == 0
        })
        .map(|n| format!("{} raised to an error", count(n, "warning"))),
    );
    let warnings = report.open_groups().iter().filter(|group| !group.first().fails_the_check()).count();
    if warnings > 0 {
        facts.push(count(warnings, "warning"));
    }
    facts.extend(findings(|it| it.accepted).map(|n| format!("{} accepted", count(n, "finding"))));
    facts.extend(report.shard.map(|shard| format!("shard {shard}")));

    facts.extend(what_is_left(report));
    let heading = match report.verdict {
        Overall::Clean => "Clean",
        Overall::Findings => "Findings",
        Overall::Blocked => "Blocked",
        Overall::Inconclusive => "Inconclusive",
    };
    (heading, format!("{}. Seed {}.", facts.join("; "), report.seed))
}

/// What became of the foreign data, and whether the user's data is as one plain run leaves it.
fn what_is_left(report: &Report) -> Vec<String> {
    let rows = &report.foreign_rows;
    let Records { spliced, written, derived } = &report.foreign_records;
    let changed = |kind| report.changed.iter().filter(|resource| resource.is(kind)).count();
    let ran = |isolation| report.servers.iter().any(|server| server.isolation == Some(isolation));
    let left = if !rows.left_behind.is_empty() {
        "SOME LEFT"
    } else if ran(Isolation::InPlace) && changed(ResourceKind::Table) + changed(ResourceKind::Database) > 0 {
        // The application may have copied them, or added them to a total.
        "and taken out again"
    } else {
        "none left"
    };
    let mut facts = vec![];
    if rows.inserted > 0 {
        facts.push(format!("{} put in, {left}", count(rows.inserted, "foreign row")));
    } else if rows.derived > 0 {
        facts.push(format!("{} derived from foreign records, {left}", count(rows.derived, "row")));
    } else if !rows.left_behind.is_empty() {
        facts.push(format!("foreign rows: {left}"));
    }
    match (ran(Isolation::Copy), ran(Isolation::InPlace)) {
        (true, false) => facts.push("ran on copies".into()),
        (_, true) if rows.inserted + rows.derived > 0 => facts.push("ran in place".into()),
        _ => {}
    }
    for kind in
        [ResourceKind::Table, ResourceKind::Database, ResourceKind::Role].into_iter().filter(|kind| changed(*kind) > 0)
    {
        facts.push(format!("{} CHANGED from what one plain run leaves", count(changed(kind), kind.name())));
    }
    if *spliced > 0 {
        facts.push(format!("{} shown, none written", count(*spliced, "foreign record")));
    }
    if *written > 0 {
        facts.push(format!("{} written, which STAY on their topics", count(*written, "foreign record")));
    }
    if *derived > 0 {
        facts.push(format!("{derived} republished by the application"));
    }
    facts
}

pub fn receipt(RowCleanup { inserted, derived, removed, vanished, left_behind }: &RowCleanup) -> String {
    let left: u64 = left_behind.iter().map(|line| LeftRows::count_in(line)).sum();
    format!(
        "{inserted} inserted, {derived} derived by triggers, {removed} removed, {vanished} already gone, {left} left behind"
    )
}
