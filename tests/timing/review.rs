//! `review`, in a scratch repository.

use cotenant_tests::{Cotenant, Database};

const BASE: &str = r#"import os, threading, time, uuid, psycopg
def connect(): return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
def is_there(db, order): return db.execute("SELECT FROM order_views WHERE order_id = %s", [order]).rowcount == 1
def submit():
    order, worker = str(uuid.uuid4()), connect()
    threading.Thread(target=worker.execute, args=["INSERT INTO order_views (order_id) VALUES (%s)", [order]]).start()
    return order
def test_old_bet():
    db, order = connect(), submit()
    time.sleep(0.9)
    assert is_there(db, order)
"#;
const BET: &str =
    "def test_new():\n    db, order = connect(), submit()\n    time.sleep(0.3)\n    assert is_there(db, order)\n";
const POLL: &str = "def eventually(is_so):\n    while not is_so():\n        time.sleep(0.02)\n\
    def test_new():\n    db, order = connect(), submit()\n    eventually(lambda: is_there(db, order))\n";
const NEEDLESS: &str = "def test_new():\n    db, order = connect(), submit()\n    time.sleep(0.1)\n    while not is_there(db, order):\n        pass\n";

fn commit(cotenant: &Cotenant) {
    cotenant.directly(&[
        "sh",
        "-ec",
        "git add -A; git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm change",
    ]);
}

/// A repository with `BASE` at the tag `base`, and `added` in the working tree.
fn repository(added: &str) -> Cotenant {
    let cotenant = Cotenant::on(&Database::for_suites()).file("test_it.py", BASE).file(".gitignore", ".pytest_cache\n");
    cotenant.directly(&["git", "init", "-q"]);
    commit(&cotenant);
    cotenant.directly(&["git", "tag", "base"]);
    cotenant.file("test_it.py", &format!("{BASE}{added}"))
}

#[test]
fn a_commit_that_adds_a_sleep_is_rejected_at_its_line() {
    let cotenant = repository(BET);
    commit(&cotenant);
    // The config's scenarios are for `check`.
    let cotenant = cotenant.file("cotenant.toml", "scenario = 'writer'");
    let review =
        cotenant.run("review --base base", &["pytest"]).exits(1).says("A BET  test_it.py:14   time.sleep(0.3)");
    assert_eq!(review.verdicts(), [("test_it.py::test_new", "caught")].into());
    let summary = std::fs::read_to_string(cotenant.path("cotenant.out/summary.md")).unwrap();
    assert!(
        summary.contains("### A bet: ` test_it.py:14 `") && summary.contains("while not exists(key):"),
        "{summary}"
    );
}

#[test]
fn a_commit_that_adds_a_polling_helper_is_accepted() {
    let cotenant = repository(POLL);
    commit(&cotenant);
    cotenant.run("review --base base", &["pytest"]).exits(0).says("HARMLESS  test_it.py:14");
}

#[test]
fn an_uncommitted_sleep_that_nothing_relies_on_is_harmless() {
    let cotenant = repository(NEEDLESS).file("worker.py", "import time\ntime.sleep(1)\n");
    cotenant
        .run("review --base base", &["pytest"])
        .exits(0)
        .says("HARMLESS  test_it.py:14")
        .says("OUTSIDE TESTS  worker.py:2");
}

#[test]
fn a_sleep_that_the_wire_cannot_judge_is_inconclusive() {
    repository("def test_new():\n    time.sleep(0.01)\n")
        .run("review --base base", &["pytest"])
        .exits(4)
        .says("NOT EXERCISED  test_it.py:13");
}

#[test]
fn with_no_sleep_added_nothing_runs_and_no_server_is_needed() {
    let cotenant = repository("# time.sleep(1)\n").env("DATABASE_URL", "");
    cotenant.run("review --base base", &["no-such-runner"]).exits(0).says("adds 0 sleeps");
    cotenant.run("review --base nowhere", &["true"]).exits(2).says("`nowhere` is not a revision");
}
