"""Each flawed test bets that a sleep is long enough. The sound ones wait for what they need.

With POLLER set, an unrelated poller reads the read model throughout.
"""

import time

import pytest
from shop import eventually


@pytest.mark.parametrize("ms", [50, 200, 1500, 5000])
def test_flawed_autocommit_worker(shop, ms):
    shop.submit()
    time.sleep(ms / 1000)
    assert shop.rows() == 1


def test_flawed_transactional_worker(shop):
    shop.submit(steps=2, transactional=True)
    time.sleep(0.2)
    assert shop.rows() == 2


@pytest.mark.parametrize("ms", [400, 5000])
def test_sound_poll(shop, ms):
    shop.submit(work_time=0.03)
    eventually(shop.rows, ms / 1000)


def test_sound_poll_on_five_writes(shop):
    shop.submit(work_time=0.03, steps=5)
    eventually(lambda: shop.rows() == 5, 0.4)


def test_sound_sleep_then_poll(shop):
    shop.submit()
    time.sleep(0.2)
    eventually(shop.rows, 5)


def test_sound_signal(shop):
    shop.submit()
    assert shop.done.wait(5)
    assert shop.rows() == 1


def test_sound_signal_with_a_tight_timeout(shop):
    shop.submit()
    assert shop.done.wait(0.2)
    assert shop.rows() == 1


def test_sound_sleep_after_an_awaited_write(shop):
    shop.project(shop.order)
    time.sleep(0.2)
    assert shop.rows() == 1


def test_flawed_kafka_into_postgres(shop):
    shop.consume(shop.project)
    shop.publish()
    time.sleep(0.2)
    assert shop.rows() == 1


def test_sound_kafka_into_postgres(shop):
    shop.consume(shop.project)
    shop.publish()
    eventually(shop.rows, 5)


def test_flawed_kafka_into_memory(shop):
    shop.consume(shop.memory.add)
    shop.publish()
    time.sleep(0.2)
    assert shop.remembers()


@pytest.mark.parametrize("ms", [400, 5000])
def test_sound_kafka_into_memory(shop, ms):
    shop.consume(shop.memory.add)
    shop.publish()
    eventually(shop.remembers, ms / 1000)


def test_flawed_notify(shop):
    shop.listen()
    assert shop.ready.wait(5)
    shop.notify()
    time.sleep(0.2)
    assert shop.remembers()


def test_flawed_listen(shop):
    shop.listen()
    time.sleep(0.2)
    shop.notify()
    eventually(shop.remembers, 1)


def test_sound_listen_and_notify(shop):
    shop.listen()
    assert shop.ready.wait(5)
    shop.notify()
    eventually(shop.remembers, 5)


def test_flawed_partition_assignment(shop):
    shop.consume(shop.memory.add, as_group=True)
    time.sleep(1.5)
    shop.publish()
    eventually(shop.remembers, 1)


def test_sound_partition_assignment(shop):
    shop.consume(shop.memory.add, as_group=True)
    assert shop.ready.wait(30)
    shop.publish()
    eventually(shop.remembers, 5)
