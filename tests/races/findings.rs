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
    assert_eq!(finding["values"], "It read balance = 117, the rival made that 127, and it wrote 122.");
    assert!(cotenant.read("cotenant.out/summary.md").contains("| changes balance in that row"));
    cotenant.run(&format!("replay {}", finding["id"].as_str().unwrap()), &[]).exits(1).says("It recurred");

    cotenant.run("check --scenario race --accept", &["pytest", "-k", "first"]).exits(0);
    cotenant.run("check --scenario race", &["pytest", "-k", "second"]).exits(0).says("1 finding accepted");
}

#[test]
fn a_test_whose_race_is_left_to_other_tests_has_not_survived() {
    let tests = "from app import deposit_after_a_look\n@pytest.mark.parametrize('n', range(4))\ndef test_it(db, n):\n    \
        deposit_after_a_look(db, KEY)\n    db.commit()\n    deposit(db, KEY)\n    db.commit()\n";
    let check = depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(1);
    assert_eq!(check.verdicts().into_values().last(), Some("not-exercised"), "{}", check.output);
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
    db.execute("SELECT 1")
def test_by_hand(db):
    [balance] = db.execute("SELECT balance FROM wallets WHERE id = %s", [KEY]).fetchone()
    db.execute("UPDATE wallets SET balance = %s WHERE id = %s", [balance + 1, KEY])
"#;
    let check = depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(4);
    assert!(check.list("findings").is_empty(), "{}", check.output);
}

#[test]
fn what_a_factory_has_the_application_do_to_its_new_row_is_set_up() {
    let factory = "import uuid, app\ndef funded(db):\n    \
        db.execute('INSERT INTO wallets VALUES (%s, 1)', [key := uuid.uuid4()])\n    app.deposit(db, key)\n";
    let tests = "from tests.factories import funded\ndef test_it(db):\n    funded(db)\n";
    let cotenant = depositing(&with_a_wallet(), tests).file("tests/factories.py", factory);
    assert!(cotenant.run("check --scenario race", &["pytest"]).exits(4).list("findings").is_empty());
}

#[test]
fn a_private_function_is_judged_only_through_its_callers() {
    let tests = "from app import _deposit\ndef test_it(db):\n    _deposit(db, KEY)\n";
    depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(4).says("a private function");
}

#[test]
fn a_second_read_under_a_lock_is_the_one_that_counts() {
    let tests = "from app import deposit_after_a_look\ndef test_it(db):\n    deposit_after_a_look(db, KEY)\n";
    depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(0);
}

#[test]
fn a_lock_that_another_client_holds_throughout_guards_nothing() {
    let tests = "leader = psycopg.connect(os.environ['DATABASE_URL'], autocommit=True)\n\
        leader.execute('SELECT pg_advisory_lock(1)')\ndef test_it(db):\n    deposit(db, KEY)\n";
    depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(1).says("loses updates");
}

#[test]
fn an_advisory_lock_guards_from_any_connection_but_only_what_is_read_under_it() {
    let tests = r#"
import app
def test_on_another_connection(db):
    with psycopg.connect(os.environ['DATABASE_URL'], autocommit=True) as other:
        app.deposit_under_a_lock_from(other, db, KEY)
def test_after_the_read(db):
    app.deposit_with_a_late_lock(db, KEY)
"#;
    let check = depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(1);
    assert_eq!(Vec::from_iter(check.verdicts().into_values()), ["caught", "survived"], "{}", check.output);
    assert_eq!(check.finding("test_after_the_read")["kind"], "lost-update");
}

#[test]
fn a_serializable_transaction_guards_though_the_test_rolls_it_back() {
    let tests =
        "def test_it(db):\n    db.isolation_level = psycopg.IsolationLevel.SERIALIZABLE\n    deposit(db, KEY)\n";
    let check = depositing(&with_a_wallet(), tests).run("check --scenario race,retry", &["pytest"]).exits(0);
    assert_eq!(Vec::from_iter(check.verdicts().into_values()), ["survived"]);
}

#[test]
fn with_no_hook_an_assertion_that_nothing_is_there_is_no_check() {
    let script = r#"
        [ "$(sql "SELECT count(*) FROM subscriptions WHERE email = 'ann'")" = 0 ] || exit 1
        sql "INSERT INTO subscriptions (email) VALUES ('ann')" "DELETE FROM subscriptions WHERE email = 'ann'""#;
    depositing(&with_a_wallet(), "").shell("check --scenario race", script).exits(0).says("race exercised 1");
}

#[test]
fn a_tests_own_update_is_no_lock_of_the_applications() {
    let tests = "def test_it(db):\n    db.execute('UPDATE wallets SET balance = 1')\n    deposit(db, KEY)\n";
    let check = depositing(&with_a_wallet(), tests).run("check --scenario race", &["pytest"]).exits(1);
    assert_eq!(check.finding("test_it")["kind"], "lost-update");
}
