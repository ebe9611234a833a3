"""What the Kafka tests share. Every reader starts at the end of its topic, so old records never matter."""

import contextlib
import json
import os
import time
import uuid

import confluent_kafka as kafka
from confluent_kafka.admin import AdminClient, NewTopic

PATIENCE = 30


def settings(**extra):
    if "CA_FILE" in os.environ:
        extra["ssl.ca.location"] = os.environ["CA_FILE"]
    return {"bootstrap.servers": os.environ["KAFKA_BROKERS"], **json.loads(os.environ.get("LOGIN", "{}")), **extra}


def named(name):
    return f"{os.environ['PREFIX']}.{name}"


def create(topic, partitions=1, **config):
    admin = AdminClient(settings())
    with contextlib.suppress(kafka.KafkaException):
        admin.create_topics([NewTopic(topic, partitions, config=config)])[topic].result()
    return topic


def new_key():
    return f"order-{uuid.uuid4()}".encode()


def produce(topic, key, value=None, **config):
    """Returns the record's offset."""
    producer, delivered = kafka.Producer(settings(**config)), []
    value = value or json.dumps({"id": key.decode(), "attempts": 3})
    producer.produce(topic, value, key, on_delivery=lambda error, record: delivered.append(error or record.offset()))
    producer.flush(PATIENCE)
    assert isinstance(delivered[0], int | None), delivered
    return delivered[0]


class Reader:
    def __init__(self, topic, offset=None, partition=0):
        self.topic, self.partition = topic, partition
        self.consumer = kafka.Consumer(settings(**{"group.id": named("unused"), "enable.auto.commit": False}))
        self.consumer.assign([kafka.TopicPartition(topic, partition, self.end() if offset is None else offset)])

    def end(self):
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return self.consumer.get_watermark_offsets(kafka.TopicPartition(self.topic, self.partition), PATIENCE)[
                    1
                ]
            except kafka.KafkaException:
                # A new topic has no leader for a moment.
                assert time.monotonic() < deadline

    def next(self, timeout=PATIENCE):
        record = self.consumer.poll(timeout)
        assert record is None or record.error() is None, record.error()
        return record

    def until(self, is_last):
        records = [self.next()]
        while not is_last(records[-1]):
            records.append(self.next())
        return records

    def until_key(self, key):
        return self.until(lambda record: record.key() == key)

    def drain(self, quiet=1, budget=3):
        """The keys read until the topic has been quiet."""
        keys, deadline = [self.next().key()], time.monotonic() + budget
        while record := self.next(quiet):
            keys.append(record.key())
            assert time.monotonic() < deadline, "still draining"
        return keys
