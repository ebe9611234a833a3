//! A broker that has no topic ids, and takes requests that Kafka 4.0 dropped.

use std::sync::LazyLock;

use cotenant_tests::{Cotenant, Kafka, suite};

pub static OLD: LazyLock<Kafka> = LazyLock::new(Kafka::old);

fn on_the_old_broker() -> Cotenant {
    Cotenant::on_kafka(&OLD).within(suite("python"))
}

/// kafka-python's requests, in the versions that old releases of kafka-go and sarama send.
const OLD_REQUESTS: &str = r#"
from topics import *
from kafka import KafkaClient
from kafka.protocol import admin, commit, offset
client = KafkaClient(bootstrap_servers=os.environ["KAFKA_BROKERS"], api_version=(2, 0))
def ask(request):
    while not client.ready(node := client.least_loaded_node()): client.poll(timeout_ms=20)
    future = client.send(node, request)
    client.poll(future=future)
    assert future.succeeded(), future.exception
    return future.value
topic, key = named("old"), new_key()
assert ask(admin.CreateTopicsRequest[0]([(topic, 1, 1, [], [])], 10000)).topic_errors[0][1] in (0, 36)
reader = Reader(topic)
produce(topic, key)
end = reader.until_key(key)[-1].offset() + 1
"#;

#[test]
fn an_old_commit_is_translated_and_other_old_requests_are_forwarded() {
    let script = r#"
assert ask(commit.OffsetCommitRequest[1](topic, -1, "", [(topic, [(0, end, -1, "note")])])).topics[0][1] == [(0, 0)]
assert ask(commit.OffsetFetchRequest[1](topic, [(topic, [0])])).topics[0][1] == [(0, end, "note", 0)]"#;
    let cotenant = on_the_old_broker();
    let run = cotenant.run("run --scenario flood", &["python3", "-c", &format!("{OLD_REQUESTS}{script}")]).exits(0);
    assert_ne!(run.report["foreign_records"]["spliced"], 0);
    let committed = "from topics import *; topic = named('old'); group = kafka.Consumer(settings(**{'group.id': topic})); \
        print(group.committed([kafka.TopicPartition(topic, 0)])[0].offset)";
    assert_eq!(cotenant.directly(&["python3", "-c", committed]), "2");
}

#[test]
fn a_client_whose_offsets_cannot_be_translated_gets_no_foreign_record() {
    let script = "assert ask(offset.OffsetRequest[0](-1, [(topic, [(0, -1, 1)])])).topics[0][1] == [(0, 0, [end])]";
    let command = ["python3", "-c", &format!("{OLD_REQUESTS}{script}")];
    on_the_old_broker().run("check --scenario flood", &command).exits(4).says("cannot translate");
}

#[test]
fn records_of_a_topic_that_was_made_anew_are_never_hidden() {
    let suite = "from topics import *\ntopic = named('anew'); reader = Reader(topic, 0); keys = [new_key() for _ in range(3)]\n\
        for key in keys: produce(topic, key)\nassert [it.key() for it in reader.until_key(keys[-1])] == keys";
    let reset = "from topics import *\nadmin, topic = AdminClient(settings()), named('anew')\n\
        with contextlib.suppress(kafka.KafkaException): admin.delete_topics([topic])[topic].result()\n\
        while topic in admin.list_topics().topics: pass\n\
        while topic not in admin.list_topics().topics: create(topic)";
    let cotenant = on_the_old_broker();
    let config = format!("reset = 'PYTHONPATH=. python3 {}'", cotenant.path("reset.py").display());
    let cotenant = cotenant.file("reset.py", reset).file("c.toml", &config);
    let line = format!("check --scenario flood --write-through --config {}", cotenant.path("c.toml").display());
    cotenant.run(&line, &["python3", "-c", suite]).exits(1).says("assumes it owns topic");
}
