//! What a race's finding says, and what can be done with it.

use crate::{depositing, with_a_wallet};

const TWO_CALLERS: &str = "def test_first(db):\n    deposit(db, KEY)\n    db.commit()\n\
    def test_second(db):\n    deposit(db, KEY)\n    db.commit()\n";

#[test]
fn one_pattern_is_one_finding_that_can_be_replayed_and_accepted() {
    let cotenant = depositing(&with_a_wallet(), TWO_CALLERS);
    let check = cotenant.run("check --scenario race --show-values", &["pytest"]).exits(1).on_copies();
    let check =
        check.says("| changes balance in that row").says("It is also reached by 1 other test").says("FOR UPDATE");
    let [finding] = check.list("findings") else { panic!("{}", check.output) };
    assert_eq!(finding["location"], "app.py:4");
    assert_eq!(finding["values"], "It read balance = 107, the rival made that 117, and it wrote 112.");
    assert!(cotenant.read("cotenant.out/summary.md").contains("| changes balance in that row"));
    cotenant.run(&format!("replay {}", finding["id"].as_str().unwrap()), &[]).exits(1).says("loses updates");

    cotenant.run("check --scenario race --accept", &["pytest", "-k", "first"]).exits(0);
    cotenant.run("check --scenario race", &["pytest", "-k", "second"]).exits(0).says("1 finding accepted");
}

#[test]
fn it_only_warns_unless_it_is_asked_for_by_name() {
    let check = depositing(&with_a_wallet(), TWO_CALLERS).run("check --scenario all", &["pytest", "-k", "first"]);
    let check = check.exits(0).says("WARNED");
    assert!(check.finding("test_first")["kind"] == "lost-update" && check.finding("test_first")["values"].is_null());
}

#[test]
fn what_a_test_or_its_fixture_does_itself_is_not_the_application() {
    let tests = r#"
@pytest.fixture
def funded(db):
    deposit(db, KEY)
def test_with_a_fixture(db, funded):
    db.execute("SELECT FROM wallets")
def test_by_hand(db):
    [balance] = db.execute("SELECT balance FROM wallets WHERE id = %s", [KEY]).fetchone()
    db.execute("UPDATE wallets SET balance = %s WHERE id = %s", [balance + 1, KEY])
"#;
    let check = depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(4);
    assert!(check.list("findings").is_empty(), "{}", check.output);
}

#[test]
fn a_tests_own_update_is_no_lock_of_the_applications() {
    let tests = "def test_it(db):\n    db.execute('UPDATE wallets SET balance = 1')\n    deposit(db, KEY)\n";
    let check = depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(1);
    assert_eq!(check.finding("test_it")["kind"], "lost-update");
}
