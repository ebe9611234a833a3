//! What each kind of finding says is wrong, what happened, and what to change.

use cotenant_scenarios::{FindingId, Resource, ResourceKind};

use crate::report::{Culprit, Finding, Pattern};
use crate::support::text::count;

const USE_THE_ID: &str =
    "use the id that the INSERT returns. A sequence does not roll back, and others draw from it too";

pub struct Told {
    /// Worded to follow the test's name, such as "assumes it owns public.orders".
    pub claim: String,
    pub story: String,
    pub fix: String,
}

pub fn fix_for(finding: &Finding) -> String {
    tell(finding).fix
}

pub fn tell(finding: &Finding) -> Told {
    let name = &name_of_resource(finding);
    let unit = if finding.resource.as_ref().is_some_and(Resource::is_topic) { "record" } else { "row" };
    let evidence = finding.evidence.as_deref().unwrap_or_default();
    let is_of_kind = |kind| finding.resource.as_ref().is_some_and(|resource| resource.is(kind));
    let (claim, story, fix): (String, &str, &str) = match (finding.kind, finding.pattern) {
        (FindingId::OWNS_TABLE, Some(Pattern::GeneratedId)) => (
            format!("counts on the ids that {name} gives out"),
            "A neighbour drew an id from its sequence just before this statement.",
            USE_THE_ID,
        ),
        (FindingId::OWNS_TABLE, _) => (
            format!("assumes it owns {name}"),
            "A neighbour committed a row just before this statement.",
            &fix_for_a_foreign_row(finding),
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
        (FindingId::OWNS_TOPIC, None) => (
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
        (FindingId::UNORDERED, pattern) => (
            format!("assumes an order of {name} that its query leaves open"),
            match pattern {
                Some(Pattern::NoOrder) => "This statement has no ORDER BY, and its rows came in another order.",
                Some(Pattern::Tie) => "This statement's ORDER BY leaves rows tied, and they came in another order.",
                _ => "It got another answer that this statement allows.",
            },
            &format!(
                "if the order matters, {}. If not, compare the rows without regard to order",
                match pattern {
                    Some(Pattern::Tie) =>
                        "give the test's rows different values in what it sorts by, or end the ORDER BY with a unique column that gives the expected order",
                    _ => "give the query an ORDER BY that ends in a unique column",
                }
            ),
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
        (FindingId::LEFTOVERS, _) if let Some(culprit @ Culprit { test, .. }) = &finding.culprit => {
            let place = culprit.place().map(|place| format!(", at {}", finding.shown(&place)));
            (
                format!("fails over what {test} leaves in {name}"),
                &format!("{test} wrote there{}, and left that. {evidence}", place.unwrap_or_default()),
                &format!(
                    "have {test} remove or roll back what it writes. If the two share a constant key, give each its own. If it \
                     sets ids by hand, move the sequence past them"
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
        (FindingId::LEFTOVERS, Some(Pattern::GeneratedId)) => (
            format!("seems to count on the ids that {name} gives out"),
            "It passed the rehearsal, and failed a later run. No test leaves rows there, so the likeliest cause is its sequence.",
            USE_THE_ID,
        ),
        (FindingId::LEFTOVERS, _) => (
            format!("trips over what an earlier run left in {name}"),
            "It passed the rehearsal, and failed a later run that had no neighbour either.",
            "give its data a new key in each run, or remove it in a teardown that also runs on failure",
        ),
        (FindingId::SLEEP, Some(Pattern::Race)) => {
            (format!("races with other work on {name}"), &timed_story(finding), &fix_for_a_race(finding))
        }
        (FindingId::SLEEP, Some(Pattern::Lag)) => (
            format!("counts on the broker having caught up on {name}"),
            &timed_story(finding),
            "poll until the topic has its leaders, is gone, or the transaction's records and offsets show, or let the client retry for longer",
        ),
        (FindingId::SLEEP, Some(Pattern::LateSubscriber)) => (
            format!("publishes before its subscriber to {name} is in place"),
            &timed_story(finding),
            "wait until the subscriber is listening, or has its position, and only then publish",
        ),
        (FindingId::SLEEP, _) => (
            match is_of_kind(ResourceKind::Database) {
                true => "sleeps instead of waiting for the server".into(),
                false => format!("sleeps instead of waiting for {name}"),
            },
            &timed_story(finding),
            "poll until all that the test then asserts holds, up to a generous deadline, or wait on a signal that it has happened",
        ),
        (FindingId::TIGHT_TIMEOUT, _) if finding.resource.as_ref().is_some_and(Resource::is_topic) => (
            format!("waits for {name}, but not for long"),
            evidence,
            "poll until all its records have come, for up to 10 s or more; it costs nothing when all is well",
        ),
        (FindingId::TIGHT_TIMEOUT, _) => (
            format!("waits for {name}, but not for long"),
            evidence,
            "give the wait a much longer budget; it costs nothing when all is well",
        ),
        (FindingId::UNKEYED_WAIT, _) => (
            format!("waits for any row of {name}"),
            "A foreign row ended this poll before the test's own write had arrived.",
            &match finding.is_sent_by_test {
                true => format!(
                    "poll for the test's own key, such as  WHERE {} = $1",
                    finding.scope_by.as_deref().unwrap_or("id")
                ),
                false => "poll until the test's own row is among the results".into(),
            },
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
            "if the read is the test's own, scope it to what the test created. Otherwise assert only on the test's own rows",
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
            match finding.source {
                Some(_) => {
                    "the statement is the application's, so leave it. Give this test a schema or a database of its own"
                }
                None => {
                    "delete only what the test created, or roll its transaction back. If the application has to send this, give the test a schema or a database of its own"
                }
            },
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
        (other, _) => (format!("fails when {name} is disturbed"), other.meaning, "see the manual for this scenario"),
    };
    Told { claim, story: story.trim_end().into(), fix: fix.into() }
}

fn name_of_resource(finding: &Finding) -> String {
    let names = Vec::from_iter(finding.resource.iter().chain(&finding.possible_resources).map(Resource::name));
    match &names[..] {
        [] => "the database".into(),
        [only] => (*only).into(),
        _ => format!("one of {}", names.join(", ")),
    }
}

/// The application's query may have to see every row, so only a test's own is ever to be narrowed.
fn fix_for_a_foreign_row(finding: &Finding) -> String {
    const ASSERT: &str = "assert only on the rows that this test made, and not on a total or a position. If the test \
        needs the table to itself, give it a schema or a database of its own";
    let key = finding.scope_by.as_deref().unwrap_or("id");
    let scope = format!("scope the read to what the test created, such as  WHERE {key} = $1");
    match (finding.shared_constant(), &finding.source) {
        (Some(_), _) => {
            let columns = Vec::from_iter(finding.shared.iter().filter(|it| it.is_constant).map(|it| it.cell.name()));
            format!(
                "give this test its own {}, new in each run, and leave the query as it is. If that value cannot change, {ASSERT}",
                columns.join(" or ")
            )
        }
        (None, Some(source)) => {
            format!(
                "leave the application's query at {} as it is, unless it has just lost a filter. In the test, {ASSERT}",
                finding.shown(source)
            )
        }
        (None, None) if finding.is_sent_by_test => scope,
        (None, None) => {
            format!("{ASSERT}. Narrow the query only if it is no more than the test's own look at its result")
        }
    }
}

fn fix_for_a_race(finding: &Finding) -> String {
    let work = finding
        .sent_from
        .as_ref()
        .map_or("the late work".into(), |place| format!("the call that leads to {}", finding.shown(place)));
    format!(
        "in the test, wait until {work} is done: await it, join it, or flush it. If it is meant to run in the background, \
         poll until all that is then asserted holds"
    )
}

fn with_values(finding: &Finding) -> String {
    Vec::from_iter([&finding.values, &finding.evidence].into_iter().flatten().rev().cloned()).join(" ")
}

fn timed_story(finding: &Finding) -> String {
    let sleep = finding.sleep.as_ref().map(|sleep| format!("It sleeps for {} ms at {}.", sleep.ms, sleep.location));
    let lag = finding.tolerance_ms.map(|lag| format!("It starts to fail at a lag of {lag} ms."));
    [sleep, finding.evidence.clone(), lag].into_iter().flatten().collect::<Vec<_>>().join(" ")
}
