"""The flawed test passes only on a database that no earlier run has used."""

import uuid

from test_tenancy import one


def subscribe_once(db, feed):
    db.execute("INSERT INTO jobs (queue) VALUES (%s)", [feed])
    assert one(db, "SELECT count(*) FROM jobs WHERE queue = %s", feed) == 1


def test_flawed_the_last_run_left_nothing(db):
    subscribe_once(db, "morning-news")


def test_sound_the_last_run_left_nothing(db):
    subscribe_once(db, uuid.uuid4().hex)
