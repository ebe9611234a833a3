//! `not-idempotent`, and the faults on Kafka.

use cotenant_tests::bank::SCHEMA;
use cotenant_tests::fixtures::{audit, python_on_kafka, records};
use cotenant_tests::{Cotenant, Database, Kafka, suite};

#[test]
fn a_handler_without_a_dedupe_key_is_caught() {
    let database = Database::new(SCHEMA);
    let cotenant = Cotenant::on_kafka(Kafka::shared()).env("DATABASE_URL", &database.url());
    let check = cotenant.within(suite("bank/consumer")).run("check --scenario redeliver --strict", &["pytest"]);
    let check = check
        .judges_rightly_sparing("not-idempotent", 2, 4, &["position"])
        .says("delivers the record on")
        .says("by their offsets");
    assert_eq!(check.finding("flawed_add")["location"], "credits.py:5");
}

/// Runs `script` under a fault on its `topic`, and returns how many records the broker then has there.
fn records_after(fault: &str, script: &str) -> usize {
    let cotenant = python_on_kafka();
    let script = format!("from topics import *\ntopic = create(named('it'))\nreader = Reader(topic)\n{script}");
    cotenant.run(&format!("run {fault}"), &["python3", "-c", &script]).exits(0);
    records(&audit(&cotenant, "it")).len()
}

#[test]
fn a_produce_that_fails_has_written_nothing() {
    let script = "with __import__('pytest').raises(AssertionError, match='NOT_ENOUGH_REPLICAS'):\n    \
        produce(topic, b'a', retries=0)\nassert produce(topic, b'b') == 0";
    assert_eq!(records_after("--fail topic:*.it=NOT_ENOUGH_REPLICAS", script), 1);
}

#[test]
fn a_produce_fails_only_for_the_topic_that_is_named() {
    let script = r#"
import kafka as pure
other = create(named("other"))
Reader(other)
producer = pure.KafkaProducer(bootstrap_servers=os.environ["KAFKA_BROKERS"], linger_ms=60_000, api_version=(2, 1))
sent = [producer.send(it, b"x") for it in (topic, other) if producer.partitions_for(it)]
producer.flush()
assert [type(it.exception).__name__ for it in sent] == ["TopicAuthorizationFailedError", "NoneType"], sent
assert Reader(other, 0).next().value() == b"x"
"#;
    assert_eq!(records_after("--fail topic:*.it=TOPIC_AUTHORIZATION_FAILED", script), 0);
}

#[test]
fn a_groups_commit_fails_inside_a_transaction_too() {
    let script = r#"
producer = kafka.Producer(settings(**{"transactional.id": named("relay")}))
producer.init_transactions()
producer.begin_transaction()
with __import__("pytest").raises(kafka.KafkaException, match="ILLEGAL_GENERATION") as failure:
    producer.send_offsets_to_transaction([kafka.TopicPartition(topic, 0, 0)], reader.consumer.consumer_group_metadata())
assert failure.value.args[0].txn_requires_abort()
producer.abort_transaction()
"#;
    assert_eq!(records_after("--fail group:*=ILLEGAL_GENERATION", script), 0);
}

#[test]
fn a_produce_that_is_cut_is_sent_again_and_only_an_idempotent_one_is_stored_once() {
    let idempotent = "produce(topic, b'a', **{'enable.idempotence': True})";
    assert_eq!(records_after("--cut topic:*.it", "produce(topic, b'a')"), 2);
    assert_eq!(records_after("--cut topic:*.it", idempotent), 1);
    assert_eq!(records_after("--cut topic:*.it=before", "produce(topic, b'a')"), 1);
}

#[test]
fn a_duplicate_is_delivered_twice_and_stored_once() {
    let script = "produce(topic, b'a')\nassert [reader.next().key(), reader.next().key()] == [b'a', b'a']";
    assert_eq!(records_after("--duplicate topic:*.it", script), 1);
}
