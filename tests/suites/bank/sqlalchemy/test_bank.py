import os
import uuid

import bank
import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

COMMITS = "ROLLS_BACK" not in os.environ
engine = create_engine(os.environ["DATABASE_URL"].replace("postgres://", "postgresql://"))


@pytest.fixture
def session():
    with engine.connect() as connection:
        if not COMMITS:
            connection.begin()
        with Session(engine if COMMITS else connection, join_transaction_mode="create_savepoint") as opened:
            yield opened


@pytest.fixture
def adds_five(session):
    key = uuid.uuid4()
    session.add_all([bank.Wallet(id=key, balance=95), bank.VersionedWallet(id=key, balance=100)])
    session.commit()
    # A fixture is not the application, whatever it calls.
    bank.deposit(session, key)

    def check(service, model=bank.Wallet):
        service(session, key)
        assert session.get(model, key).balance == 105

    return check


@pytest.fixture
def adds_one(session):
    def check(service, model=bank.Member):
        email = f"{uuid.uuid4()}@example.com"
        service(session, email)
        assert len(bank.find(session, model, email)) == 1

    return check


def test_flawed_deposit(adds_five):
    adds_five(bank.deposit)


def test_flawed_sign_up(adds_one):
    adds_one(bank.sign_up)


def test_flawed_subscribe(adds_one):
    adds_one(bank.subscribe, bank.Subscription)


def test_sound_for_update(adds_five):
    adds_five(bank.deposit_for_update)


def test_sound_atomic(adds_five):
    adds_five(bank.deposit_atomically)


def test_sound_version(adds_five):
    adds_five(bank.deposit_with_version, bank.VersionedWallet)


def test_sound_advisory_lock(adds_five):
    adds_five(bank.deposit_with_advisory_lock)


def test_sound_independent(adds_five):
    adds_five(bank.reset)


def test_sound_on_conflict(adds_one):
    adds_one(bank.sign_up_on_conflict)


def test_sound_caught_violation(adds_one):
    adds_one(bank.sign_up_catching)


if COMMITS:

    def test_flawed_serializable(adds_five):
        adds_five(bank.deposit_serializably)

    def test_sound_retry(adds_five):
        adds_five(bank.deposit_with_retry)
