"""A worker polls for a job, and remembers that it saw it. Only the hook shows that a test sleeps on that."""

import asyncio
import os
import threading
import time
import uuid

import asyncpg
import psycopg
import pytest
from shop import eventually

SUBMIT = "INSERT INTO order_views (order_id, step) VALUES (%s, 0)"
FIND = "SELECT step FROM order_views WHERE order_id = %s"


class Queue:
    def __init__(self):
        self.db, self.own = (psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) for _ in range(2))
        self.job, self.started = uuid.uuid4().hex, time.monotonic()
        self.done, self.stopping = threading.Event(), threading.Event()
        self.db.execute(SUBMIT, [self.job])

    def age(self):
        return int((time.monotonic() - self.started) * 1000)

    def repeat(self, step):
        def loop():
            while not self.stopping.is_set():
                step()
                time.sleep(0.02)

        self.worker = threading.Thread(target=loop)
        self.worker.start()

    def work(self, nap=0):
        def step():
            time.sleep(nap)
            if self.own.execute(FIND, [self.job]).rowcount:
                self.done.set()

        self.repeat(step)

    def renew(self):
        renewal = "UPDATE order_views SET step = %s WHERE order_id = %s"
        self.repeat(lambda: self.own.execute(renewal, [self.age(), self.job]))

    def since_renewal(self):
        return self.age() - self.db.execute(FIND, [self.job]).fetchone()[0]

    def stop(self):
        self.stopping.set()
        self.worker.join()


@pytest.fixture
def queue():
    queue = Queue()
    yield queue
    queue.stop()


def test_flawed_sleeps_twice(queue):
    queue.work()
    time.sleep(0.2)  # the bet
    time.sleep(0.1)
    assert queue.done.is_set()


def test_flawed_waits_in_vain_and_stops_the_worker(queue):
    steps = []
    queue.repeat(lambda: steps.append(queue.own.execute(FIND, [queue.job])))
    threading.Event().wait(0.4)  # the bet
    queue.stop()
    assert len(steps) > 1


def test_flawed_gathered_coroutine():
    seen = []

    async def work(pool):
        while len(seen) < 2:
            seen.append(await pool.fetch("SELECT FROM order_views WHERE step = -1"))

    async def look():
        await asyncio.sleep(0.3)  # the bet
        assert len(seen) == 2

    async def main():
        async with asyncpg.create_pool(os.environ["DATABASE_URL"], min_size=1) as pool:
            await asyncio.gather(work(pool), look())

    asyncio.run(main())


def test_sound_wait_for_a_ttl(queue):
    queue.work()
    time.sleep(0.3)
    assert queue.since_renewal() > 250


def test_sound_lease_that_is_renewed(queue):
    queue.renew()
    time.sleep(0.8)
    assert queue.since_renewal() < 600
    assert queue.age() > 600


def test_sound_poll_whose_first_try_succeeds(queue):
    queue.work()
    for _ in range(100):
        time.sleep(0.1)
        if queue.done.is_set():
            break
    assert queue.done.is_set()


def test_sound_sleep_then_poll(queue):
    queue.work()
    time.sleep(0.1)
    eventually(queue.done.is_set, 10)


def test_sound_sleep_then_signal(queue):
    queue.work()
    time.sleep(0.1)
    assert queue.done.wait()


def test_sound_unrolled_retry(queue):
    queue.work()
    time.sleep(0.2)
    if not queue.done.is_set():
        time.sleep(1)
    assert queue.done.is_set()


def test_sound_worker_that_sleeps(queue):
    queue.work(nap=0.1)
    time.sleep(0.01)
    assert queue.done.wait(10)


def test_sound_nothing_happens(queue):
    queue.renew()
    assert not queue.done.wait(0.1)
