//! Snapshots of all that a user reads. After a deliberate change, run the tests with `INSTA_UPDATE=always`, and read
//! the difference in git.

use cotenant_scenarios::Resource;
use insta::assert_snapshot;

use super::{FORMATS, Isolation, Overall, Report, render};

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
