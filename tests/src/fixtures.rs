//! Small suites and checks that several groups of tests share.

use serde_json::Value;

use crate::{Cotenant, Database, Finished, Kafka, Running, suite, wait_until};

/// A table for suites that are a few lines of shell.
pub const NOTES: &str = "CREATE TABLE notes (id serial PRIMARY KEY, author_id text NOT NULL, body text)";
/// Leaves nothing behind, whether it passes or fails.
pub const COUNTS_ALL_NOTES: &str = r#"
    sql "INSERT INTO notes (author_id, body) VALUES ('me', 'hello')"
    count=$(sql "SELECT count(*) FROM notes" "DELETE FROM notes WHERE author_id = 'me'")
    [ "$count" = 1 ]"#;
pub const COUNTS_OWN_NOTES: &str = r#"
    sql "INSERT INTO notes (author_id, body) VALUES ('me', 'hello')"
    count=$(sql "SELECT count(*) FROM notes WHERE author_id = 'me'" "DELETE FROM notes WHERE author_id = 'me'")
    [ "$count" = 1 ]"#;

/// A pytest suite in which `count()` is 0 unless there is a neighbour, and `sql` runs a statement.
pub fn pytest_on(database: &Database<'_>, tests: &str) -> Cotenant {
    let head = "import os, pathlib, psycopg, pytest, time\n\
        def sql(*query): return psycopg.connect(os.environ['DATABASE_URL'], autocommit=True).execute(*query)\n\
        def count(): return sql('SELECT count(*) FROM notes').fetchone()[0]\n\
        def until(is_so):\n    while not is_so(): time.sleep(0.01)\n";
    Cotenant::on(database).file("test_it.py", &format!("{head}{tests}"))
}

pub fn pytest(tests: &str) -> Cotenant {
    pytest_on(&Database::new(NOTES), tests)
}

/// Fails if a file that CI uploads or caches has the text `canary`, plain or in hex. The private file must have it.
#[track_caller]
pub fn assert_no_canary_is_published(cotenant: &Cotenant) {
    let lines_with_canary = |file: &str| {
        let text = cotenant.read(&format!("cotenant.out/{file}")).to_lowercase();
        let has_canary = |line: &&str| line.contains("canary") || line.contains("63616e617279");
        Vec::from_iter(text.lines().filter(has_canary).map(String::from))
    };
    assert!(!lines_with_canary("private-values.json").is_empty());
    for file in ["rehearsal.json", "report.json", "report.html", "report.sarif", "junit.xml", "summary.md"] {
        assert_eq!(lines_with_canary(file), [""; 0], "{file}");
    }
}

/// On the shared broker, in the directory of the Python suites.
pub fn python_on_kafka() -> Cotenant {
    Cotenant::on_kafka(Kafka::shared()).within(suite("python"))
}

/// What the broker really holds on one of the suite's topics.
pub fn audit(cotenant: &Cotenant, topic: &str) -> Value {
    serde_json::from_str(&cotenant.directly(&["python3", suite("python/audit.py").to_str().unwrap(), topic])).unwrap()
}

pub fn records(audit: &Value) -> &[Value] {
    audit["records"].as_array().unwrap()
}

/// For the suites on topics, which have the same eight tests in each language.
pub fn judges_topics_rightly(check: Finished) -> Finished {
    let check = check.judges_rightly_sparing("owns-topic", 3, 5, &["auto"]);
    for finding in check.list("findings").iter().filter(|finding| finding["kind"] != "leak") {
        let test = finding["test"].as_str().unwrap().to_lowercase();
        let patterns = [("drain", "never-went-idle"), ("first", "first-record-taken"), ("count", "counted-everything")];
        let (word, pattern) = patterns.iter().find(|(word, _)| test.contains(word)).unwrap();
        // A client that is slow to close looks on the wire as if it were draining, which hides the other patterns.
        let may_be_null = *word != "drain" && !test.contains(".py::");
        let is_right = finding["pattern"] == *pattern || (may_be_null && finding["pattern"].is_null());
        assert!(is_right, "{test} is not {pattern}:\n{}", check.output);
        assert!(
            finding["resource"].as_str().unwrap().starts_with("topic:")
                && finding["trigger"].as_str().unwrap().contains(r#""attempts":3"#)
        );
    }
    check
}

/// A `[[claim]]` for cotenant.toml.
pub fn claim(resource: &str, owner: &str) -> String {
    format!("[[claim]]\nresource = '{resource}'\nowner = '{owner}'\n")
}

/// Starts a check of a script, and waits until the script has made the file `crowded`.
pub fn in_a_pass<'a>(cotenant: &'a Cotenant, script: &str) -> Running<'a> {
    let running = cotenant.start_shell("check", script);
    wait_until("the pass is under way", || cotenant.path("crowded").exists());
    running
}

/// Makes the file `go` for such a script. The check must then end as blocked, with no finding.
#[track_caller]
pub fn blocked(cotenant: &Cotenant, running: Running<'_>) -> Finished {
    std::fs::write(cotenant.path("go"), "").unwrap();
    let check = running.finish().exits(3);
    assert!(check.list("findings").is_empty());
    check
}

/// Sound tests that each have a table of their own.
pub const LONE_TESTS: &str = "test_generated.py";
/// Sound tests that wipe, roll back, or build on each other.
pub const GROUPED_TESTS: &str = "test_generated_groups.py";

/// Sound tests with workers, polls, signals, leases and deadlines.
pub const WAITING_TESTS: &str = "test_generated_waits.py";

/// Checks the suite that the Python file `generator` draws.
pub fn check_sound_suite(generator: &str, seed: u64, tests: usize) -> Finished {
    generated(generator, seed, tests).run(&format!("check --seed {seed}"), &["pytest", generator])
}

/// Checks a generated suite in which one of `tests` fails another, and asserts that exactly that pair is found.
pub fn check_suite_with_polluter(seed: u64, tests: usize, shares_a_constant: bool) -> Finished {
    let generator = "test_generated_polluter.py";
    let cotenant = generated(generator, seed, tests).env("SHARES_A_CONSTANT", if shares_a_constant { "1" } else { "" });
    let check = cotenant.run("check --scenario siblings", &["pytest", generator]).exits(1);
    let culprit = check.finding("test_flawed")["culprit"]["test"].as_str().unwrap_or_default();
    assert!(check.findings().len() == 1 && culprit.ends_with("[polluter]"), "{}", check.output);
    check
}

fn generated(generator: &str, seed: u64, tests: usize) -> Cotenant {
    let database = Database::new("");
    let cotenant = Cotenant::on(&database).within(suite("python"));
    let cotenant = cotenant.env("SEED", &seed.to_string()).env("TESTS", &tests.to_string());
    database.sql(&cotenant.directly(&["python3", generator]));
    cotenant
}

/// The script of one step of the GitHub action.
pub fn action_step(id: &str) -> String {
    let extract = "import sys, ruamel.yaml as y; \
        print(*[it['run'] for it in y.YAML().load(open(sys.argv[1]))['runs']['steps'] if it.get('id') == sys.argv[2]])";
    Cotenant::default().directly(&["python3", "-c", extract, suite("../../action.yml").to_str().unwrap(), id])
}
