"""TESTS tests that all leave a row in one table. SEED picks the one whose row fails the test that runs first.

With SHARES_A_CONSTANT the victim looks for that row by its value. Without, nothing on the wire ties the two together.
Run as a script, it prints the schema.
"""

import os
import random
import uuid

import psycopg
import pytest

TESTS = int(os.environ.get("TESTS", "10"))
POLLUTER = random.Random(int(os.environ.get("SEED", "0"))).randrange(TESTS)


@pytest.fixture(scope="session")
def db():
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
        yield db


def test_flawed(db):
    if os.environ.get("SHARES_A_CONSTANT"):
        assert not db.execute("SELECT FROM parcels WHERE label = %s", [f"parcel-{POLLUTER}"]).rowcount
    else:
        assert (f"parcel-{POLLUTER}",) not in db.execute("SELECT label FROM parcels").fetchall()


@pytest.mark.parametrize("number", range(TESTS), ids=lambda number: "polluter" if number == POLLUTER else None)
def test_sound(db, number):
    db.execute("INSERT INTO parcels (ref, label) VALUES (%s, %s)", [ref := uuid.uuid4(), f"parcel-{number}"])
    assert db.execute("SELECT FROM parcels WHERE ref = %s", [ref]).rowcount == 1


if __name__ == "__main__":
    print("CREATE TABLE parcels (id serial PRIMARY KEY, ref uuid NOT NULL, label text NOT NULL);")
