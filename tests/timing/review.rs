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
fn a_sleep_behind_a_helper_an_alias_a_constant_a_loop_or_application_code_is_seen_by_running() {
    let tests = "from time import sleep as tick
import app, pauses
def test_helper(): db, order = connect(), submit(); pauses.pause(0.2); assert is_there(db, order)
def test_alias(): db, order = connect(), submit(); tick(0.2); assert is_there(db, order)
def test_constant():
    db, order = connect(), submit()
    time.sleep(pauses.SETTLE)
    assert is_there(db, order)
def test_application(): db, order = connect(), submit(); app.flush(); assert is_there(db, order)
def test_loop():
    db, order = connect(), submit()
    for case in ['a']:
        time.sleep(0.2)
        assert is_there(db, order)
        return
";
    let pauses = "import time\ndef pause(seconds): time.sleep(seconds)\nSETTLE = 0.2\n";
    let before = ["pauses.pause(0.2); ", "tick(0.2); ", "        time.sleep(0.2)\n"]
        .iter()
        .fold(tests.to_string(), |it, sleep| it.replace(sleep, ""));
    let cotenant =
        repository(&before).file("pauses.py", &pauses.replace("0.2", "0.1")).file("app.py", "def flush(): pass\n");
    commit(&cotenant);
    let cotenant = cotenant.file("test_it.py", &format!("{BASE}{tests}")).file("pauses.py", pauses);
    let review = cotenant
        .file("app.py", "import time\ndef flush(): time.sleep(0.2)\n")
        .run("review --base HEAD", &["pytest"])
        .exits(1);
    let bets = review.list("sleeps").iter().filter(|sleep| sleep["verdict"] == "bet");
    let mut bets: Vec<_> = bets.map(|sleep| format!("{}:{}", sleep["file"].as_str().unwrap(), sleep["line"])).collect();
    bets.sort();
    assert_eq!(
        bets,
        ["app.py:2", "test_it.py:14", "test_it.py:15", "test_it.py:18", "test_it.py:24"],
        "{}",
        review.output
    );
    assert!(!review.verdicts().contains_key("test_it.py::test_old_bet"));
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
    let cotenant = cotenant.file("app.py", "LIMIT = 3\n");
    cotenant.run("review --base base", &["pytest"]).exits(0).says("Only the change's text was read");
    cotenant.run("review --base nowhere", &["true"]).exits(2).says("`nowhere` is not a revision");
}
