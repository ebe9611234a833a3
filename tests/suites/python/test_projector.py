"""Tests of projector.py, which they neither start nor stop."""

import time

from shop import eventually
from topics import named, new_key, produce


def order(db):
    key = new_key()
    produce(named("orders"), key)
    return lambda: db.execute("SELECT FROM order_views WHERE order_id = %s", [key.decode()]).rowcount


def test_flawed_sleep(db):
    is_projected = order(db)
    time.sleep(0.5)
    assert is_projected()


def test_sound_poll(db):
    eventually(order(db), 10)
