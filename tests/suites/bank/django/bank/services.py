from django.db import OperationalError, connection, transaction
from django.db.models import F

from .models import Member, Subscription, Wallet


def deposit(key):
    wallet = Wallet.objects.get(pk=key)
    wallet.balance += 5
    wallet.save()


def label(key):
    wallet = Wallet.objects.get(pk=key)
    wallet.labels = {**wallet.labels, "colour": "red"}
    wallet.save(update_fields=["labels"])


@transaction.atomic
def deposit_for_update(key):
    wallet = Wallet.objects.select_for_update().get(pk=key)
    wallet.balance += 5
    wallet.save()


def deposit_atomically(key):
    wallet = Wallet.objects.get(pk=key)
    wallet.balance = F("balance") + 5
    wallet.save(update_fields=["balance"])


def deposit_with_version(key):
    wallet = Wallet.objects.get(pk=key)
    unchanged = Wallet.objects.filter(pk=key, version=wallet.version)
    if not unchanged.update(balance=wallet.balance + 5, version=wallet.version + 1):
        deposit_with_version(key)


@transaction.atomic
def deposit_with_advisory_lock(key):
    connection.cursor().execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [str(key)])
    deposit(key)


def reset(key):
    wallet = Wallet.objects.get(pk=key)
    wallet.balance = 105
    wallet.save(update_fields=["balance"])


@transaction.atomic
def deposit_serializably(key):
    connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
    deposit(key)


def deposit_with_retry(key):
    try:
        deposit_serializably(key)
    except OperationalError:
        deposit_with_retry(key)


def sign_up(email):
    if not Member.objects.filter(email=email).exists():
        Member.objects.create(email=email)


def subscribe(email):
    Subscription.objects.get_or_create(email=email)


def sign_up_on_conflict(email):
    if not Member.objects.filter(email=email).exists():
        Member.objects.bulk_create([Member(email=email)], ignore_conflicts=True)


def sign_up_catching(email):
    Member.objects.get_or_create(email=email)
