//! The sentences of a report, whatever it is rendered as.

use std::collections::BTreeMap;

use console::Alignment;
use cotenant_scenarios::heuristics::names::pattern_of;
use cotenant_scenarios::{FindingId, LeftRows, Records, Resource, ResourceKind, RowCleanup};

use super::coverage;
use crate::report::{
    Acceptance, Culprit, Diagnosis, Exposure, Finding, Group, Isolation, Moment, OtherUsers, Overall, Pattern,
    RIVAL_LANE, Report, Severity, Skipped, SleepVerdict, TestReport, Verdict,
};
use crate::support::text::{count, printable};

const LONGEST_QUOTE: usize = 240;

pub struct Wording {
    /// What is wrong, worded to follow the test's name, such as "assumes it owns public.orders".
    pub claim: String,
    pub story: String,
    pub fix: String,
    /// Who else uses the resource.
    pub company: Option<String>,
}

impl Wording {
    pub fn of(finding: &Finding) -> Self {
        let name = finding.resource.as_ref().map_or("the database", |resource| resource.name());
        let unit = if finding.resource.as_ref().is_some_and(Resource::is_topic) { "record" } else { "row" };
        let evidence = finding.evidence.as_deref().unwrap_or_default();
        let is_of_kind = |kind| finding.resource.as_ref().is_some_and(|resource| resource.is(kind));
        let (claim, story, fix): (String, &str, &str) = match (finding.kind, finding.pattern) {
            (FindingId::OWNS_TABLE, _) => (
                format!("assumes it owns {name}"),
                "A neighbour committed a row just before this statement.",
                &format!(
                    "scope the read to what the test created, such as  WHERE {} = $1",
                    finding.scope_by.as_deref().unwrap_or("id")
                ),
            ),
            (FindingId::OWNS_TOPIC, Some(Pattern::NeverWentIdle)) => (
                format!("assumes it owns topic {name}"),
                "A neighbour kept producing records like this, and the topic never went idle.",
                "stop at the test's own record, found by its key, or at an end offset taken beforehand",
            ),
            (FindingId::OWNS_TOPIC, Some(Pattern::CountedEverything)) => (
                format!("assumes it owns topic {name}"),
                "A neighbour produced records like this, and the test counted everything.",
                "count only the records that have the test's own keys",
            ),
            (FindingId::OWNS_TOPIC, None | Some(Pattern::Race | Pattern::LateSubscriber)) => (
                format!("assumes it owns topic {name}"),
                "A neighbour produced records like this.",
                "read only the records that have the test's own keys, and stop at the last of them",
            ),
            (FindingId::OWNS_TOPIC, Some(Pattern::FirstRecordTaken)) => (
                format!("assumes it owns topic {name}"),
                "A neighbour's record came just ahead of the test's, and the first record was taken.",
                "skip records until the test's own key, or seek to the offset that its produce returned",
            ),
            (FindingId::UNORDERED, _) if finding.resource.as_ref().is_some_and(Resource::is_topic) => (
                format!("assumes an order across the partitions of {name}"),
                "One partition was late, as Kafka allows.",
                "give records whose order matters the same key, or compare them without regard to order",
            ),
            (FindingId::UNORDERED, _) => (
                format!("assumes an order of {name} that its query leaves open"),
                "It got another answer that this statement allows.",
                "end the ORDER BY with a unique column, or compare the rows without regard to order",
            ),
            (FindingId::LEFTOVERS, _)
                if is_of_kind(ResourceKind::Catalog) && finding.culprit.is_none() && finding.scenario.is_some() =>
            {
                (
                    format!("fails over the tables that other tests create in {name}"),
                    "It lists the database's tables, and tests that run beside it create and drop their own.",
                    "list only the tables that this test made, or give it a database of its own",
                )
            }
            (FindingId::LEFTOVERS, _) if let Some(Culprit { test, file, line }) = &finding.culprit => {
                let place = file.as_ref().zip(*line).map(|(file, line)| format!(", at {file}:{line}"));
                (
                    format!("fails over what {test} leaves in {name}"),
                    &format!("{test} wrote there{}, and left that. {evidence}", place.unwrap_or_default()),
                    &format!(
                        "have {test} remove or roll back what it writes. If the two share a constant key, give each its own"
                    ),
                )
            }
            (FindingId::LEFTOVERS, _) if finding.scenario.is_some() => (
                format!("fails once earlier runs have filled {name}"),
                &format!("It found {} there, as from many earlier runs.", count(finding.injections, unit)),
                "start from the test's own offset or key, so that the time it takes does not grow with what is there",
            ),
            (FindingId::SHARED_NAME, _) if is_of_kind(ResourceKind::Sessions) || is_of_kind(ResourceKind::Catalog) => (
                format!("takes every session or table in {name} for its own"),
                "A twin had sessions or tables of its own there.",
                "look only for the test's own, by a pid or by a name that is new in each run",
            ),
            (FindingId::SHARED_NAME, _) => (
                format!("clashes with another copy of the suite over {name}"),
                "A twin used the same constant name or key at the same time.",
                "make that name or key new in each run, with a random suffix, or take an advisory lock around its use",
            ),
            (FindingId::EXACTLY_ONCE, _) => (
                format!("expects each record of {name} exactly once"),
                "The last commit before its consumer rejoined failed, so records came again.",
                "allow for repeats, or have the consumer stop when a commit fails",
            ),
            (FindingId::GROWTH, _) => (
                format!("gets slower as earlier runs fill {name}"),
                evidence,
                "start from the test's own offset, so that the time it takes does not grow with what is there",
            ),
            (FindingId::LEAK, _) => (
                format!("leaks {}", finding.resource.as_ref().map_or("", Resource::as_str)),
                evidence,
                "remove or close it in a teardown that also runs on failure",
            ),
            (FindingId::LEFTOVERS, _) => (
                format!("trips over what an earlier run left in {name}"),
                "It passed the rehearsal, and failed a later run that had no neighbour either.",
                "give its data a new key in each run, or remove it in a teardown that also runs on failure",
            ),
            (FindingId::SLEEP, Some(Pattern::Race)) => (
                format!("races with other work on {name}"),
                &timed_story(finding),
                "wait until the first is done, by an await, a flush, a join or a signal that comes after it. In a poll, wait for all that is then asserted",
            ),
            (FindingId::SLEEP, Some(Pattern::Lag)) => (
                format!("counts on the broker having caught up on {name}"),
                &timed_story(finding),
                "poll until the topic has its leaders, is gone, or shows the transaction's records, or let the client retry for longer",
            ),
            (FindingId::SLEEP, Some(Pattern::LateSubscriber)) => (
                format!("publishes before its subscriber to {name} is in place"),
                &timed_story(finding),
                "wait until the subscriber is listening, or has its position, and only then publish",
            ),
            (FindingId::SLEEP, _) => (
                match is_of_kind(ResourceKind::Database) {
                    true => "sleeps instead of waiting for a query".into(),
                    false => format!("sleeps instead of waiting for {name}"),
                },
                &timed_story(finding),
                "poll for the test's own key up to a generous deadline, or wait on a signal that it has happened",
            ),
            (FindingId::TIGHT_TIMEOUT, _) if finding.resource.as_ref().is_some_and(Resource::is_topic) => (
                format!("waits for {name}, but not for long"),
                evidence,
                "poll until all its records have come, for up to 10 s or more; it costs nothing when all is well",
            ),
            (FindingId::TIGHT_TIMEOUT, _) => (
                format!("waits for {name}, but not for long"),
                evidence,
                "give the wait a budget of several seconds; it costs nothing when all is well",
            ),
            (FindingId::UNKEYED_WAIT, _) => (
                format!("waits for any row of {name}"),
                "A foreign row ended this poll before the test's own write had arrived.",
                &format!(
                    "poll for the test's own key, such as  WHERE {} = $1",
                    finding.scope_by.as_deref().unwrap_or("id")
                ),
            ),
            (FindingId::CLAIM_COLLISION, _) => (
                format!("claims {name}, but does not have it to itself"),
                evidence,
                "keep the other away from it, give both the same claim, or scope the test and drop the claim",
            ),
            (FindingId::UNKEYED_READ, _) => (
                format!("reads {name} with no key of its own"),
                if finding.message.is_some() {
                    "It fails without a neighbour, and this read sees the rows of anyone who writes there."
                } else {
                    "This read would see a neighbour's rows. No injection has shown whether the test minds."
                },
                "scope the read to what the test created",
            ),
            (FindingId::DRAIN, _) => (
                format!("drains topic {name} until it is idle"),
                evidence,
                "stop at the test's own record, found by its key, or at an end offset taken beforehand",
            ),
            (FindingId::WIPE, _) => (
                format!("wipes {name}"),
                &format!(
                    "This takes away the rows of any test that runs beside it, and it is that test which fails. {evidence}"
                ),
                "delete only what the test created, or roll its transaction back",
            ),
            (FindingId::LOST_UPDATE, _) => (
                format!("runs code that loses updates to {name}"),
                &with_values(finding),
                "read with FOR UPDATE, or update in one statement as in  SET x = x + $1, or check a version in the WHERE",
            ),
            (FindingId::CHECK_THEN_INSERT, _) => (
                format!("runs code that checks for a key of {name} and then inserts it"),
                &with_values(finding),
                "have a unique index, and insert with ON CONFLICT or catch the violation; or take a lock before the check",
            ),
            (FindingId::NO_RETRY, _) => (
                format!("runs code that does not retry a transaction on {name}"),
                evidence,
                "on SQLSTATE 40001, also at the commit, run the whole transaction again, a few times at most",
            ),
            (FindingId::NOT_IDEMPOTENT, _) => (
                format!("runs a consumer that writes to {name} twice for one record"),
                &with_values(finding),
                "insert a key of the record under a unique index in the same transaction, and stop if it is there",
            ),
            (other, _) => {
                (format!("fails when {name} is disturbed"), other.meaning, "see the manual for this scenario")
            }
        };
        let sender = finding.fixture.as_ref().map(|fixture| format!(" The statement is in the fixture {fixture}."));
        let is_latent = finding.exposure == Some(Exposure::Latent) && finding.trials > 0;
        let latent = if is_latent { " It is latent: none of the tests that ran does that." } else { "" };
        Self {
            claim,
            story: format!("{}{latent}{}", story.trim_end(), sender.unwrap_or_default()),
            fix: fix.into(),
            company: company(finding),
        }
    }

    /// All but the claim, as lines of plain text. `group` is the finding's.
    pub fn details(&self, finding: &Finding, group: &Group<'_>) -> String {
        let said = finding.message.as_ref().map(|message| format!("The test said: {message}"));
        let ending = [
            Some(format!("Fix: {}", self.fix)),
            finding.example.clone(),
            Some(format!("Replay: cotenant replay {}", finding.id)),
        ];
        let statements = Some(side_by_side(finding).join("\n")).filter(|it| !it.is_empty()).or(finding.trigger.clone());
        let lines = [statements, Some(self.story.clone()), self.company.clone(), said, same_cause(group)];
        lines.into_iter().chain(ending).flatten().collect::<Vec<_>>().join("\n")
    }
}

fn with_values(finding: &Finding) -> String {
    Vec::from_iter([&finding.values, &finding.evidence].into_iter().flatten().rev().cloned()).join(" ")
}

/// For a race of the application's, its transaction and the rival's in two columns.
pub fn side_by_side(finding: &Finding) -> Vec<String> {
    const WIDTH: usize = 56;
    let row =
        |left: &str, right: &str| format!("{} | {right}", console::pad_str(left, WIDTH, Alignment::Left, Some("…")));
    let of_step = |moment: &Moment| match &*moment.lane {
        RIVAL_LANE => row("", &quote(&moment.text)),
        _ => row(&quote(&without_column_list(&moment.text)), "").trim_end().into(),
    };
    let steps = finding.timeline.iter().map(of_step);
    [row("the application", "the rival")]
        .into_iter()
        .chain(steps)
        .filter(|_| finding.kind.is_in_application())
        .collect()
}

/// An ORM's list of columns would push the table out of sight.
fn without_column_list(sql: &str) -> String {
    const LONGEST_LIST: usize = 20;
    let upper = sql.to_ascii_uppercase();
    match upper.starts_with("SELECT ").then(|| upper.find("FROM ")).flatten() {
        Some(from) if from > "SELECT ".len() + LONGEST_LIST => format!("SELECT … {}", &sql[from..]),
        _ => sql.into(),
    }
}

fn timed_story(finding: &Finding) -> String {
    let sleep = finding.sleep.as_ref().map(|sleep| format!("It sleeps for {} ms at {}.", sleep.ms, sleep.location));
    let lag = finding.tolerance_ms.map(|lag| format!("It starts to fail at a lag of {lag} ms."));
    [sleep, finding.evidence.clone(), lag].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// What else has the same cause as the group's first finding.
pub fn same_cause(group: &Group<'_>) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let listed = |names: Vec<&str>, what: &str| {
        let such_as = if names.len() > MOST_NAMED { "such as " } else { "" };
        let named = names.iter().take(MOST_NAMED).copied().collect::<Vec<_>>().join(", ");
        (!names.is_empty()).then(|| format!("{} ({such_as}{named})", count(names.len(), what)))
    };
    let tests = listed(group.other_tests().into_iter().collect(), "more test");
    let resources = listed(group.other_resources().into_iter().map(Resource::name).collect(), "more resource");
    let others: Vec<_> = tests.into_iter().chain(resources).collect();
    (!others.is_empty()).then(|| format!("The same cause affects {}.", others.join(" and ")))
}

fn company(finding: &Finding) -> Option<String> {
    let OtherUsers { other_tests, such_as, outside_writer } = finding.company.as_ref()?;
    let tests = other_tests.map(|others| match (others, such_as.first()) {
        (1, Some(other)) => format!("{other} uses it too."),
        (_, Some(other)) => format!("{others} other tests use it too, such as {other}."),
        _ => "No other test that ran uses it.".into(),
    });
    let outsider = outside_writer.then(|| "Something outside the proxy writes to it.".to_string());
    Some(tests.into_iter().chain(outsider).collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty())
}

pub fn label(finding: &Finding) -> &'static str {
    match finding.severity {
        _ if finding.accepted => "Accepted",
        Severity::Error if finding.kind.is_from_rehearsal() && finding.trials == 0 => "Failed",
        Severity::Error => "Caught",
        Severity::Warning => "Warned",
    }
}

pub fn verdict_label(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Caught => "caught",
        Verdict::Survived => "survived",
        Verdict::NotExercised => "not exercised",
        Verdict::AlreadyFailing => "already failing",
        Verdict::Unstable => "unstable",
    }
}

/// Everything worth reporting that is not a finding, in labelled lists.
pub fn notes(report: &Report) -> Vec<(&'static str, Vec<String>)> {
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
    let fixed = |it: &Acceptance| {
        format!("{} is no longer found to have {}; `check --accept` takes it off the list", it.test, it.kind.name)
    };
    let skipped =
        |skip: &Skipped| format!("{} into {}: {}", count(skip.count, "injection"), skip.resource, skip.reason);
    let mut lists = vec![
        (
            "Failing",
            tests(Verdict::AlreadyFailing)
                .map(|test| format!("{} fails without a neighbour{}", test.name, said(test)))
                .collect(),
        ),
        ("Unstable", tests(Verdict::Unstable).filter(has_no_finding).map(unstable).collect()),
        ("Fixed", report.fixed.iter().map(fixed).collect()),
        ("Isolated", Vec::from_iter(isolated(report))),
        ("Spared", spared(report)),
        ("Skipped", report.skipped.iter().map(skipped).collect()),
        ("Not run", coverage::not_run(report)),
        ("Tried", coverage::tried(report)),
        ("Note", report.warnings.clone()),
        ("Changed", report.changes.clone()),
        ("Left", report.foreign_rows.left_behind.iter().map(|rows| format!("foreign rows, {rows}")).collect()),
    ];
    lists.retain(|(_, items): &(_, Vec<String>)| !items.is_empty());
    lists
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

pub fn receipt(RowCleanup { inserted, derived, removed, vanished, left_behind }: &RowCleanup) -> String {
    let left: u64 = left_behind.iter().map(|line| LeftRows::count_in(line)).sum();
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

/// The first paragraph of a text, on one line.
pub(super) fn quote(text: &str) -> String {
    let words: Vec<_> = text.trim().split("\n\n").next().unwrap_or_default().split_whitespace().collect();
    console::truncate_str(&printable(&words.join(" ")), LONGEST_QUOTE, "…").into()
}
