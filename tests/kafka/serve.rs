//! `cotenant serve` in front of a broker.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use cotenant_tests::fixtures::{audit, records};
use cotenant_tests::{Cotenant, Database, Kafka, Serve, Service, suite};
use serde_json::Value;

#[test]
fn a_standing_service_has_a_sleep_caught_and_carries_on() {
    let database = Database::for_suites();
    let host = Cotenant::on_kafka(Kafka::shared()).env("DATABASE_URL", &database.url());
    let serve = Serve::start(&host, "");
    let tests = Cotenant::on_kafka(Kafka::shared()).env("DATABASE_URL", &database.url()).within(suite("python"));
    let mut projector = tests.beside(&["python3", "projector.py"]);
    projector.env("DATABASE_URL", serve.url_of(&database)).env("KAFKA_BROKERS", serve.proxy("kafka"));
    let mut service = Service(projector.stdout(Stdio::piped()).spawn().unwrap());
    let mut said = BufReader::new(service.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(said.next().unwrap(), "ready");

    let check = tests
        .run(&format!("check --attach {}", serve.api), &["pytest", "test_projector.py"])
        .judges_rightly("sleep", 1, 1);
    assert_ne!(check.report["foreign_records"]["spliced"], 0);

    tests.directly(&["python3", "-c", "from topics import *; produce(named('orders'), b'last')"]);
    let key_of = |record: &Value| record["value"].as_str().unwrap().split('"').nth(3).unwrap().to_string();
    let real: Vec<_> = records(&audit(&tests, "orders")).iter().map(key_of).collect();
    let handled: Vec<_> = said.take_while(|key| key != "last").chain(["last".into()]).collect();
    assert!(handled.len() > real.len() && !handled.contains(&"ready".into()), "{handled:?}");
    assert_eq!(handled.into_iter().filter(|key| real.contains(key)).collect::<Vec<_>>(), real);
    assert_eq!(database.sql("SELECT count(*) FROM order_views"), real.len().to_string());
    serve.stop().exits(0).says("Restart the consumers");
}

#[test]
fn the_advertised_host_is_what_kafka_clients_are_told() {
    let host = Cotenant::on_kafka(Kafka::shared());
    let serve = Serve::start(&host, "--advertise localhost");
    let proxy = serve.proxy("kafka");
    let script = "import sys, confluent_kafka as k; print(*k.Producer({'bootstrap.servers': sys.argv[1]}).list_topics().brokers.values())";
    assert!(proxy.starts_with("localhost:") && host.directly(&["python3", "-c", script, &proxy]).starts_with(&proxy));
}

#[test]
fn what_a_flood_leaves_under_serve_does_not_crash_kafka_python() {
    let host = Cotenant::on_kafka(Kafka::shared());
    let serve = Serve::start(&host, "");
    let tests = Cotenant::on_kafka(Kafka::shared()).within(suite("python"));
    let suite = "from topics import *; reader = Reader(create(named('gap'))); key = new_key(); produce(reader.topic, key); \
        print('next', reader.until_key(key)[-1].offset() + 1); reader.next(0.3)";
    let run = tests.run(&format!("run --scenario flood --attach {}", serve.api), &["python3", "-c", suite]).exits(0);
    let next = run.output.split("next ").nth(1).unwrap().lines().next().unwrap();
    let reader = r#"
import sys, kafka as old, topics
consumer = old.KafkaConsumer(bootstrap_servers=sys.argv[1], api_version=(2, 1), fetch_max_wait_ms=50)
partition = old.TopicPartition(topics.named("gap"), 0)
consumer.assign([partition])
consumer.seek(partition, int(sys.argv[2]))
assert consumer.end_offsets([partition])[partition] > int(sys.argv[2]) and not consumer.poll(500)
topics.produce(partition.topic, b"last")
assert next(consumer).key == b"last""#;
    tests.directly(&["python3", "-c", reader, &serve.proxy("kafka"), next]);
}
