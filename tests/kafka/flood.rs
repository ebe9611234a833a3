//! Tests that assume they own a topic are caught, with every client, and their twins are not.

use cotenant_tests::fixtures::{audit, judges_topics_rightly, python_on_kafka, records};
use cotenant_tests::{Cotenant, Database, Finished, Kafka, suite};

#[test]
fn librdkafka() {
    let check =
        judges_topics_rightly(python_on_kafka().run("check --scenario flood,lag", &["pytest", "test_topics.py"]));
    assert_eq!(check.verdicts()["test_topics.py::test_sound_filter_on_my_key"], "survived");
    assert_eq!(check.verdicts()["test_topics.py::test_sound_auto_created_topic_of_my_own"], "not-exercised");
}

#[test]
fn every_format_gets_records_that_decode_and_are_not_the_tests_own() {
    let check =
        python_on_kafka().run("check --scenario flood", &["pytest", "test_formats.py"]).judges_rightly("", 0, 12);
    assert!(check.verdicts().values().all(|verdict| *verdict == "survived"), "{}", check.output);
}

/// Produces one record that holds nothing like an id, and prints the first record that it then reads.
const READS_A_TICK: &[&str] = &[
    "python3",
    "-c",
    "from topics import *\nreader = Reader(create(named('ticks')))\nproduce(reader.topic, None, '{\"shop\": \"north\"}')\nprint(reader.next().value())",
];

#[test]
fn with_no_identity_to_mint_it_skips_unless_config_helps() {
    let with = |config: &str| {
        let cotenant = python_on_kafka().file("topics.toml", &format!("[[topic]]\nname = '*.ticks'\n{config}"));
        cotenant.run(&format!("run --scenario flood --config {}", cotenant.path("topics.toml").display()), READS_A_TICK)
    };
    with("").exits(4).says("no identity that cotenant can find");
    assert!(!with("identity = ['shop']").exits(0).says(r#"{"shop":""#).output.contains("north"));
    assert!(!with("value = 'tick {{number}}'").exits(0).says("b'tick ").output.contains("{{"));
}

#[test]
fn a_redrive_is_caught_by_its_timeout_and_what_it_derived_is_accounted_for() {
    let database = Database::new(
        "CREATE TABLE redriven (order_id text PRIMARY KEY); CREATE TABLE progress (id serial, last_order text); INSERT INTO progress DEFAULT VALUES",
    );
    let cotenant = python_on_kafka().env("DATABASE_URL", &database.url());
    let check = cotenant
        .run("check --scenario writer,flood", &["pytest", "test_redrive.py"])
        .judges_rightly("owns-topic", 1, 1)
        .says("never went idle")
        .says("without finishing");
    assert_eq!(check.report["scenarios"], serde_json::json!(["writer", "flood"]));

    // The rows made for foreign records are gone. The user's row, which only mentioned one, is not.
    assert_eq!(
        database.sql("SELECT (SELECT count(*) FROM redriven), (SELECT string_agg(id::text, ',') FROM progress)"),
        "0|1"
    );
    let (parked, republished) =
        (records(&audit(&cotenant, "dlq")).len() as u64, records(&audit(&cotenant, "orders")).len() as u64);
    let derived = check.report["foreign_records"]["derived"].as_u64().unwrap();
    assert!(parked <= 2 * check.list("runs").len() as u64, "only the tests' own records are parked");
    assert!(derived > 0 && derived <= check.report["foreign_records"]["spliced"].as_u64().unwrap());
    // A record that was in flight when a run was stopped may not have arrived.
    assert!((parked + derived - 3..=parked + derived).contains(&republished), "{parked} + {derived} != {republished}");
}

#[test]
fn write_through_reaches_a_consumer_that_bypasses_the_proxy() {
    let script = "import os\nfrom topics import *\ntopic, key = create(named('outside')), new_key()\nproxy = os.environ['KAFKA_BROKERS']\n\
        os.environ['KAFKA_BROKERS'] = '127.0.0.1:' + os.environ['REAL']\noutsider = Reader(topic)\nos.environ['KAFKA_BROKERS'] = proxy\n\
        earlier = Reader(topic).end()\nproduce(topic, key)\n\
        assert not any(record.headers() for record in Reader(topic, 0).until_key(key)[:earlier])\n\
        assert outsider.next().key() == key";
    let cotenant = python_on_kafka().env("REAL", Kafka::shared().brokers.split_once(':').unwrap().1);
    cotenant.run("check --scenario flood", &["python3", "-c", script]).exits(0);
    let check = cotenant
        .run("check --scenario flood --write-through", &["python3", "-c", script])
        .exits(1)
        .says("STAY on their topics");
    assert_eq!(check.finding("")["kind"], "owns-topic");
    let marked = records(&audit(&cotenant, "outside"))
        .iter()
        .filter(|record| record["headers"][0] == "cotenant-foreign")
        .count();
    assert_eq!(check.report["foreign_records"]["written"], marked);
}

#[test]
fn a_topic_whose_offsets_are_kept_outside_kafka_is_spared() {
    let cotenant = python_on_kafka();
    cotenant.directly(&[
        "python3",
        "-c",
        "from topics import *\nfor _ in range(2): produce(named('stored'), new_key())",
    ]);
    let script = "from topics import *\nassert Reader(named('stored'), 1).next().offset() == 1\nproduce(named('stored'), new_key())";
    cotenant.run("check --scenario flood", &["python3", "-c", script]).exits(4).says("keeps its offsets outside Kafka");
    let history = cotenant.run("check --scenario history --write-through", &["python3", "-c", script]).exits(4);
    assert_eq!(history.spares("keeps its offsets outside Kafka").report["foreign_records"]["spliced"], 0);
}

#[test]
fn a_backlog_that_the_flood_built_is_not_the_tests_fault() {
    let tests = r#"
import time, topics
def test_sound():
    reader = topics.Reader(topics.create(topics.named("handled")))
    for _ in range(5):
        key, handled = topics.new_key(), 1
        topics.produce(reader.topic, key)
        while reader.next().key() != key:
            handled += 1
            assert handled < 10, "it has taken too long"
            time.sleep(0.4)
"#;
    flooded(tests).exits(0).is_unstable("test_sound", "faster than the application handles them");
}

fn flooded(tests: &str) -> Finished {
    let cotenant = Cotenant::on_kafka(Kafka::shared()).env("PYTHONPATH", suite("python").to_str().unwrap());
    cotenant.file("test_it.py", tests).run("check --scenario flood", &["pytest"])
}

#[test]
fn a_look_up_by_time_finds_foreign_records() {
    let tests = r#"
import time, topics
def reader_since_now(key):
    topic = topics.create(topics.named("timed"))
    consumer, since = topics.Reader(topic).consumer, int(time.time() * 1000)
    topics.produce(topic, key)
    (found,) = consumer.offsets_for_times([topics.kafka.TopicPartition(topic, 0, since)], topics.PATIENCE)
    return topics.Reader(topic, found.offset)
def test_flawed(): key = topics.new_key(); assert reader_since_now(key).next().key() == key
def test_sound(): key = topics.new_key(); assert reader_since_now(key).until_key(key)
"#;
    flooded(tests).judges_rightly("owns-topic", 1, 1);
}

#[test]
fn the_topic_that_the_test_reads_is_blamed_and_not_the_one_that_fills_it() {
    let tests = r#"
import topics
def relayed(key):
    source, sink = (topics.Reader(topics.create(topics.named(name))) for name in ["placed", "billed"])
    topics.produce(source.topic, key)
    for record in source.until_key(key): topics.produce(sink.topic, record.key())
    return sink
def test_flawed(): key = topics.new_key(); assert relayed(key).next().key() == key
def test_sound(): key = topics.new_key(); assert relayed(key).until_key(key)
"#;
    let check = flooded(tests).judges_rightly("owns-topic", 1, 1);
    assert!(check.finding("test_flawed")["resource"].as_str().unwrap().ends_with(".billed"), "{}", check.output);
}

#[test]
fn keys_and_topics_are_shared_by_who_uses_them_and_records_follow_the_tests_own() {
    let check = python_on_kafka().run("check --scenario flood", &["pytest", "test_shared_records.py"]);
    check.judges_rightly_sparing("owns-topic", 4, 4, &["named"]);
}
