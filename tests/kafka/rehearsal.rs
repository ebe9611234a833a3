//! What the rehearsal alone shows of a topic: a drain, and a claim that is broken.

use cotenant_tests::fixtures::claim;
use cotenant_tests::{Cotenant, Kafka, suite};

#[test]
fn a_drain_until_idle_is_told_from_a_read_up_to_a_key() {
    let cotenant = Cotenant::on_both("python");
    let check = cotenant
        .run("check --scenario none", &["pytest", "test_topics.py", "-k", "flawed_drain or filter_on_my_key"])
        .exits(0);
    assert!(
        matches!(&check.findings()[..], [only] if only.starts_with("drain test_topics.py::test_flawed_drain")),
        "{}",
        check.output
    );
    check.says("after the last record");
}

#[test]
fn a_client_that_waits_for_its_last_fetch_as_it_closes_does_not_drain() {
    let cotenant = Cotenant::on_kafka(Kafka::shared()).within(suite("go"));
    let check = cotenant.run("check --scenario none", &["go", "test", "./kafka", "-run", "TestSarama"]).exits(0);
    let drains = Vec::from_iter(check.findings().into_iter().filter(|it| it.starts_with("drain")));
    assert!(matches!(&drains[..], [only] if only.to_lowercase().contains("flawed")), "{}", check.output);
}

#[test]
fn a_producer_outside_the_proxy_collides_with_a_claim_on_its_topic() {
    let tests = r#"
import os, subprocess, sys, topics
def test_owner():
    topic = topics.create(topics.named("claimed"))
    topics.produce(topic, b"first")
    if "OUTSIDE" in os.environ:
        direct = {**os.environ, "KAFKA_BROKERS": os.environ["OUTSIDE"][::-1]}
        subprocess.run([sys.executable, "-c", f"import topics; topics.produce('{topic}', b'theirs')"], env=direct, check=True)
    topics.produce(topic, b"last")
"#;
    let cotenant = || {
        let cotenant = Cotenant::on_kafka(Kafka::shared()).env("PYTHONPATH", suite("python").to_str().unwrap());
        cotenant.file("test_it.py", tests).file("cotenant.toml", &claim("topic:*.claimed", "*"))
    };
    cotenant().run("check --scenario none", &["pytest"]).exits(0);
    // Backwards, or cotenant would rewrite it.
    let outside: String = Kafka::shared().brokers.chars().rev().collect();
    cotenant().env("OUTSIDE", &outside).run("check --scenario none", &["pytest"]).exits(1).says("made 1 write or more");
}
