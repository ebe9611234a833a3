//! The suite's records stay out of what CI uploads or caches.

use cotenant_tests::fixtures::assert_no_canary_is_published;
use cotenant_tests::{Cotenant, Kafka, suite};

#[test]
fn no_record_is_cached_and_a_new_test_that_only_reads_is_still_caught() {
    let tests = r#"
import json, os, confluent_kafka, topics
TOPIC = topics.create(topics.named("keys"))
def test_writes():
    producer = confluent_kafka.Producer({"bootstrap.servers": os.environ["KAFKA_BROKERS"]})
    for value in json.dumps({"id": topics.new_key().decode(), "key": "canary-1"}), b"\xffcanary-2":
        producer.produce(TOPIC, value, "canary-3" + topics.new_key().decode(), headers={"canary-4": "canary-5"})
    assert producer.flush() == 0
"#;
    let cotenant = Cotenant::on_kafka(Kafka::shared()).env("PYTHONPATH", suite("python").to_str().unwrap());
    let cotenant = cotenant.file("test_it.py", tests);
    cotenant.run("check --scenario none", &["pytest"]).exits(0);
    assert_no_canary_is_published(&cotenant);

    std::fs::remove_file(cotenant.path("cotenant.out/private-values.json")).unwrap();
    let new = "def test_flawed(): assert not topics.Reader(TOPIC).next(2)\n";
    let cotenant = cotenant.file("test_it.py", &format!("{tests}{new}"));
    let check = cotenant.run("check --scenario flood --only test_flawed", &["pytest"]).says("of 1 more test");
    assert_eq!(check.exits(1).finding("test_flawed")["kind"], "owns-topic");
}
