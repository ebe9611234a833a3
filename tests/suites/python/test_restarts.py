"""A consumer handles four records, and is restarted after the second."""

import contextlib
import os
import uuid

import confluent_kafka as kafka
import topics


def handled(on_failed_commit):
    topic, group, keys = topics.create(topics.named(uuid.uuid4())), topics.named(uuid.uuid4()), []
    for key in (b"1", b"2", b"3", b"4"):
        topics.produce(topic, key)
    for last in (b"2", b"4"):
        settings = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
        settings["group.protocol"] = os.environ["GROUP_PROTOCOL"]
        with contextlib.closing(kafka.Consumer(topics.settings(**settings))) as consumer:
            consumer.subscribe([topic])
            while last not in keys:
                record = consumer.poll(topics.PATIENCE)
                keys.append(record.key())
                with on_failed_commit:
                    consumer.commit(record, asynchronous=False)
    return b"".join(keys)


def test_flawed_once():
    assert handled(contextlib.suppress(kafka.KafkaException)) == b"1234"


def test_sound_at_least_once():
    assert set(handled(contextlib.suppress(kafka.KafkaException))) == set(b"1234")


def test_sound_stops_at_a_failed_commit():
    assert handled(contextlib.nullcontext()) == b"1234"
