//! A rival changes rows that exist, so nothing that it does may last.

use crate::{depositing, with_a_wallet};

const IN_PLACE: &str = "check --scenario race --in-place";

#[test]
fn off_a_copy_a_suite_that_commits_gets_no_rival() {
    let database = with_a_wallet();
    let cotenant = depositing(&database, "def test_it(db):\n    deposit(db, KEY)\n    db.commit()\n");
    let check = cotenant.run(IN_PLACE, &["pytest"]).exits(4).says("a rival changes rows, so it needs a copy");
    assert_eq!(database.sql("SELECT balance FROM wallets"), (100 + 5 * check.list("runs").len()).to_string());
}

#[test]
fn off_a_copy_a_suite_that_rolls_back_is_judged_and_leaves_no_trace() {
    let database = with_a_wallet();
    let before = database.dump();
    let check = depositing(&database, "def test_it(db):\n    deposit(db, KEY)\n").run(IN_PLACE, &["pytest"]).exits(1);
    assert_eq!((&check.finding("test_it")["kind"], database.dump()), (&"lost-update".into(), before));
}

#[test]
fn a_clean_up_after_the_rollback_still_commits() {
    let tests = r#"
from app import sign_up
def test_it(db):
    db.execute("INSERT INTO handled VALUES ('seed')")
    db.commit()
    try:
        sign_up(db, "ann")
    finally:
        db.rollback()
        db.execute("DELETE FROM handled WHERE id = 'seed'")
        db.commit()
"#;
    let database = with_a_wallet();
    let check = depositing(&database, tests).run(IN_PLACE, &["pytest"]).exits(1);
    assert_eq!(check.finding("test_it")["kind"], "check-then-insert");
    assert_eq!(database.sql("SELECT count(*) FROM handled"), "0");
}

#[test]
fn a_transaction_that_a_rival_wrote_in_cannot_commit_however_it_tries() {
    for commit in ["db.commit()", "db.execute('/* now */ END')", "db.execute('SELECT 1; COMMIT AND CHAIN')"] {
        let tests = format!(
            "def test_it(db):\n    deposit(db, KEY)\n    \
             if db.execute('SELECT balance <> 105 FROM wallets').fetchone()[0]:\n        \
             pathlib.Path('tried').touch()\n        {commit}\n"
        );
        let database = with_a_wallet();
        let cotenant = depositing(&database, &tests);
        let check = cotenant.run(IN_PLACE, &["pytest"]);
        assert!(cotenant.path("tried").exists(), "{}", check.output);
        assert_eq!(database.sql("SELECT balance FROM wallets"), "100", "{commit}");
    }
}

#[test]
fn nothing_is_written_twice_or_by_a_rival_where_a_write_could_leave_the_database() {
    let database = with_a_wallet();
    database.sql("CREATE FOREIGN DATA WRAPPER elsewhere; CREATE SERVER far FOREIGN DATA WRAPPER elsewhere");
    let cotenant = depositing(&database, "def test_it(db):\n    deposit(db, KEY)\n");
    for options in ["check --scenario race", "run --duplicate table:wallets"] {
        cotenant.run(options, &["pytest"]).exits(4).says("by a foreign server or dblink");
    }
}
