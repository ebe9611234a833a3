//! Every format is valid, shows the user's text as text, and keeps the user's values out.

use cotenant_tests::fixtures::{NOTES, pytest, pytest_on};
use cotenant_tests::{Cotenant, Database, Kafka, PASSWORD, installed, suite};
use serde_json::Value;

const FORMATS: [&str; 5] = ["report.json", "summary.md", "junit.xml", "report.sarif", "report.html"];

/// Without quotes or backslashes, so that it can stand in any language's string.
const HOSTILE: &str =
    "<img src=x onerror=alert(1)>]]></pre> ``` [a](b) ##[error]x {0} %0A\n::error::boom\u{1b}[2J\u{7}";

#[track_caller]
fn stays_text_in_a_log(log: &str, commands: usize) {
    assert_eq!(log.lines().filter(|line| line.trim_start().starts_with("::")).count(), commands, "{log}");
    assert!(!log.contains(['\u{1b}', '\u{7}']) && !log.contains("##["), "{log}");
}

#[track_caller]
fn formats_are_valid(cotenant: &Cotenant) {
    let schema = suite("../../docs/schemas/report.json");
    cotenant.directly(&[
        "check-jsonschema",
        "--schemafile",
        schema.to_str().unwrap(),
        &cotenant.path("cotenant.out/report.json").to_string_lossy(),
    ]);
    let paths = ["report.sarif", "junit.xml", "summary.md"]
        .map(|name| cotenant.path("cotenant.out").join(name).display().to_string());
    let check = r#"
import json, sys, jsonschema, markdown_it, xmlschema
schemas, sarif, junit, summary = sys.argv[1:]
jsonschema.validate(json.load(open(sarif)), json.load(open(schemas + "/sarif.json")))
xmlschema.validate(junit, schemas + "/junit.xsd")
page = markdown_it.MarkdownIt().render(open(summary).read())
assert "<img" not in page and "<a " not in page, page"#;
    cotenant.directly(&["python3", "-c", check, &installed("schemas"), &paths[0], &paths[1], &paths[2]]);
    for name in FORMATS {
        assert!(!cotenant.read(&format!("cotenant.out/{name}")).contains(['\u{1b}', '\u{7}']), "{name}");
    }
}

/// A Node test with that name fails on a statement with that comment, and says it too.
fn hostile(cotenant: Cotenant) -> Cotenant {
    let text = Value::from(HOSTILE);
    let source = format!(
        r#"const {{ execFileSync }} = require("node:child_process");
        require("node:test")({text}, () => {{
            const sql = "/* " + {text} + " */ SELECT count(*) FROM notes";
            if (execFileSync("psql", [process.env.DATABASE_URL, "-XAtc", sql]) != "0\n") throw new Error({text});
        }});"#
    );
    cotenant.file("a, b.test.js", &source)
}

#[test]
fn hostile_names_and_statements_stay_text_everywhere() {
    let cotenant = hostile(Cotenant::on(&Database::new(NOTES)))
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_STEP_SUMMARY", "step.md");
    let check = cotenant.run("check --show-values", &["node", "--test"]).exits(1);
    assert_eq!(check.list("findings")[0]["test"], format!("a, b.test.js::{HOSTILE}"));
    stays_text_in_a_log(&check.output, 1);
    check.says("::error file=a%2C b.test.js,line=4,title=a%2C b.test.js%3A%3A<img");
    assert_eq!(cotenant.read("step.md"), cotenant.read("cotenant.out/summary.md"));
    formats_are_valid(&cotenant);

    let sarif: Value = serde_json::from_str(&cotenant.read("cotenant.out/report.sarif")).unwrap();
    let place = &sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"];
    assert_eq!(
        (&place["artifactLocation"]["uri"], &place["region"]["startLine"]),
        (&"a%2C%20b.test.js".into(), &4.into())
    );

    let look = suite("node/look_at_report.js");
    let seen = cotenant.directly(&["node", look.to_str().unwrap(), "cotenant.out/report.html"]);
    for (page, is_dark) in serde_json::from_str::<Vec<Value>>(&seen).unwrap().iter().zip([false, true]) {
        assert_eq!(
            (&page["isDark"], &page["requests"], &page["foreignElements"], &page["overflows"]),
            (&is_dark.into(), &1.into(), &0.into(), &false.into())
        );
        assert!(page["leastContrast"].as_f64().unwrap() >= 4.5, "{page}");
        assert_eq!(page["lanes"], serde_json::json!(["the test", "the neighbour"]));
        assert!(
            ["<img src=x onerror=alert(1)>]]></pre>", "sees the foreign row", "the test fails"].iter().all(|text| page
                ["text"]
                .as_str()
                .unwrap()
                .contains(text))
        );
    }
    cotenant.run("check --accept", &["node", "--test"]).exits(0);
    stays_text_in_a_log(&cotenant.run("check", &["node", "--test"]).exits(0).output, 0);
    formats_are_valid(&cotenant);
}

#[test]
fn a_hostile_record_key_stays_text_and_is_stored_only_on_request() {
    let tests = format!(
        "import topics\ndef test_it():\n    reader = topics.Reader(topics.create(topics.named('keys')))\n    \
         offset = topics.produce(reader.topic, ({} + topics.new_key().decode()).encode())\n    \
         assert reader.next().offset() == offset\n",
        Value::from(HOSTILE)
    );
    let cotenant = Cotenant::on_kafka(Kafka::shared())
        .env("PYTHONPATH", suite("python").to_str().unwrap())
        .file("test_it.py", &tests);
    let shown = cotenant.run("check --scenario flood --show-values", &["pytest"]).exits(1).says("onerror");
    stays_text_in_a_log(&shown.output, 0);
    assert!(cotenant.read("cotenant.out/report.html").contains("key &lt;img"));
    formats_are_valid(&cotenant);
    cotenant.run("run --scenario flood", &["pytest"]).exits(1);
    assert!(FORMATS.iter().all(|name| !cotenant.read(&format!("cotenant.out/{name}")).contains("onerror")));
}

#[test]
fn reports_hold_no_password_and_no_values_unless_asked() {
    let database =
        Database::new(&format!("{NOTES}; INSERT INTO notes (author_id, body) VALUES ('canary-row', 'Canary 8675309')"));
    let tests = r#"
def test_flawed():
    sql("DELETE FROM notes WHERE author_id = %s", ["canary-parameter"])
    sql("UPDATE notes SET body = body WHERE author_id = 'canary-row'")
    rows = sql("SELECT author_id, body FROM notes WHERE id <> 8675309 AND author_id <> 'canary-literal'").fetchall()
    assert len(rows) == 1, f"{rows} {rows[0][1]} at {os.environ['DATABASE_URL']} {os.environ['PGPASSWORD']}"
def test_broken(): assert sql("SELECT body FROM notes WHERE id = 1").fetchone() is None
"#;
    let cotenant = pytest_on(&database, tests).env("GITHUB_ACTIONS", "true");
    let stored = |line: &str| {
        let check = cotenant.run(line, &["pytest"]).exits(1);
        let annotations = check.output.lines().filter(|line| line.starts_with("::")).collect::<String>();
        (FORMATS.map(|name| cotenant.read(&format!("cotenant.out/{name}"))).concat() + &annotations).to_lowercase()
    };
    let reports = stored("check");
    assert!(["canary", "8675309", PASSWORD].iter().all(|secret| !reports.contains(secret)), "{reports}");
    formats_are_valid(&cotenant);
    let reports = stored("check --show-values");
    assert!(reports.contains("canary-literal") && reports.contains("canary 8675309") && !reports.contains(PASSWORD));
}

#[test]
fn a_run_that_was_blocked_has_valid_reports_that_are_not_green() {
    let cotenant = pytest("");
    cotenant.run("check", &["no-such-command"]).exits(3);
    formats_are_valid(&cotenant);
    assert!(cotenant.read("cotenant.out/junit.xml").contains(r#"errors="1""#));
}
