//! Joins the reports of a check's shards into the one that a single check would have made.

use std::collections::BTreeSet;

use cotenant_scenarios::RowCleanup;

use super::{Isolation, NO_INJECTION, Overall, Report, SAVED_SUITE, SCHEMA, Verdict};

/// Fails, with the reason, if they are not shards of one check.
pub fn merge(mut reports: Vec<Report>) -> Result<Report, String> {
    reports.sort_by_key(|report| report.shard.map(|shard| shard.index));
    let shards: Option<Vec<_>> = reports.iter().map(|report| report.shard).collect();
    let shards = shards.ok_or("only reports that were made with --shard can be merged")?;
    if let Some([first, second]) = shards.array_windows().find(|[a, b]| a.count != b.count || a.index == b.index) {
        return Err(format!("the shards {first} and {second} cannot both belong to one check"));
    }
    let count = shards.first().map_or(1, |shard| shard.count);
    let missing: Vec<_> = (1..=count)
        .filter(|index| shards.iter().all(|shard| shard.index != *index))
        .map(|index| format!("{index}/{count}"))
        .collect();
    let suites = reports.iter().filter_map(|report| report.suite.as_deref()).filter(|suite| *suite != SAVED_SUITE);
    let do_differ =
        BTreeSet::from_iter(suites).len() > 1 || reports.array_windows().any(|[a, b]| a.scenarios != b.scenarios);
    let stopped = reports.iter().zip(&shards).find(|(report, _)| report.suite.is_none());
    let flaw = match stopped {
        _ if shards.is_empty() => Some((Overall::Inconclusive, "No shard has a report.".into())),
        _ if !missing.is_empty() => Some((
            Overall::Inconclusive,
            format!("No report of shard {}, so its tests were not judged.", missing.join(", ")),
        )),
        Some((report, shard)) => Some((
            report.verdict,
            format!("Shard {shard} did not finish: {}", report.reason.as_deref().unwrap_or_default()),
        )),
        None => do_differ.then(|| {
            (
                Overall::Inconclusive,
                "The shards ran different tests or scenarios, so some tests may not have been judged.".into(),
            )
        }),
    };

    let mut reports = reports.into_iter();
    let mut merged = reports.next().map_or_else(|| Report { schema: SCHEMA, ..Report::default() }, labelled);
    reports.for_each(|report| absorb(&mut merged, labelled(report)));
    // Every shard lists the tests that failed its rehearsal, and those that the saved rehearsal lacks.
    let ranks = [Verdict::Caught, Verdict::Unstable, Verdict::AlreadyFailing, Verdict::Survived, Verdict::NotExercised];
    merged.tests.sort_by_cached_key(|test| (test.name.clone(), ranks.iter().position(|it| *it == test.verdict)));
    merged.tests.dedup_by(|a, b| a.name == b.name);
    let mut ids = BTreeSet::new();
    merged.findings.retain(|finding| ids.insert(finding.id.clone()));
    merged.findings.sort_by(|a, b| (!a.fails_the_check(), &a.test).cmp(&(!b.fails_the_check(), &b.test)));
    merged.changed = Vec::from_iter(BTreeSet::from_iter(merged.changed));
    merged.isolated = Vec::from_iter(BTreeSet::from_iter(merged.isolated));
    merged.changes = Vec::from_iter(BTreeSet::from_iter(merged.changes));
    merged.warnings = Vec::from_iter(BTreeSet::from_iter(merged.warnings));
    let is_idle = !merged.scenarios.is_empty()
        && (merged.isolated.is_empty() || !merged.skipped.is_empty())
        && merged.tests.iter().all(|test| test.injections == 0);
    merged.reason = merged.reason.or_else(|| is_idle.then(|| NO_INJECTION.into()));
    merged.verdict = Overall::of(&merged.findings, &merged.reason);
    if let Some((verdict, reason)) = flaw {
        (merged.verdict, merged.reason) = (verdict, Some(reason));
    }
    Ok(merged)
}

/// Labels a shard's runs with its number. A shard that injected nothing is not inconclusive, since another may have
/// injected something.
fn labelled(mut report: Report) -> Report {
    let shard = report.shard.take().map(|shard| format!(", shard {shard}")).unwrap_or_default();
    report.runs.iter_mut().for_each(|run| run.label += &shard);
    report.latencies.iter_mut().for_each(|latency| latency.what += &shard);
    if report.only_lacks_injections() {
        report.reason = None;
    }
    report
}

fn absorb(merged: &mut Report, report: Report) {
    merged.tests.extend(report.tests);
    for skipped in report.skipped {
        match merged
            .skipped
            .iter_mut()
            .find(|known| (&known.resource, &known.reason) == (&skipped.resource, &skipped.reason))
        {
            Some(known) => known.count += skipped.count,
            None => merged.skipped.push(skipped),
        }
    }
    let spared: Vec<_> = report
        .spared
        .into_iter()
        .filter(|it| merged.spared.iter().all(|known| known.resource != it.resource))
        .collect();
    merged.spared.extend(spared);
    merged.isolated.extend(report.isolated);
    merged.reason = merged.reason.take().or(report.reason);
    merged.findings.extend(report.findings);
    // A scenario has not run only if it ran in no shard.
    merged.not_run.retain(|known| report.not_run.iter().any(|other| other.scenario == known.scenario));
    merged.fixed.extend(report.fixed);
    merged.warnings.extend(report.warnings);
    merged.changed.extend(report.changed);
    merged.changes.extend(report.changes);
    // If any shard put foreign rows in place, the merged report must not say that the check ran on copies.
    for (known, server) in merged.servers.iter_mut().zip(report.servers) {
        let has_rows = |rows: &RowCleanup| rows.inserted > 0;
        if (has_rows(&report.foreign_rows) && server.isolation == Some(Isolation::InPlace))
            || !has_rows(&merged.foreign_rows)
        {
            (known.isolation, known.isolation_reason) = (server.isolation, server.isolation_reason);
        }
    }
    merged.foreign_rows.merge(report.foreign_rows);
    merged.foreign_records.merge(&report.foreign_records);
    merged.time.add(&report.time);
    merged.runs.extend(report.runs);
    merged.latencies.extend(report.latencies);
}
