//! Shards, merged, are one check.

use cotenant_tests::fixtures::pytest;

const TESTS: &str = r#"
@pytest.mark.parametrize("n", range(3))
def test_flawed(n): assert count() == 0
@pytest.mark.parametrize("n", range(3))
def test_sound(n): assert count() >= 0
def test_wipes(): sql("TRUNCATE notes")
def test_offline(): assert os.environ["DATABASE_URL"]
"#;

#[test]
fn merged_shards_give_the_findings_of_one_run_and_a_missing_one_is_inconclusive() {
    let cotenant = pytest(TESTS);
    let whole = cotenant.run("check --scenario writer", &["pytest"]).exits(1);
    assert_eq!(whole.findings().len(), 4);
    for index in 1..=3 {
        let shard = cotenant.run(&format!("check --scenario writer --shard {index}/3 --out s{index}"), &["pytest"]);
        assert!(!shard.says(&format!("shard {index}/3")).output.contains("3 caught"));
    }
    let merged = cotenant.run("report merge s3 s1/report.json s2", &[]).exits(1);
    let ids = |run: &cotenant_tests::Finished| {
        std::collections::BTreeSet::from_iter(run.list("findings").iter().map(|it| it["id"].to_string()))
    };
    assert_eq!((merged.findings(), merged.verdicts(), ids(&merged)), (whole.findings(), whole.verdicts(), ids(&whole)));
    cotenant.run(&format!("replay {}", merged.finding("test_flawed[1]")["id"].as_str().unwrap()), &[]).exits(1);

    let partial = cotenant.run("report merge s1 s3 died", &[]).exits(4).says("No report of shard 2/3");
    assert_eq!(partial.report["verdict"], "inconclusive");
    assert!(cotenant.read("cotenant.out/junit.xml").contains("<error"));
    cotenant.run("report", &[]).exits(4);
    cotenant.run("report merge s1 s1 s2", &[]).exits(2).says("1/3 and 1/3");
    cotenant.run("report merge --accept s1 s2 s3", &[]).exits(0).says("4 findings accepted");

    cotenant.run("check --scenario writer --shard 2/3 --out other", &["pytest", "-k", "offline or sound"]);
    cotenant.run("report merge s1 other s3", &[]).exits(4).says("different tests");
    cotenant.run("check --shard 4/3", &["pytest"]).exits(2);
}

#[test]
fn shards_with_a_saved_rehearsal_run_only_their_own_tests_and_new_ones() {
    let logs = "@pytest.fixture(autouse=True)\ndef log(request): open('ran', 'a').write(request.node.name + '\\n')\n";
    let cotenant = pytest(&format!("{logs}{TESTS}"));
    cotenant.run("run --scenario none", &["pytest"]).exits(0);
    let saved = cotenant.read("cotenant.out/rehearsal.json");
    let tests = cotenant.read("test_it.py") + "def test_flawed_and_new(): assert count() == 0\n";
    let mut cotenant = cotenant.file("test_it.py", &tests).file("ran", "");
    for index in 1..=3 {
        cotenant = cotenant.file(&format!("s{index}/rehearsal.json"), &saved);
        cotenant.run(&format!("check --scenario writer --shard {index}/3 --out s{index}"), &["pytest"]).exits(1);
    }
    assert_eq!(cotenant.read("ran").matches("test_offline").count(), 1);
    let merged = cotenant.run("report merge s1 s2 s3", &[]).exits(1);
    let whole = cotenant.run("check --scenario writer", &["pytest"]).exits(1);
    assert_eq!((merged.findings(), merged.list("tests").len()), (whole.findings(), whole.verdicts().len()));
}

#[test]
fn a_shard_with_nothing_to_inject_does_not_spoil_the_merge() {
    let cotenant = pytest("def test_sound(): assert count() >= 0\n");
    let mut codes =
        [1, 2].map(|index| cotenant.run(&format!("check --shard {index}/2 --out s{index}"), &["pytest"]).code);
    codes.sort();
    assert_eq!(codes, [Some(0), Some(4)]);
    cotenant.run("report merge s1 s2", &[]).exits(0).says("1 survived");
}

#[test]
fn tests_that_build_on_another_shards_are_still_judged() {
    let tests = "done = []\n@pytest.mark.parametrize('n', range(4))\n\
        def test_step(n):\n    assert len(done) == n and count() >= 0\n    done.append(n)\n";
    let cotenant = pytest(tests);
    // The second time, each shard has a saved rehearsal.
    for _ in 0..2 {
        for index in 1..=2 {
            cotenant.run(&format!("check --scenario writer --shard {index}/2 --out s{index}"), &["pytest"]).exits(0);
        }
        cotenant.run("report merge s1 s2", &[]).exits(0).says("4 survived");
    }
}
