import threading
import time
import uuid

from django.db import connection
from django.test import TestCase, TransactionTestCase

from ingest.models import Batch, Line


class Ingest(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.batch = Batch.objects.create(name=uuid.uuid4().hex)

    def setUp(self):
        Line.objects.create(batch=self.batch, sku="bolt")

    def test_flawed_count(self):
        self.assertEqual(Line.objects.count(), 1)

    def test_sound_count(self):
        self.assertEqual(self.batch.line_set.count(), 1)


class Background(TransactionTestCase):
    def setUp(self):
        self.name = uuid.uuid4().hex
        self.worker = threading.Thread(target=lambda: (Batch.objects.create(name=self.name), connection.close()))
        self.addCleanup(self.worker.join)

    def test_flawed_sleep(self):
        self.worker.start()
        time.sleep(0.4)  # the bet
        self.assertTrue(Batch.objects.filter(name=self.name).exists())

    def test_sound_poll(self):
        self.worker.start()
        while not Batch.objects.filter(name=self.name).exists():
            time.sleep(0.02)
