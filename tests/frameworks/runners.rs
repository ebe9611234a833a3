//! The runners that have no recipe, and what is said of those that are not followed.

use cotenant_tests::fixtures::{COUNTS_ALL_NOTES, NOTES, pytest};
use cotenant_tests::{Cotenant, Database, suite};

use crate::recipes::in_a_browser;
use crate::{in_a_copy_of, judges_the_pair_and_the_sleep, launch};

fn within(directory: &str) -> Cotenant {
    Cotenant::on(&Database::for_suites()).within(suite(directory))
}

#[test]
fn unittest() {
    let check = judges_the_pair_and_the_sleep(within("unittest").run("check", &["python3", "-m", "unittest"]));
    assert_eq!(check.finding("Ingest::test_flawed_count")["location"], "test_orders.py:28");
}

#[test]
fn a_class_that_cannot_be_set_up_fails_its_tests_and_a_sitecustomize_still_loads() {
    let tests = r#"
import unittest
class Broken(unittest.TestCase):
    @classmethod
    def setUpClass(cls): assert count() < 0
    def test_a(self): pass
    def test_b(self): pass
class Fine(unittest.TestCase):
    def test_a(self): assert os.environ["CUSTOMIZED"] and count() >= 0
    @unittest.skip("")
    def test_b(self): pass
"#;
    let customizes = "import os; os.environ['CUSTOMIZED'] = 'yes'";
    let cotenant = pytest(tests).file("own/sitecustomize.py", customizes);
    // It comes after the hook's, as one in site-packages does. There, a distribution's own might hide it.
    let run = cotenant.shell("run --scenario none", "PYTHONPATH=$PYTHONPATH:own python3 -m unittest").exits(1);
    assert_eq!(run.failed(), ["test_it.py::Broken::test_a", "test_it.py::Broken::test_b"]);
    assert_eq!(run.test("Fine::test_b")["was_skipped"], true);
}

#[test]
fn djangos_workers_are_followed() {
    let cotenant = Cotenant::on(&Database::new("")).within(suite("django"));
    let run = cotenant.run("run --scenario none", &["python3", "manage.py", "test", "--parallel", "2"]).exits(0);
    assert!(run.list("tests").iter().all(|test| test["reached"][0] == "postgres") && run.verdicts().len() == 4);
}

#[test]
fn rspec() {
    let cotenant = in_a_copy_of("ruby", Cotenant::on(&Database::for_suites()));
    let check = judges_the_pair_and_the_sleep(cotenant.run("check", &["rspec"]));
    assert_eq!(check.verdicts()["spec/orders_spec.rb::orders/ingest/example"], "survived");
}

#[test]
fn jest_29() {
    judges_the_pair_and_the_sleep(within("jest29").run("check", &["node_modules/.bin/jest", "--transform", "{}"]));
}

/// It is the default up to Jest 26.
#[test]
fn jest_with_jasmine() {
    let command = ["node_modules/.bin/jest", "--transform", "{}", "--testRunner", "jest-jasmine2"];
    judges_the_pair_and_the_sleep(within("jest29").run("check", &command));
}

#[test]
fn diagnose_sees_playwrights_web_server() {
    for (spec, cause) in [("leaky", "accumulation"), ("lazy", "cold-start")] {
        let cotenant = in_a_browser(spec).env("COTENANT_CGROUP_DIR", "none");
        let run =
            cotenant.run("diagnose --runs 3 --scenario none", &["../node_modules/.bin/playwright", "test"]).exits(1);
        assert_eq!(run.report["diagnosis"]["causes"][0]["cause"], cause, "\n{}", run.output);
    }
}

#[test]
fn turborepo_passes_the_hooks_on() {
    let manifest = r#"{"name": "it", "packageManager": "npm@10.0.0", "scripts": {"test": "pytest"}}"#;
    let cotenant = pytest("def test_it(): assert count() == 0\n").env("TURBO_TELEMETRY_DISABLED", "1");
    let cotenant = cotenant.file("package.json", manifest).file("turbo.json", r#"{"tasks": {"test": {}}}"#);
    let turbo = suite("node/node_modules/.bin/turbo");
    let run = cotenant.run("run --scenario none", &[turbo.to_str().unwrap(), "--no-update-notifier", "run", "test"]);
    assert_eq!(Vec::from_iter(run.exits(0).verdicts().into_keys()), ["test_it.py::test_it"]);
}

#[test]
fn doctor_and_check_say_what_is_not_followed() {
    let cotenant = Cotenant::on(&Database::new(NOTES)).file(".cargo/config.toml", "target.'cfg(unix)'.runner = 'env'");
    for (command, cause) in [
        (&["node", "--test", "--test-isolation=none"][..], "Leave that option out"),
        (&["cargo", "test"], "config.toml gives them a runner"),
        (&["go", "test", "-exec", "env"], "an -exec of its own"),
        (&["sh", "tests.sh"], "--junit"),
    ] {
        assert!(
            !cotenant
                .run("doctor", command)
                .exits(0)
                .says("NOTE   runner")
                .says(cause)
                .output
                .contains("ok     runner")
        );
        cotenant.run("check", command).says("counts as one test").says(cause);
    }
    let script = format!("{COUNTS_ALL_NOTES}; : pytest ");
    cotenant.shell("check --scenario none", &script).says("If a script replaces PYTHONPATH");
}

#[test]
fn a_jvm_that_cannot_be_followed_is_named() {
    let cotenant = Cotenant::on(&Database::new("")).within(suite("spring"));
    let [java, rest @ ..] = launch("shop.Launch");
    let command = [&[java, "--limit-modules=java.se"], &rest[..]].concat();
    cotenant.run("check", &command).says("JUnit is not followed on this Java");
    let old = Cotenant::on(&Database::new("")).file("jdk/release", "JAVA_VERSION=\"11.0.2\"\n").env("JAVA_HOME", "jdk");
    old.run("doctor", &["mvn", "test"]).says("NOTE   runner").says("Java 11.0.2");
}

#[test]
fn rubys_coverage_counts_no_hook() {
    let source = r#"require "coverage"; Coverage.start; require "minitest/autorun"
        class It < Minitest::Test
          def test_it
            assert system("psql", ENV["DATABASE_URL"], "-c", "TABLE notes")
            assert_empty Coverage.peek_result.keys.grep(/cotenant_\w+\.rb/)
          end
        end"#;
    let cotenant = Cotenant::on(&Database::new(NOTES)).file("it_test.rb", source);
    let check = cotenant.run("check --scenario writer,slow", &["ruby", "it_test.rb"]).exits(0);
    assert_eq!(check.test("test_it")["verdict"], "survived");
}
