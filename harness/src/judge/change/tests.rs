use super::scan::sleeps_in;
use super::{added, raised_constants};

#[test]
fn sleeps_are_found_and_measured_in_every_language() {
    for (file, source) in [
        ("a_test.go", "time.Sleep(1500 * time.Millisecond)"),
        ("a_test.go", "const settle = 3 * time.Second / 2\n<-time.After(settle)"),
        ("a_test.go", "time.Sleep(time.Duration(1500) * time.Millisecond) // let the retry finish"),
        ("test_a.py", "time.sleep(1.5)  # wait until consumed"),
        ("test_a.py", "SETTLE = 1.5\nawait asyncio.sleep(SETTLE)  # 2"),
        ("a.test.ts", "await new Promise((resolve) => setTimeout(resolve, 1_500));"),
        ("a.spec.js", "await sleep(1500);"),
        ("AIT.java", "TimeUnit.MILLISECONDS.sleep(1500);"),
        ("ATest.kt", "    delay(1500)"),
        ("tests/a.rs", "tokio::time::sleep(Duration::from_secs_f64(1.5)).await;"),
        ("a_spec.rb", "sleep 1.5"),
        ("ATests.cs", "await Task.Delay(TimeSpan.FromSeconds(1.5));"),
        ("test/a.sh", "publish && sleep 1.5"),
        ("test_a.py", "db.execute('SELECT pg_sleep(1.5)')"),
    ] {
        let found: Vec<_> =
            sleeps_in(file, source).iter().map(|sleep| (sleep.milliseconds, sleep.is_suspect())).collect();
        assert_eq!(found, [(Some(1500.0), true)], "{source}");
    }
}

#[test]
fn a_length_that_is_not_understood_is_not_guessed() {
    for (file, source) in [
        ("tests/a.rs", "sleep(Duration::new(2, 0));"),
        ("test_a.py", "sleep(base + 1)"),
        ("test_a.py", "sleep(2 * scale)"),
    ] {
        assert_eq!(sleeps_in(file, source)[0].milliseconds, None, "{source}");
    }
}

#[test]
fn talk_of_sleep_is_no_sleep() {
    for (file, source) in [
        ("test_a.py", "# time.sleep(1)\nprint('time.sleep(1)')\n\"\"\"\ntime.sleep(1)\n\"\"\""),
        ("a_test.go", "select {\ncase <-time.After(time.Second):\n}"),
        ("a.test.js", "const sleep = (ms) => new Promise((r) => setTimeout(r, ms));\nsetTimeout(giveUp, 5000);"),
    ] {
        assert_eq!(sleeps_in(file, source).len(), 0, "{source}");
    }
}

#[test]
fn a_poll_or_a_back_off_is_told_from_a_loop_over_cases() {
    for (file, source, is_poll) in [
        ("test_a.py", "def wait():\n    while not done():\n        if slow:\n            time.sleep(1)", true),
        (
            "test_a.py",
            "def call():\n    for attempt in range(5):\n        if ok():\n            return\n        time.sleep(2**attempt)",
            true,
        ),
        ("test_a.py", "def test_a():\n    for order in orders:\n        time.sleep(1)", false),
        ("a_test.go", "func wait() {\n\tfor !done() {\n\t\ttime.Sleep(tick)\n\t}\n}", true),
        ("a_test.go", "func TestA(t *testing.T) {\n\tfor _, c := range cases() {\n\t\ttime.Sleep(tick)\n\t}\n}", false),
        (
            "a_test.go",
            "for _, c := range cases {\n\tt.Run(c.name, func(t *testing.T) {\n\t\ttime.Sleep(tick)\n\t\treturn\n\t})\n}",
            false,
        ),
        ("a.test.js", "while (!(await done())) await sleep(20);", true),
        ("ATests.cs", "while (!Done())\n{\n    Thread.Sleep(20);\n}", true),
        ("a_spec.rb", "sleep 0.1 until done?", true),
    ] {
        assert_eq!(sleeps_in(file, source)[0].is_in_poll, is_poll, "{source}");
    }
}

#[test]
fn only_new_and_longer_sleeps_count() {
    let lines = |before: &str, after: &str| -> Vec<_> {
        added(sleeps_in("test_a.py", before), sleeps_in("test_a.py", after)).iter().map(|sleep| sleep.line).collect()
    };
    let before = "WAIT = 1\ndef test_a():\n    sleep(WAIT)\ndef test_b():\n    sleep(2)";
    assert_eq!(lines(before, &before.replace("= 1", "= 3")), [3]);
    assert_eq!(lines(before, &before.replace("(2)", "(1)").replace("test_a", "test_renamed")), [0; 0]);
    assert_eq!(lines(before, &format!("def test_c():\n    sleep(2)\n{before}")), [2]);
}

#[test]
fn a_sleep_belongs_to_its_test_and_a_helpers_to_all() {
    let tests = ["t.py::test_a[1]", "t.py::test_ab"];
    let affected = |source| sleeps_in("test_a.py", source)[0].tests_among(&tests);
    assert_eq!(affected("def test_a(n):\n    def inner():\n        sleep(1)"), tests[..1]);
    assert_eq!(affected("def settle():\n    sleep(1)"), tests);
    assert!(!sleeps_in("src/latest.py", "sleep(1)")[0].is_in_test_code);
}

#[test]
fn only_a_name_whose_number_grew_is_a_raised_constant() {
    let old =
        "export const SETTLE_MS = 200;\nwait: int = 5\nreturn items[0:3]\nDuration LAG = Duration.ofMillis(1_000);";
    let new = "export const SETTLE_MS = 2000;\nwait: int = 4\nreturn items[0:5]\nDuration LAG = Duration.ofMillis(2_000);\nn = 9";
    assert_eq!(Vec::from_iter(raised_constants(old, new)), [("LAG".into(), 2000.0), ("SETTLE_MS".into(), 2000.0)]);
}
