import os
from uuid import uuid4

import forms
import psycopg
import pytest


@pytest.fixture
def db():
    with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
        yield db


def add_wallet(db, table="wallets"):
    db.execute(f"INSERT INTO {table} VALUES (%s, 100)", [key := uuid4()])
    return key


def adds_five(db, service, table="wallets"):
    key = add_wallet(db, table)
    service(db, key)
    assert forms.balance_of(db, key, table) == 105


def test_flawed_save_unless_deleted(db):
    adds_five(db, forms.save_unless_deleted)


def test_flawed_upsert(db):
    adds_five(db, forms.upsert, "upserted")


def test_sound_upsert_of_a_sum(db):
    adds_five(db, forms.upsert_a_sum, "upserted")


def test_flawed_bulk_update(db):
    adds_five(db, forms.update_in_bulk, "bulk")


def test_flawed_transfer_in_the_order_of_random_keys(db):
    payer, payee = add_wallet(db, "pairs"), add_wallet(db, "pairs")
    forms.transfer(db, {payer: -5, payee: 5})
    assert forms.balance_of(db, payee, "pairs") == 105


def test_flawed_older_row_beside_a_new_one(db):
    adds_five(db, forms.open_and_reward, "referrers")


def test_unsuspected_row_of_the_same_call(db):
    assert forms.balance_of(db, forms.open_with_a_bonus(db)) == 105


def test_unsuspected_snapshot_that_changes_only_its_own_row(db):
    assert forms.balance_of(db, forms.open_in_a_snapshot(db)) == 105


def test_sound_sum_by_the_test_on_one_line(db):
    key = add_wallet(db)
    forms.edit(db, key, forms.balance_of(db, key) + 5)
    assert forms.balance_of(db, key) == 105


@pytest.mark.parametrize("checks_first", [True, False])
def test_sound_version_of_the_parent(db, checks_first):
    db.execute("INSERT INTO lines VALUES (%s, 1)", [key := add_wallet(db)])
    forms.add_to_line(db, key, checks_first)
    assert db.execute("SELECT quantity FROM lines WHERE id = %s", [key]).fetchone() == (2,)


def test_sound_version_below_the_new_one(db):
    adds_five(db, forms.deposit_if_newer)


def test_sound_version_checked_afterwards(db):
    adds_five(db, forms.deposit_and_then_check)


def test_flawed_look_that_ignores_case(db):
    forms.sign_up(db, f"Ann{uuid4()}@example.com")


def test_flawed_on_conflict_with_no_index(db):
    forms.subscribe_with_no_index(db, f"{uuid4()}@example.com")
