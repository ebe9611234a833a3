//! `history`, `twin`, `shuffle` and `redeliver` on topics.

use cotenant_tests::Cotenant;
use cotenant_tests::fixtures::python_on_kafka;

#[test]
fn a_test_that_rereads_its_topic_is_caught_and_its_leaked_group_is_named() {
    let cotenant = python_on_kafka();
    let check =
        cotenant.run("check --scenario history", &["pytest", "test_history.py"]).judges_rightly("leftovers", 2, 2);
    let is_reader =
        |leak: &str| leak.starts_with("leak test_history.py::test_flawed_rereads group:") && leak.contains("reader-");
    assert!(matches!(&check.leaks()[..], [leak] if is_reader(leak)), "{}", check.output);
    assert_eq!(check.report["foreign_records"]["written"], 0);
}

#[test]
fn the_test_that_left_the_record_is_named() {
    let cotenant = python_on_kafka();
    let check = cotenant.run("check --scenario siblings", &["pytest", "test_siblings.py"]).exits(1);
    assert_eq!(check.findings().len(), 1, "{}", check.output);
    assert_eq!(check.finding("test_flawed")["culprit"]["test"], "test_siblings.py::test_leaves_a_refund");
    assert_eq!(check.test("test_sound")["verdict"], "survived");
}

#[test]
fn a_twin_takes_constant_groups_and_topics_and_leaves_minted_ones() {
    python_on_kafka().run("check --scenario twin", &["pytest", "test_twin.py"]).judges_rightly_sparing(
        "shared-name",
        2,
        3,
        &["minted"],
    );
}

#[test]
fn a_twin_needs_leave_to_delete_its_topic_on_another_machine() {
    // The command is missing too, so even a wrong decision would connect to nothing.
    let check = Cotenant::default().run("check --scenario twin --kafka broker.invalid:9092", &["no-such-runner"]);
    check.exits(2).says("--allow-remote");
}

/// The flawed fixture may fail by itself, which is its flaw, so it gets no `check`.
#[test]
fn one_partition_is_late() {
    let run = Cotenant::on_both("python").run("run --scenario shuffle", &["pytest", "test_partitions.py"]).exits(1);
    assert_eq!(run.failed(), ["test_partitions.py::test_flawed_order_across_partitions"]);
    assert!(run.list("tests").iter().all(|test| test["injections"] == 1), "{}", run.output);
}

#[test]
fn records_come_again_after_a_failed_commit() {
    for (protocol, error) in [("classic", "REBALANCE_IN_PROGRESS"), ("consumer", "STALE_MEMBER_EPOCH")] {
        let cotenant = python_on_kafka().env("GROUP_PROTOCOL", protocol);
        let check = cotenant.run("check --scenario redeliver", &["pytest", "test_restarts.py"]);
        let check =
            check.exits(1).is_unstable("stops_at_a_failed_commit", "a request that cotenant made fail").says(error);
        assert_eq!(
            Vec::from_iter(check.verdicts().into_values().filter(|it| *it != "unstable")),
            ["caught", "survived"]
        );
        assert_eq!(check.finding("test_flawed_once")["kind"], "exactly-once");
    }
}

#[test]
fn topics_share_the_largest_backlog() {
    let cotenant = python_on_kafka();
    let run = cotenant.run("run --scenario history --backlog 5000000", &["pytest", "test_history.py", "-k", "sound"]);
    let backlogs: Vec<_> = run.list("tests").iter().map(|test| &test["injections"]).collect();
    assert_eq!(backlogs, [2_500_000; 2], "{}", run.output);
}

#[test]
fn a_test_that_rereads_a_topic_in_time_is_told_when_it_will_not() {
    let check = python_on_kafka()
        .run("check --scenario history --backlog 5000", &["pytest", "test_history.py", "-k", "rereads"]);
    let check = check.exits(0).says("bursts after about");
    assert!(
        matches!(&check.findings()[..], [it] if it.starts_with("growth test_history.py::test_flawed")),
        "{}",
        check.output
    );
}

#[test]
fn no_confirming_run_aims_at_the_name_that_a_topic_had_before() {
    let tests = r#"
import time, uuid
from topics import Reader, create, named, new_key, produce
def test_flawed():
    own, shared = (Reader(create(named(name))) for name in (uuid.uuid4(), "constant"))
    for reader in shared, own:
        produce(reader.topic, new_key())
    shared.next()
    time.sleep(0.5)
    assert own.next(0)
"#;
    let path = cotenant_tests::suite("python").display().to_string();
    let cotenant =
        Cotenant::on_kafka(cotenant_tests::Kafka::shared()).env("PYTHONPATH", &path).file("test_it.py", tests);
    let check = cotenant.run("check --scenario slow", &["pytest"]);
    let confirming = Vec::from_iter(check.output.lines().filter(|line| line.trim().starts_with("confirm ")));
    assert!(!confirming.is_empty() && confirming.iter().all(|it| !it.contains(" 0 injections")), "{}", check.output);
}
