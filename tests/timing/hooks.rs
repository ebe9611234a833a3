//! Sleeps that only a runner's hook can show, beside the waits that look like them, in each language.

use cotenant_tests::{Cotenant, Database, installed, is_flawed, suite};

fn within(directory: &str) -> Cotenant {
    Cotenant::on(&Database::for_suites()).within(suite(directory))
}

/// Each finding has to be at a line that is marked as the bet.
#[track_caller]
fn judged(cotenant: &Cotenant, command: &[&str], (flawed, sound): (usize, usize)) {
    let check = cotenant.run("check --scenario slow", command).judges_rightly("sleep", flawed, sound);
    assert_eq!(check.findings().len(), flawed, "{}", check.output);
    for test in check.verdicts().into_keys().filter(|test| is_flawed(test)) {
        let finding = check.finding(test);
        let source = std::fs::read_to_string(suite("../..").join(finding["file"].as_str().unwrap())).unwrap();
        let line = source.lines().nth(finding["line"].as_u64().unwrap() as usize - 1).unwrap();
        assert!(line.ends_with("the bet") && finding["example"].is_string(), "{line}\n{}", check.output);
        assert!(finding["tolerance_ms"].as_u64().unwrap() <= 2 * finding["sleep"]["ms"].as_u64().unwrap(), "{finding}");
    }
}

#[test]
fn python_threads_and_asyncio() {
    judged(&within("python"), &["pytest", "test_jobs.py"], (3, 8));
}

#[test]
fn go_with_parallel_tests() {
    judged(&within("go"), &["go", "test", "./jobs"], (2, 8));
}

#[test]
fn node_under_each_runner() {
    judged(&within("node"), &["node", "--test", "jobs/jobs.test.cjs"], (2, 11));
    let runners = [
        "mocha jobs -g flawed|fake",
        "jest --testMatch **/jobs/*.test.cjs --transform {} -t flawed|fake",
        "vitest run --globals jobs/ -t flawed$|fake",
    ];
    let runners = runners.map(|runner| format!("node_modules/.bin/{runner}"));
    for command in runners.iter().chain([&format!("../vitest5/{}", runners[2])]) {
        let cotenant = within("node");
        let run = cotenant.run("run --scenario slow", &command.split(' ').collect::<Vec<_>>()).exits(1);
        let bets = [("flawed", 38), ("flawed inside a helper", 119)];
        let bets = &bets[..if command.contains("vitest") { 1 } else { 2 }];
        let tests = Vec::from_iter(bets.iter().map(|(test, _)| format!("jobs/jobs.test.cjs::{test}")));
        assert_eq!(run.failed(), tests);
        for (test, (_, line)) in tests.iter().zip(bets) {
            let finding = run.list("findings").iter().find(|it| it["test"] == *test && it["kind"] == "sleep").unwrap();
            assert_eq!(finding["sleep"]["location"], format!("jobs/jobs.test.cjs:{line}"), "{}", run.output);
        }
        assert_eq!(run.test("fake timers")["verdict"], "survived");
    }
}

#[test]
fn the_jvm() {
    let cotenant = within("jdbc");
    let classes = cotenant.path("classes").display().to_string();
    let path = format!("{classes}:target/dependency/*");
    cotenant.directly(&[
        &installed("new-java/bin/javac"),
        "-Xlint:all,-path,-classfile",
        "-Werror",
        "-cp",
        &path,
        "-d",
        &classes,
        "jobs/JobsTest.java",
    ]);
    let java = installed("new-java/bin/java");
    judged(&cotenant, &[&java, "-XX:TieredStopAtLevel=1", "-cp", &path, "JobsTest"], (2, 8));
}

/// The package takes Ginkgo's part, which is to refuse Go's flag for parallel tests.
#[test]
fn go_tests_take_turns_beside_ginkgo() {
    let ginkgo = r#"package ginkgo
        import ("flag"; "testing")
        func RunSpecs(t *testing.T) { flag.Visit(func(it *flag.Flag) { if it.Name == "test.parallel" { t.Fatal(it) } }) }"#;
    let specs = r#"package specs
        import ("os"; "os/exec"; "testing"; "github.com/onsi/ginkgo/v2")
        func read(t *testing.T) { t.Parallel(); exec.Command("psql", os.Getenv("DATABASE_URL"), "-c", "SELECT pg_sleep(0.3)").Run() }
        func TestSpecs(t *testing.T) { read(t); ginkgo.RunSpecs(t) }
        func TestPlain(t *testing.T) { read(t) }"#;
    let cotenant = Cotenant::on(&Database::new("")).file("go.mod", "module github.com/onsi/ginkgo/v2\ngo 1.21\n");
    let cotenant = cotenant.file("ginkgo.go", ginkgo).file("specs/specs_test.go", specs).env("GOMAXPROCS", "2");
    let check = cotenant.run("check --scenario slow", &["go", "test", "./specs"]).says("in-turns 2 passed");
    assert!(!check.output.contains("could not be run in turns"), "{}", check.output);
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn the_hooks_have_go_compile_none_of_a_warm_projects_packages() {
    let cotenant = within("go");
    cotenant.directly(&["go", "test", "-run", "None", "./jobs"]);
    let run = cotenant
        .shell("run --scenario none", "go list -deps -test -f '{{if .Stale}}{{.ImportPath}} is stale{{end}}' ./jobs");
    let stale = Vec::from_iter(run.output.lines().filter_map(|line| line.strip_suffix(" is stale")));
    let is_expected = |name: &&str| name.ends_with("/testdeps") || name.starts_with("suites/jobs");
    assert!(!stale.is_empty() && stale.iter().all(is_expected), "{}", run.output);
}
