"""Waits that are judged one by one."""

import time

import confluent_kafka as kafka
from shop import eventually
from topics import named, settings


def test_poll_for_any_row(shop):
    def count():
        return shop.db.execute("SELECT count(*) FROM order_views").fetchone()[0]

    before = count()
    shop.submit(work_time=0.3)
    eventually(lambda: count() > before, 30)


def commit_in_background(shop):
    """Returns a function that says whether the group's offset has been committed."""
    shop.consume(lambda _: None)
    partition = kafka.TopicPartition(named("orders"), 0, 0)
    member, observer = (kafka.Consumer(settings(**{"group.id": shop.order})) for _ in range(2))
    for consumer in member, observer:
        consumer.committed([partition])
        shop.stack.callback(consumer.close)
    shop.in_background(lambda: member.commit(offsets=[kafka.TopicPartition(partition.topic, 0, 0)], asynchronous=False))
    return lambda: observer.committed([kafka.TopicPartition(partition.topic, 0)])[0].offset == 0


def test_flawed_offset_commit(shop):
    is_committed = commit_in_background(shop)
    time.sleep(0.3)
    assert is_committed()


def test_sound_offset_commit(shop):
    is_committed = commit_in_background(shop)
    time.sleep(0.3)
    eventually(is_committed, 5)


def test_bulk_set_up(shop):
    shop.project(shop.order, steps=2000)
    assert shop.rows() == 2000
    shop.submit()
    time.sleep(0.1)
    eventually(lambda: shop.rows() == 2001, 5)
