"""A service that is up before the tests. It notes each order in the read model, and prints its key."""

import os

import confluent_kafka as kafka
import psycopg
from topics import create, named, settings

consumer = kafka.Consumer(settings(**{"group.id": named("projector"), "auto.offset.reset": "earliest"}))
consumer.subscribe([create(named("orders"))], on_assign=lambda *_: print("ready", flush=True))
with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
    while True:
        if record := consumer.poll(1):
            assert record.error() is None, record.error()
            db.execute("INSERT INTO order_views (order_id) VALUES (%s)", [record.key().decode()])
            print(record.key().decode(), flush=True)
