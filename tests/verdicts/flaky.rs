//! Suites that fail by themselves are judged all the same, and neither luck nor the seed decides a verdict.

use cotenant_tests::fixtures::pytest;

/// `RUN` is 1 in the rehearsal.
const COUNTS_RUNS: &str = r#"
import uuid
with open("runs", "a") as runs: runs.write("x"); RUN = runs.tell()
"#;

#[test]
fn a_test_that_fails_the_rehearsal_over_an_order_is_caught() {
    let tests = r#"
def bodies():
    author = str(uuid.uuid4())
    for body in "ba" if RUN % 3 == 1 else "ab": sql("INSERT INTO notes (author_id, body) VALUES (%s, %s)", [author, body])
    try: return [body for body, in sql("SELECT body FROM notes WHERE author_id = %s", [author])]
    finally: sql("DELETE FROM notes WHERE author_id = %s", [author])
def test_flawed(): assert bodies() == ["a", "b"]
def test_sound(): assert sorted(bodies()) == ["a", "b"]
"#;
    let check = pytest(&format!("{COUNTS_RUNS}{tests}")).run("check --scenario shuffle", &["pytest"]);
    assert_eq!(check.judges_rightly("unordered", 1, 1).test("test_flawed")["failed_rehearsal"], true);
}

#[test]
fn a_run_that_fails_in_set_up_is_no_trial() {
    let tests = r#"
@pytest.fixture(autouse=True)
def service(): assert RUN != 3, "not started"
def test_flawed(): assert count() == 0
"#;
    let check = pytest(&format!("{COUNTS_RUNS}{tests}")).run("check --scenario writer", &["pytest"]).exits(1);
    let confirming = check.list("runs").iter().filter(|run| run["label"] == "confirm").count();
    assert!(confirming == 3 && check.finding("test_flawed")["trials"] == 3, "{}", check.output);
}

#[test]
fn the_seed_does_not_choose_which_of_the_suites_rows_a_test_meets() {
    let tests = r#"
def add(body):
    sql("INSERT INTO notes (author_id, body) VALUES (%s, %s)", [author := str(uuid.uuid4()), body])
    sql("DELETE FROM notes WHERE author_id = %s", [author])
@pytest.mark.parametrize("body", "abc")
def test_adds(body): add(body)
@pytest.mark.parametrize("body", "abc")
def test_lists(body): assert (body,) not in sql("SELECT body FROM notes").fetchall()
"#;
    let verdicts = |seed| {
        let run =
            pytest(&format!("import uuid{tests}")).run(&format!("run --scenario writer --seed {seed}"), &["pytest"]);
        run.exits(1).failed().join(" ")
    };
    let [first, others @ ..] = [1, 2, 3].map(verdicts);
    assert_eq!(others, [(); 2].map(|()| first.clone()));
}
