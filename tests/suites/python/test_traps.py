"""The ways of reading a table that a careless neighbour would miss, or would wrongly upset."""

import datetime
import uuid

import psycopg
import pytest
from test_tenancy import enqueue, ingest, one, place_order


def test_flawed_prepared_statement(db, batch):
    counts = []
    for sku in ["bolt", "nut", "washer"]:
        ingest(db, batch, [sku])
        counts.append(db.execute("SELECT count(*) FROM batch_lines", prepare=True).fetchone()[0])
    assert counts[2] == counts[1] + 1


def test_sound_prepared_statement(db, batch):
    for expected, sku in enumerate(["bolt", "nut", "washer"], start=1):
        ingest(db, batch, [sku])
        counted = db.execute("SELECT count(*) FROM batch_lines WHERE batch_id = %s", [batch], prepare=True)
        assert counted.fetchone()[0] == expected


def test_flawed_sql_prepare(db, queue):
    db.execute("PREPARE by_status (text) AS SELECT count(*) FROM jobs WHERE status = $1")
    assert one(db, "EXECUTE by_status ('failed')") == 0


def test_sound_sql_prepare(db, queue):
    db.execute("PREPARE by_queue (text) AS SELECT count(*) FROM jobs WHERE queue = $1")
    enqueue(db, queue, ["failed"])
    assert one(db, f"EXECUTE by_queue ('{queue}')") == 1


def delta_in_pipeline(db, batch, count, *parameters):
    with db.pipeline():
        before = db.execute(count, parameters)
        ingest(db, batch, ["bolt"])
        after = db.execute(count, parameters)
    return after.fetchone()[0] - before.fetchone()[0]


def test_flawed_pipeline(db, batch):
    assert delta_in_pipeline(db, batch, "SELECT count(*) FROM batch_lines") == 1


def test_sound_pipeline(db, batch):
    assert delta_in_pipeline(db, batch, "SELECT count(*) FROM batch_lines WHERE batch_id = %s", batch) == 1


def test_sound_failed_pipeline_stays_atomic(db, batch):
    with pytest.raises(psycopg.errors.DivisionByZero), db.pipeline():
        ingest(db, batch, ["bolt"])
        db.execute("SELECT count(*) FROM batch_lines")
        db.execute("SELECT 1 / %s::int", [0])
        db.execute("SELECT count(*) FROM batch_lines")
    assert one(db, "SELECT count(*) FROM batch_lines WHERE batch_id = %s", batch) == 0


def test_flawed_view(db):
    assert one(db, "SELECT count(*) FROM skus") == 0


def test_sound_view(db, batch):
    ingest(db, batch, ["only-through-the-view"])
    assert one(db, "SELECT count(*) FROM skus WHERE article = %s", "only-through-the-view") == 1


def test_flawed_function(db):
    assert one(db, "SELECT lines_in(NULL)") == 0


def test_sound_function(db, batch):
    ingest(db, batch, ["bolt"])
    assert one(db, "SELECT lines_in(%s)", batch) == 1


def test_flawed_count_in_snapshot(db):
    db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    with db.transaction():
        assert one(db, "SELECT count(*) FROM batch_lines") == 0


def test_sound_count_in_snapshot(db, batch):
    with db.transaction():
        db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        assert one(db, "SELECT count(*) FROM batch_lines WHERE batch_id = %s", batch) == 0


def test_flawed_time_window(db, customer):
    since = datetime.datetime.now(datetime.timezone.utc)
    place_order(db, customer)
    assert one(db, "SELECT count(*) FROM orders WHERE created_at >= %s AND total > 5", since) == 1


def test_sound_time_window(db, customer):
    since = datetime.datetime.now(datetime.timezone.utc)
    place_order(db, customer)
    assert one(db, "SELECT count(*) FROM orders WHERE created_at >= %s AND customer_id = %s", since, customer) == 1


def test_flawed_consecutive_ids(db, customer):
    assert place_order(db, customer) + 1 == place_order(db, customer)


def test_sound_consecutive_ids(db, customer):
    assert place_order(db, customer) < place_order(db, customer)


def test_sound_temporary_table(db):
    db.execute("CREATE TEMP TABLE batch_lines (sku text)")
    db.execute("INSERT INTO batch_lines VALUES ('bolt')")
    assert one(db, "SELECT count(*) FROM batch_lines") == 1


def test_sound_own_schema(db):
    schema = f"run_{uuid.uuid4().hex}"
    db.execute(f"CREATE SCHEMA {schema} CREATE TABLE jobs (queue text)")
    try:
        db.execute("SELECT set_config('search_path', %s, false)", [schema])
        db.execute("INSERT INTO jobs VALUES ('mail')")
        assert one(db, "SELECT count(*) FROM jobs") == 1
    finally:
        db.execute(f"DROP SCHEMA {schema} CASCADE")


def test_sound_own_database(db):
    name = f"run_{uuid.uuid4().hex}"
    db.execute(f"CREATE DATABASE {name} TEMPLATE {db.info.dbname}")
    try:
        with psycopg.connect(db.info.dsn, password=db.info.password, dbname=name, autocommit=True) as own:
            ingest(own, uuid.uuid4(), ["bolt"])
            assert one(own, "SELECT count(*) FROM batch_lines") == 1
    finally:
        db.execute(f"DROP DATABASE {name}")


def test_sound_advisory_lock(db, batch):
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(1)")
        before = one(db, "SELECT count(*) FROM batch_lines")
        ingest(db, batch, ["bolt"])
        assert one(db, "SELECT count(*) FROM batch_lines") == before + 1


def test_sound_paging_to_the_end(db, customer):
    order, seen = place_order(db, customer), [0]
    while page := db.execute(f"SELECT id FROM orders WHERE id > {seen[-1]} ORDER BY id LIMIT 5").fetchall():
        seen += [row[0] for row in page]
    assert order in seen


def test_sound_status_that_does_not_exist(db):
    assert one(db, "SELECT count(*) FROM jobs WHERE status = 'no-such-status'") == 0


def test_sound_window_of_its_own(db):
    start = datetime.datetime(3000, 1, 1) + datetime.timedelta(seconds=uuid.uuid4().int % 10**10)
    window = start, start + datetime.timedelta(seconds=1)
    assert one(db, "SELECT count(*) FROM orders WHERE created_at BETWEEN %s AND %s", *window) == 0
