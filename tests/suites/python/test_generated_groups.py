"""TESTS sound tests, drawn from SEED, in groups that each share a table. Each is correct as its suite is run.

Run as a script, it prints their schema.
"""

import dataclasses
import os
import random
import uuid

import psycopg
import pytest

WIPES = ["TRUNCATE {}", "TRUNCATE {} RESTART IDENTITY CASCADE", "DELETE FROM {}"]


@dataclasses.dataclass
class Group:
    table: str
    habit: str
    wipe: str
    ref: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


def connect(**options):
    return psycopg.connect(os.environ["DATABASE_URL"], **options)


def add(db, group, amount, ref=None):
    insert = f"INSERT INTO {group.table} (ref, amount) VALUES (%s, %s) RETURNING id"
    return db.execute(insert, [ref or uuid.uuid4(), amount]).fetchone()[0]


def starts_empty(db, group):
    assert db.execute(f"SELECT count(*) FROM {group.table}").fetchone() == (0,)


def counts_all(db, group):
    assert len({add(db, group, 1), add(db, group, 2)}) == db.execute(f"SELECT FROM {group.table}").rowcount


def sums_all(db, group):
    add(db, group, 5)
    assert db.execute(f"SELECT sum(amount) FROM {group.table} WHERE amount > 0").fetchone() == (5,)


def updates_all(db, group):
    add(db, group, 1)
    assert db.execute(f"UPDATE {group.table} SET amount = 0").rowcount == 1


def takes_the_first(db, group):
    assert add(db, group, 3) == db.execute(f"SELECT id FROM {group.table} ORDER BY id LIMIT 1").fetchone()[0]


def own(db, group):
    return db.execute(f"SELECT amount FROM {group.table} WHERE ref = %s", [group.ref]).fetchall()


def is_absent(db, group):
    assert own(db, group) == []


def creates(db, group):
    add(db, group, 1, group.ref)


def reads(db, group):
    assert own(db, group) == [(1,)]


def changes(db, group):
    assert db.execute(f"UPDATE {group.table} SET amount = 2 WHERE ref = %s", [group.ref]).rowcount == 1


def reads_the_change(db, group):
    assert own(db, group) == [(2,)]


def removes(db, group):
    assert db.execute(f"DELETE FROM {group.table} WHERE ref = %s", [group.ref]).rowcount == 1


def story(rng):
    """Each test builds on the ones before it."""
    parts = [[is_absent], [changes, reads_the_change], [removes], [is_absent]]
    before, change, removal, after = (part * (rng.random() < 0.5) for part in parts)
    return [*before, creates, reads, *change, *removal, *(after if removal else [])]


def groups():
    rng, left = random.Random(int(os.environ.get("SEED", "0"))), int(os.environ.get("TESTS", "10"))
    while left > 0:
        habit = rng.choice(["wipes_first", "wipes_after", "rolls_back", "builds_on"])
        group = Group(f"shelf_{left}", habit, rng.choice(WIPES))
        writing = rng.choices([counts_all, sums_all, updates_all, takes_the_first], k=rng.randint(2, 5))
        owning = writing + [starts_empty] * (rng.random() < 0.5)
        steps = story(rng) if habit == "builds_on" else rng.sample(owning, len(owning))
        left -= len(steps)
        yield group, steps


@pytest.fixture
def db(group):
    with connect(autocommit=group.habit != "rolls_back") as db:
        if group.habit == "wipes_first":
            db.execute(group.wipe.format(group.table))
        yield db
        if group.habit == "wipes_after":
            db.execute(group.wipe.format(group.table))
        db.rollback()


CASES = [
    pytest.param(group, step, id=f"{group.table}-{group.habit}-{at}-{step.__name__}")
    for group, steps in groups()
    for at, step in enumerate(steps)
]


@pytest.mark.parametrize(("group", "step"), CASES)
def test_sound(db, group, step):
    step(db, group)


if __name__ == "__main__":
    for group, _ in groups():
        print(f"CREATE TABLE {group.table} (id serial PRIMARY KEY, ref uuid NOT NULL, amount int NOT NULL);")
