"""Kafka keeps order within a partition, and not across them."""

import confluent_kafka as kafka
import topics


def round_trip(partitions):
    """Sends a record to each of the partitions in turn. Returns their keys as sent and as read."""
    topic = topics.create(topics.named("steps"), partitions=2)
    readers = [topics.Reader(topic, partition=partition) for partition in (0, 1)]
    consumer, starts = readers[0].consumer, [kafka.TopicPartition(topic, at, it.end()) for at, it in enumerate(readers)]
    readers[1].consumer.close()
    consumer.assign(starts)
    producer, sent = kafka.Producer(topics.settings()), [topics.new_key() for _ in partitions]
    for key, partition in zip(sent, partitions, strict=True):
        producer.produce(topic, b"{}", key, partition)
        producer.flush(topics.PATIENCE)
    read = [readers[0].next().key() for _ in sent]
    consumer.close()
    return sent, read


def test_flawed_order_across_partitions():
    sent, read = round_trip([0, 1])
    assert read == sent


def test_sound_order_within_a_partition():
    sent, read = round_trip([0, 1, 0])
    assert sorted(read) == sorted(sent)
    assert read.index(sent[0]) < read.index(sent[2])
