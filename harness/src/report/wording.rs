//! The sentences of a report, whatever it is rendered as.

use cotenant_scenarios::{FindingKind, Receipt, Records};

use super::{Finding, Overall, Pattern, Report};
use crate::progress::count;
use crate::review::SleepVerdict;
use crate::verdict::Verdict;

pub struct Wording {
    /// Follows the test's name.
    pub claim: String,
    pub story: String,
    pub fix: String,
}

impl Wording {
    pub fn of(finding: &Finding) -> Self {
        let name = finding.resource.as_ref().map_or("the database", |resource| resource.name());
        let evidence = finding.evidence.as_deref().unwrap_or_default();
        let (claim, story, fix): (String, &str, &str) = match (finding.kind, finding.pattern) {
            (FindingKind::OwnsTable, _) => (
                format!("assumes it owns {name}"),
                "A neighbour committed a row just before this statement.",
                &format!(
                    "scope the read to what the test created, such as  WHERE {} = $1",
                    finding.scope_by.as_deref().unwrap_or("id")
                ),
            ),
            (FindingKind::OwnsTopic, Some(Pattern::NeverWentIdle)) => (
                format!("assumes it owns topic {name}"),
                "A neighbour kept producing records like this, and the topic never went idle.",
                "stop at the test's own record, found by its key, or at an end offset taken beforehand",
            ),
            (FindingKind::OwnsTopic, Some(Pattern::CountedEverything)) => (
                format!("assumes it owns topic {name}"),
                "A neighbour produced records like this, and the test counted everything.",
                "count only the records that have the test's own keys",
            ),
            (FindingKind::OwnsTopic, _) => (
                format!("assumes it owns topic {name}"),
                "A neighbour's record came just ahead of the test's, and the first record was taken.",
                "skip records until the test's own key, or seek to the offset that its produce returned",
            ),
            (FindingKind::Unordered, _)
                if finding.resource.as_ref().is_some_and(|it| it.as_str().starts_with("topic:")) =>
            {
                (
                    format!("assumes an order across the partitions of {name}"),
                    "One partition was late, as Kafka allows.",
                    "give records whose order matters the same key, or compare them without regard to order",
                )
            }
            (FindingKind::Unordered, _) => (
                format!("assumes an order of {name} that its query leaves open"),
                "The rows came back in another order that this statement allows.",
                "end the ORDER BY with a unique column, or compare the rows without regard to order",
            ),
            (FindingKind::Leftovers, _) => (
                format!("trips over what an earlier run left in {name}"),
                "It passed the rehearsal, and failed a later run that had no neighbour either.",
                "give its data a new key in each run, or remove it in a teardown that also runs on failure",
            ),
            (FindingKind::Sleep, _) => (
                format!("sleeps instead of waiting for {name}"),
                &finding.tolerance_ms.map_or_else(
                    || evidence.into(),
                    |lag| format!("{evidence} It starts to fail at a lag of {lag} ms."),
                ),
                "poll for the test's own key up to a generous deadline, or wait on a signal that it has happened",
            ),
            (FindingKind::TightTimeout, _) => (
                format!("waits for {name}, but not for long"),
                evidence,
                "give the wait a budget of several seconds; it costs nothing when all is well",
            ),
            (FindingKind::UnkeyedWait, _) => (
                format!("waits for any row of {name}"),
                "A foreign row ended this poll before the test's own write had arrived.",
                &format!(
                    "poll for the test's own key, such as  WHERE {} = $1",
                    finding.scope_by.as_deref().unwrap_or("id")
                ),
            ),
        };
        Self { claim, story: story.into(), fix: fix.into() }
    }
}

pub fn receipt(Receipt { inserted, derived, removed, vanished, left_behind }: &Receipt) -> String {
    let left: u64 =
        left_behind.iter().map(|line| line.split(' ').next().and_then(|count| count.parse().ok()).unwrap_or(1)).sum();
    format!(
        "{inserted} inserted, {derived} derived by triggers, {removed} removed, {vanished} already gone, {left} left behind"
    )
}

pub fn sleep_label(verdict: SleepVerdict) -> &'static str {
    match verdict {
        SleepVerdict::Bet => "A bet",
        SleepVerdict::Harmless => "Harmless",
        SleepVerdict::NotExercised => "Not exercised",
        SleepVerdict::OutsideTests => "Outside tests",
    }
}

/// The overall verdict in a word, and the facts behind it.
pub fn conclusion(report: &Report) -> (&'static str, String) {
    let verdicts = [
        (Verdict::Caught, "caught"),
        (Verdict::Survived, "survived"),
        (Verdict::NotExercised, "not exercised"),
        (Verdict::AlreadyFailing, "already failing"),
        (Verdict::Unstable, "unstable"),
    ];
    let tally =
        verdicts.map(|(verdict, word)| (report.tests.iter().filter(|test| test.verdict == verdict).count(), word));
    let tally: Vec<_> =
        tally.iter().filter(|(number, _)| *number > 0).map(|(number, word)| format!("{number} {word}")).collect();
    let mut facts: Vec<_> =
        report.sleeps.iter().map(|sleeps| format!("the change adds {}", count(sleeps.len(), "sleep"))).collect();
    facts.extend((!tally.is_empty()).then(|| tally.join(", ")));
    facts.extend(facts.is_empty().then(|| "no test was judged".into()));

    let (rows, Records { spliced, written, derived }) = (&report.foreign_rows, &report.foreign_records);
    let left = if rows.left_behind.is_empty() { "none left" } else { "SOME LEFT" };
    facts.extend((rows.inserted > 0).then(|| format!("{} put in, {left}", count(rows.inserted, "foreign row"))));
    facts.extend((*spliced > 0).then(|| format!("{} shown, none written", count(*spliced, "foreign record"))));
    facts.extend(
        (*written > 0).then(|| format!("{} written, which STAY on their topics", count(*written, "foreign record"))),
    );
    facts.extend((*derived > 0).then(|| format!("{derived} republished by the application, which stay on its topics")));
    let heading = match report.verdict {
        Overall::Clean => "Clean",
        Overall::Findings => "Findings",
        Overall::Blocked => "Blocked",
        Overall::Inconclusive => "Inconclusive",
    };
    (heading, format!("{}. Seed {}.", facts.join("; "), report.seed))
}
