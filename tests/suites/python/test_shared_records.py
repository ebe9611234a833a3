"""Tests that take a key, a topic or the last record for their own, and their twins."""

import json
import uuid

import confluent_kafka as kafka
import pytest
import topics
from confluent_kafka.admin import AdminClient
from topics import create, named, new_key, produce


@pytest.fixture(scope="module")
def topic():
    return create(named("meters"))


def first_with_key(reader, key):
    value = json.dumps({"reading": uuid.uuid4().hex}).encode()
    produce(reader.topic, key, value)
    return reader.until_key(key)[-1].value() == value


def test_sound_sibling(topic, read):
    first_with_key(read(topic), b"kitchen")
    produce(topic, new_key(), json.dumps({"next_to": "cellar"}))


def test_flawed_shared_key(topic, read):
    assert first_with_key(read(topic), b"kitchen")


def test_sound_own_key(topic, read):
    assert first_with_key(read(topic), b"cellar")


def test_flawed_last_record_is_mine(topic, read):
    reader, key = read(topic), new_key()
    produce(topic, key)
    assert read(topic, reader.end() - 1).next().key() == key


def next_is_mine(topic, read):
    key = new_key()
    try:
        reader = read(create(topic))
        produce(topic, key)
        assert reader.next().key() == key
    finally:
        admin = AdminClient(topics.settings())
        admin.delete_topics([topic])[topic].result()


def test_flawed_deleted_topic(read):
    next_is_mine(named("scratch"), read)


def test_sound_named_topic(read, request):
    next_is_mine(named(request.node.name), read)


def traces(topic, read):
    """Both tests send the same value, so only a header tells their records apart."""
    reader, trace, producer = read(create(topic)), uuid.uuid4().hex.encode(), kafka.Producer(topics.settings())
    producer.produce(topic, '{"event": "ping"}', headers={"trace": trace})
    assert producer.flush(topics.PATIENCE) == 0
    return [record.headers()[0][1] for record in reader.until(lambda record: record.headers()[0][1] == trace)]


def test_flawed_header(read):
    assert len(traces(named("pings"), read)) == 1


def test_sound_header(read):
    assert traces(named("pings"), read)
