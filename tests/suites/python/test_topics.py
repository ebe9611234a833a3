"""Each flawed test assumes that it owns a topic. The sound ones make the same points without."""

import uuid

import pytest
from topics import create, named, new_key, produce


@pytest.fixture(scope="module")
def topic():
    return create(named("dlq"))


def test_flawed_drain_until_idle(topic, read):
    reader, key = read(topic), new_key()
    produce(topic, key)
    assert key in reader.drain()


def test_flawed_first_record_is_mine(topic, read):
    reader, key = read(topic), new_key()
    produce(topic, key)
    assert reader.next().key() == key


def test_flawed_count_since_i_started(topic, read):
    reader, keys = read(topic), [new_key() for _ in range(3)]
    for key in keys:
        produce(topic, key)
    count = len(reader.until_key(keys[-1]))
    assert count == 3


def test_sound_filter_on_my_key(topic, read):
    reader, keys = read(topic), [b"constant-1", b"constant-2", b"constant-3"]
    for key in keys:
        produce(topic, key)
    assert [record.key() for record in reader.until_key(keys[-1]) if record.key() in keys] == keys


def test_sound_seek_to_my_offset(topic, read):
    key = new_key()
    assert read(topic, produce(topic, key)).next().key() == key


def test_sound_read_to_a_snapshot(topic, read):
    reader, key = read(topic), new_key()
    produce(topic, key)
    end = reader.end()
    assert key in [record.key() for record in reader.until(lambda record: record.offset() == end - 1)]


def test_sound_created_topic_of_my_own(read):
    topic, key = create(named(uuid.uuid4())), new_key()
    produce(topic, key)
    assert read(topic, 0).drain(quiet=0.3) == [key]


def test_sound_auto_created_topic_of_my_own(read):
    topic, key = named(uuid.uuid4()), new_key()
    produce(topic, key)
    assert read(topic, 0).drain(quiet=0.3) == [key]
