"""Mixed traffic that checks its own data: nothing may be lost, repeated or reordered.

A stream of records and rows runs throughout. Each line on standard input asks for one visit by new clients,
which is the same each time. At the end of the input it prints how much it has checked.
"""

import contextlib
import os
import sys
import threading
import time
import uuid

import confluent_kafka as kafka
import psycopg
from confluent_kafka.admin import AdminClient
from topics import PATIENCE, Reader, create, named, new_key, produce, settings

STREAM, VISITS, OWNER = create(named("stream"), 2), create(named("visits")), uuid.uuid4()
sent, received, done = [[], []], [[], []], threading.Event()
own = set()


def connect():
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def send():
    producer = kafka.Producer(settings(**{"enable.idempotence": True}))
    while not done.wait(0.02):
        for partition, keys in enumerate(sent):
            keys.append(new_key())
            own.add(keys[-1])
            producer.produce(STREAM, b"{}", keys[-1], partition)
    assert producer.flush(PATIENCE) == 0


def project():
    consumer = kafka.Consumer(settings(**{"group.id": named("projector"), "auto.offset.reset": "earliest"}))
    consumer.subscribe([STREAM])
    with connect() as db:
        while sender.is_alive() or len(received[0] + received[1]) < len(own):
            if (record := consumer.poll(0.1)) and record.key() in own:
                keys = received[record.partition()]
                keys.append(record.key())
                assert keys[-1] == sent[record.partition()][len(keys) - 1]
                db.execute("INSERT INTO batch_lines (batch_id, sku) VALUES (%s, %s)", [OWNER, keys[-1].decode()])
    consumer.close()


def visit():
    key, reader = new_key(), Reader(VISITS)
    produce(VISITS, key)
    reader.until_key(key)
    reader.consumer.close()
    admin = AdminClient(settings())
    with contextlib.suppress(kafka.KafkaException):
        admin.delete_topics([create(named("scratch"))])[named("scratch")].result()
    with connect() as listener, connect() as writer:
        listener.execute("LISTEN visits")
        for step in range(3):
            writer.execute("INSERT INTO order_views VALUES (%s, %s)", [key.decode(), step])
            writer.execute("SELECT pg_notify('visits', %s)", [str(step)])
        time.sleep(0.05)
        assert [notice.payload for notice in listener.notifies(stop_after=3)] == ["0", "1", "2"]
        steps = "SELECT step FROM order_views WHERE order_id = %s"
        assert listener.execute(steps + " ORDER BY step", [key.decode()]).fetchall() == [(0,), (1,), (2,)]
        assert sorted(listener.execute(steps, [key.decode()])) == [(0,), (1,), (2,)]


def stop_on(failure):
    print(repr(failure.exc_value), file=sys.stderr)
    os._exit(1)


threading.excepthook = stop_on
sender, projector = threading.Thread(target=send, daemon=True), threading.Thread(target=project, daemon=True)
sender.start()
projector.start()
while not received[0]:
    time.sleep(0.01)
for _ in sys.stdin:
    visit()
    print("visited", flush=True)
done.set()
projector.join(PATIENCE)
assert received == sent
with connect() as db:
    rows = [sku.encode() for (sku,) in db.execute("SELECT sku FROM batch_lines ORDER BY id")]
assert sorted(rows) == sorted(own)
assert all([key for key in rows if key in members] == keys for keys in sent for members in [set(keys)])
print(len(own), "records and rows")
