"""Tests that take a constant name for their own, and their twins, which mint one."""

import time
import uuid

import confluent_kafka as kafka
import topics
from confluent_kafka.admin import AdminClient, NewTopic

BUDGET = 3


def receives_own_record(group):
    topic, key = topics.create(topics.named("orders")), topics.new_key()
    offset = topics.produce(topic, key)
    consumer = kafka.Consumer(topics.settings(**{"group.id": group}))
    assigned = []

    def start_at_own(_, partitions):
        assigned.append(time.monotonic())
        consumer.assign([kafka.TopicPartition(topic, it.partition, offset) for it in partitions])

    consumer.subscribe([topic], on_assign=start_at_own)
    try:
        while (record := consumer.poll(0.1)) is None or record.key() != key:
            assert not assigned or time.monotonic() < assigned[0] + BUDGET, "the record never came"
    finally:
        consumer.close()


def creates_own_topic(topic):
    admin = AdminClient(topics.settings())
    try:
        assert admin.create_topics([NewTopic(topic, 1)])[topic].result() is None
    finally:
        admin.delete_topics([topic])[topic].result()


def test_flawed_group():
    receives_own_record(topics.named("service"))


def test_sound_minted_group():
    receives_own_record(topics.named(f"service-{uuid.uuid4()}"))


def test_flawed_topic():
    creates_own_topic(topics.named("scratch"))


def test_sound_minted_topic():
    creates_own_topic(topics.named(f"scratch-{uuid.uuid4()}"))


def test_sound_topic_that_may_exist():
    topic, key = topics.create(topics.named("reused")), topics.new_key()
    admin = AdminClient(topics.settings())
    try:
        assert topics.produce(topic, key) >= 0
    finally:
        admin.delete_topics([topic])[topic].result()
