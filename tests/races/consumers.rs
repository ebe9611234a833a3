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
    // A topic that only this run created would be deleted.
    cotenant.directly(&["python3", "-c", "from topics import *; create(named('it'))"]);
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
