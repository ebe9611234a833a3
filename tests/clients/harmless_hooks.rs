//! A hook changes no result of a plain run, coverage included.

use cotenant_tests::fixtures::{NOTES, pytest};
use cotenant_tests::{Cotenant, Database};

const UNITTEST: &str = "import subprocess, sys, unittest\n\
    class It(unittest.TestCase):\n    def test_it(self): count(); subprocess.run([sys.executable, '-m', 'child'])\n";

/// The script writes what it has measured to the file `measured`. Its runner must have been followed.
#[track_caller]
fn measures_the_same(cotenant: &Cotenant, script: &str) {
    cotenant.directly(&["sh", "-ec", script]);
    let plain = cotenant.read("measured");
    // With this scenario, the hooks for sleeps are loaded too.
    let check = cotenant.run("check --scenario writer,slow", &["sh", "-ec", script]).exits(0);
    assert!(!check.output.contains("No test runner was followed"), "{}", check.output);
    assert_eq!(cotenant.read("measured"), plain, "{script}");
}

#[test]
fn only_pytest_sets_its_variable() {
    let tests = "import unittest\nclass It(unittest.TestCase):\n    \
        def test_it(self): count(); assert 'PYTEST_CURRENT_TEST' not in os.environ\n";
    pytest(tests).run("run --scenario none", &["python3", "-m", "unittest"]).exits(0);
}

#[test]
fn a_pytest_around_cotenant_is_told_from_one_that_a_test_starts() {
    let tests =
        "import subprocess\ndef test_it(): count(); assert subprocess.run(['pytest', 'inner.py']).returncode == 1\n";
    let cotenant = pytest(tests).file("inner.py", "def test_inner(): assert False\n");
    let run = cotenant.env("PYTEST_CURRENT_TEST", "outer (call)").run("run --scenario none", &["pytest"]).exits(0);
    assert_eq!(Vec::from_iter(run.verdicts().into_keys()), ["test_it.py::test_it"]);
}

#[test]
fn python_coverage() {
    let cotenant = pytest(UNITTEST).with_pytest_plugins().file("child.py", "import unittest\n");
    for command in ["pytest --cov", "pytest --cov -n 1", "coverage run -m pytest", "coverage run -m unittest"] {
        measures_the_same(&cotenant, &format!("{command}; coverage report >measured"));
    }
    // In a child, coverage starts from a .pth file, before any sitecustomize.
    let cotenant = cotenant.file(".coveragerc", "[run]\npatch = subprocess\n");
    let script = "coverage run -m pytest; coverage combine; coverage report >measured";
    measures_the_same(&cotenant, script);
    assert!(cotenant.read("measured").contains("child.py"));
    measures_the_same(&cotenant.file("own/sitecustomize.py", "").env("PYTHONPATH", "own"), script);
}

#[test]
fn node_coverage() {
    let source = r#"const { execSync } = require("node:child_process");
        require("node:test")("it", () => void execSync(`psql "$DATABASE_URL" -c "TABLE notes"`));"#;
    let cotenant = Cotenant::on(&Database::new(NOTES)).file("a.test.js", source);
    measures_the_same(&cotenant, "node --test --experimental-test-coverage >out; grep '|' out >measured");
}

#[test]
fn go_coverage() {
    let test = r#"package it
        import ("os"; "os/exec"; "testing")
        func TestIt(t *testing.T) { Nap(); exec.Command("psql", os.Getenv("DATABASE_URL"), "-c", "TABLE notes").Run() }"#;
    let cotenant = Cotenant::on(&Database::new(NOTES))
        .file("go.mod", "module it\ngo 1.21\n")
        .file("it.go", "package it\nimport \"time\"\nfunc Nap() { time.Sleep(1) }\nfunc Unused() { Nap() }\n")
        .file("it_test.go", test);
    measures_the_same(&cotenant, "go test -coverprofile=measured .");
}
