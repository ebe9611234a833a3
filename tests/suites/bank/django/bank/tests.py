import os
import uuid

from django.test import TestCase, TransactionTestCase

from . import services
from .models import Member, Subscription, Wallet

COMMITS = "ROLLS_BACK" not in os.environ


class Bank(TransactionTestCase if COMMITS else TestCase):
    def setUp(self):
        self.key = Wallet.objects.create(balance=99).pk
        # Set-up is not the application, whatever it calls.
        services.reset(self.key)
        wallet = Wallet.objects.get(pk=self.key)
        wallet.balance -= 5
        wallet.save()

    def adds_five(self, service):
        service(self.key)
        self.assertEqual(Wallet.objects.get(pk=self.key).balance, 105)

    def adds_one(self, service, model=Member):
        email = f"{uuid.uuid4()}@example.com"
        service(email)
        self.assertEqual(model.objects.filter(email=email).count(), 1)

    def test_flawed_deposit(self):
        self.adds_five(services.deposit)

    def test_flawed_label(self):
        services.label(self.key)
        self.assertEqual(Wallet.objects.get(pk=self.key).labels["colour"], "red")

    def test_flawed_sign_up(self):
        self.adds_one(services.sign_up)

    def test_flawed_subscribe(self):
        self.adds_one(services.subscribe, Subscription)

    def test_sound_for_update(self):
        self.adds_five(services.deposit_for_update)

    def test_sound_atomic(self):
        self.adds_five(services.deposit_atomically)

    def test_sound_version(self):
        self.adds_five(services.deposit_with_version)

    def test_sound_advisory_lock(self):
        self.adds_five(services.deposit_with_advisory_lock)

    def test_sound_independent(self):
        self.adds_five(services.reset)

    def test_sound_on_conflict(self):
        self.adds_one(services.sign_up_on_conflict)

    def test_sound_caught_violation(self):
        self.adds_one(services.sign_up_catching)

    if COMMITS:

        def test_flawed_serializable(self):
            self.adds_five(services.deposit_serializably)

        def test_sound_retry(self):
            self.adds_five(services.deposit_with_retry)
