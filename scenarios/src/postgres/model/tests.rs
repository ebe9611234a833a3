use super::*;
use crate::postgres::client::snapshot::{DatabaseSnapshot, TableSnapshot};
use crate::postgres::sql::Analysis;

/// The activity of table `t` after `sql` changed `rows` rows, given its counters before and after.
fn activity(sql: &str, rows: u64, before: Option<(u64, u64)>, after: (u64, u64)) -> Activity {
    let snapshot = |counters: Option<(u64, u64)>| DatabaseSnapshot {
        tables: counters
            .map(|(inserted, changed)| {
                (
                    "public.t".into(),
                    TableSnapshot { oid: 1, bare_name: "t".into(), inserted, changed, ..TableSnapshot::default() },
                )
            })
            .into_iter()
            .collect(),
        ..DatabaseSnapshot::default()
    };
    let mut model = DatabaseModel::default();
    model.record(&Analysis::of(sql), &[], &[], rows, &[]);
    model.settle(&snapshot(before), &snapshot(Some(after)));
    model.standing["public.t"].activity
}

#[test]
fn a_table_counts_as_written_through_the_proxy_or_past_it() {
    assert_eq!(activity("INSERT INTO t VALUES (1)", 1, Some((5, 0)), (5, 0)), Activity::Written);
    assert_eq!(activity("INSERT INTO t VALUES ('order-3fa9c2d1')", 1, None, (1, 0)), Activity::Written);
    assert_eq!(activity("TRUNCATE t", 0, Some((5, 0)), (5, 0)), Activity::Written);
    assert_eq!(activity("SELECT 1", 1, Some((5, 0)), (6, 0)), Activity::Written);
    assert_eq!(activity("INSERT INTO t VALUES (1); DELETE FROM t", 2, None, (1, 1)), Activity::Written);
}

#[test]
fn seeding_is_not_writing() {
    assert_eq!(
        activity("INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 1", 1, Some((5, 0)), (5, 1)),
        Activity::Still
    );
    assert_eq!(activity("SELECT * FROM t", 5, Some((5, 0)), (5, 0)), Activity::Still);
    assert_eq!(activity("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", 0, Some((5, 0)), (5, 0)), Activity::Still);
    assert_eq!(activity("INSERT INTO t VALUES (1)", 1, None, (1, 0)), Activity::Still);
    assert_eq!(
        activity(
            "CREATE TABLE IF NOT EXISTS t (a int); DELETE FROM t; INSERT INTO t VALUES (1)",
            2,
            Some((5, 0)),
            (6, 1)
        ),
        Activity::Still
    );
}
