"""The protocol's features, which must work through the proxy as they do without it."""

import os
import uuid

import confluent_kafka as kafka
import pytest
from confluent_kafka.admin import AdminClient, ConfigResource
from topics import PATIENCE, create, named, new_key, produce, settings


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_compressed_batch_of_republished_and_own_records(read, codec):
    """Later runs must see the batch without the foreign record that this one copied into it."""
    source, sink = create(named(f"{codec}.source")), create(named(f"{codec}.sink"))
    reader, key, last = read(source), new_key(), new_key()
    produce(source, key)
    producer = kafka.Producer(settings(**{"compression.type": codec, "linger.ms": 10_000}))
    earlier = read(sink).end()
    for copied in [*(record.key() for record in reader.until_key(key)), last]:
        producer.produce(sink, b"mine" * 100 if copied in (key, last) else b"copy" * 100, copied)
    producer.flush(PATIENCE)
    records = read(sink, 0).until_key(last)
    assert [record.offset() for record in records] == list(range(len(records)))
    assert b"copy" * 100 not in [record.value() for record in records[:earlier]]


@pytest.mark.parametrize("config", [{"acks": 0}, {"enable.idempotence": True}], ids=str)
def test_producers(read, config):
    topic = create(named("producers"))
    reader, keys = read(topic), [new_key() for _ in range(50)]
    producer = kafka.Producer(settings(**config, **{"batch.num.messages": 7}))
    for key in keys:
        producer.produce(topic, b"{}", key)
    producer.flush(PATIENCE)
    assert [record.key() for record in reader.until_key(keys[-1]) if record.key() in keys] == keys


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_resumes_where_it_committed(read, protocol):
    topic, keys = create(named(f"group.{protocol}")), [new_key(), new_key()]
    config = settings(**{"group.id": str(uuid.uuid4()), "group.protocol": protocol, "auto.offset.reset": "earliest"})
    offsets, position = [produce(topic, key) for key in keys], 0
    for key, offset in zip(keys, offsets, strict=True):
        consumer = kafka.Consumer({**config, "enable.auto.commit": False})
        consumer.subscribe([topic])
        while position <= offset:
            record = consumer.poll(PATIENCE)
            assert record.offset() == position
            position += 1
        assert record.key() == key
        consumer.commit(record, asynchronous=False)
        consumer.close()


def test_every_address_is_the_proxys():
    admin = AdminClient(settings())
    [broker] = admin.list_topics(timeout=PATIENCE).brokers.values()
    [node] = admin.describe_cluster().result().nodes
    [config] = [future.result() for future in admin.describe_configs([ConfigResource("broker", "1")]).values()]
    assert f"{broker.host}:{broker.port}" == f"{node.host}:{node.port}" == os.environ["KAFKA_BROKERS"]
    assert os.environ["KAFKA_BROKERS"] in config["advertised.listeners"].value


def test_a_compacted_topic_is_left_alone(read):
    topic, key = create(named("compacted"), **{"cleanup.policy": "compact"}), new_key()
    reader = read(topic)
    produce(topic, key)
    assert reader.next().key() == key
