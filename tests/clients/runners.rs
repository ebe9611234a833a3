//! Results per test from each kind of runner, however it is started and however it ends.

use cotenant_tests::fixtures::{NOTES, claim, pytest};
use cotenant_tests::{Cotenant, Database, suite};

#[test]
fn junit_xml_from_any_command() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("python"));
    let xml = cotenant.path("results.xml").display().to_string();
    let cotenant = cotenant.file(
        "tests.sh",
        &format!("pytest -p no:cotenant_pytest test_tenancy.py -k 'blanket or newest' --junitxml={xml}"),
    );
    let script = cotenant.path("tests.sh");
    let check = cotenant.run(&format!("check --junit {xml}"), &["sh", script.to_str().unwrap()]).judges_rightly(
        "owns-table",
        2,
        2,
    );
    assert_eq!(check.finding("test_flawed_blanket_count")["resource"], "table:public.batch_lines");
    assert_eq!(check.finding("test_flawed_newest_row")["resource"], "table:public.orders");
    cotenant.shell(&format!("check --junit {xml}"), r#"sql "SELECT * FROM jobs""#).exits(4).says("wrote no file");
}

#[test]
fn a_crash_a_hang_or_fail_fast_hides_no_later_test() {
    let tests = "def test_flawed_crash(): count() and os._exit(9)\n\
        def test_flawed_plain(): assert count() == 0\n\
        def test_sound(): assert count() >= 0\n";
    pytest(tests)
        .run("check", &["pytest", "-x"])
        .judges_rightly("owns-table", 2, 1)
        .says("its process ended before it did")
        .says("With -x the runner stops at a failure");

    let tests = "import threading\ndef test_flawed_hang(): count() and threading.Event().wait()\ndef test_sound(): assert count() >= 0\n";
    pytest(tests).run("check", &["pytest"]).judges_rightly("owns-table", 1, 1).says("without finishing");
}

#[test]
fn pytest_workers_are_told_apart() {
    let tests = "def test_flawed(): assert count() == 0\n\
        def test_sound(): assert count() >= 0\n\
        @pytest.mark.parametrize('n', range(4))\ndef test_sound_offline(n): assert n < 4\n";
    pytest(tests).with_pytest_plugins().run("check", &["python3", "-m", "pytest", "-n", "2"]).judges_rightly_sparing(
        "owns-table",
        1,
        5,
        &["offline"],
    );
}

#[test]
fn a_test_that_is_already_failing_does_not_hide_a_finding() {
    let check = pytest("def test_broken(): assert count() < 0\ndef test_flawed(): assert count() == 0\n")
        .run("check", &["pytest"])
        .exits(1);
    assert_eq!(
        check.verdicts(),
        [("test_it.py::test_broken", "already-failing"), ("test_it.py::test_flawed", "caught")].into()
    );
}

#[test]
fn a_suite_with_no_test_to_judge_is_inconclusive() {
    pytest("count()\n@pytest.mark.skip\ndef test_it(): pass\n")
        .run("check", &["pytest"])
        .exits(4)
        .says("all were skipped");
    pytest("import missing_module\n").run("check", &["pytest"]).exits(4).says("missing_module");
    Cotenant::on(&Database::for_suites())
        .within(suite("go"))
        .run("check", &["go", "test", "-run", "Nothing", "./postgres"])
        .exits(4)
        .says("No test ran");
}

#[test]
fn a_red_exit_with_green_tests_stays_red() {
    pytest("def test_sound(): assert count() >= 0\n")
        .shell("check", "pytest; echo coverage too low; false")
        .exits(4)
        .says("coverage too low");
}

#[test]
fn go_test_is_followed_behind_a_script_and_keeps_its_own_output() {
    let cotenant = Cotenant::on(&Database::for_suites()).within(suite("go"));
    let run = |flags: &str| cotenant.shell("run", &format!("cd postgres && go test {flags} -run Blanket .")).exits(1);
    let (plain, json) = (run(""), run("-json"));
    assert_eq!(plain.failed(), ["postgres::TestFlawedBlanketCount"]);
    assert_eq!(plain.failed(), json.failed());
    assert!(!plain.says("--- FAIL: TestFlawedBlanketCount").output.contains("=== RUN"));
    json.says(r#""Action":"pass","Package":"suites/postgres","Test":"TestSoundBlanketCount""#);
}

#[test]
fn parallel_go_tests_and_a_panic_are_judged_rightly() {
    let source = r#"package it
        import ("os"; "os/exec"; "testing")
        func count() string {
            out, _ := exec.Command("psql", os.Getenv("DATABASE_URL"), "-XAtc", "SELECT count(*) FROM notes").Output()
            return string(out)
        }
        func TestFlawedPanic(t *testing.T) { if count() != "0\n" { panic("crowded") } }
        func TestFlawed(t *testing.T) { t.Parallel(); if count() != "0\n" { t.Error("crowded") } }
        func TestSound(t *testing.T) { t.Parallel(); if count() == "" { t.Error("no answer") } }"#;
    let cotenant =
        Cotenant::on(&Database::new(NOTES)).file("go.mod", "module it\ngo 1.21\n").file("it_test.go", source);
    cotenant.run("check", &["go", "test", "./..."]).judges_rightly("owns-table", 2, 1);
}

#[test]
fn a_test_that_skips_itself_when_crowded_has_not_survived() {
    pytest("def test_it(): count() and pytest.skip()\n")
        .run("check", &["pytest"])
        .exits(4)
        .says("were skipped, with a neighbour");
}

#[test]
fn what_a_failing_test_leaves_is_not_blamed_on_the_next() {
    let tests = r#"
db = psycopg.connect(os.environ['DATABASE_URL'], autocommit=True)
me = os.urandom(16).hex()
def check(query):
    db.execute("INSERT INTO notes (author_id) VALUES (%s)", [me])
    assert db.execute(query).fetchone() == (1,)
    db.execute("DELETE FROM notes WHERE author_id = %s", [me])
def test_flawed(): check("SELECT count(*) FROM notes")
def test_after(): check(f"SELECT count(*) FROM notes WHERE author_id = '{me}'")
"#;
    let check = pytest(tests).run("check", &["pytest"]).exits(1);
    assert_eq!(
        check.verdicts(),
        [("test_it.py::test_after", "unstable"), ("test_it.py::test_flawed", "caught")].into()
    );
}

#[test]
fn node_tests_keep_their_order_and_can_be_run_alone() {
    let source = r#"const { describe, test } = require("node:test"), assert = require("node:assert");
        const count = async () => require("node:child_process").execSync('psql "$DATABASE_URL" -XAtc "SELECT count(*) FROM notes"').toString();
        let running = 0;
        const alone = (body) => async (t) => { assert.equal(++running, 1); try { await body(t) } finally { running-- } };
        describe("suite", () => {
            test("flawed", alone(async () => assert.equal(await count(), "0\n")));
            test("sound", alone(async () => assert.ok(await count())));
        });
        test("parent", (t) => t.test("flawed", async () => assert.equal(await count(), "0\n")));"#;
    Cotenant::on(&Database::new(NOTES)).file("a.test.js", source).run("check", &["node", "--test"]).judges_rightly(
        "owns-table",
        2,
        1,
    );
}

#[test]
fn pytest_is_followed_behind_make_and_uv() {
    let tests = "def test_flawed(): assert count() == 0\ndef test_sound(): assert count() >= 0\n";
    let cotenant =
        pytest(tests).file("Makefile", "test:\n\tuv run --offline --no-project pytest\nown:\n\tPYTHONPATH=. pytest\n");
    cotenant.run("check", &["make"]).judges_rightly("owns-table", 1, 1);
    // Without its module path the plugin is not loaded, and the command is one test.
    assert_eq!(cotenant.run("check", &["make", "own"]).exits(1).verdicts(), [("make own", "caught")].into());
}

#[test]
fn a_runners_retries_hide_nothing() {
    let tests = "seen = []\n\
        def test_flawed():\n    seen.append(1)\n    assert len(seen) > 1 or count() == 0\n\
        def test_cold():\n    seen.append(2)\n    assert seen.count(2) > 1\n";
    let check = pytest(tests).with_pytest_plugins().run("check", &["pytest", "--reruns", "1"]).exits(1);
    assert_eq!(check.verdicts(), [("test_it.py::test_cold", "unstable"), ("test_it.py::test_flawed", "caught")].into());
    check.says("With --reruns the runner retries").says("retries hid the failure");
}

#[test]
fn a_link_between_parallel_tests_and_an_injection_is_called_a_guess() {
    let source = r#"const { describe, test } = require("node:test"), assert = require("node:assert");
        const { exec } = require("node:child_process"), { promisify } = require("node:util");
        const counted = new Promise((resolve) => describe("suite", { concurrency: 2 }, () => {
            test("other", () => counted);
            test("flawed", async () => {
                const { stdout } = await promisify(exec)('psql "$DATABASE_URL" -XAtc "SELECT count(*) FROM notes"');
                resolve();
                assert.equal(stdout, "0\n");
            });
        }));"#;
    let run = Cotenant::on(&Database::new(NOTES)).file("a.test.js", source).run("run", &["node", "--test"]).exits(1);
    assert_eq!(run.finding("flawed")["trigger_is_own"], false);
    run.says("Which test sent this is a guess");
}

#[test]
fn a_made_up_value_that_the_application_rejects_is_no_finding() {
    let tests = r#"
import enum
Colour = enum.Enum("Colour", {"RED": "red"})
def test_sound():
    db = psycopg.connect(os.environ['DATABASE_URL'])
    db.execute("INSERT INTO notes (author_id, body) VALUES ('me', 'red')")
    db.execute("SELECT FROM notes WHERE body = 'red'")
    assert Colour.RED in [Colour(body) for (body,) in db.execute("SELECT body FROM notes")]
"#;
    let cotenant = pytest(tests);
    let check = cotenant.run("check", &["pytest"]).exits(0).says("made up for public.notes.body");
    assert_eq!(check.verdicts()["test_it.py::test_sound"], "unstable");
    let told = cotenant.file("cotenant.toml", "[[table]]\nname = 'notes'\ncolumns.body = 'category'");
    told.run("check", &["pytest"]).judges_rightly("owns-table", 0, 1);
}

#[test]
fn a_groups_hooks_are_blamed_on_its_tests_and_namesakes_are_told_apart() {
    let source = r#"import assert from "node:assert"; import { execSync } from "node:child_process";
        const count = () => Number(execSync('psql "$DATABASE_URL" -XAtc "SELECT count(*) FROM notes"'));
        const [first, last] = [globalThis.beforeAll ?? before, globalThis.afterAll ?? after];
        describe("set-up", () => { first(() => assert.equal(count(), 0)); it("flawed", () => assert.ok(count)); });
        describe("teardown", () => { last(() => assert.equal(count(), 0)); it("flawed", () => assert.ok(count)); });
        describe("sound", () => { first(() => assert.ok(count() >= 0)); last(() => { execSync('psql "$DATABASE_URL" -Xc "TRUNCATE drafts"') });
            [0, 1].forEach((n) => it("same", () => assert.ok(count() > n - 2))); });"#;
    let runners: [&[&str]; 3] =
        [&["mocha", "a.test.mjs"], &["vitest", "run", "--globals"], &["jest", "--testMatch", "**/*.mjs"]];
    for command in runners {
        let program = suite("node").join("node_modules/.bin").join(command[0]);
        let database = Database::new(&format!("{NOTES}; CREATE TABLE drafts (id int)"));
        let cotenant = Cotenant::on(&database).file("a.test.mjs", source).file("package.json", "{}");
        let cotenant = cotenant.env("NODE_OPTIONS", "--experimental-vm-modules");
        let check = cotenant.run("check --scenario writer", &[&[program.to_str().unwrap()], &command[1..]].concat());
        let check = check.judges_rightly("owns-table", 2, 2);
        assert!(check.verdicts().contains_key("a.test.mjs::sound/same #2"));
        let wipe = check.list("findings").iter().find(|finding| finding["kind"] == "wipe").unwrap();
        assert!(!wipe["test"].as_str().unwrap().contains("::") && wipe["line"] == 6, "{wipe}");
    }
}

#[test]
fn tests_side_by_side_in_one_process_are_accused_only_after_an_experiment() {
    let with = |table: &str| {
        let source = format!(
            r#"const {{ describe, test }} = require("node:test"), {{ exec }} = require("node:child_process");
            const read = (table) => require("node:util").promisify(exec)(`psql "$DATABASE_URL" -Xc "SELECT FROM ${{table}} WHERE id = 0"`);
            let other;
            describe("suite", {{ concurrency: 2 }}, () => {{
                test("owner", async () => {{ await read("notes"); await other; }});
                test("other", () => (other = read("{table}")));
            }});"#
        );
        let database = Database::new(&format!("{NOTES}; CREATE TABLE drafts (id int)"));
        Cotenant::on(&database)
            .file("cotenant.toml", &claim("table:public.notes", "*owner"))
            .file("a.test.js", &source)
            .run("check --scenario none", &["node", "--test"])
    };
    with("notes").exits(1).says("claim-collision");
    with("drafts").exits(0);
}

#[test]
fn a_parents_wipe_counts_for_its_subtests() {
    let cotenant = Cotenant::on(&Database::new(cotenant_tests::fixtures::NOTES)).within(suite("go"));
    cotenant.run("check", &["go", "test", "./emptied"]).exits(0).says("public.notes is emptied for each test");
    cotenant.run("check --neighbours this-suite", &["go", "test", "./emptied"]).exits(0);
}
