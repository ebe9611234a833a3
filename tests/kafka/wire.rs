//! The Kafka proxy loses, repeats and reorders nothing, and leaves the broker with real data only.

use cotenant_tests::fixtures::python_on_kafka;
use cotenant_tests::{Cotenant, Kafka, free_port};

#[test]
fn every_feature_of_the_protocol_works_in_a_flood_and_after_it() {
    // The flawed test brings a control run, and this script has that run every test again.
    let script = "unset COTENANT_SELECTION; pytest test_kafka_wire.py test_topics.py::test_flawed_first_record_is_mine";
    let check = python_on_kafka()
        .shell("check --scenario flood", script)
        .judges_rightly_sparing("owns-topic", 1, 10, &["compacted", "every_address"])
        .spares("it is compacted");
    assert!(check.output.lines().any(|line| line.trim().starts_with("control 11 passed")), "{}", check.output);
    assert_ne!(check.report["foreign_records"]["derived"], 0);
}

#[test]
fn produces_that_are_under_way_together_keep_their_order() {
    let script = r#"
from topics import *
reader, offsets = Reader(create(named("many"))), []
producer = kafka.Producer(settings(**{"enable.idempotence": True, "batch.num.messages": 1}))
for number in range(500):
    producer.produce(reader.topic, str(number) * 1000, on_delivery=lambda _, record: offsets.append(record.offset()))
    if number % 100 == 99:
        producer.list_topics(reader.topic, PATIENCE)
assert producer.flush(PATIENCE) == 0 and offsets == list(range(500))
assert [reader.next().value() for _ in offsets] == [str(number).encode() * 1000 for number in offsets]"#;
    python_on_kafka().run("run --scenario none", &["python3", "-c", script]).exits(0);
}

#[test]
fn sasl_passes_through() {
    for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
        let login = format!(
            r#"{{"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "{mechanism}", "sasl.username": "tester", "sasl.password": "sesame"}}"#
        );
        let cotenant = python_on_kafka().env("KAFKA_BROKERS", &Kafka::shared().sasl_brokers).env("LOGIN", &login);
        let run = cotenant.run("run", &["pytest", "test_topics.py", "-k", "first or seek"]).exits(1);
        assert_eq!(run.failed(), ["test_topics.py::test_flawed_first_record_is_mine"]);
    }
}

const RAW_CLIENT: &str = r#"
import os, socket, struct
def connect():
    host, port = os.environ["KAFKA_BROKERS"].split(":")
    return socket.create_connection((host, int(port)))
def framed(body): return struct.pack(">i", len(body)) + body
def request(key, version, body=b""): return framed(struct.pack(">hhih", key, version, 7, -1) + body)
def exchange(client, frame):
    client.sendall(frame)
    return client.recv(struct.unpack(">i", client.recv(4, socket.MSG_WAITALL))[0] or 1, socket.MSG_WAITALL)
"#;

#[test]
fn sasl_tokens_without_a_header_pass_through() {
    let script = r#"
client = connect()
assert exchange(client, request(17, 0, b"\0\x05PLAIN"))[4:6] == b"\0\0"
client.sendall(framed(b"\0tester\0sesame"))
assert client.recv(4, socket.MSG_WAITALL) == bytes(4)
assert struct.pack(">i", client.getpeername()[1]) in exchange(client, request(3, 1, bytes(4)))
"#;
    python_on_kafka()
        .env("KAFKA_BROKERS", &Kafka::shared().sasl_brokers)
        .run("run --scenario none", &["python3", "-c", &format!("{RAW_CLIENT}{script}")])
        .exits(0);
}

#[test]
fn a_frame_that_lies_closes_its_own_connection_with_a_reason() {
    let script = r#"
lies = [
    b"\x7f\xff\xff\xff", framed(b"\0"), b"\0\0\1\0short",
    request(3, 1, b"\x7f\xff\xff\xff"), request(3, 12, b"\0\xff\xff\xff\xff\x07"),
    request(0, 3, b"\xff\xff\0\1\0\0\0\0\x7f\xff\xff\xff"), request(1, 99),
]
for lie in lies:
    with connect() as client:
        client.sendall(lie)
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
assert exchange(connect(), request(18, 99))[4:6] == b"\0\x23"
assert exchange(connect(), request(18, 0))[4:6] == b"\0\0"
"#;
    let mut run =
        python_on_kafka().run("run --scenario none", &["python3", "-c", &format!("{RAW_CLIENT}{script}")]).exits(0);
    for reason in [
        "claims 2147483647 bytes",
        "shorter than its header",
        "ends after 5",
        "MetadataRequest v1 is",
        "MetadataRequest v12",
        "ProduceRequest v3",
        "API 1 v99",
    ] {
        run = run.says(reason);
    }
}

#[test]
fn a_broker_that_is_down_blocks_the_check() {
    Cotenant::default()
        .run(&format!("check --kafka 127.0.0.1:{}", free_port()), &["true"])
        .exits(3)
        .says("cannot reach Kafka");
}
