"""The same tests on a Postgres that the suite starts in one of several ways, which SERVER names."""

import os
import threading
import time
import uuid

import psycopg
import pytest

SCHEMA = """
    CREATE TABLE units (name text PRIMARY KEY);
    CREATE TABLE batch_lines (id serial PRIMARY KEY, batch_id uuid NOT NULL, unit text NOT NULL REFERENCES units);
    CREATE TABLE order_views (order_id text NOT NULL)"""


@pytest.fixture(scope="session")
def embedded(postgresql_proc):
    server = postgresql_proc
    return f"host={server.host} port={server.port} user={server.user} dbname=postgres"


@pytest.fixture(scope="session")
def socket(postgresql_proc):
    server = postgresql_proc
    return f"host={server.unixsocketdir} port={server.port} user={server.user} dbname=postgres"


@pytest.fixture(scope="session")
def container():
    from testcontainers.community.postgres import PostgresContainer

    with PostgresContainer("postgres:17", password=uuid.uuid4().hex, driver=None) as postgres:
        yield postgres.get_connection_url()


@pytest.fixture(scope="session")
def address(request):
    address = request.getfixturevalue(os.environ["SERVER"])
    with psycopg.connect(address, autocommit=True) as db:
        db.execute(SCHEMA)
        db.execute("INSERT INTO units VALUES ('kg'), ('m')")
    return address


@pytest.fixture
def db(address):
    with psycopg.connect(address, autocommit=True) as db:
        yield db


@pytest.fixture
def batch(db):
    batch = uuid.uuid4()
    db.execute("INSERT INTO batch_lines (batch_id, unit) VALUES (%s, 'kg')", [batch])
    yield batch
    db.execute("DELETE FROM batch_lines WHERE batch_id = %s", [batch])


@pytest.fixture
def project(address, db):
    order = str(uuid.uuid4())
    with psycopg.connect(address, autocommit=True) as writer:
        worker = threading.Thread(target=writer.execute, args=("INSERT INTO order_views VALUES (%s)", [order]))
        yield worker.start, lambda: db.execute("SELECT FROM order_views WHERE order_id = %s", [order]).rowcount
        worker.join()


def test_flawed_count(db, batch):
    assert db.execute("SELECT FROM batch_lines").rowcount == 1


def test_sound_count(db, batch):
    assert db.execute("SELECT FROM batch_lines WHERE batch_id = %s", [batch]).rowcount == 1
    assert db.execute("SELECT FROM units").rowcount == 2


def test_flawed_sleep(project):
    start, is_projected = project
    start()
    time.sleep(0.3)  # the bet
    assert is_projected()


def test_sound_poll(project):
    start, is_projected = project
    start()
    while not is_projected():
        time.sleep(0.02)


@pytest.mark.parametrize("count", [1, 2])
def test_sound_private_database(postgresql, count):
    postgresql.autocommit = True
    postgresql.execute("CREATE TABLE notes (id serial PRIMARY KEY, author uuid)")
    for _ in range(count):
        postgresql.execute("INSERT INTO notes (author) VALUES (%s)", [uuid.uuid4()])
    assert postgresql.execute("SELECT FROM notes").rowcount == count
