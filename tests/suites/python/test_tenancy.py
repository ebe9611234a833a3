"""Each flawed test assumes that it owns a table. Its sound twin makes the same point without."""

import psycopg
from psycopg.types.json import Jsonb


def one(db, sql, *parameters):
    return db.execute(sql, parameters).fetchone()[0]


def ingest(db, batch, skus):
    db.cursor().executemany("INSERT INTO batch_lines (batch_id, sku) VALUES (%s, %s)", [(batch, sku) for sku in skus])


def stage(db, source, payloads):
    with db.cursor().copy("COPY staging (source, payload) FROM STDIN") as copy:
        for payload in payloads:
            copy.write_row((source, Jsonb(payload)))


def place_order(db, customer):
    return one(db, "INSERT INTO orders (customer_id, currency, total) VALUES (%s, 'EUR', 9.99) RETURNING id", customer)


def enqueue(db, queue, statuses):
    for status in statuses:
        db.execute("INSERT INTO jobs (queue, status) VALUES (%s, %s)", [queue, status])


def test_flawed_blanket_count(db, batch):
    ingest(db, batch, ["bolt", "nut"])
    assert one(db, "SELECT count(*) FROM batch_lines") == 2


def test_sound_blanket_count(db, batch):
    ingest(db, batch, ["bolt", "nut"])
    assert one(db, "SELECT count(*) FROM batch_lines WHERE batch_id = %s", batch) == 2


def test_flawed_truncate_insert_count(db, source):
    db.execute("TRUNCATE staging")
    stage(db, source, [{"line": 1}, {"line": 2}])
    assert one(db, "SELECT count(*) FROM staging") == 2


def test_sound_truncate_insert_count(db, source):
    # The lock that TRUNCATE takes lasts as long as the transaction.
    with db.transaction(force_rollback=True):
        db.execute("TRUNCATE staging")
        stage(db, source, [{"line": 1}, {"line": 2}])
        assert one(db, "SELECT count(*) FROM staging") == 2


def test_flawed_delta(db, customer):
    before = one(db, "SELECT count(*) FROM orders")
    place_order(db, customer)
    assert one(db, "SELECT count(*) FROM orders") == before + 1


def test_sound_delta(db, customer):
    before = one(db, "SELECT count(*) FROM orders WHERE customer_id = %s", customer)
    place_order(db, customer)
    assert one(db, "SELECT count(*) FROM orders WHERE customer_id = %s", customer) == before + 1


def test_flawed_newest_row(db, customer):
    order = place_order(db, customer)
    assert one(db, "SELECT id FROM orders ORDER BY created_at DESC LIMIT 1") == order


def test_sound_newest_row(db, customer):
    order = place_order(db, customer)
    assert one(db, "SELECT id FROM orders WHERE customer_id = %s ORDER BY created_at DESC LIMIT 1", customer) == order


def test_flawed_count_by_status(db, queue):
    enqueue(db, queue, ["done", "done", "done", "pending"])
    assert one(db, "SELECT count(*) FROM jobs WHERE status = %s", "pending") == 1


def test_sound_count_by_status(db, queue):
    enqueue(db, queue, ["done", "done", "done", "pending"])
    assert one(db, "SELECT count(*) FROM jobs WHERE status = %s AND queue = %s", "pending", queue) == 1


def test_flawed_rolled_back_delta(db, customer):
    with db.transaction(force_rollback=True):
        before = one(db, "SELECT count(*) FROM orders")
        place_order(db, customer)
        assert one(db, "SELECT count(*) FROM orders") == before + 1


def test_sound_rolled_back_delta(db, customer):
    with db.transaction(force_rollback=True):
        before = one(db, "SELECT count(*) FROM orders WHERE customer_id = %s", customer)
        place_order(db, customer)
        assert one(db, "SELECT count(*) FROM orders WHERE customer_id = %s", customer) == before + 1


def test_sound_snapshot(db, customer):
    db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    with db.transaction():
        before = one(db, "SELECT count(*) FROM orders")
        place_order(db, customer)
        assert one(db, "SELECT count(*) FROM orders") == before + 1


def test_sound_table_lock(db, customer):
    with db.transaction():
        db.execute("LOCK TABLE orders IN EXCLUSIVE MODE")
        before = one(db, "SELECT count(*) FROM orders")
        place_order(db, customer)
        assert one(db, "SELECT count(*) FROM orders") == before + 1


def test_sound_lower_bound(db, batch):
    ingest(db, batch, ["bolt", "nut"])
    assert one(db, "SELECT count(*) FROM batch_lines") >= 2


def test_sound_reference_data(db):
    assert one(db, "SELECT count(*) FROM currencies") == 3
