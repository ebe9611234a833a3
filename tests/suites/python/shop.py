"""The application that the timing tests are about."""

import contextlib
import os
import threading
import time
import uuid

import confluent_kafka as kafka
import psycopg
from topics import Reader, create, named, settings

FIND = "SELECT count(*) FROM order_views WHERE order_id = %s"


def connect():
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


def eventually(is_so, budget):
    deadline = time.monotonic() + budget
    while not is_so():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


class Shop:
    """The application: one worker, with a read model in Postgres and another in memory."""

    def __init__(self, db, stack):
        self.db, self.stack, self.order = db, stack, str(uuid.uuid4())
        self.worker = stack.enter_context(connect())
        self.memory, self.done, self.ready = set(), threading.Event(), threading.Event()

    def in_background(self, work, repeats=False):
        stop = threading.Event()

        def run():
            work()
            while repeats and not stop.is_set():
                work()

        thread = threading.Thread(target=run)
        thread.start()
        self.stack.callback(thread.join)
        self.stack.callback(stop.set)

    def project(self, order, steps=1, transactional=False):
        with self.worker.transaction() if transactional else contextlib.nullcontext():
            for step in range(steps):
                self.worker.execute("INSERT INTO order_views (order_id, step) VALUES (%s, %s)", [order, step])
        self.done.set()

    def submit(self, work_time=0, **how):
        self.in_background(lambda: time.sleep(work_time) or self.project(self.order, **how))

    def rows(self):
        return self.db.execute(FIND, [self.order]).fetchone()[0]

    def remembers(self):
        return self.order in self.memory

    def listen(self):
        def work():
            if not self.ready.is_set():
                self.worker.execute("LISTEN orders")
                self.ready.set()
            self.memory.update(notice.payload for notice in self.worker.notifies(timeout=0.02, stop_after=1))

        self.in_background(work, repeats=True)

    def notify(self):
        self.db.execute("SELECT pg_notify('orders', %s)", [self.order])

    def consume(self, handle, as_group=False):
        self.topic, self.producer = create(named("orders")), kafka.Producer(settings(**{"linger.ms": 0}))
        self.producer.list_topics(self.topic)
        if as_group:
            consumer = kafka.Consumer(settings(**{"group.id": self.order, "enable.partition.eof": True}))
            consumer.subscribe([self.topic])
        else:
            consumer = Reader(self.topic).consumer
        self.stack.callback(consumer.close)

        def work():
            if record := consumer.poll(0.02):
                # The end of the partition is the sign that the consumer has its position.
                self.ready.set() if record.error() else handle(record.key().decode())

        self.in_background(work, repeats=True)

    def publish(self):
        self.producer.produce(self.topic, b"{}", self.order)
        self.producer.flush()


@contextlib.contextmanager
def open_shop(db):
    with contextlib.ExitStack() as stack:
        shop = Shop(db, stack)
        if os.environ.get("POLLER"):
            poller = stack.enter_context(connect())
            shop.in_background(lambda: poller.execute(FIND, ["another order"]) and time.sleep(0.01), repeats=True)
        yield shop
