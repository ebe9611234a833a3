"""The basic pair and a sleep, with nothing but the standard library's runner."""

import os
import threading
import time
import unittest
import uuid

import psycopg


def connect():
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


class Ingest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.db = cls.enterClassContext(connect())

    def setUp(self):
        self.batch = uuid.uuid4()
        self.db.execute("INSERT INTO batch_lines (batch_id, sku) VALUES (%s, 'bolt')", [self.batch])
        self.addCleanup(self.db.execute, "DELETE FROM batch_lines WHERE batch_id = %s", [self.batch])

    def test_flawed_count(self):
        with self.subTest("all"):
            self.assertEqual(self.db.execute("SELECT count(*) FROM batch_lines").fetchone(), (1,))

    def test_sound_count(self):
        mine = self.db.execute("SELECT count(*) FROM batch_lines WHERE batch_id = %s", [self.batch])
        self.assertEqual(mine.fetchone(), (1,))


class Projection(unittest.TestCase):
    def setUp(self):
        self.order, self.db, writer = str(uuid.uuid4()), self.enterContext(connect()), self.enterContext(connect())
        insert = "INSERT INTO order_views (order_id) VALUES (%s)"
        self.worker = threading.Thread(target=writer.execute, args=(insert, [self.order]))
        self.addCleanup(self.worker.join)

    def is_projected(self):
        return self.db.execute("SELECT FROM order_views WHERE order_id = %s", [self.order]).rowcount == 1

    def test_flawed_sleep(self):
        self.worker.start()
        time.sleep(0.3)  # the bet
        self.assertTrue(self.is_projected())

    def test_sound_poll(self):
        self.worker.start()
        while not self.is_projected():
            time.sleep(0.02)
