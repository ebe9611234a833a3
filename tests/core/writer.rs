//! Flawed tests are caught, and their sound twins are not.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES};
use cotenant_tests::{Cotenant, Database, is_flawed, suite};

const PYTEST: &[&str] = &["pytest", "test_tenancy.py"];
#[test]
fn psycopg() {
    let database = Database::for_suites();
    let before = database.dump();
    let check = Cotenant::on(&database).within(suite("python")).run("check", PYTEST).judges_rightly_sparing(
        "owns-table",
        6,
        10,
        &["reference_data"],
    );
    assert_eq!(database.dump(), before);

    let finding = check.finding("test_flawed_delta");
    assert_eq!(
        (&finding["resource"], &finding["trigger"]),
        (&"table:public.orders".into(), &"SELECT count(*) FROM orders".into())
    );
    assert!(finding["location"].as_str().unwrap().starts_with("test_tenancy.py:"));
    assert_eq!(check.verdicts()["test_tenancy.py::test_sound_delta"], "survived");
    assert_eq!(check.verdict_without_delays("test_tenancy.py::test_sound_reference_data"), "not-exercised");
    check
        .spares("table:public.currencies: it is reference data")
        .says("table:public.orders: a test held a lock")
        .says("WHERE batch_id = $1");
}

#[test]
fn traps() {
    let database = Database::for_suites();
    let before = database.dump();
    Cotenant::on(&database).within(suite("python")).run("check", &["pytest", "test_traps.py"]).judges_rightly_sparing(
        "owns-table",
        8,
        16,
        &["own_database", "own_schema", "temporary"],
    );
    assert_eq!(database.dump(), before);
}

#[test]
fn reads_that_only_the_right_row_upsets() {
    let database = Database::for_suites();
    let before = database.dump();
    let cotenant = Cotenant::on(&database).within(suite("python"));
    cotenant.run("check --scenario writer", &["pytest", "test_reads.py"]).judges_rightly_sparing(
        "owns-table",
        9,
        12,
        &["not_yet_committed"],
    );
    assert_eq!(database.dump(), before);
}

#[test]
fn flakes_from_the_field() {
    let cotenant = || Cotenant::on(&Database::for_suites()).within(suite("python"));
    cotenant().run("check --scenario writer", &["pytest", "test_field.py"]).judges_rightly("owns-table", 5, 5);
    cotenant().run("check --scenario writer", &["pytest", "test_leftovers.py"]).judges_rightly("leftovers", 1, 1);
}

/// benches/detection.rs does this 30 times, also on a busy machine.
#[test]
fn under_run_the_flawed_tests_fail_every_time() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("python"));
    for round in 0..3 {
        let run = cotenant.run("run", PYTEST).exits(1);
        assert!(run.failed().len() == 6 && run.failed().into_iter().all(is_flawed), "{}", run.output);
        assert_eq!(run.output.contains("rehearsal from"), round > 0);
    }
}

#[test]
fn the_same_seed_gives_the_same_foreign_rows() {
    let rows = |seed: u32| {
        let script = r#"sql "INSERT INTO notes (author_id) VALUES ('me')" "DELETE FROM notes WHERE author_id = 'me'" "SELECT author_id FROM notes ORDER BY id" >rows"#;
        let cotenant = Cotenant::on(&Database::new(NOTES));
        cotenant.shell(&format!("run --seed {seed}"), script).exits(0);
        std::fs::read_to_string(cotenant.path("rows")).unwrap()
    };
    assert_eq!(rows(7).lines().count(), 3);
    assert_eq!(rows(7), rows(7));
    assert_ne!(rows(7), rows(8));
}

#[test]
fn a_finding_keeps_its_id_and_can_be_replayed() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("python"));
    let id = || {
        cotenant.run("check", &["pytest", "test_tenancy.py", "-k", "blanket"]).exits(1).list("findings")[0]["id"]
            .as_str()
            .unwrap()
            .to_string()
    };
    let first = id();
    assert_eq!(first, id());
    cotenant.run(&format!("replay {}", &first[..4]), &[]).exits(1).says("1 failed, 15 deselected").says("It recurred");
    cotenant.run("replay zzzz", &[]).exits(2);
}

#[test]
fn a_claim_spares_the_table_for_its_owner_only() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("python"));
    let cotenant =
        cotenant.file("claims.toml", "[[claim]]\nresource = 'table:public.orders'\nowner = '*flawed_newest*'\n");
    let check = cotenant.run(
        &format!("check --config {}", cotenant.path("claims.toml").display()),
        &["pytest", "test_tenancy.py", "-k", "flawed_delta or flawed_newest"],
    );
    assert_eq!(check.findings().len(), 1, "{}", check.output);
    assert_eq!(check.finding("test_flawed_delta")["resource"], "table:public.orders");
}

#[test]
fn config_overrides_what_is_shared_and_what_a_row_holds() {
    let database = Database::new(NOTES);
    let with = |config: &str| Cotenant::on(&database).file("cotenant.toml", config);
    with("[[table]]\nname = 'notes'\nshared = false")
        .shell("check --scenario writer", COUNTS_ALL_NOTES)
        .exits(4)
        .spares("it is not shared");
    with("[[table]]\nname = 'public.*'\ncolumns.body = { value = 'chosen' }")
        .shell("run", r#"sql "SELECT body FROM notes""#)
        .exits(0)
        .says("chosen");
}

#[test]
fn a_table_that_the_suite_drops_is_reported_as_spared() {
    let script =
        r#"sql "CREATE TABLE scratch (a int)" "SELECT * FROM scratch" "DROP TABLE scratch" "SELECT * FROM notes""#;
    Cotenant::on(&Database::new(NOTES))
        .shell("check", script)
        .exits(0)
        .spares("table:scratch: its name does not outlive a run");
}

#[test]
fn a_minted_date_stays_within_the_partitions() {
    let database = Database::new(
        "CREATE TABLE t (day date NOT NULL) PARTITION BY RANGE (day); CREATE TABLE t1 PARTITION OF t FOR VALUES FROM ('2024-05-01') TO ('2024-06-01')",
    );
    let script = r#"[ "$(sql "INSERT INTO t (day) VALUES ('2024-05-03')" "SELECT count(*) FROM t" "DELETE FROM t WHERE day = '2024-05-03'")" = 1 ]"#;
    Cotenant::on(&database).shell("check", script).exits(1).says("assumes it owns public.t ");
    assert_eq!(database.dump(), [""; 0]);
}
