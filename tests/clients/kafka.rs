//! The suite on topics with each Kafka client, and a cluster of three brokers.

use std::collections::BTreeSet;

use cotenant_tests::fixtures::{audit, judges_topics_rightly, records};
use cotenant_tests::{Cotenant, Kafka, suite};

fn go(test: &str) {
    judges_topics_rightly(
        Cotenant::on_kafka(Kafka::shared())
            .within(suite("go"))
            .run("check --scenario flood,lag", &["go", "test", "./kafka", "-run", test]),
    );
}

#[test]
fn franz_go() {
    go("TestFranz");
}

#[test]
fn sarama() {
    go("TestSarama");
}

#[test]
fn kafka_go() {
    go("TestKafkaGo");
}

#[test]
fn kafkajs() {
    let cotenant = Cotenant::on_kafka(Kafka::shared()).within(suite("node"));
    judges_topics_rightly(cotenant.run("check --scenario flood,lag", &["node", "--test", "topics.test.js"]));
}

#[test]
fn java() {
    let cotenant = Cotenant::on_kafka(Kafka::shared()).within(suite("java"));
    let line = format!("check --scenario flood,lag --junit target/surefire-reports/*-{}.xml", cotenant.prefix());
    judges_topics_rightly(cotenant.run(&line, &["mvn", "--offline", "--quiet", "surefire:test", "-Dtest=TopicsTest"]));
}

#[test]
fn three_brokers_with_leader_changes_rebalances_and_transactions() {
    let cluster = Kafka::start(3);
    let cotenant = Cotenant::on_kafka(&cluster).within(suite("java"));
    let mut run = cotenant.run("run", &["mvn", "--offline", "--quiet", "surefire:test", "-Dtest=ClusterTest"]).exits(0);
    // The rehearsal and the pass each sent this many.
    for (topic, sent) in [("classic", 90), ("consumer", 90), ("transactions", 18)] {
        run = run.says(&format!("{topic} had strangers"));
        let audit = audit(&cotenant, topic);
        let runs: BTreeSet<_> =
            records(&audit).iter().map(|record| record["value"].as_str().unwrap().split(',').next()).collect();
        assert_eq!((records(&audit).len(), runs.len()), (2 * sent, 2), "{topic}");
        let offsets = |field: &str| {
            audit[field].as_array().unwrap().iter().map(|offset| offset.as_i64().unwrap()).collect::<Vec<_>>()
        };
        // A consumer may stop short of the marker that ends the last transaction.
        let slack = i64::from(topic == "transactions");
        assert!(
            offsets("ends").iter().zip(offsets("commits")).all(|(end, commit)| (end - slack..=*end).contains(&commit)),
            "{topic}: {audit}"
        );
    }
    let kept: Vec<_> = records(&audit(&cotenant, "deletions")).iter().map(|record| record["value"].clone()).collect();
    assert_eq!(kept, ["keep"; 4]);
}
