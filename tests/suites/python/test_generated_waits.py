"""TESTS sound tests, drawn from SEED, with workers, polls, signals, leases and deadlines. Each has a second to spare.

Run as a script, it prints their schema.
"""

import contextlib
import dataclasses
import datetime
import os
import random
import select
import threading
import time
import uuid

import psycopg
import pytest

SCHEMA = """CREATE TABLE steps (job uuid, step int, until timestamptz);
CREATE FUNCTION add_step(uuid, int) RETURNS void LANGUAGE sql AS 'INSERT INTO steps VALUES ($1, $2)'"""
WRITES = ["INSERT INTO steps VALUES (%s, %s)", "SELECT add_step(%s, %s)"]
# A hook reports the first, and not the second.
PAUSES = {"sleep": time.sleep, "select": lambda seconds: select.select([], [], [], seconds)}


@dataclasses.dataclass
class Case:
    number: int
    story: str
    work: float
    steps: int
    write: str
    is_transactional: bool
    connects_late: bool
    spare: float
    interval: float
    pause: str
    nap: float
    afterwards: float

    def __str__(self):
        return f"{self.number}-{self.story}"


def connect():
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def in_seconds(seconds):
    return datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=seconds)


class World:
    def __init__(self, case, stack):
        self.case, self.stack, self.job = case, stack, uuid.uuid4()
        self.db, self.done, self.stopping = stack.enter_context(connect()), threading.Event(), threading.Event()
        self.pause = PAUSES[case.pause]
        self.budget = case.work + case.spare

    def in_background(self, work):
        ready = None if self.case.connects_late else self.stack.enter_context(connect())

        def run():
            with contextlib.nullcontext(ready) if ready else connect() as own:
                work(own)

        thread = threading.Thread(target=run)
        thread.start()
        self.stack.callback(thread.join)
        self.stack.callback(self.stopping.set)
        return thread

    def submit(self, after=0):
        def work(own):
            self.stopping.wait(self.case.work + after)
            with own.transaction() if self.case.is_transactional else contextlib.nullcontext():
                for step in range(self.case.steps):
                    own.execute(self.case.write, [self.job, step])
            own.execute("SELECT pg_notify(%s, '')", [self.job.hex])
            self.done.set()

        return self.in_background(work)

    def is_stored(self):
        return self.db.execute("SELECT FROM steps WHERE job = %s", [self.job]).rowcount == self.case.steps

    def is_leased(self):
        query = "SELECT until > clock_timestamp() FROM steps WHERE job = %s"
        return self.db.execute(query, [self.job]).fetchone()[0]

    def poll(self, is_so):
        deadline = time.monotonic() + self.budget
        while not is_so():
            assert time.monotonic() < deadline
            self.pause(self.case.interval)


def polls(world):
    world.submit()
    world.poll(world.is_stored)


def polls_and_asserts(world):
    world.submit()
    deadline = time.monotonic() + world.budget
    while not world.is_stored() and time.monotonic() < deadline:
        world.pause(world.case.interval)
    assert world.is_stored()


def naps_then_polls(world):
    world.submit()
    world.pause(world.case.nap)
    world.poll(world.is_stored)


def naps_then_polls_its_memory(world):
    world.submit()
    world.pause(world.case.nap)
    world.poll(world.done.is_set)


def polls_then_awaits_a_signal(world):
    polls(world)
    assert world.done.wait(world.case.spare)


def awaits_a_signal(world):
    world.submit()
    assert world.done.wait(world.budget)
    world.pause(world.case.nap)
    assert world.is_stored()


def joins(world):
    world.submit().join(world.budget)
    assert world.is_stored()


def listens(world):
    world.db.execute(f'LISTEN "{world.job.hex}"')
    world.submit()
    assert list(world.db.notifies(timeout=world.budget, stop_after=1))
    assert world.is_stored()


def says_not_yet(world):
    world.submit(after=world.case.spare)
    assert not world.is_stored()
    assert world.done.wait(world.budget + world.case.spare)


def renews_a_lease(world):
    beat = 2 * world.case.interval
    lease = world.case.spare + beat
    world.db.execute("INSERT INTO steps VALUES (%s, 0, %s)", [world.job, in_seconds(lease)])

    def renew(own):
        while not world.stopping.wait(beat):
            if world.case.is_transactional:
                own.execute("UPDATE steps SET until = now() + %s * interval '1s' WHERE job = %s", [lease, world.job])
            else:
                own.execute("UPDATE steps SET until = %s WHERE job = %s", [in_seconds(lease), world.job])

    world.in_background(renew)
    for _ in range(world.case.steps):
        world.pause((lease + 0.2) / world.case.steps)
        assert world.is_leased()


def outlives_a_ttl(world):
    insert = "INSERT INTO steps VALUES (%s, 0, %s)"
    world.in_background(lambda own: own.execute(insert, [world.job, in_seconds(world.case.spare)])).join()
    assert world.is_leased()
    world.pause(world.case.spare + 0.05)
    assert not world.is_leased()


def waits_for_a_lock(world):
    world.db.execute("INSERT INTO steps VALUES (%s, 0)", [world.job])
    world.db.execute(f"SET lock_timeout = {int(world.budget * 1000)}")
    bump = "UPDATE steps SET step = step + 1 WHERE job = %s RETURNING step"

    def hold(own):
        with own.transaction():
            own.execute(bump, [world.job])
            world.done.set()
            world.stopping.wait(world.case.work)

    world.in_background(hold)
    assert world.done.wait(world.case.spare)
    assert world.db.execute(bump, [world.job]).fetchone() == (2,)


STORIES = {
    it.__name__: it
    for it in [
        *(polls, polls_and_asserts, naps_then_polls, naps_then_polls_its_memory, polls_then_awaits_a_signal),
        *(awaits_a_signal, joins, listens, says_not_yet, renews_a_lease, outlives_a_ttl, waits_for_a_lock),
    ]
}


def cases():
    draw = random.Random(int(os.environ["SEED"])).choice
    for number in range(int(os.environ["TESTS"])):
        yield Case(
            number,
            story=draw(list(STORIES)),
            work=draw([0, 0.02, 0.2]),
            steps=draw([1, 2, 3]),
            write=draw(WRITES),
            is_transactional=draw([False, True]),
            connects_late=draw([False, True]),
            spare=draw([1, 1, 1.5]),
            interval=draw([0.01, 0.1, 0.3]),
            pause=draw(list(PAUSES)),
            nap=draw([0, 0.1, 0.4, 1]),
            afterwards=draw([0, 0, 0, 0.2, 1]),
        )


@pytest.mark.parametrize("case", list(cases()), ids=str)
def test_sound(case):
    with contextlib.ExitStack() as stack:
        world = World(case, stack)
        STORIES[case.story](world)
        world.pause(case.afterwards)


if __name__ == "__main__":
    print(SCHEMA)
