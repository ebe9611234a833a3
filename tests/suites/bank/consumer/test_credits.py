import json
import os
import threading
import uuid

import confluent_kafka as kafka
import credits
import psycopg
import pytest
from shop import eventually
from topics import Reader, create, named, new_key, produce, settings


def connect():
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def consume(consumer, handle, stop):
    with connect() as db:
        while not stop.is_set():
            if record := consumer.poll(0.05):
                with db.transaction():
                    handle(db, json.loads(record.value()) | {"position": f"0:{record.offset()}"})
                consumer.commit(record, asynchronous=False)
    consumer.close()


@pytest.fixture
def credit_with():
    topic, wallet, stop, workers = create(named("credits")), str(uuid.uuid4()), threading.Event(), []
    consumer = kafka.Consumer(settings(**{"group.id": named("bank"), "enable.auto.commit": False}))
    consumer.assign([kafka.TopicPartition(topic, 0, Reader(topic).end())])

    def credit(handle):
        workers.append(threading.Thread(target=consume, args=(consumer, handle, stop)))
        workers[0].start()
        produce(topic, new_key(), json.dumps({"id": str(uuid.uuid4()), "wallet": wallet, "amount": 5}))
        eventually(lambda: db.execute("SELECT FROM wallets WHERE id = %s AND balance > 0", [wallet]).rowcount, 30)

    with connect() as db:
        db.execute("INSERT INTO wallets VALUES (%s, 0)", [wallet])
        yield credit
        stop.set()
        workers[0].join()


def test_flawed_add(credit_with):
    credit_with(credits.add)


def test_flawed_note(credit_with):
    credit_with(credits.note)


def test_sound_dedupe_key(credit_with):
    credit_with(credits.add_once)


def test_sound_look_first(credit_with):
    credit_with(credits.add_unless_seen)


def test_sound_position(credit_with):
    credit_with(credits.add_once_per_position)


def test_sound_overwrite(credit_with):
    credit_with(credits.overwrite)
