"""A service that moves dead letters back to their topic, and records each one in Postgres."""

import json

from topics import create, named, new_key, produce


def redrive(db, record):
    order = json.loads(record.value())["id"]
    db.execute("INSERT INTO redriven (order_id) VALUES (%s)", [order])
    db.execute("UPDATE progress SET last_order = %s", [order])
    produce(named("orders"), record.key(), record.value())


def park(read):
    reader, key = read(create(named("dlq"))), new_key()
    produce(reader.topic, key)
    return reader, key


def forget(db, key):
    db.execute("DELETE FROM redriven WHERE order_id = %s", [key.decode()])


def test_flawed_redrive_until_idle(db, read):
    reader, key = park(read)
    try:
        redrive(db, reader.next())
        while record := reader.next(timeout=1):
            redrive(db, record)
    finally:
        forget(db, key)


def test_sound_redrive_until_my_key(db, read):
    reader, key = park(read)
    orders = read(create(named("orders")))
    for record in reader.until_key(key):
        redrive(db, record)
    assert db.execute("SELECT count(*) FROM redriven WHERE order_id = %s", [key.decode()]).fetchone() == (1,)
    assert orders.until_key(key)
    forget(db, key)
