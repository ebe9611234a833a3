"""Tests that work only while their topic is young, and their twins."""

import time
import uuid

import confluent_kafka as kafka
import topics
from confluent_kafka.admin import AdminClient

BUDGET = 4


def finds_own_record(topic, group, offset):
    key = topics.new_key()
    topics.produce(topic, key)
    consumer = kafka.Consumer(topics.settings(**{"group.id": group}))
    consumer.assign([kafka.TopicPartition(topic, 0, offset)])
    deadline, seen = time.monotonic() + BUDGET, []
    try:
        while key not in seen and time.monotonic() < deadline:
            record = consumer.poll(0.1)
            seen += [record.key()] if record else []
        assert key in seen, f"not among the first {len(seen)} records"
    finally:
        consumer.close()


def test_flawed_rereads():
    topic = topics.create(topics.named("events"))
    topics.Reader(topic).end()
    finds_own_record(topic, topics.named(f"reader-{uuid.uuid4()}"), kafka.OFFSET_BEGINNING)


def test_sound_rereads():
    topic, group = topics.create(topics.named("events")), topics.named(f"tidy-{uuid.uuid4()}")
    finds_own_record(topic, group, topics.Reader(topic).end())
    admin = AdminClient(topics.settings())
    admin.delete_consumer_groups([group])[group].result()


def first_and_own(offset):
    """The log is cut after each run, so only another's records can come first."""
    topic, key = topics.create(topics.named("log")), topics.new_key()
    reader = topics.Reader(topic)
    start = reader.end() if offset is None else offset
    topics.produce(topic, key)
    try:
        return topics.Reader(topic, start).next().key(), key
    finally:
        admin = AdminClient(topics.settings())
        for deletion in admin.delete_records([kafka.TopicPartition(topic, 0, kafka.OFFSET_END)]).values():
            deletion.result()


def test_flawed_starts_empty():
    first, own = first_and_own(kafka.OFFSET_BEGINNING)
    assert first == own


def test_sound_starts_empty():
    first, own = first_and_own(None)
    assert first == own
