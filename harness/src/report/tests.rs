//! Snapshots of all that a user reads. After a deliberate change, run the tests with `INSTA_UPDATE=always`, and read
//! the difference in git.

use cotenant_scenarios::{FindingId, Resource, ScenarioId};
use insta::assert_snapshot;

use super::{
    ColumnValue, FORMATS, Finding, Isolation, NotRun, Overall, Place, Report, SharedValue, Skipped, fix_for, render,
};

/// It has every kind of finding and note, in the format of the first release.
fn report() -> Report {
    serde_json::from_str(include_str!("snapshots/first_release.json")).unwrap()
}

fn terminal(report: &Report) -> String {
    console::strip_ansi_codes(&render(report, Some(""))).into()
}

#[test]
fn every_format_of_a_report_with_findings() {
    assert_snapshot!("terminal", terminal(&report()));
    for (file, render) in FORMATS {
        let text = render(&report().without_values(&Default::default())).replace(env!("CARGO_PKG_VERSION"), "VERSION");
        assert_snapshot!(file, text);
    }
}

#[test]
fn the_last_lines_of_each_outcome() {
    let mut clean =
        Report { seed: 7, servers: report().servers, tests: report().tests.split_off(4), ..Report::default() };
    clean.foreign_rows.inserted = 3;
    clean.servers[0].isolation = Some(Isolation::Copy);
    let mut changed = clean.clone();
    changed.servers[0].isolation = Some(Isolation::InPlace);
    changed.changed = vec![Resource::table("public.archive")];
    changed.changes = vec!["table:public.archive has 4 rows, and had 1".into()];
    let stopped = |verdict, reason: &str| Report { seed: 7, verdict, reason: Some(reason.into()), ..Report::default() };
    let reports = [
        clean,
        changed,
        stopped(Overall::Inconclusive, "No test ran."),
        stopped(Overall::Blocked, "Postgres has gone."),
    ];
    assert_snapshot!("outcomes", reports.iter().map(terminal).collect::<String>());
}

/// The first finding of [`report`], for each of these tests.
fn with_findings(tests: impl Iterator<Item = String>, group_of: fn(&str) -> &str) -> Report {
    let mut report = report();
    let first = report.findings[0].clone();
    report.findings.retain(|it| !it.fails_the_check());
    let of_test = |test: String| Finding { id: test.clone(), group: group_of(&test).into(), test, ..first.clone() };
    report.findings.extend(tests.map(of_test));
    report
}

fn saved_as(file: &str, report: &Report) -> String {
    FORMATS.iter().find(|(name, _)| *name == file).unwrap().1(report)
}

#[test]
fn every_caught_test_is_named_whether_or_not_they_have_one_cause() {
    let tests = || (0..40).map(|number| format!("Test{number}x"));
    for report in [with_findings(tests(), |_| "one"), with_findings(tests(), |test| test)] {
        for text in [terminal(&report), saved_as("summary.md", &report), saved_as("report.html", &report)] {
            assert_eq!(tests().find(|test| !text.contains(test)), None, "{text}");
        }
    }
}

#[test]
fn a_long_statement_is_shown_by_its_table_and_its_condition() {
    let mut report = report();
    report.findings[0].trigger = Some(format!("SELECT {}id FROM orders WHERE state = $1", "orders.field, ".repeat(99)));
    assert!(terminal(&report).contains("SELECT … FROM orders WHERE state = $1"), "{}", terminal(&report));
}

#[test]
fn unstable_tests_come_ahead_of_warnings() {
    let report = with_findings([].into_iter(), |test| test);
    for text in [terminal(&report), saved_as("summary.md", &report), saved_as("report.html", &report)] {
        assert!(text.find("TestCoin failed 1 of 3").unwrap() < text.find("but not for long").unwrap(), "{text}");
    }
}

#[test]
fn what_was_not_tried_takes_one_line_unless_the_check_proved_nothing() {
    let (mut report, named) = (report(), |name| ScenarioId::named(name).unwrap());
    report.servers.retain(|server| server.kind == "postgres");
    report.tests[0].reached = Some(vec!["postgres".into()]);
    report.scenarios = ["flood", "slow"].map(named).into();
    report.not_run = vec![NotRun { scenario: named("slow"), reason: "no test has a worker".into() }];
    let skipped =
        |at| Skipped { resource: Resource::table(&format!("t{at}")), reason: format!("no row: {at}"), count: 1 };
    report.skipped = (0..10).map(skipped).collect();
    let text = terminal(&report);
    assert!(
        text.contains("reached postgres; nothing for slow; 1 resource spared\n") && !text.contains("Not run"),
        "{text}"
    );
    assert!(text.contains("Skipped  10 injections into table:t0 and 9 more: no row\n"), "{text}");
    report.reason = Some("Nothing was injected.".into());
    assert!(terminal(&report).contains("Not run  slow: no test has a worker"));
}

#[test]
fn a_review_shows_its_snippet_once() {
    let mut report = report();
    let snippet = report.sleeps.as_ref().unwrap()[0].advice.clone().unwrap();
    report.findings[0].example = Some(snippet.clone());
    for text in [terminal(&report), saved_as("summary.md", &report)] {
        assert_eq!(text.matches(&snippet).count(), 1, "{text}");
    }
}

#[test]
fn no_fix_narrows_a_statement_of_the_applications() {
    for mut finding in
        report().findings.into_iter().filter(|it| [FindingId::OWNS_TABLE, FindingId::WIPE].contains(&it.kind))
    {
        finding.source = Place::parse("sweeper.py:5");
        let fix = fix_for(&finding);
        assert!(fix.contains("leave") && !fix.contains("WHERE") && !fix.contains("delete only"), "{fix}");
    }
}

#[test]
fn a_saved_finding_has_neither_the_values_of_its_foreign_row_nor_their_json_keys() {
    let mut report = report();
    let cell =
        ColumnValue { column: "acl".into(), path: vec!["canary-key".into()], value: Some("canary-value".into()) };
    report.findings[0].foreign_row = vec![cell.clone()];
    report.findings[0].shared = vec![SharedValue { cell, is_constant: true, other_tests: vec![] }];
    report.findings[0].possible_statements = vec!["SELECT 'canary-literal'".into()];
    report.findings[0].fix = Some(fix_for(&report.findings[0]));
    assert!(terminal(&report).contains("its own acl.canary-key"));
    let saved = report.without_values(&Default::default());
    assert!(FORMATS.iter().all(|(_, render)| !render(&saved).contains("canary")));
}

#[test]
fn all_of_a_findings_lines_are_given_from_one_directory() {
    let mut finding = report().findings.remove(0);
    (finding.file, finding.location) = (Some("server/api/a_test.go".into()), Some("api/a_test.go:9".into()));
    let shown = ["server/db/q.go:3", "lib/q.go:3"].map(|it| finding.shown(&Place::parse(it).unwrap()));
    assert_eq!(shown, ["db/q.go:3", "lib/q.go:3"]);
}
